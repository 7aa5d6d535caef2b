"""Finds a model's files, with what its run or its export says of how they were trained."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ..models.loading import ModelFiles
from .exports import ExportRecord
from .provenance import run_of, stage_of
from .runs import RunFolder


def trained_files(name: str, revision: str | None = None) -> ModelFiles:
    """Files that load as the policy that the trainer had. Any other model's load as usual."""
    files = ModelFiles.find(name, revision)
    folder = files.adapter or files.base
    if export := ExportRecord.find(folder):
        return replace(files, trained_in=torch.float32) if export.needs_rounding else files
    if stage := stage_of(str(folder)):
        return replace(files, trained_in=torch.float32) if has_fine_changes(stage) else files
    if run := run_of(str(folder)):
        options = run.read_manifest()["config"]
        dtype = torch.bfloat16 if options.get("bf16") else torch.float32
        return replace(files, trained_in=dtype, quantization=_quantization(options))
    if files.adapter and (export := ExportRecord.find(folder.parent)):
        return replace(files, quantization=_quantization(export.stages[-1].recipe))
    return files


def has_fine_changes(run: RunFolder) -> bool:
    """Whether the nearest bf16 values of its whole weights are another policy than the run's.

    They are the same after full fine-tuning in bf16, where every pass has computed with them.
    """
    manifest = run.read_manifest()
    has_adapter = manifest["config"].get("use_peft") or manifest["identity"].get("peft_config")
    return bool(has_adapter) or not manifest["config"].get("bf16")


def _quantization(options: Mapping[str, Any]) -> Any:
    if not options.get("load_in_4bit"):
        return None
    from trl import ModelConfig, get_quantization_config

    own = {name: value for name, value in options.items() if "4bit" in name or "bnb" in name}
    return get_quantization_config(ModelConfig(**own))
