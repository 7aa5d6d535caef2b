"""Loads the model to train, and makes it take packed rows."""

import warnings
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel, get_peft_model
from peft.tuners.lora import LoraLayer, ParamWrapper
from trl import get_quantization_config

from ...common.errors import InputError
from ...common.generation_config import mend_generation_config
from ...models.attention import NAME, enable_sharing, why_not_packed
from ...models.cpu_products import speed_up
from ...models.loading import load_pretrained
from .forward import add_head
from .head_check import check_head
from .internals import attention_in_use

_LORA_WEIGHTS = ("lora_A.default.weight", "lora_B.default.weight")


def frozen_dtype(args: Any) -> torch.dtype | None:
    """The type for weights that take no updates; None if it is that of the trained ones."""
    return torch.bfloat16 if args.bf16 else None


def load_model(path: Path, args: Any, frozen: bool = False) -> Any:
    """Load the weights at `path`. `args` is a `trl.ModelConfig` with `bf16` and `device`."""
    options: dict[str, Any] = {}
    quantization = get_quantization_config(args)
    if quantization:
        quantization.bnb_4bit_compute_dtype = torch.bfloat16 if args.bf16 else torch.float32
        options = {"quantization_config": quantization, "device_map": {"": args.device}}
    dtype = (frozen and frozen_dtype(args)) or args.dtype
    model = load_pretrained(path, dtype=dtype, **options)
    # An adapter names its base by this, and a hub id also works on other machines.
    name = str(args.model_name_or_path)
    model.name_or_path = str(path.absolute()) if Path(name).expanduser().is_dir() else name
    return model


def prepare(model: Any, temperature: float, peft_config: Any = None) -> Any:
    """Make a model take packed rows, without the dropout that a sampler would not have."""
    base = base_of(model)
    mend_generation_config(base)
    _turn_off_dropout(base)
    if why_not_packed(base.config) is None:
        enable_sharing(base)
        if attention_in_use(base) != NAME:  # it would attend across a row's sequences
            raise RuntimeError(f"{type(base).__name__} did not accept another attention function")
    add_head(base, temperature)
    speed_up(base)
    if peft_config is not None:
        peft_config.target_modules = peft_config.target_modules or "all-linear"
        try:
            model = get_peft_model(model, peft_config)
        except ValueError as error:
            raise InputError(f"lora_target_modules: {error}") from None
    if isinstance(model, PeftModel):
        _check_adapter(model)
    check_head(base, temperature)
    return model


def base_of(model: Any) -> Any:
    """The transformers model, inside any PEFT wrapper."""
    return model.get_base_model() if isinstance(model, PeftModel) else model


def adapts_parameters(model: Any) -> bool:
    """Whether LoRA changes anything but linear layers, such as experts and their router."""
    return any(isinstance(module, ParamWrapper) for module in model.modules())


def widen(model: Any) -> None:
    """transformers loads most models in bf16, where an update of the usual size rounds away."""
    for parameter in model.parameters():
        if parameter.requires_grad or not isinstance(model, PeftModel):
            parameter.data = parameter.data.float()


def warn_about_precision(model: Any) -> None:
    """Warn if weights are trained in a type narrower than float32."""
    trained = {parameter.dtype for parameter in model.parameters() if parameter.requires_grad}
    if narrow := trained - {torch.float32}:
        warnings.warn(
            f"the trained weights are {narrow.pop()}, where small updates round away; "
            "keep `dtype: float32` and set `bf16: true` to compute in bf16",
            stacklevel=3,
        )


def _turn_off_dropout(model: Any) -> None:
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Dropout) and "lora_dropout" not in name:
            module.p = 0.0
        if isinstance(vars(module).get("attention_dropout"), float):
            vars(module)["attention_dropout"] = 0.0


def _check_adapter(model: Any) -> None:
    ends = (model.get_input_embeddings(), model.get_output_embeddings())
    if any(isinstance(module, LoraLayer) for module in ends):
        raise InputError(
            "lora_target_modules must not match lm_head or the embeddings, "
            "which the fused head reads directly"
        )
    for name, parameter in model.named_parameters():
        if parameter.requires_grad and not name.endswith(_LORA_WEIGHTS):
            raise InputError(f"only plain LoRA is supported, but the adapter trains {name}")
