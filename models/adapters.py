"""Reads a saved PEFT adapter: its weights, and the tokenizer that was saved with it."""

import json
from pathlib import Path
from typing import Any

import torch
from peft import PeftModel
from peft.tuners.tuners_utils import BaseTunerLayer
from transformers import AutoTokenizer

from ..common.errors import InputError, refusing
from .lora_layers import is_plain_lora, round_outputs_once

_VOCABULARIES = ("tokenizer.json", "tokenizer.model", "vocab.json")


def apply_adapter(base: Any, folder: Path, *, plain_layers_apart: bool) -> Any:
    """The transformers model with the adapter merged in, but perhaps for its plain LoRA layers."""
    try:
        adapted: Any = PeftModel.from_pretrained(
            base, folder, torch_device="cpu", strict_adapter_check="error"
        )
    except (RuntimeError, ValueError) as error:
        raise InputError(
            f"the adapter in {folder} does not fit {base.name_or_path}: {str(error)[:300]}"
        ) from None
    config = adapted.active_peft_config
    if config.is_prompt_learning or getattr(config, "alora_invocation_tokens", None):
        raise InputError(f"the adapter in {folder} acts on the prompt, which cannot be merged")
    _untie_adapted_head(base)
    if not plain_layers_apart:
        return adapted.merge_and_unload()
    for layer in base.modules():
        if isinstance(layer, BaseTunerLayer) and not is_plain_lora(layer):
            layer.merge()
    round_outputs_once(base)
    return base


def own_tokenizer(folder: Path, base: Path) -> Any:
    """The base model's tokenizer, with whichever parts the adapter's folder holds of its own."""
    with refusing(f"cannot read the tokenizer for {folder}", OSError, ValueError, brief=True):
        tokenizer = AutoTokenizer.from_pretrained(base)
        template = _saved_template(folder) or tokenizer.chat_template
        if any((folder / name).exists() for name in _VOCABULARIES):
            tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.chat_template = template
    return tokenizer


def _saved_template(folder: Path) -> str | None:
    """In transformers' own order of preference."""
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8")
    if not (path := folder / "tokenizer_config.json").exists():
        return None
    template = json.loads(path.read_bytes()).get("chat_template")
    if isinstance(template, list):
        return {item["name"]: item["template"] for item in template}.get("default")
    return template


def _untie_adapted_head(model: Any) -> None:
    """Head and embeddings may share a matrix, and merging into the one would change the other."""
    head, embeddings = model.get_output_embeddings(), model.get_input_embeddings()
    if not any(isinstance(end, BaseTunerLayer) for end in (head, embeddings)):
        return
    if head.weight is embeddings.weight:
        plain_head = head.get_base_layer() if isinstance(head, BaseTunerLayer) else head
        plain_head.weight = torch.nn.Parameter(head.weight.detach().clone(), requires_grad=False)
    model.config.tie_word_embeddings = False
    model.config.get_text_config().tie_word_embeddings = False
