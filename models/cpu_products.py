"""Float32 matrix products by oneDNN, on the CPUs where torch's own choice is the slower one.

torch multiplies with Intel's MKL, which is slower on AMD's processors with AVX-512. The results
differ only by rounding. `torch.backends.mkldnn.enabled = False` turns this off.
"""

import functools
from typing import Any

import torch
from torch import Tensor

from .internals import onednn_linear

_SMALLEST = 1 << 16  # values in a weight; with fewer, compiling for each new shape costs more


@functools.cache
def is_quicker() -> bool:
    """Whether this is such a CPU."""
    return (
        torch.backends.mkl.is_available()
        and torch.backends.mkldnn.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and "AMD" in torch.cpu.get_capabilities()["cpu_name"]
    )


def product(rows: Tensor, weight: Tensor) -> Tensor:
    """`rows @ weight.T`, for use where no gradient is recorded."""
    return onednn_linear(rows, weight) if _suits(rows, weight) else rows @ weight.T


def speed_up(model: torch.nn.Module) -> None:
    """Let the model's large linear layers use `product`, on a machine without a GPU."""
    if torch.cuda.is_available() or not is_quicker():
        return
    for module in model.modules():
        if type(module) is torch.nn.Linear and module.weight.numel() >= _SMALLEST:
            module.__class__ = Linear


class Linear(torch.nn.Linear):
    """Its parameters and their names are those of the layer that it stands for."""

    def forward(self, input: Tensor) -> Tensor:
        """As `torch.nn.Linear`'s."""
        if not _suits(input, self.weight):
            return super().forward(input)
        output = _Product.apply(input, self.weight)
        return output if self.bias is None else output + self.bias


def _suits(rows: Tensor, weight: Tensor) -> bool:
    return (
        rows.is_cpu
        and rows.dtype == weight.dtype == torch.float32
        and rows.numel() > 0
        and weight.numel() >= _SMALLEST
        and not torch.is_autocast_enabled("cpu")
        and bool(torch.backends.mkldnn.enabled)
        and is_quicker()
    )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor) -> Tensor:
        needs_rows, needs_weight = ctx.needs_input_grad
        ctx.save_for_backward(rows if needs_weight else None, weight if needs_rows else None)
        return product(rows, weight)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (gradient,), (rows, weight) = gradients, ctx.saved_tensors
        return (
            None if weight is None else product(gradient, weight.T),
            # MKL is no slower at this one.
            None if rows is None else gradient.flatten(0, -2).T @ rows.flatten(0, -2),
        )
