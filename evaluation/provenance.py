"""Where a model under evaluation came from: its training run, and which weights it holds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.hashing import stable_hash
from .runs import RunFolder

_PROBES = 7  # places in each weights file
_PROBE_BYTES = 1 << 16


def run_of(model: str) -> RunFolder | None:
    """The training run that made this model: its own folder, or a checkpoint's parent."""
    path = Path(model).absolute()
    run = RunFolder(path.parent if path.name.startswith("checkpoint-") else path)
    return run if run.manifest.exists() else None


def inherited_view(config: Mapping[str, Any]) -> str:
    """The retry view that a run with these stored options passes on."""
    view = config.get("eval_retry_view") or config.get("retry_view") or "dialogue"
    if view.startswith("<"):
        raise InputError(
            f"the run's retry view was {view}, so it cannot be loaded; name one with --retry-view"
        )
    return view


def weights_digest(folder: Path) -> str | None:
    """From some bytes within each weights file, which training is all but sure to change."""
    pieces = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            for probe in range(1, _PROBES + 1):
                file.seek(path.stat().st_size * probe // (_PROBES + 1))
                pieces.append(file.read(_PROBE_BYTES))
    return f"{stable_hash(pieces):016x}" if pieces else None
