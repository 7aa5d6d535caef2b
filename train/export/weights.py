"""Writes a snapshot as a whole model that needs neither murphy nor PEFT, and its adapter beside."""

import json
import shutil
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from ...common.errors import InputError, refusing
from ...common.files import write_json, writing
from ...evaluation.exports import ADAPTER
from ...evaluation.origin import path_in_run
from ...evaluation.trained_files import has_fine_changes, trained_files
from .public_names import hub_id, last_part
from .snapshot import Snapshot

DTYPES = ("float32", "bfloat16", "float16")
_SHORT_NAMES = {"fp32": "float32", "bf16": "bfloat16", "fp16": "float16"}


def dtype_name(dtype: str | torch.dtype | None, snapshot: Snapshot) -> str:
    """One of `DTYPES`. By default, one that `vllm serve` turns into the run's policy.

    vLLM rounds a float32 model to the nearest bf16 values, and takes a bf16 model as it is.
    """
    if dtype is None:
        return "bfloat16" if has_fine_changes(snapshot.run) else "float32"
    name = str(dtype).lower().removeprefix("torch.")
    if (name := _SHORT_NAMES.get(name, name)) not in DTYPES:
        raise InputError(f"dtype must be one of {', '.join(DTYPES)}, not {dtype!r}")
    return name


def save_model(snapshot: Snapshot, dtype: str, folder: Path) -> Any:
    """The merged weights, the ids that ended replies, and the run's tokenizer, which it returns."""
    files = trained_files(str(snapshot.folder), snapshot.manifest["config"].get("model_revision"))
    with refusing(f"cannot read the weights in {snapshot.folder}", OSError, SafetensorError):
        model = files.load(getattr(torch, dtype))
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise InputError(f"{name} has values that are not finite in {dtype}")
    facts = files.facts()
    model.generation_config.eos_token_id = sorted(facts.stop_ids)
    # Trainer turns the cache off, and `generate` would be many times slower without it.
    model.config.use_cache = model.generation_config.use_cache = True
    with writing(folder):
        model.save_pretrained(folder)
        facts.tokenizer.save_pretrained(folder)
        if files.adapter:
            _copy_adapter(snapshot, facts.tokenizer, folder / ADAPTER)
    return facts.tokenizer


def _copy_adapter(snapshot: Snapshot, tokenizer: Any, folder: Path) -> None:
    """Its config names the base model by its name on the hub, or else without its folder."""
    config = json.loads((snapshot.folder / "adapter_config.json").read_bytes())
    base = config["base_model_name_or_path"]
    path = path_in_run(snapshot.run, base)
    tokenizer.save_pretrained(folder)
    shutil.copyfile(
        snapshot.folder / "adapter_model.safetensors", folder / "adapter_model.safetensors"
    )
    public = {"base_model_name_or_path": hub_id(base, path) or last_part(path)}
    write_json(folder / "adapter_config.json", config | public)
