"""Reads and writes a parameter as a whole, whether it is plain or sharded by FSDP2 or ZeRO-3.

Where it is sharded, every rank must make the same calls.
"""

from contextlib import AbstractContextManager
from typing import Any

import torch
from torch.distributed.tensor import DTensor, distribute_tensor


def is_partitioned(parameter: Any) -> bool:
    """Whether ZeRO-3 has taken the parameter apart."""
    return hasattr(parameter, "ds_id")


def is_sharded(parameter: Any) -> bool:
    """Whether this rank holds only a part of it."""
    return isinstance(parameter, DTensor) or is_partitioned(parameter)


def whole(parameter: Any) -> torch.Tensor:
    """All of its values."""
    if isinstance(parameter, DTensor):
        return parameter.full_tensor().detach()
    if not is_partitioned(parameter):
        return parameter.detach()
    with _gathered(parameter, writer=None):
        return parameter.detach().clone()


def whole_shape(parameter: Any) -> torch.Size:
    """Its shape before any sharding or quantising."""
    if quantised := getattr(parameter, "quant_state", None):
        return torch.Size(quantised.shape)
    return torch.Size(getattr(parameter, "ds_shape", parameter.shape))


@torch.no_grad()
def assign(parameter: Any, values: torch.Tensor) -> None:
    """Overwrite it with these values, which every rank has whole."""
    if isinstance(parameter, DTensor):
        mesh, placements = parameter.device_mesh, parameter.placements
        parameter.copy_(distribute_tensor(values, mesh, placements, src_data_rank=None))
    elif is_partitioned(parameter):
        with _gathered(parameter, writer=0):
            parameter.copy_(values)
    else:
        parameter.copy_(values)


def unwrapped_name(name: str) -> str:
    """A parameter's name, without what FSDP's activation checkpointing puts into it."""
    return name.replace("._checkpoint_wrapped_module", "")


def _gathered(parameter: Any, writer: int | None) -> AbstractContextManager[Any]:
    """Within it a partitioned parameter is whole. What the rank `writer` changes is kept."""
    from deepspeed import zero

    return zero.GatheredParameters(parameter, modifier_rank=writer)
