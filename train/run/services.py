"""Starts what a rollout needs: the scorer, the sampler, and the user's own reward functions."""

import contextlib
import os
import resource
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...common.errors import InputError
from ...common.pieces import PieceSpec
from ...common.user_code import load_named
from ...models.loading import wants_vllm
from ...rewards.default_runtime import check_default_runtime
from ...rewards.scorer import BaseScorer
from ...rewards.server.client import RemoteScorer
from ...rewards.server.serving import own_server
from ...rollout.reward_functions import REWARD_FUNCTIONS, RewardFunction
from ...rollout.samplers.base import Sampler
from ...rollout.samplers.server_sampler import ServerSampler
from ...rollout.samplers.transformers_sampler import TransformersSampler
from ...rollout.samplers.vllm_sampler import VllmSampler
from ...sandbox.cpus import cpu_allowance
from ...tasks.task import Task
from ..config.murphy_config import MurphyConfig
from ..config.service_options import ScorerOptions

PATIENCE = 60.0  # seconds for a reward server elsewhere to come back
_OWN_PATIENCE = 5.0  # nothing restarts training's own


@contextlib.contextmanager
def open_scorer(args: ScorerOptions, tasks: Sequence[Task]) -> Iterator[BaseScorer]:
    """A client of `reward_urls`, or of a private server that hides the tasks' files."""
    check_default_runtime(tasks, args.python, args.reward_urls)
    with contextlib.ExitStack() as stack:
        urls, token, patience = args.reward_urls, None, PATIENCE
        if not urls:
            ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            server = own_server(
                workers=args.workers or max(1, cpu_allowance() // ranks_here),
                hide=sorted({task.origin for task in tasks}),
                python=args.python,
                isolation=args.isolation,
                limits={"memory_mb": args.memory_mb},
            )
            url, token = stack.enter_context(server)
            urls, patience = [url], _OWN_PATIENCE
        scorer = RemoteScorer(urls, token, args.timeout, patience=patience, judge=args.judge)
        yield stack.enter_context(scorer)


def sampler_kind(args: MurphyConfig) -> str:
    """`vLLM server`, `vLLM` or `transformers`."""
    if args.vllm_server_base_url:
        return "vLLM server"
    asked = True if args.vllm_enable_sleep_mode or args.vllm_engine_kwargs else args.use_vllm
    samples_nothing = args.warm_start and "corrections" not in args.warm_start
    if asked is None and (args.use_cpu or (samples_nothing and not args.eval_tasks)):
        asked = False
    return "vLLM" if wants_vllm(asked) else "transformers"


def autocast_dtype(args: MurphyConfig) -> torch.dtype | None:
    """The 16-bit type that training computes in; None if it computes in the weights' own."""
    return torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else None


def open_sampler(
    args: MurphyConfig,
    model: Any,
    path: Path | None,
    context: int,
    *,
    server_urls: str | Sequence[str] | None,
    sharded: bool,
    run_id: str,
) -> Sampler:
    """The sampler that the options ask for. vLLM in process starts from the weights at `path`.

    `server_urls` is `vllm_server_base_url` with any credentials, which `args` does not keep.
    """
    if server_urls:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # each open request takes one
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        return ServerSampler(
            server_urls,
            sync=args.vllm_sync or ("folder" if args.use_cpu else "nccl"),
            folder=Path(args.vllm_sync_dir or str(args.output_dir)) / f"sync-{run_id}",
            run_id=run_id,
            sends=args.process_index == 0,
            wait=args.vllm_server_timeout,
            group_port=args.vllm_group_port,
            max_staleness=args.max_staleness,
        )
    dtype = autocast_dtype(args) or model.dtype
    if sampler_kind(args) == "transformers":
        # Ranks sample different amounts, and a sharded forward pass would need them all.
        # On a CPU, rounding every weight for each token would cost more than bf16 saves.
        if not sharded and (dtype == model.dtype or args.device.type != "cpu"):
            return TransformersSampler(model)
        copy = AutoModelForCausalLM.from_config(deepcopy(model.config), dtype=dtype)
        return TransformersSampler(copy.to(args.device), is_copy=True)
    if path is None:
        raise InputError("use_vllm needs a model that was loaded from a folder or the hub")
    options: Any = args.vllm_engine_kwargs or {}
    return VllmSampler(
        str(path),
        max_length=context,
        dtype=dtype,
        memory_share=args.vllm_gpu_memory_utilization,
        sleeps=args.vllm_enable_sleep_mode,
        **options,
    )


def load_reward_function(spec: str | RewardFunction) -> RewardFunction:
    """The function that a built-in's name, `file.py:name` or `module:name` stands for."""
    if isinstance(spec, str) and PieceSpec(spec).is_built_in:
        if spec.lower() not in REWARD_FUNCTIONS:
            forms = ", ".join([*REWARD_FUNCTIONS, "file.py:name or module:name"])
            raise InputError(f"reward_funcs: {spec!r} is not of the form {forms}")
        return REWARD_FUNCTIONS[spec.lower()]
    function = load_named(spec, "reward_funcs") if isinstance(spec, str) else spec
    if not callable(function):
        raise InputError(f"reward_funcs: {spec} is no function")
    return function  # pyright: ignore[reportReturnType]
