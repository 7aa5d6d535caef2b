"""A checksum of weights that survives vLLM's fusing, reordering and zero-padding of tensors."""

from collections.abc import Iterable, Iterator
from typing import Any

import torch

_INTEGERS = {2: torch.int16, 4: torch.int32}  # by the bytes that a value takes
_CHUNK = 1 << 24  # values that are widened to 64 bits at once


def checksum(tensors: Iterable[torch.Tensor]) -> int:
    """The sum of all values' bit patterns.

    It is exact, so it shows a change that bf16 noise hides in log-probs.
    """
    total = 0
    for tensor in tensors:
        bits = tensor.detach().reshape(-1).view(_INTEGERS[tensor.element_size()])
        total += int(sum(chunk.sum(dtype=torch.int64) for chunk in bits.split(_CHUNK)))
    return total


def held_checksum(model: Any, dtype: torch.dtype) -> int:
    """The checksum of a vLLM model's language model, which was sent its weights in `dtype`.

    A vision tower is never sent, and vLLM widens a few parameters to float32.
    """
    if hasattr(model, "get_language_model"):
        model = model.get_language_model()
    return checksum(parameter.to(dtype) for parameter in model.parameters())


def repack_experts(model: Any) -> None:
    """Call it once after a vLLM model has reloaded its weights.

    On a CPU, vLLM lays experts out for its kernel at the first load only. The checksum does not see
    order, so it would pass a model that answers wrongly.
    """
    for layer in model.modules():
        if hasattr(layer, "w13_weight") and layer.w13_weight.device.type == "cpu":
            layer.quant_method.moe_kernel.fused_experts.process_weights_after_loading(layer)


class ChecksummedTensors:
    """Passes named tensors on, and keeps their checksum."""

    def __init__(self, tensors: Iterable[tuple[str, torch.Tensor]]) -> None:
        self._tensors = tensors
        self.checksum = 0

    def __iter__(self) -> Iterator[tuple[str, torch.Tensor]]:
        for name, tensor in self._tensors:
            self.checksum += checksum([tensor])
            yield name, tensor
