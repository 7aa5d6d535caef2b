"""Starts what a rollout needs: the scorer, the sampler, and the user's own reward functions."""

import contextlib
import importlib
import os
import runpy
from collections.abc import Iterator, Sequence
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...common.errors import InputError
from ...rewards.scorer import BaseScorer
from ...rewards.server.client import RemoteScorer
from ...rewards.server.serving import own_server
from ...rollout.growth import RewardFunction
from ...rollout.models import wants_vllm
from ...rollout.samplers.base import Sampler
from ...rollout.samplers.server_sampler import ServerSampler
from ...rollout.samplers.transformers_sampler import TransformersSampler
from ...rollout.samplers.vllm_sampler import VllmSampler
from ...sandbox.cpus import cpu_allowance
from ...tasks.task import Task
from ..config.options import MurphyConfig

PATIENCE = 60.0  # seconds for a reward server elsewhere to come back


@contextlib.contextmanager
def open_scorer(args: MurphyConfig, tasks: Sequence[Task]) -> Iterator[BaseScorer]:
    with contextlib.ExitStack() as stack:
        urls, token = args.reward_urls, None
        if not urls:
            workers = args.workers or max(
                1, cpu_allowance() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            )
            options = {
                "python": args.python,
                "isolation": args.isolation,
                "limits": {"memory_mb": args.memory_mb},
            }
            url, token = stack.enter_context(
                own_server(workers=workers, hide=sorted({task.origin for task in tasks}), **options)
            )
            urls = [url]
        yield stack.enter_context(
            RemoteScorer(urls, token, args.timeout, patience=PATIENCE if args.reward_urls else 5)
        )


def sampler_kind(args: MurphyConfig) -> str:
    if args.vllm_server_base_url:
        return "vLLM server"
    asked = True if args.vllm_enable_sleep_mode or args.vllm_engine_kwargs else args.use_vllm
    return (
        "vLLM" if wants_vllm(False if asked is None and args.use_cpu else asked) else "transformers"
    )


def open_sampler(
    args: MurphyConfig, model: Any, path: Path | None, context: int, *, sharded: bool, run_id: str
) -> Sampler:
    kind = sampler_kind(args)
    dtype = torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else model.dtype
    if args.vllm_server_base_url:
        return ServerSampler(
            args.vllm_server_base_url,
            args.vllm_sync or ("folder" if args.use_cpu else "nccl"),
            Path(args.vllm_sync_dir or str(args.output_dir)) / f"sync-{run_id}",
            run_id=run_id,
            sends=args.process_index == 0,
            wait=args.vllm_server_timeout,
            group_port=args.vllm_group_port,
        )
    if kind == "transformers" and not sharded:
        return TransformersSampler(model)
    if (
        kind == "transformers"
    ):  # ranks sample different amounts, and a sharded forward pass needs them all
        copy = AutoModelForCausalLM.from_config(deepcopy(model.config), dtype=dtype)
        return TransformersSampler(copy.to(args.device), is_copy=True)
    if path is None:
        raise InputError("use_vllm needs a model that was loaded from a folder or the hub")
    options: Any = args.vllm_engine_kwargs or {}
    return VllmSampler(
        str(path),
        context,
        dtype,
        memory_share=args.vllm_gpu_memory_utilization,
        sleeps=args.vllm_enable_sleep_mode,
        **options,
    )


def load_reward_function(spec: str) -> RewardFunction:
    source, _, name = spec.rpartition(":")
    if not source:
        raise InputError(
            f"reward_funcs: {spec!r} is not of the form file.py:function or module:function"
        )
    try:
        found = (
            runpy.run_path(source, run_name="murphy_reward")
            if source.endswith(".py")
            else vars(importlib.import_module(source))
        )
    except Exception as error:
        raise InputError(
            f"reward_funcs: cannot load {source} ({type(error).__name__}: {error})"
        ) from error
    if not callable(found.get(name)):
        raise InputError(f"reward_funcs: {source} has no function {name}")
    return found[name]
