"""Reads the policy's weights for the samplers, without changing them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peft.tuners.lora import LoraLayer
from peft.utils.integrations import dequantize_module_weight
from safetensors.torch import save_file

from ...common.errors import MurphyError
from ...models.rounding import KeptChange, round_stochastically
from ...rollout.samplers.base import Sampler, SamplerError
from .failures import first_line, is_out_of_memory
from .internals import as_saved
from .policy import base_of
from .ranks import ranks
from .shards import is_sharded, unwrapped_name, whole, whole_shape

_PEFT_PREFIX = "base_model.model."


class PolicyWeights:
    """Whole tensors, one at a time, whether the model is plain, sharded or quantised."""

    def __init__(self, model: Any, writes: bool, autocast: torch.dtype | None = None) -> None:
        """Every rank takes part in reading. Only the one that `writes` makes files.

        `autocast` is the type to which the trainer's own passes round the weights, if they do.
        """
        self._autocast = autocast
        self._model, self._base, self._writes = model, base_of(model), writes
        self._is_sharded = any(map(is_sharded, model.parameters()))
        self._failure: MurphyError | None = None  # once every rank knows of it

    def send_to(self, sampler: Sampler, version: int) -> None:
        """Have each rank's sampler load the weights. If any fails, all ranks raise the error."""
        failure = None
        try:
            sampler.load(self, version)
        except MurphyError as error:
            failure = error
        except Exception as error:  # NCCL, vLLM and users' samplers raise what they like
            if self._is_sharded and is_out_of_memory(error):
                raise  # the others may be inside a gather, so they cannot be asked to save
            failure = SamplerError(
                f"the sampler did not take the weights of step {version}: {first_line(error)}"
            )
            failure.__cause__ = error
        self._share_failure(failure)

    def shapes(self) -> dict[str, list[int]]:
        """Each tensor's whole shape, by its name in a checkpoint."""
        shapes = {}
        for name, parameter in self._base_parameters():
            placeholder = torch.empty(whole_shape(parameter), device="meta")
            saved = as_saved(self._base, _plain_name(name), placeholder)
            shapes |= {saved_name: list(part.shape) for saved_name, part in saved.items()}
        return shapes

    def tensors(self, dtype: torch.dtype | None = None) -> Iterator[tuple[str, torch.Tensor]]:
        """Each tensor as a checkpoint holds it, which is the form that vLLM reads."""
        for name, tensor in self.module_tensors(dtype):
            yield from as_saved(self._base, name, tensor).items()

    def module_tensors(
        self, dtype: torch.dtype | None = None
    ) -> Iterator[tuple[str, torch.Tensor]]:
        """Each tensor as transformers' modules hold it, with any adapter added to a copy.

        Merging and unmerging in place would wear the frozen weights down. In a narrower `dtype`
        the tensors keep the adapter's change, or the last is followed by an error.
        """
        adapters = {
            f"{_plain_name(name)}.{getattr(module, 'parameter_name', 'weight')}": module
            for name, module in self._base.named_modules()
            if isinstance(module, LoraLayer)
        }
        kept = KeptChange()
        for wrapped_name, parameter in self._base_parameters():
            name, exact = _plain_name(wrapped_name), self._read(wrapped_name, parameter)
            if dtype and self._autocast:
                exact = exact.to(self._autocast)
            change = _adapter_change(adapters[name], exact.dim()) if name in adapters else None
            if change is not None:
                exact = change + exact
            tensor = round_stochastically(exact, dtype or exact.dtype, name)
            if change is not None and tensor.dtype != exact.dtype:
                kept.add(change, exact, tensor)
            yield name, tensor
        if kept.is_too_small:
            raise SamplerError(
                f"the sampler's weights, in {dtype}, have only {kept.share:.0%} of the adapter's "
                "change, so it would not sample from the policy"
            )

    def save_adapter(self, folder: Path) -> None:
        """Write the adapter in PEFT's format, under the layers' names in the base's checkpoint."""
        self._before_gathering()
        tensors = {}
        for name, parameter in adapter_parameters(self._model).items():
            tensor = whole(parameter).cpu()
            (saved_name,) = as_saved(self._base, name.removeprefix(_PEFT_PREFIX), tensor)
            tensors[_PEFT_PREFIX + saved_name] = tensor
        if self._writes:
            self._model.peft_config["default"].save_pretrained(folder)
            save_file(tensors, folder / "adapter_model.safetensors")

    def _read(self, name: str, parameter: Any) -> torch.Tensor:
        self._before_gathering()
        if hasattr(parameter, "quant_state"):
            owner = self._base.get_submodule(name.rpartition(".")[0])
            return dequantize_module_weight(owner).detach()
        return whole(parameter)

    def _base_parameters(self) -> list[tuple[str, Any]]:
        named = self._base.named_parameters()
        return [(name, parameter) for name, parameter in named if ".lora_" not in name]

    def _before_gathering(self) -> None:
        """A rank whose sampler has failed gathers no more, so the others must not wait for it."""
        if self._is_sharded:
            self._share_failure(None)

    def _share_failure(self, own: MurphyError | None) -> None:
        if self._failure is None:
            self._failure = next(filter(None, (own, *ranks.gather(own))), None)
        if self._failure:
            raise self._failure


def adapter_parameters(model: Any) -> dict[str, Any]:
    """A PEFT model's LoRA matrices, by their names in the adapter's file."""
    return {
        unwrapped_name(name).replace(".default", ""): parameter
        for name, parameter in model.named_parameters()
        if ".lora_" in name
    }


def _adapter_change(layer: Any, axes: int) -> torch.Tensor:
    """What the adapter adds to a matrix, or to a stack of experts, in float32."""
    up, down = (whole(half["default"].weight).float() for half in (layer.lora_B, layer.lora_A))
    if axes == 3:
        up = up.unflatten(1, (-1, layer.num_experts)).permute(2, 0, 1)  # [experts, out, rank]
        down = down.unflatten(0, (layer.num_experts, -1))  # [experts, rank, in]
    change = (up @ down).mul_(layer.scaling["default"])
    stacks_transposed = axes == 3 and getattr(layer.get_base_layer(), "is_transposed", False)
    return change.mT if layer.fan_in_fan_out or stacks_transposed else change


def _plain_name(name: str) -> str:
    """Without what activation checkpointing and LoRA put into a frozen parameter's name."""
    return unwrapped_name(name).replace(".base_layer", "")
