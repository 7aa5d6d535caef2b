"""Reads the checkpoints of format 1, which hold neither a list of their files nor any pieces."""

import json
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from ..engine.launch import OPTIMIZER_FILES

# A checkpoint without a manifest, as in format 1, needs a file for each of these.
_NEEDED = {
    "optimizer.pt": OPTIMIZER_FILES.values(),
    "scheduler.pt": ["scheduler.pt", OPTIMIZER_FILES["DeepSpeed"]],
    "trainer_state.json": ["trainer_state.json"],
    "model.safetensors": ["*.safetensors"],
}


def place_in_order(step: int, config: Mapping[str, Any]) -> dict[str, Any]:
    """The state of the queue of tasks, which followed from the step alone."""
    rollouts = step // config["num_iterations"]
    return {"proposed": rollouts * config["prompts_per_step"], "pending": []}


def damage_without_manifest(checkpoint: Path) -> str | None:
    """What is missing or cut, as far as the files themselves show it; None if nothing is."""
    for name, patterns in _NEEDED.items():
        if not any(any(checkpoint.glob(pattern)) for pattern in patterns):
            return f"{name} is missing"
    cut = (path for path in sorted(checkpoint.rglob("*")) if not _is_readable(path))
    return next((f"{path.relative_to(checkpoint)} is cut short" for path in cut), None)


def _is_readable(path: Path) -> bool:
    """Each of these formats shows when its end is missing."""
    if path.suffix in (".pt", ".pth", ".bin"):
        return zipfile.is_zipfile(path)
    try:
        if path.suffix == ".json":
            json.loads(path.read_bytes())
        elif path.suffix == ".safetensors":
            safe_open(path, "pt")
    except (ValueError, SafetensorError):
        return False
    return True
