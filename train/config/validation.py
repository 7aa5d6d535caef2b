"""Refuses options that are out of range, contradict each other, or would be silently ignored.

Flags, recipes and Python all come through here, so they behave alike. The arguments of pieces are
checked on the built pieces, in pieces.py, so that it does not matter how they were spelt.
"""

import math
from collections.abc import Iterator
from typing import Any

from ...common.errors import InputError
from ...common.options import listed
from ...common.urls import checked_url
from .catalog import options_of

_STEPPED_BY_A_METRIC = ("reduce_lr_on_plateau", "greedy")


def check_types(args: Any) -> None:
    """Convert each value in place to its option's type, and refuse one outside its bounds."""
    for name, option in options_of(type(args)).items():
        setattr(args, name, option.read(getattr(args, name)))


def check_options(args: Any) -> None:
    """Raise `InputError` for the first problem among the options."""
    for option in options_of(type(args)).values():
        if not option.declared.piece:
            option.check_meaningful(args, args.named)
    for problems in (_sampler_problems, _run_problems):
        if problem := next(problems(args), None):
            raise InputError(problem)


def _sampler_problems(args: Any) -> Iterator[str]:
    servers = listed(args.vllm_server_base_url or None)
    if len({url.rstrip("/").removesuffix("/v1") for url in servers}) < len(servers):
        yield "vllm_server_base_url names a server twice"
    if args.vllm_mode == "server" and not servers:
        yield "`vllm_mode: server` needs vllm_server_base_url"
    if args.vllm_mode == "colocate" and servers:
        yield "vllm_server_base_url contradicts `vllm_mode: colocate`"
    if "max_staleness" in args.named and args.vllm_sample_ahead and not args.max_staleness:
        yield "vllm_sample_ahead contradicts `max_staleness: 0`"
    if args.vllm_sync == "adapter" and not args.use_peft:
        yield "`vllm_sync: adapter` needs `use_peft`"
    if args.vllm_sync == "nccl" and args.use_cpu and not args.dry_run:
        yield "`vllm_sync: nccl` needs a GPU; use `folder`"
    addresses = [("reward_urls", url) for url in args.reward_urls]
    for name, url in addresses + [("vllm_server_base_url", url) for url in servers]:
        try:
            checked_url(url)
        except InputError as error:
            yield f"{name}: {error}"


def _run_problems(args: Any) -> Iterator[str]:
    if args.max_completion_length >= (args.max_context_length or math.inf):
        yield "max_completion_length must be below max_context_length"
    if args.overlong_buffer > args.max_completion_length:
        yield "overlong_buffer must be at most max_completion_length"
    if args.warm_start and (args.algorithm or args.thinking):
        yield "warm_start trains on bare code, so it takes neither an `algorithm` nor `thinking`"
    if 0 < len(args.reward_weights) < len(args.reward_funcs):
        yield "reward_weights needs one weight for each of reward_funcs"
    if "eval_strategy" in args.named and args.eval_strategy == "no" and args.eval_steps:
        yield "eval_steps contradicts `eval_strategy: no`"
    if args.max_steps == 0 or args.max_steps < -1:
        yield "max_steps must be above 0"
    targets = str(args.lora_target_modules or "")
    if "lm_head" in targets or "embed" in targets:
        yield "lora_target_modules must not name lm_head or the embeddings, which our head reads"
    if args.lr_scheduler_type in _STEPPED_BY_A_METRIC:
        yield f"lr_scheduler_type {args.lr_scheduler_type} is not supported: no metric steps it"
