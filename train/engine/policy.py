"""Loads the model to train, and reads its weights for the samplers without changing them."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model, prepare_model_for_kbit_training
from peft.tuners.lora import LoraLayer
from peft.utils.integrations import dequantize_module_weight, gather_params_ctx
from safetensors.torch import save_file
from torch.distributed.tensor import DTensor
from transformers import AutoModelForCausalLM
from trl import get_quantization_config

from ...common.errors import InputError
from ...rollout.samplers.attention import enable_sharing, why_not_shared
from ..config.options import MurphyConfig
from .forward import add_head


def load_model(path: Path, args: MurphyConfig) -> Any:
    options: dict[str, Any] = {}
    if quantization := get_quantization_config(args):
        quantization.bnb_4bit_compute_dtype = torch.bfloat16 if args.bf16 else torch.float32
        options = {"quantization_config": quantization, "device_map": {"": args.device}}
    model = AutoModelForCausalLM.from_pretrained(path, dtype=args.dtype, **options)
    # An adapter names its base by this, and a hub id also works on other machines.
    name = str(args.model_name_or_path)
    model.name_or_path = str(path.absolute()) if Path(name).expanduser().is_dir() else name
    return (
        prepare_model_for_kbit_training(model, use_gradient_checkpointing=False)
        if quantization
        else model
    )


def prepare(model: Any, temperature: float, peft_config: Any = None) -> Any:
    """Make a model take packed rows, without the dropout that a sampler would not have."""
    base: Any = model.get_base_model() if isinstance(model, PeftModel) else model
    for name, module in base.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora_dropout" not in name:
            module.p = 0.0
        if isinstance(vars(module).get("attention_dropout"), float):
            vars(module)["attention_dropout"] = 0.0
    if why_not_shared(base.config) is None:
        enable_sharing(base)
    add_head(base, temperature)
    if peft_config is not None:
        peft_config.target_modules = peft_config.target_modules or "all-linear"
        try:
            model = get_peft_model(model, peft_config)
        except ValueError as error:
            raise InputError(f"lora_target_modules: {error}") from None
    if isinstance(model, PeftModel):
        _check_adapter(model)
    return model


def warn_about_precision(model: Any) -> None:
    if narrow := {
        parameter.dtype for parameter in model.parameters() if parameter.requires_grad
    } - {torch.float32}:
        warnings.warn(
            f"the trained weights are {narrow.pop()}, where small updates round away; "
            "keep `dtype: float32` and set `bf16: true` to compute in bf16",
            stacklevel=3,
        )


def _check_adapter(model: Any) -> None:
    if any(
        isinstance(module, LoraLayer)
        for module in (model.get_input_embeddings(), model.get_output_embeddings())
    ):
        raise InputError(
            "lora_target_modules must not match lm_head or the embeddings, which the fused head reads directly"
        )
    trained = [name for name, parameter in model.named_parameters() if parameter.requires_grad]
    if other := [
        name
        for name in trained
        if not name.endswith(("lora_A.default.weight", "lora_B.default.weight"))
    ]:
        raise InputError(f"only plain LoRA is supported, but the adapter trains {other[0]}")


class PolicyWeights:
    """Whole tensors, one at a time, whether the model is plain, sharded or quantised."""

    def __init__(self, model: Any, writes: bool) -> None:
        self._model, self._writes = model, writes
        self._base: Any = model.get_base_model() if isinstance(model, PeftModel) else model

    def shapes(self) -> dict[str, list[int]]:
        def whole_shape(parameter: Any) -> Any:
            quantised = getattr(parameter, "quant_state", None)
            return quantised.shape if quantised else getattr(parameter, "ds_shape", parameter.shape)

        return {
            _checkpoint_name(name).replace(".base_layer", ""): list(whole_shape(value))
            for name, value in self._own()
        }

    def tensors(self) -> Iterator[tuple[str, torch.Tensor]]:
        """The adapter is added to a copy. Merging and unmerging in place would wear the frozen weights down."""
        for name, parameter in self._own():
            owner = name.rpartition(".")[0]
            quantised = hasattr(parameter, "quant_state")
            tensor = (
                dequantize_module_weight(self._base.get_submodule(owner)).detach()
                if quantised
                else _whole(parameter)
            )
            if name.endswith(".base_layer.weight"):
                layer = self._base.get_submodule(owner.removesuffix(".base_layer"))
                change = (
                    _whole(layer.lora_B["default"].weight).float()
                    @ _whole(layer.lora_A["default"].weight).float()
                )
                tensor = tensor.float() + layer.scaling["default"] * (
                    change.T if layer.fan_in_fan_out else change
                )
            yield _checkpoint_name(name).replace(".base_layer", ""), tensor

    def _own(self) -> list[tuple[str, Any]]:
        return [
            (name, parameter)
            for name, parameter in self._base.named_parameters()
            if ".lora_" not in name
        ]

    def save_adapter(self, folder: Path) -> None:
        named = self._model.named_parameters()
        tensors = {
            _checkpoint_name(name).replace(".default", ""): _whole(value).cpu()
            for name, value in named
            if ".lora_" in name
        }
        if self._writes:
            self._model.peft_config["default"].save_pretrained(folder)
            save_file(tensors, folder / "adapter_model.safetensors")


def _checkpoint_name(name: str) -> str:
    return name.replace("._checkpoint_wrapped_module", "")


def _whole(parameter: Any) -> torch.Tensor:
    if isinstance(parameter, DTensor):
        return parameter.full_tensor().detach()
    if not hasattr(parameter, "ds_id"):
        return parameter.detach()
    with gather_params_ctx(parameter, modifier_rank=None):  # pyright: ignore[reportArgumentType]
        return parameter.detach().clone()
