"""Finds a model's files, and loads its weights."""

import json
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from transformers import AutoModelForCausalLM

from ..common.errors import InputError
from ..common.files import writing
from ..common.generation_config import mend_generation_config
from .adapters import apply_adapter, own_tokenizer
from .devices import has_bf16
from .model_facts import ModelFacts
from .rounding import round_stochastically

_ADAPTER_CONFIG = "adapter_config.json"
_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "README.md"]
_SMALL_FILES += ["templates.yaml", "retry_view.py"]  # of an export


def locate(name: str, revision: str | None = None, *, weights: bool = True) -> Path:
    """A local folder, or a hub model's folder in the cache, which also serves without a network."""
    path = Path(name).expanduser()
    if not path.is_dir():
        could_be_hub_id = re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name)
        if not could_be_hub_id or ("/" in name and path.parent.is_dir()):
            raise InputError(f"no model at {name}: the folder does not exist")
        path = _download(name, revision, _SMALL_FILES + (["*.safetensors"] if weights else []))
        if weights and not any(path.glob("*.safetensors")):
            path = _download(name, revision, ["*.bin"])
    if not (path / "config.json").exists() and not (path / _ADAPTER_CONFIG).exists():
        raise InputError(f"no model at {name}: it has neither config.json nor {_ADAPTER_CONFIG}")
    return path


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    read_only = cache.exists() and not os.access(cache, os.W_OK)
    try:
        folder = huggingface_hub.snapshot_download(
            name,
            revision=revision,
            allow_patterns=patterns,
            ignore_patterns=["*/*"],
            local_files_only=read_only,
        )
        return Path(folder)
    except Exception as error:  # the hub's client raises a dozen unrelated types
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"cannot load the model {name} ({type(error).__name__}: {cause}). Check the name and "
            "your access to it; for a node without internet, run `murphy prepare` on one with it."
        ) from None


def load_pretrained(path: Path, **options: Any) -> Any:
    """`from_pretrained`, but a weight that the files lack is an error and not drawn at random."""
    loaded: Any = AutoModelForCausalLM.from_pretrained(path, output_loading_info=True, **options)
    model, report = loaded
    missing = [name for name, _ in model.named_parameters() if name in report["missing_keys"]]
    if missing:
        raise InputError(
            f"{path} lacks {len(missing)} of the weights of a {type(model).__name__}, "
            f"such as {missing[0]}"
        )
    mend_generation_config(model)
    return model


def adapter_base(path: Path) -> str | None:
    """The model that the adapter in this folder was trained on; None if it holds a whole model."""
    return _adapter_config(path).get("base_model_name_or_path")


def _adapter_config(path: Path) -> dict[str, Any]:
    is_whole = (path / "config.json").exists()
    return {} if is_whole else json.loads((path / _ADAPTER_CONFIG).read_text())


@dataclass(frozen=True)
class ModelFiles:
    """Where a model's weights are: in one folder, or in a base model's and an adapter's."""

    base: Path
    adapter: Path | None = None
    # How training read the weights in `base`, where that is known. In float32 it left changes in
    # them that are finer than 16 bits; in a narrower type, the policy is their nearest values.
    trained_in: torch.dtype | None = None
    quantization: Any = None  # a `BitsAndBytesConfig`, for QLoRA

    @classmethod
    def find(cls, name: str, revision: str | None = None, *, weights: bool = True) -> "ModelFiles":
        """`revision` is that of a hub model, or of a local adapter's base."""
        path = locate(name, revision, weights=weights)
        adapter = _adapter_config(path)
        if not adapter:
            return cls(path)
        if not (base_name := adapter.get("base_model_name_or_path")):
            raise InputError(f"{path / _ADAPTER_CONFIG} names no base_model_name_or_path")
        is_local = Path(name).expanduser().is_dir()
        base_revision = (revision if is_local else None) or adapter.get("revision")
        return cls(locate(base_name, base_revision, weights=weights), path)

    def facts(self) -> ModelFacts:
        """Those of the base model, but with the tokenizer or template saved with the adapter."""
        return ModelFacts.read(self.base, self.adapter and own_tokenizer(self.adapter, self.base))

    def loads_as_stored(self, dtype: torch.dtype) -> bool:
        """Whether `base`, converted to `dtype` as any loader would, is the policy."""
        is_finer = self.trained_in == torch.float32 and dtype != torch.float32
        return self.adapter is None and not is_finer

    def load(self, dtype: torch.dtype, *, merged: bool = True) -> Any:
        """The whole model, which keeps what training has changed also in 16 bits.

        Unless it must be `merged`, plain LoRA layers stay apart there, as they are in the trainer.
        """
        if self.loads_as_stored(dtype):
            return load_pretrained(self.base, dtype=dtype)
        model = self._load_base()
        if self.adapter:
            apart = not merged and dtype != torch.float32
            model = apply_adapter(model, self.adapter, plain_layers_apart=apart)
        for name, parameter in model.named_parameters():  # `to` would round rotary frequencies too
            parameter.data = round_stochastically(parameter.data, dtype, name)
        return model

    def save_merged(self, folder: Path, dtype: torch.dtype) -> None:
        """Write the whole model with its tokenizer."""
        model, tokenizer = self.load(dtype), self.facts().tokenizer
        with writing(folder):
            model.save_pretrained(folder)
            tokenizer.save_pretrained(folder)

    def _load_base(self) -> Any:
        """In float32, with the values that training computed with."""
        options: dict[str, Any] = {"dtype": self.trained_in or torch.float32}
        if self.quantization is None:
            model = load_pretrained(self.base, **options)
        else:
            model = _load_dequantised(self.base, self.quantization, **options)
        for parameter in model.parameters():
            parameter.data = parameter.data.to("cpu", torch.float32)
        return model.cpu()


def _load_dequantised(path: Path, quantization: Any, dtype: torch.dtype) -> Any:
    """A plain model whose weights are the values that its four bits stand for."""
    if find_spec("bitsandbytes") is None:
        raise InputError(
            f"the adapter was trained on {path} in 4 bits, so run `pip install bitsandbytes`"
        )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    options = {"quantization_config": quantization, "device_map": {"": device}}
    return load_pretrained(path, dtype=dtype, **options).dequantize(dtype)


def sampling_dtype(bf16: bool | None = None) -> torch.dtype:
    """By default bf16 on a GPU that has it, else float32."""
    return torch.bfloat16 if (has_bf16() if bf16 is None else bf16) else torch.float32


def wants_vllm(use_vllm: bool | None) -> bool:
    """Whether to sample with vLLM: by default, where there is a GPU and it is installed."""
    installed = find_spec("vllm") is not None
    if use_vllm and not installed:
        raise InputError(
            "use_vllm is on, but vLLM is not installed; run `pip install '.[vllm]'` or turn it off"
        )
    if use_vllm is None:
        return installed and torch.cuda.is_available()
    return use_vllm
