"""Reads the policy's weights for the samplers, without changing them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peft.utils.integrations import dequantize_module_weight, gather_params_ctx
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor

from .policy import base_of


class PolicyWeights:
    """Whole tensors, one at a time, whether the model is plain, sharded or quantised."""

    def __init__(self, model: Any, writes: bool) -> None:
        """Every rank takes part in reading. Only the one that `writes` makes files."""
        self._model, self._base, self._writes = model, base_of(model), writes

    def shapes(self) -> dict[str, list[int]]:
        """Each tensor's whole shape, by its name in a checkpoint."""
        return {plain_name(name): _whole_shape(value) for name, value in self._base_parameters()}

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """Each tensor by its name in a checkpoint, with any adapter added to a copy.

        Merging and unmerging in place would wear the frozen weights down.
        """
        for name, parameter in self._base_parameters():
            owner = name.rpartition(".")[0]
            if hasattr(parameter, "quant_state"):
                tensor = dequantize_module_weight(self._base.get_submodule(owner)).detach()
            else:
                tensor = whole(parameter)
            if name.endswith(".base_layer.weight"):
                layer = self._base.get_submodule(owner.removesuffix(".base_layer"))
                tensor = tensor.float() + _adapter_change(layer)
            yield plain_name(name), tensor

    def save_adapter(self, folder: Path) -> None:
        """Write the adapter as PEFT would."""
        tensors = {
            plain_name(name).replace(".default", ""): whole(value).cpu()
            for name, value in self._model.named_parameters()
            if ".lora_" in name
        }
        if self._writes:
            self._model.peft_config["default"].save_pretrained(folder)
            save_file(tensors, folder / "adapter_model.safetensors")

    def _base_parameters(self) -> list[tuple[str, Any]]:
        named = self._base.named_parameters()
        return [(name, parameter) for name, parameter in named if ".lora_" not in name]


def whole(parameter: Any) -> torch.Tensor:
    """All of a parameter. Where it is sharded, every rank must ask for it."""
    if isinstance(parameter, DTensor):
        return parameter.full_tensor().detach()
    if not hasattr(parameter, "ds_id"):
        return parameter.detach()
    with gather_params_ctx(parameter, modifier_rank=None):  # pyright: ignore[reportArgumentType]
        return parameter.detach().clone()


def _whole_shape(parameter: Any) -> list[int]:
    if quantised := getattr(parameter, "quant_state", None):
        return list(quantised.shape)
    return list(getattr(parameter, "ds_shape", parameter.shape))


def _adapter_change(layer: Any) -> torch.Tensor:
    up, down = whole(layer.lora_B["default"].weight), whole(layer.lora_A["default"].weight)
    change = up.float() @ down.float()
    return layer.scaling["default"] * (change.T if layer.fan_in_fan_out else change)


def plain_name(name: str) -> str:
    """Without what activation checkpointing and LoRA put into a parameter's name."""
    return name.replace("._checkpoint_wrapped_module", "").replace(".base_layer", "")
