"""Tells whole checkpoints from those that lost a file, or a part of one, after they were saved."""

import json
import logging
import zipfile
from pathlib import Path

from safetensors import SafetensorError, safe_open

from ...common.errors import InputError
from ...common.files import write_json
from ...evaluation.runs import RunFolder
from ..engine.launch import OPTIMIZER_FILES

logger = logging.getLogger(__name__)

MANIFEST = "manifest.json"
# A checkpoint without a manifest, as release 0.1 wrote them, needs a file for each of these.
_NEEDED = {
    "optimizer.pt": OPTIMIZER_FILES.values(),
    "scheduler.pt": ["scheduler.pt", OPTIMIZER_FILES["DeepSpeed"]],
    "trainer_state.json": ["trainer_state.json"],
    "model.safetensors": ["*.safetensors"],
}


def write_manifest(checkpoint: Path) -> None:
    """List every file with its size. All ranks must have finished writing."""
    files = sorted(path for path in checkpoint.rglob("*") if path.is_file())
    sizes = {str(path.relative_to(checkpoint)): path.stat().st_size for path in files}
    write_json(checkpoint / MANIFEST, {"bytes": sizes})


def damage(checkpoint: Path) -> str | None:
    """What is missing or cut in this checkpoint; None if it is whole."""
    if not (checkpoint / MANIFEST).exists():
        return _damage_without_manifest(checkpoint)
    try:
        sizes = json.loads((checkpoint / MANIFEST).read_bytes())["bytes"].items()
    except (ValueError, LookupError, TypeError, AttributeError):
        return f"{MANIFEST} cannot be read"
    for name, size in sizes:
        path = checkpoint / name
        if not path.is_file():
            return f"{name} is missing"
        if path.stat().st_size != size:
            return f"{name} has {path.stat().st_size} bytes, but was saved with {size}"
    return None


def last_whole_step(folder: RunFolder) -> int:
    """The step to continue from: 0 without checkpoints, and an error if all are damaged."""
    problems = []
    for step in reversed(folder.checkpoint_steps()):
        checkpoint = folder.checkpoint(step)
        if problem := damage(checkpoint):
            problems.append(f"in {checkpoint.name}, {problem}")
            continue
        if problems:
            logger.warning(
                "The last whole checkpoint is %s: %s.", checkpoint.name, "; ".join(problems)
            )
        return step
    if problems:
        raise InputError(
            f"{folder.path} has no whole checkpoint: {'; '.join(problems)}. "
            "Restore the files, or choose another output_dir."
        )
    return 0


def set_aside_after(folder: RunFolder, step: int) -> None:
    """Rename the later checkpoints, which are damaged, so that the run can save those anew."""
    for later in (number for number in folder.checkpoint_steps() if number > step):
        checkpoint = folder.checkpoint(later)
        target = checkpoint.with_name(f"damaged-{checkpoint.name}")
        while target.exists():
            target = target.with_name(f"{target.name}-again")
        checkpoint.rename(target)
        logger.warning("%s is now %s, which you may delete.", checkpoint.name, target)


def _damage_without_manifest(checkpoint: Path) -> str | None:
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
