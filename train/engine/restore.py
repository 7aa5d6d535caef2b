"""Puts a checkpoint's weights back into the policy: every one of them, or it is an error.

transformers saves some architectures under other names and in other shapes than its modules have,
such as one tensor an expert. `Trainer` does not undo that, and only logs what it could not find.
"""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from safetensors import safe_open
from torch import Tensor

from ...common.errors import InputError
from .internals import as_saved
from .shards import assign, unwrapped_name, whole_shape
from .weights import adapter_parameters


def restore_weights(model: Any, checkpoint: Path) -> None:
    """Load the weights, or the adapter, in place. `model` has no DDP wrapper; it may be sharded."""
    with contextlib.ExitStack() as stack:
        paths = sorted(checkpoint.glob("*.safetensors"))
        files = [stack.enter_context(safe_open(path, "pt")) for path in paths]
        file_of = {name: file for file in files for name in file.keys()}  # noqa: SIM118

        def read(name: str, shape: torch.Size) -> Tensor:
            tensor = file_of[name].get_tensor(name) if name in file_of else None
            if tensor is None or tensor.shape != shape:
                raise InputError(
                    f"{checkpoint} has no {name} of the shape {list(shape)}, "
                    "so it is not a checkpoint of this model"
                )
            return tensor

        if isinstance(model, PeftModel):
            for name, parameter in adapter_parameters(model).items():
                assign(parameter, read(name, whole_shape(parameter)))
        else:
            for name, parameter in model.named_parameters():
                shape = whole_shape(parameter)
                assign(parameter, _assembled(model, unwrapped_name(name), shape, read))


def _assembled(
    model: Any, name: str, shape: torch.Size, read: Callable[[str, torch.Size], Tensor]
) -> Tensor:
    """A module's tensor, from the saved ones that it was cut into."""
    placeholder = torch.empty(shape, device="meta")
    saved_name, converted = next(iter(as_saved(model, name, placeholder).items()))
    if converted is placeholder:  # at most renamed
        return read(saved_name, shape)
    # Converting the positions themselves tells where each saved value belongs.
    values = torch.empty(shape.numel())
    positions = torch.arange(shape.numel()).view(shape)
    for saved_name, places in as_saved(model, name, positions).items():
        values[places] = read(saved_name, places.shape).float()
    return values.view(shape)
