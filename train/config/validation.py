"""Refuses options that are out of range, contradict each other, or would be silently ignored.

Flags, recipes and Python all come through here, so they behave alike.
"""

import copy
import json
import math
import re
import warnings
from collections.abc import Iterator
from typing import Any

from ...common.errors import InputError
from ...common.urls import checked_url
from ...models.chat_format import read_prefix
from ...rollout.allocation import MAX_ROLLOUTS, max_rollouts
from ..algorithms.distillation import RepairDistillation
from .catalog import Option, options_of
from .declaration import converted
from .options import CODE_OPTIONS

_PLAIN_TYPES = (bool, int, float, bool | None, int | None, float | None)
_STEPPED_BY_A_METRIC = ("reduce_lr_on_plateau", "greedy")


def check_types(args: Any, options: type | None = None) -> None:
    """Convert each value in place to its option's type. `options` limits that to one group."""
    for name, option in options_of(options or type(args)).items():
        setattr(args, name, read_value(option, getattr(args, name)))


def read_value(option: Option, value: Any) -> Any:
    """A value as a flag, a recipe or Python gave it, in the option's own type."""
    name = option.name
    if name == "num_generations":
        return parse_widths(value)
    if name == "vllm_engine_kwargs" and isinstance(value, str):
        return _json_object(name, value)
    if name in ("algorithm", "reward_funcs"):
        if value is None:
            return copy.copy(option.default)
        return listed(value)
    if name in ("train_tasks", "vllm_server_base_url"):  # one is plain text, as it is stored
        items = [converted(name, str, item) for item in listed(value)]
        return items if len(items) > 1 else next(iter(items), None)
    if name == "warm_start":
        return [converted(name, str, item) for item in listed(value)]
    if name == "response_prefix":
        return read_prefix(converted(name, str, value or ""))
    if name == "distill_repairs" and str(value).lower() in ("true", "false"):
        return RepairDistillation.distill_repairs if str(value).lower() == "true" else 0.0
    if name.endswith("_strategy") and value is False:  # how YAML reads `no`
        return "no"
    if name not in CODE_OPTIONS and (option.is_ours or option.kind in _PLAIN_TYPES):
        return converted(name, option.kind, value)
    return value


def listed(value: Any) -> list[Any]:
    """An option that takes one item or several, as a list."""
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]


def parse_widths(value: object) -> list[int]:
    """`72`, `[8, 8]` and the text of either."""
    words = re.split(r"[\s,]+", re.sub(r"[][()']", " ", str(value)).strip(" ,"))
    if not all(word.isdecimal() and int(word) > 0 for word in words):
        raise InputError(
            f"num_generations must be whole numbers above 0, such as 72 or [8, 8], not {value}"
        )
    return [int(word) for word in words]


def check_options(args: Any) -> None:
    """Raise `InputError` for the first problem, and warn of what is allowed but hardly meant."""
    options = options_of(type(args)).values()
    for option in options:
        option.declared.check(option.name, getattr(args, option.name))
    for option in options:
        if option.is_changed(getattr(args, option.name)):
            _check_meaningful(option, args)
    for problems in (_tree_problems, _sampler_problems, _run_problems):
        if problem := next(problems(args), None):
            raise InputError(problem)
    if args.loss_type == "cispo" and (args.epsilon_high or args.epsilon) < 1:
        message = "for cispo, epsilon_high caps the ratio itself, as in TRL; a usual value is 5"
        warnings.warn(message, stacklevel=4)
    if max(args.num_generations) == 1 and not (args.algorithm or args.warm_start):
        message = "num_generations has only groups of one, whose advantage is always 0"
        warnings.warn(message, stacklevel=4)


def _check_meaningful(option: Option, args: Any) -> None:
    if option.declared.refused:
        raise InputError(f"{option.name} is not supported: {option.declared.refused}")
    for condition in option.declared.needs:
        if not condition.holds(args):
            raise InputError(f"{option.name} needs {condition.text}")


def _tree_problems(args: Any) -> Iterator[str]:
    widths = args.num_generations
    is_fixed = not (args.allocation or args.retry_parents or args.rollout_budget)
    if is_fixed and max_rollouts(widths) > MAX_ROLLOUTS:
        yield f"num_generations allows more than {MAX_ROLLOUTS} rollouts a prompt, the limit"
    if args.pruning == "inter" and len(widths) == 1:
        yield "`pruning: inter` chooses among retries, and num_generations has one turn"
    if args.pruning == "intra" and args.prune_keep < 2:
        yield "prune_keep must be at least 2 for `pruning: intra`, or no group has a signal"
    if args.pruning == "intra" and args.prune_keep >= max(widths):
        yield "prune_keep is not below num_generations, so `pruning` would keep everything"
    if args.max_completion_length >= (args.max_context_length or math.inf):
        yield "max_completion_length must be below max_context_length"
    if (args.rollout_budget or math.inf) < widths[0] + min(2, sum(widths[1:2])):
        room = "its first answers" if len(widths) == 1 else "its first answers and some retries"
        yield f"rollout_budget is {args.rollout_budget}, too few for {room} in {widths}"
    if args.overlong_buffer > args.max_completion_length:
        yield "overlong_buffer must be at most max_completion_length"
    if len(args.train_task_weights) not in (0, len(listed(args.train_tasks))):
        yield "train_task_weights needs one weight for each set of train_tasks"
    if args.warm_start and (args.algorithm or args.thinking):
        yield "warm_start trains on bare code, so it takes neither an `algorithm` nor `thinking`"
    if 0 < len(args.reward_weights) < len(args.reward_funcs):
        yield "reward_weights needs one weight for each of reward_funcs"


def _sampler_problems(args: Any) -> Iterator[str]:
    servers = listed(args.vllm_server_base_url or None)
    if len({url.rstrip("/").removesuffix("/v1") for url in servers}) < len(servers):
        yield "vllm_server_base_url names a server twice"
    if args.vllm_mode == "server" and not servers:
        yield "`vllm_mode: server` needs vllm_server_base_url"
    if args.vllm_mode == "colocate" and servers:
        yield "vllm_server_base_url contradicts `vllm_mode: colocate`"
    if args.vllm_sync == "adapter" and not args.use_peft:
        yield "`vllm_sync: adapter` needs `use_peft`"
    if args.vllm_sync == "nccl" and args.use_cpu and not args.dry_run:
        yield "`vllm_sync: nccl` needs a GPU; use `folder`"
    for ahead in ("max_staleness", "vllm_sample_ahead"):
        if getattr(args, ahead) and not args.vllm_importance_sampling_correction:
            yield f"{ahead} needs vllm_importance_sampling_correction"
        if getattr(args, ahead) and args.num_iterations > 1:
            yield f"{ahead} needs `num_iterations: 1`, since reusing a rollout makes it staler"
    addresses = [("reward_urls", url) for url in args.reward_urls]
    for name, url in addresses + [("vllm_server_base_url", url) for url in servers]:
        try:
            checked_url(url)
        except InputError as error:
            yield f"{name}: {error}"


def _run_problems(args: Any) -> Iterator[str]:
    targets = str(args.lora_target_modules or "")
    if args.max_steps == 0 or args.max_steps < -1:
        yield "max_steps must be above 0"
    if "lm_head" in targets or "embed" in targets:
        yield (
            "lora_target_modules must not name lm_head or the embeddings, "
            "which the fused head reads directly"
        )
    if args.save_strategy not in ("steps", "best", "no"):
        yield "save_strategy must be steps, best or no"
    if args.eval_strategy not in ("steps", "no"):
        yield "eval_strategy must be steps or no; eval_steps alone is enough"
    if args.lr_scheduler_type in _STEPPED_BY_A_METRIC:
        yield f"lr_scheduler_type {args.lr_scheduler_type} is not supported: no metric steps it"


def _json_object(name: str, text: str) -> dict[str, Any]:
    try:
        return dict(json.loads(text))
    except (ValueError, TypeError) as error:
        raise InputError(f"{name} must be a JSON object ({error})") from None
