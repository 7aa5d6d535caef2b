"""Refuses options that are out of range, contradict each other, or would be silently ignored."""

import json
import math
import os
import warnings
from collections.abc import Iterator
from dataclasses import MISSING, fields
from typing import Any, get_type_hints

from pydantic import TypeAdapter, ValidationError

from ...common.errors import InputError
from ...common.urls import checked_url
from ...rewards.scorer import MAX_TIMEOUT
from ...rollout.growth import max_rollouts
from ..algorithms.credit import RULES

MAX_ROLLOUTS = 4096
_POSITIVE = """prompts_per_step max_completion_length max_context_length max_train_tasks max_eval_tasks temperature
    feedback_budget workers memory_mb timeout timeout_factor timeout_floor check_repeats prune_keep num_iterations
    pack_tokens vllm_importance_sampling_clip_max max_logprob_gap num_train_epochs lora_r save_total_limit
    eval_iterations eval_repeats save_steps eval_steps"""
_NOT_NEGATIVE = "beta epsilon epsilon_high gamma learning_rate save_minutes vllm_server_timeout"
_BATCHING = "a step is `prompts_per_step` prompts, and `pack_tokens` bounds the memory"
_BEST = "evaluate the checkpoints with `murphy eval` and choose"
_SYNC = "the samplers could not be given such weights"
UNSUPPORTED = {
    "per_device_train_batch_size": _BATCHING, "gradient_accumulation_steps": _BATCHING,
    "per_device_eval_batch_size": _BATCHING, "auto_find_batch_size": _BATCHING,
    "load_best_model_at_end": _BEST, "metric_for_best_model": _BEST,
    "use_dora": _SYNC, "lora_modules_to_save": _SYNC, "lora_target_parameters": _SYNC, "load_in_8bit": _SYNC,
    "logging_steps": "every step is logged", "data_seed": "`seed` decides the order of the tasks",
    "save_only_model": "a checkpoint must be able to continue the run",
    "attn_implementation": "packing brings its own attention", "use_liger_kernel": "packing brings its own head",
    "neftune_noise_alpha": "it would change the policy", "label_smoothing_factor": "it is no part of this loss",
    "torch_compile": "rows change shape at every step", "push_to_hub": "upload the finished run's folder instead",
    "parallelism_config": "only data parallelism is supported",
}  # fmt: skip
# Options that mean something only under a condition.
_NEEDS = [
    ("gamma", "a `credit` other than none", lambda args: args.credit != "none"),
    ("prune_keep prune_first", "`pruning`", lambda args: args.pruning != "none"),
    (
        "prune_mean_weight prune_std_weight",
        "`pruning: inter`",
        lambda args: args.pruning == "inter",
    ),
    (
        "python workers isolation memory_mb",
        "training's own reward server, not `reward_urls`",
        lambda args: not args.reward_urls,
    ),
    (
        "lora_r lora_alpha lora_dropout lora_target_modules use_rslora load_in_4bit",
        "`use_peft`",
        lambda args: args.use_peft,
    ),
    (
        "vllm_sync vllm_sync_dir vllm_sample_ahead",
        "`vllm_server_base_url`",
        lambda args: args.vllm_server_base_url,
    ),
    (
        "vllm_enable_sleep_mode vllm_engine_kwargs",
        "vLLM in process, not a server",
        lambda args: not args.vllm_server_base_url,
    ),
    (
        "vllm_mode vllm_server_base_url vllm_enable_sleep_mode vllm_engine_kwargs",
        "`use_vllm`",
        lambda args: args.use_vllm is not False,
    ),
    ("vllm_enable_sleep_mode load_in_4bit", "a GPU", lambda args: not args.use_cpu or args.dry_run),
]


def check_types(args: Any, options: type) -> None:
    """Also converts what YAML read as text, such as 1e-6."""
    for name, kind in get_type_hints(
        options
    ).items():  # not the fields' types, which the parser rewrites
        setattr(args, name, converted(name, kind, getattr(args, name)))
    if isinstance(args.vllm_engine_kwargs, str):
        try:
            args.vllm_engine_kwargs = dict(json.loads(args.vllm_engine_kwargs))
        except (ValueError, TypeError) as error:
            raise InputError(f"vllm_engine_kwargs must be a JSON object ({error})") from None


def converted(name: str, kind: Any, value: Any) -> Any:
    if isinstance(value, str) and kind in (list[str], list[str] | None):
        value = [value]
    try:
        return TypeAdapter(kind).validate_python(
            os.fspath(value) if isinstance(value, os.PathLike) else value
        )
    except ValidationError as error:
        raise InputError(f"{name}: {error.errors()[0]['msg'].lower()}, not {value!r}") from None


def check_options(args: Any) -> None:
    if problem := next(_problems(args), None):
        raise InputError(problem)
    if args.loss_type == "cispo" and (args.epsilon_high or args.epsilon) < 1:
        warnings.warn(
            "for cispo, epsilon_high caps the ratio itself, as in TRL; a usual value is 5",
            stacklevel=4,
        )
    if max(args.num_generations) == 1:
        warnings.warn(
            "num_generations has only groups of one, whose advantage is always 0", stacklevel=4
        )


def _problems(args: Any) -> Iterator[str]:
    defaults = {item.name: item.default for item in fields(args) if item.default is not MISSING}

    def changed(name: str) -> bool:
        value = getattr(args, name)
        return value != defaults[name] and (name, value) not in (
            ("logging_steps", 1),
            ("vllm_mode", "colocate"),
        )

    for names, lowest in ((_POSITIVE, "above 0"), (_NOT_NEGATIVE, "0 or more")):
        for name in names.split():
            value = getattr(args, name)
            if value is not None and not (0 <= value < math.inf and (value or lowest != "above 0")):
                yield f"{name} must be {lowest}, not {value}"
    yield from (
        f"{name} is not supported: {why}" for name, why in UNSUPPORTED.items() if changed(name)
    )
    for names, condition, holds in _NEEDS:
        yield from (
            f"{name} needs {condition}"
            for name in names.split()
            if changed(name) and not holds(args)
        )
    widths, server = args.num_generations, args.vllm_server_base_url
    targets = (
        [args.lora_target_modules]
        if isinstance(args.lora_target_modules, str)
        else args.lora_target_modules or []
    )
    rules = {
        f"credit must be one of {', '.join(RULES)}, not {args.credit!r}": args.credit not in RULES,
        f"gamma must be at most 1, not {args.gamma}": (args.gamma or 0) > 1,
        f"timeout must be at most {MAX_TIMEOUT:.0f}": args.timeout > MAX_TIMEOUT,
        "max_steps must be above 0": args.max_steps == 0 or args.max_steps < -1,
        "vllm_gpu_memory_utilization must be between 0 and 1": not 0
        < args.vllm_gpu_memory_utilization
        < 1,
        f"num_generations allows more than {MAX_ROLLOUTS} rollouts a prompt, the limit": max_rollouts(
            widths
        )
        > MAX_ROLLOUTS,
        "`pruning: inter` chooses among retries, and num_generations has one turn": args.pruning
        == "inter"
        and len(widths) == 1,
        "prune_keep must be at least 2 for `pruning: intra`, or no group has a signal": args.pruning
        == "intra"
        and args.prune_keep < 2,
        "prune_keep is not below num_generations, so `pruning` would keep everything": args.pruning
        == "intra"
        and args.prune_keep >= max(widths),
        "max_completion_length must be below max_context_length": args.max_completion_length
        >= (args.max_context_length or math.inf),
        "reward_weights needs one weight for each of reward_funcs": len(args.reward_weights)
        not in (0, len(args.reward_funcs)),
        "`vllm_mode: server` needs vllm_server_base_url": args.vllm_mode == "server" and not server,
        "vllm_server_base_url contradicts `vllm_mode: colocate`": args.vllm_mode == "colocate"
        and server,
        "`vllm_sync: adapter` needs `use_peft`": args.vllm_sync == "adapter" and not args.use_peft,
        "`vllm_sync: nccl` needs a GPU; use `folder`": args.vllm_sync == "nccl"
        and args.use_cpu
        and not args.dry_run,
        "vllm_sample_ahead needs vllm_importance_sampling_correction": args.vllm_sample_ahead
        and not args.vllm_importance_sampling_correction,
        "vllm_sample_ahead needs `num_iterations: 1`, to stay at most one step stale": args.vllm_sample_ahead
        and args.num_iterations > 1,
        "lora_target_modules must not name lm_head or the embeddings, which the fused head reads directly": any(
            "lm_head" in name or "embed" in name for name in targets
        ),
        "save_strategy must be steps or no": args.save_strategy not in ("steps", "no"),
        "eval_strategy must be steps or no; eval_steps alone is enough": args.eval_strategy
        not in ("steps", "no"),
    }
    yield from (message for message, broken in rules.items() if broken)
    for name, urls in (
        ("reward_urls", args.reward_urls),
        ("vllm_server_base_url", filter(None, [server])),
    ):
        try:
            list(map(checked_url, urls))
        except InputError as error:
            yield f"{name}: {error}"
