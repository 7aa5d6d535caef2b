"""Makes a LoRA layer that computes in 16 bits round its output once, with the adapter's part in it.

PEFT rounds the frozen layer's output, adds the adapter's, and rounds again. Where the adapter's is
less than half of the distance to the next 16-bit value, as it mostly is early in a run, the second
rounding removes it. A matrix product can instead begin its float32 sum with the adapter's output.
"""

from functools import partial
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from peft.utils.integrations import dequantize_module_weight
from torch import Tensor
from transformers.pytorch_utils import Conv1D


def is_plain_lora(layer: Any) -> bool:
    """Whether it is one adapter that adds B(A(x)) to a frozen matrix product, and does no more."""
    if not isinstance(layer, LoraLayer) or hasattr(layer, "parameter_name"):  # as on experts
        return False
    is_product = isinstance(layer.get_base_layer(), torch.nn.Linear | Conv1D)
    return is_product and list(layer.lora_A) == ["default"] and not layer.lora_variant


def round_outputs_once(model: torch.nn.Module) -> None:
    """Change the model's plain LoRA layers. Their parameters and names stay as they are."""
    for layer in filter(is_plain_lora, model.modules()):
        frozen: Any = layer.base_layer
        layer.forward = partial(_adapted_forward, layer)
        frozen.forward = partial(_frozen_forward, frozen)


def _adapted_forward(layer: Any, inputs: Tensor) -> Tensor:
    device = inputs.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else inputs.dtype
    if dtype == torch.float32 or layer.merged:
        return type(layer).forward(layer, inputs)
    if layer.disable_adapters:  # it rounds as a new adapter does, so the KL term starts at 0
        change = inputs.new_zeros(*inputs.shape[:-1], layer.out_features)
    else:
        change = _adapter_output(layer, inputs)
    # By a call of the frozen layer, since that is when ZeRO-3 gathers its weight.
    return layer.base_layer(inputs.to(dtype), change.to(dtype))


def _adapter_output(layer: Any, inputs: Tensor) -> Tensor:
    down, up = layer.lora_A["default"], layer.lora_B["default"]
    if not torch.is_autocast_enabled(inputs.device.type):  # which would only convert them back
        inputs = inputs.to(down.weight.dtype)
    low_rank = down(layer.lora_dropout["default"](inputs))
    return up(low_rank * layer.scaling["default"])


def _frozen_forward(layer: Any, inputs: Tensor, change: Tensor | None = None) -> Tensor:
    if change is None:
        return type(layer).forward(layer, inputs)
    outputs = _ProductFrom.apply(change.flatten(0, -2), inputs.flatten(0, -2), layer)
    if layer.bias is not None:
        outputs = outputs + layer.bias.to(outputs.dtype)
    return outputs.view(change.shape)


class _ProductFrom(torch.autograd.Function):
    """`start + rows @ matrix`. The matrix may be sharded or quantised, so no copy of it is kept."""

    @staticmethod
    def forward(ctx: Any, start: Tensor, rows: Tensor, layer: Any) -> Tensor:
        ctx.layer = layer
        return torch.addmm(start, rows, _matrix(layer, rows.dtype))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor | None, None]:
        (gradient,) = gradients
        if not ctx.needs_input_grad[1]:
            return gradient, None, None
        return gradient, gradient @ _matrix(ctx.layer, gradient.dtype).T, None


def _matrix(layer: Any, dtype: torch.dtype) -> Tensor:
    """[inputs, outputs]"""
    weight = dequantize_module_weight(layer).to(dtype)
    return weight if isinstance(layer, Conv1D) else weight.T
