"""What `--dry_run` prints: the options, the rollout and context budgets, and a rough memory estimate."""

from dataclasses import fields
from typing import Any

import torch
import yaml
from transformers import AutoModelForCausalLM

from ...rollout.growth import max_rollouts
from ...rollout.samplers.transformers_sampler import bytes_per_token
from ..config.options import MurphyConfig, MurphyOptions
from .plan import Plan

_GIB = 1 << 30
_CHARACTERS_PER_TOKEN = 3


def describe(plan: Plan) -> str:
    args = plan.store.args
    values = args.to_dict()
    own = {*(item.name for item in fields(MurphyOptions)), *MurphyConfig.__annotations__, "seed"}
    shown = [
        item.name
        for item in fields(args)
        if item.name in own or getattr(args, item.name) != item.default
    ]
    options = {
        name: values[name] for name in shown if name in values and name != "accelerator_config"
    }
    sections = {
        "options": options,
        "rollouts": _rollouts(plan),
        "context": _context(plan),
        "memory estimate, GiB": _memory(plan),
    }
    return yaml.safe_dump(sections, sort_keys=False, default_flow_style=False, width=120)


def _rollouts(plan: Plan) -> dict[str, Any]:
    args = plan.args
    fewest, most = args.num_generations[0], max_rollouts(args.num_generations)
    prompts = args.prompts_per_step * -(-args.max_steps // args.num_iterations)
    return {
        "sampler": plan.sampler_kind,
        "tasks": f"{len(plan.train_tasks)} for training, {len(plan.eval_tasks)} for evaluation",
        "a prompt": f"{fewest} to {most}",
        "a step": f"{fewest * args.prompts_per_step} to {most * args.prompts_per_step}",
        f"in {args.max_steps} steps": f"{fewest * prompts} to {most * prompts}",
        "generated tokens, at most": most * prompts * args.max_completion_length,
    }


def _context(plan: Plan) -> dict[str, Any]:
    args, codec = plan.args, plan.codec
    lengths = sorted(
        len(codec.encode(next(plan.templates.conversations(task)))) for task in plan.train_tasks
    )
    retry = args.max_completion_length + args.feedback_budget // _CHARACTERS_PER_TOKEN
    room = codec.context_length - args.max_completion_length
    return {
        "limit": codec.context_length,
        "room for a prompt": room,
        "first prompt": f"median {lengths[len(lengths) // 2]}, longest {lengths[-1]}",
        "tasks that do not fit": sum(length > room for length in lengths),
        "last turn's prompt before trimming, about": lengths[-1]
        + retry * (len(args.num_generations) - 1),
    }


def _memory(plan: Plan) -> dict[str, float]:
    args, config = plan.args, plan.facts.config
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    count = model.num_parameters()
    linear = [
        module for module in model.base_model.modules() if isinstance(module, torch.nn.Linear)
    ]
    trained = (
        sum(args.lora_r * (item.in_features + item.out_features) for item in linear)
        if args.use_peft
        else count
    )
    stored = 0.6 if args.load_in_4bit else 4 if args.dtype == "float32" else 2
    width = 2 if args.bf16 or args.fp16 else 4
    hidden, layers = config.hidden_size, config.num_hidden_layers
    a_layer = width * (12 * hidden + 4 * (getattr(config, "intermediate_size", None) or 4 * hidden))
    a_token = 4 * hidden * layers + 2 * a_layer if args.gradient_checkpointing else a_layer * layers
    row = max(args.pack_tokens, min(plan.codec.context_length, 2 * args.max_completion_length))
    state = {
        "weights": count * stored,
        "gradients and optimiser": trained * 12,
        "reference model": count * stored * bool(args.beta and not args.use_peft),
    }
    rest = {
        "activations of a row": row * a_token
        + 3 * 4 * min(row, 4096) * min(config.vocab_size, 32768)
    }
    if plan.sampler_kind == "vLLM":
        rest["vLLM's weights"] = count * width
    if plan.sampler_kind != "vLLM server":
        rest["sampler's cache for one group"] = (
            max(args.num_generations) * args.max_completion_length * bytes_per_token(config, width)
        )
    totals: dict[str, float] = {"total on one device": sum(state.values()) + sum(rest.values())}
    totals["total on each of 8, with FSDP2 or ZeRO-3"] = sum(state.values()) / 8 + sum(
        rest.values()
    )
    return {name: round(size / _GIB, 2) for name, size in (state | rest | totals).items()}
