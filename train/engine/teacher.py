"""A teacher whose weights are a moving average of the policy's.

Only the trained parameters are averaged, so with LoRA it costs next to nothing. They are swapped
into the policy for the teacher's passes, which then need no second model.
"""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch.distributed.fsdp import FSDPModule

from ...common.errors import InputError
from .ranks import ranks
from .shards import assign, unwrapped_name, whole

# In a folder of its own, or vLLM would take it for a part of the checkpoint's model.
_FOLDER, _FILE = "teacher", "weights.safetensors"


class AverageTeacher:
    """After each step it moves towards the policy by `rate`. It is sharded as the policy is."""

    def __init__(self, model: Any, rate: float) -> None:
        """`model` is the policy without a DDP wrapper. The teacher starts equal to it."""
        self._model, self._rate = model, rate
        self._reshard()
        named = model.named_parameters()
        self._policy = {unwrapped_name(name): value for name, value in named if value.requires_grad}
        self._average = {name: value.detach().clone() for name, value in self._policy.items()}

    @torch.no_grad()
    def update(self) -> None:
        """Call it after the optimiser's step."""
        for name, average in self._average.items():
            average.lerp_(self._policy[name], self._rate)

    @contextlib.contextmanager
    def in_place_of(self, wrapped: Any) -> Iterator[Any]:
        """Within it, the wrapped policy has the teacher's weights."""
        self._swap()
        try:
            yield wrapped
        finally:
            self._swap()

    def save(self, checkpoint: Path) -> None:
        """Every rank takes part. Only the main one makes the file."""
        tensors = {}
        for name, average in self._average.items():
            tensor = whole(average)
            if ranks.is_main:
                tensors[name] = tensor.cpu().contiguous()
        if ranks.is_main:
            (checkpoint / _FOLDER).mkdir()
            save_file(tensors, checkpoint / _FOLDER / _FILE)

    def load(self, checkpoint: Path) -> None:
        """Continue from what `save` wrote, on any number of ranks."""
        try:
            saved = load_file(checkpoint / _FOLDER / _FILE)
        except (OSError, SafetensorError) as error:
            raise InputError(f"cannot read the teacher in {checkpoint}: {error}") from None
        for name, average in self._average.items():
            assign(average, saved[name])

    @torch.no_grad()
    def _swap(self) -> None:
        self._reshard()
        for name, average in self._average.items():
            held = self._policy[name].detach().clone()
            self._policy[name].copy_(average)
            average.copy_(held)

    def _reshard(self) -> None:
        """After a forward pass, FSDP keeps some whole weights, which would go stale."""
        for module in self._model.modules():
            if isinstance(module, FSDPModule):
                module.reshard()
