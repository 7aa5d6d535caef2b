"""Chooses the MURPHY recipe for this machine, for a command that names no recipe and no model."""

import os
from collections.abc import Mapping
from typing import Any

import torch

from .hardware import GIB, Hardware

# Cards report less than their name says: an 80 GB one about 79 GiB, and a 24 GB one 22 to 23.6.
_LARGE_CARD, _SMALL_CARD = 75 * GIB, 21 * GIB
_SHARDING_SWITCHES = ("ACCELERATE_USE_FSDP", "ACCELERATE_USE_DEEPSPEED")


def default_recipe(flags: Mapping[str, Any]) -> tuple[str, str]:
    """The recipe's name, and the machine in words. `flags` are those of the command line."""
    gpus = _gpus(flags)
    if gpus is None:
        return "quickstart", "a CPU"
    is_only_planned = flags.get("dry_run") and flags.get("gpus")  # such a plan assumes FSDP2
    is_sharded = is_only_planned or "true" in map(os.environ.get, _SHARDING_SWITCHES)
    if gpus.size < _SMALL_CARD:
        name = "quickstart"
    elif gpus.size < _LARGE_CARD:
        name = "murphy-qwen3-1.7b-1x24"
    elif gpus.count >= 8 and is_sharded:
        name = "murphy-qwen3-1.7b-8x80"
    else:
        name = "murphy-qwen3-1.7b-1x80"
    return name, f"GPUs of {gpus} GiB"


def _gpus(flags: Mapping[str, Any]) -> Hardware | None:
    """Those that are planned for, or those of this launch; None if it runs on a CPU."""
    if flags.get("dry_run") and flags.get("gpus"):
        return Hardware.parse(flags["gpus"])
    on_cpu = flags.get("use_cpu") or os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true"
    if on_cpu or not torch.cuda.is_available():
        return None
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    smallest = min(card.total_memory for card in cards)  # so that all ranks choose alike
    return Hardware(int(os.environ.get("WORLD_SIZE", 1)), smallest)
