"""The reference: the model that training started from, for KL terms."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from accelerate import Accelerator, DistributedType
from accelerate.utils import fsdp2_prepare_model

from .internals import prepare_deepspeed
from .policy import prepare
from .shards import is_partitioned


def frozen_copy(
    model: Any, load_again: Callable[[], Any], temperature: float, dtype: torch.dtype | None = None
) -> Any:
    """A copy that takes packed rows. Make it before a checkpoint loads or vLLM starts.

    Only its parameters take the `dtype`: rounded rotary frequencies would be another model.
    """
    if any(map(is_partitioned, model.parameters())):
        frozen = load_again()
    else:
        narrowed = {  # `deepcopy` takes these for the copies, so no wide copy is ever made
            id(parameter): torch.nn.Parameter(parameter.detach().to(dtype=dtype, copy=True))
            for parameter in model.parameters()
        }
        frozen = copy.deepcopy(model, narrowed)
    return prepare(frozen, temperature).requires_grad_(False).eval()


def place(frozen: Any, accelerator: Accelerator) -> Any:
    """Shard the copy as the policy will be, or move it to this rank's device."""
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        return prepare_deepspeed(frozen, accelerator)
    if accelerator.distributed_type == DistributedType.FSDP:
        return fsdp2_prepare_model(accelerator, frozen)
    return frozen.to(accelerator.device)
