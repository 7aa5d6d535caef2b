"""What `--dry_run` prints: the options, the rollout and context budgets, and a memory estimate."""

import math
from typing import Any

import torch
import yaml
from transformers import AutoModelForCausalLM

from ...rollout.samplers.transformers_sampler import bytes_per_token
from ..config.catalog import options_of
from .plan import Plan

_GIB = 1 << 30
_CHARACTERS_PER_TOKEN = 3
_HEAD_TILE = (4096, 32768)  # the most positions and words that the fused head holds at once


def describe(plan: Plan) -> str:
    """The run as YAML: our options, and the inherited ones that are set; then the estimates."""
    config, options = plan.store.config, options_of(type(plan.args))
    shown = {
        name: config[name]
        for name, option in options.items()
        if option.is_ours or name == "seed" or option.is_changed(config[name])
    }
    sections = {
        "options": shown,
        "rollouts": _rollouts(plan),
        "context": _context(plan),
        "memory estimate, GiB": _memory(plan),
    }
    return yaml.safe_dump(sections, sort_keys=False, default_flow_style=False, width=120)


def _rollouts(plan: Plan) -> dict[str, Any]:
    args, allocation = plan.args, plan.pieces.allocation
    fewest, most = allocation.first_answers, allocation.budget
    prompts = args.prompts_per_step * math.ceil(args.max_steps / args.num_iterations)
    rounds = getattr(plan.pieces.task_sampler, "max_rounds", 1)
    return {
        "sampler": plan.sampler_kind,
        "tasks": f"{len(plan.train_tasks)} for training, {len(plan.eval_tasks)} for evaluation",
        "a prompt": f"{fewest} to {most}",
        "a step": f"{fewest * args.prompts_per_step} to {most * args.prompts_per_step * rounds}",
        f"in {args.max_steps} steps": f"{fewest * prompts} to {most * prompts * rounds}",
        "generated tokens, at most": most * prompts * rounds * args.max_completion_length,
    }


def _context(plan: Plan) -> dict[str, Any]:
    args, chat_format = plan.args, plan.chat_format
    first_prompts = (next(plan.templates.conversations(task)) for task in plan.train_tasks)
    lengths = sorted(len(chat_format.encode(messages)) for messages in first_prompts)
    a_retry = args.max_completion_length + args.feedback_budget // _CHARACTERS_PER_TOKEN
    retries = plan.pieces.allocation.turns - 1
    room = chat_format.context_length - args.max_completion_length
    return {
        "limit": chat_format.context_length,
        "room for a prompt": room,
        "first prompt": f"median {lengths[len(lengths) // 2]}, longest {lengths[-1]}",
        "tasks that do not fit": sum(length > room for length in lengths),
        "last turn's prompt before trimming, about": lengths[-1] + a_retry * retries,
    }


def _memory(plan: Plan) -> dict[str, float]:
    """By arithmetic from the model's config. Sharding divides the state, and not the rest."""
    args, config = plan.args, plan.facts.config
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    parameters = trained = model.num_parameters()
    if args.use_peft:
        linear = [item for item in model.base_model.modules() if isinstance(item, torch.nn.Linear)]
        trained = sum(args.lora_r * (item.in_features + item.out_features) for item in linear)
    stored_bytes = 0.6 if args.load_in_4bit else 4 if args.dtype == "float32" else 2
    compute_bytes = 2 if args.bf16 or args.fp16 else 4
    has_reference = not args.use_peft and plan.pieces.needs_reference
    state = {
        "weights": parameters * stored_bytes,
        "gradients and optimiser": trained * 12,
        "reference model": parameters * stored_bytes * has_reference,
    }
    if plan.pieces.teacher[0] == "ema":
        state["teacher"] = trained * 4
    row = max(
        args.pack_tokens, min(plan.chat_format.context_length, 2 * args.max_completion_length)
    )
    rest = {
        "activations of a row": _activations(
            config, row, compute_bytes, args.gradient_checkpointing
        )
    }
    if plan.sampler_kind == "vLLM":
        rest["vLLM's weights"] = parameters * compute_bytes
    if plan.sampler_kind != "vLLM server":
        tokens = max(args.num_generations) * args.max_completion_length
        rest["sampler's cache for one group"] = tokens * bytes_per_token(config, compute_bytes)
    totals = {
        "total on one device": sum(state.values()) + sum(rest.values()),
        "total on each of 8, with FSDP2 or ZeRO-3": sum(state.values()) / 8 + sum(rest.values()),
    }
    return {name: round(size / _GIB, 2) for name, size in (state | rest | totals).items()}


def _activations(config: Any, positions: int, item_bytes: int, checkpointing: bool | None) -> float:
    hidden, layers = config.hidden_size, config.num_hidden_layers
    intermediate = getattr(config, "intermediate_size", None) or 4 * hidden
    a_layer = item_bytes * (12 * hidden + 4 * intermediate)
    a_position = 4 * hidden * layers + 2 * a_layer if checkpointing else a_layer * layers
    head = 3 * 4 * min(positions, _HEAD_TILE[0]) * min(config.vocab_size, _HEAD_TILE[1])
    return positions * a_position + head
