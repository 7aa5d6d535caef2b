"""Finds a model's files, and reads what is needed from them before any weights load."""

import contextlib
import json
import os
import re
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ..common.errors import InputError
from .chat_format import ChatFormat

_SMALL_FILES = ["*.json", "*.jinja", "*.txt", "*.model", "*.tiktoken", "README.md"]


def locate(name: str, revision: str | None = None, *, weights: bool = True) -> Path:
    """A local folder, or the hub model's folder in the cache. Without a network, a cached copy serves."""
    path = Path(name).expanduser()
    if not path.is_dir():
        if not re.fullmatch(r"\w[\w.-]*(/[\w.-]+)?", name) or (
            "/" in name and path.parent.is_dir()
        ):
            raise InputError(f"no model at {name}: the folder does not exist")
        path = _download(name, revision, _SMALL_FILES + ["*.safetensors"] * weights)
        if weights and not any(path.glob("*.safetensors")):
            path = _download(name, revision, ["*.bin"])
    if not (path / "config.json").exists() and not (path / "adapter_config.json").exists():
        raise InputError(f"no model at {name}: it has neither config.json nor adapter_config.json")
    return path


def _download(name: str, revision: str | None, patterns: list[str]) -> Path:
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE)
    read_only = cache.exists() and not os.access(cache, os.W_OK)
    try:
        options: dict[str, Any] = {
            "allow_patterns": patterns,
            "ignore_patterns": ["*/*"],
            "local_files_only": read_only,
        }
        return Path(huggingface_hub.snapshot_download(name, revision=revision, **options))  # pyright: ignore
    except Exception as error:  # the hub's client raises a dozen unrelated types
        cause = str(error).strip().partition("\n")[0][:200]
        raise InputError(
            f"cannot load the model {name} ({type(error).__name__}: {cause}). Check the name and your access to it; "
            "for a node without internet, run `murphy prepare` on one that has it."
        ) from None


def adapter_base(path: Path) -> str | None:
    """The model that the adapter in this folder was trained on; None if the folder holds a whole model."""
    if (path / "config.json").exists():
        return None
    return json.loads((path / "adapter_config.json").read_text())["base_model_name_or_path"]


@dataclass(frozen=True)
class ModelFacts:
    config: Any
    tokenizer: Any
    stop_ids: frozenset[int]

    @classmethod
    def read(cls, path: Path, tokenizer: Any = None) -> "ModelFacts":
        try:
            config, tokenizer = (
                AutoConfig.from_pretrained(path),
                tokenizer or AutoTokenizer.from_pretrained(path),
            )
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot read the model at {path}: {str(error).partition(chr(10))[0]}"
            ) from None
        generation = None
        with contextlib.suppress(OSError):
            generation = GenerationConfig.from_pretrained(path)
        return cls.of(config, tokenizer, generation)

    @classmethod
    def of(cls, config: Any, tokenizer: Any, generation: Any) -> "ModelFacts":
        """Every end-of-text id that any of the three names ends an answer."""
        found = [
            getattr(source, "eos_token_id", None) for source in (config, tokenizer, generation)
        ]
        ids = [item for value in found for item in (value if isinstance(value, list) else [value])]
        return cls(config, tokenizer, frozenset(item for item in ids if item is not None))

    def codec(self, max_completion_length: int, thinking: bool, *limits: int | None) -> ChatFormat:
        """The context is the model's own, or the lowest of `limits`."""
        own = getattr(self.config, "max_position_embeddings", None) or 1 << 20
        context = min(filter(None, (own, *limits)))
        if max_completion_length >= context:
            raise InputError(
                f"max_completion_length is {max_completion_length}, "
                f"which leaves no room for a prompt in a context of {context}"
            )
        return ChatFormat(self.tokenizer, self.stop_ids, context, thinking)


def sampling_dtype() -> torch.dtype:
    return (
        torch.bfloat16
        if torch.cuda.is_available() and torch.cuda.is_bf16_supported()
        else torch.float32
    )


def wants_vllm(use_vllm: bool | None) -> bool:
    """By default, where there is a GPU and vLLM is installed."""
    installed = find_spec("vllm") is not None
    if use_vllm and not installed:
        raise InputError(
            "use_vllm is on, but vLLM is not installed; run `pip install '.[vllm]'` or turn it off"
        )
    return installed and torch.cuda.is_available() if use_vllm is None else use_vllm
