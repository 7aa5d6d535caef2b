"""Starts what a rollout needs: the scorer and the sampler. A `stack` closes what is started."""

import math
import os
import resource
from contextlib import ExitStack
from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM

from ...common.errors import InputError
from ...environments.needs import NoSandbox, tested_tasks
from ...rewards.default_runtime import check_default_runtime
from ...rewards.options import limits_of
from ...rewards.scorer import BaseScorer
from ...rewards.server.client import RemoteScorer
from ...rewards.server.serving import own_server
from ...rollout.samplers.base import Sampler
from ...rollout.samplers.server_sampler import ServerSampler
from ...rollout.samplers.transformers_sampler import TransformersSampler
from ...rollout.samplers.vllm_sampler import VllmSampler
from ...sandbox.cpus import cpu_allowance
from ..config.murphy_config import MurphyConfig
from ..engine.ranks import main_rank_logger, ranks
from .plan import Plan

logger = main_rank_logger(__name__)

PATIENCE = 60.0  # seconds for a reward server elsewhere to come back
_OWN_PATIENCE = 5.0  # nothing restarts training's own


def open_scorer(plan: Plan, given: BaseScorer | None, stack: ExitStack) -> BaseScorer:
    """The given scorer, or a client of `reward_urls`, or of a server that hides the tasks.

    A run in which no code is run starts none.
    """
    judge = plan.args.judge
    if given and judge not in ("auto", given.judge):
        raise InputError(f"judge is {judge}, but the given scorer's is {given.judge}")
    if given is None and not plan.needs_sandbox:
        return NoSandbox()
    scorer = given or stack.enter_context(_new_scorer(plan, stack))
    logger.info("Scoring with %s", scorer.description)
    if len(set(ranks.gather(scorer.fingerprint))) > 1:
        raise InputError(
            "the ranks' reward servers differ in runtime or isolation; "
            "give all the same reward_urls"
        )
    return scorer


def open_sampler(
    plan: Plan, sampler: Sampler | None, policy: Any, is_sharded: bool, stack: ExitStack
) -> Sampler:
    """The given sampler, or the one that the options ask for."""
    if sampler is None:
        sampler = _new_sampler(plan, policy, is_sharded)
        stack.callback(sampler.close)
        logger.info("Sampling with %s", plan.sampler_kind)
    if (sampler.max_length or math.inf) < plan.chat_format.context_length:
        raise InputError(
            f"the sampler takes {sampler.max_length} tokens; set max_context_length to that, "
            "or raise its limit"
        )
    return sampler


def autocast_dtype(args: MurphyConfig) -> torch.dtype | None:
    """The 16-bit type that training computes in; None if it computes in the weights' own."""
    return torch.bfloat16 if args.bf16 else torch.float16 if args.fp16 else None


def _new_scorer(plan: Plan, stack: ExitStack) -> RemoteScorer:
    args, tasks = plan.service_options, plan.train_tasks + plan.eval_tasks
    check_default_runtime(
        tested_tasks(plan.setup.environment, tasks), args.python, args.reward_urls
    )
    urls, token, patience = args.reward_urls, None, PATIENCE
    if not urls:
        ranks_here = int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        server = own_server(
            workers=args.workers or max(1, cpu_allowance() // ranks_here),
            hide=sorted({task.origin for task in tasks}),
            python=args.python,
            isolation=args.isolation,
            limits=vars(limits_of(args)),
        )
        url, token = stack.enter_context(server)
        urls, patience = [url], _OWN_PATIENCE
    return RemoteScorer(urls, token, args.timeout, patience=patience, judge=args.judge)


def _new_sampler(plan: Plan, policy: Any, is_sharded: bool) -> Sampler:
    args, run_id = plan.args, plan.store.manifest["id"]
    if args.vllm_server_base_url:
        _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # each open request takes one
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        return ServerSampler(
            plan.service_options.vllm_server_base_url,
            sync=args.vllm_sync or ("folder" if args.use_cpu else "nccl"),
            folder=Path(args.vllm_sync_dir or str(args.output_dir)) / f"sync-{run_id}",
            run_id=run_id,
            sends=ranks.is_main,
            wait=args.vllm_server_timeout,
            group_port=args.vllm_group_port,
            max_staleness=args.max_staleness,
        )
    dtype = autocast_dtype(args) or policy.dtype
    if plan.sampler_kind == "transformers":
        # Ranks sample different amounts, and a sharded forward pass would need them all.
        # On a CPU, rounding every weight for each token would cost more than bf16 saves.
        if not is_sharded and (dtype == policy.dtype or args.device.type != "cpu"):
            return TransformersSampler(policy)
        copy = AutoModelForCausalLM.from_config(deepcopy(policy.config), dtype=dtype)
        return TransformersSampler(copy.to(args.device), is_copy=True)
    if not args.model_name_or_path:
        raise InputError("use_vllm needs a model that was loaded from a folder or the hub")
    options: Any = args.vllm_engine_kwargs or {}
    return VllmSampler(
        str(plan.weights_path()),
        max_length=plan.chat_format.context_length,
        dtype=dtype,
        memory_share=args.vllm_gpu_memory_utilization,
        sleeps=args.vllm_enable_sleep_mode,
        **options,
    )
