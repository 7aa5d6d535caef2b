"""Writes a snapshot as a whole model that needs neither murphy nor PEFT."""

import logging
from pathlib import Path

import torch
from safetensors import SafetensorError
from transformers import AutoTokenizer

from ...common.errors import InputError
from ...common.files import writing
from ...rollout.model_facts import ModelFacts
from ...rollout.models import ModelFiles
from .snapshot import Snapshot

logger = logging.getLogger(__name__)

DTYPES = ("float32", "bfloat16", "float16")
_SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def dtype_name(dtype: str | torch.dtype) -> str:
    """One of `DTYPES`."""
    name = str(dtype).lower().removeprefix("torch.")
    if (name := _SHORT_NAMES.get(name, name)) not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    return name


def save_model(snapshot: Snapshot, dtype: str, folder: Path) -> None:
    """The merged weights, with the run's own tokenizer and the ids that ended its replies."""
    config = snapshot.manifest["config"]
    files = ModelFiles.find(str(snapshot.folder), config.get("model_revision"))
    try:
        model = files.load(getattr(torch, dtype))
    except (OSError, SafetensorError) as error:
        raise InputError(f"cannot read the weights in {snapshot.folder}: {error}") from None
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"{name} has values that are not finite in {dtype}")
    if config.get("load_in_4bit"):
        logger.warning("The adapter was trained on a 4-bit base, and is merged into the full one.")
    facts = ModelFacts.read(files.base, AutoTokenizer.from_pretrained(snapshot.folder))
    model.generation_config.eos_token_id = sorted(facts.stop_ids)
    # Trainer turns the cache off, and `generate` would be many times slower without it.
    model.config.use_cache = model.generation_config.use_cache = True
    with writing(folder):
        model.save_pretrained(folder)
        facts.tokenizer.save_pretrained(folder)
