"""Where a model under evaluation came from: its training run, and which weights it holds."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..common.files import write_json
from ..common.hashing import stable_hash
from .licenses import tasks_license
from .runs import RunFolder

_STAGE = "warm_start.json"
_DECIDING_FILES = ("*config.json", "tokenizer.*", "chat_template.*", "vocab.json", "merges.txt")
_PROBES = 7  # places in each weights file
_PROBE_BYTES = 1 << 16


def run_of(model: str) -> RunFolder | None:
    """The run that made this model: its own folder, a checkpoint's parent, or a warm start's."""
    path = Path(model).absolute()
    run = RunFolder(path.parent if path.name.startswith("checkpoint-") else path)
    return run if run.manifest.exists() else stage_of(model)


def mark_stage(folder: Path, run: RunFolder) -> None:
    """Note that this folder holds the merged result of that run, for later stages to start from."""
    write_json(folder / _STAGE, {"run": os.path.relpath(run.path, folder)})


def stage_of(model: str) -> RunFolder | None:
    """The run whose merged result this is, if `mark_stage` has noted one that is still there."""
    marker = Path(model) / _STAGE
    if not os.path.isfile(marker):
        return None
    run = RunFolder(Path(os.path.normpath(marker.parent / json.loads(marker.read_text())["run"])))
    return run if run.manifest.exists() else None


def backbone_of(model: str) -> str:
    """The model that training first started from, before any warm start."""
    stage = stage_of(model)
    return stage.read_manifest()["config"]["model_name_or_path"] if stage else model


def training_licenses(train_tasks: str | Sequence[str] | None) -> dict[str, str]:
    """The licences of one training set, or of several."""
    sets = [train_tasks] if isinstance(train_tasks, str) else train_tasks or []
    return {name: text for spec in sets for name, text in tasks_license(spec).items()}


def weights_digest(folder: Path, pattern: str = "*.safetensors") -> str | None:
    """From some bytes within each weights file, which training is all but sure to change."""
    pieces = []
    for path in sorted(folder.glob(pattern)):
        with path.open("rb") as file:
            for probe in range(1, _PROBES + 1):
                file.seek(path.stat().st_size * probe // (_PROBES + 1))
                pieces.append(file.read(_PROBE_BYTES))
    return f"{stable_hash(pieces):016x}" if pieces else None


def files_digest(*folders: Path) -> str:
    """Of all that decides the replies of the model in these folders: its own, and any base's."""
    parts: list[Any] = []
    for folder in folders:
        small = sorted(path for pattern in _DECIDING_FILES for path in folder.glob(pattern))
        parts += [(path.name, path.read_bytes()) for path in small]
        parts.append(weights_digest(folder) or weights_digest(folder, "*model*.bin"))
    return f"{stable_hash(parts):016x}"
