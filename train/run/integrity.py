"""Tells whole checkpoints from those that lost a file, or a part of one, after they were saved."""

import json
import logging
from pathlib import Path

from ...common.errors import InputError
from ...common.files import write_json
from ...evaluation.runs import RunFolder
from .old_checkpoints import damage_without_manifest

logger = logging.getLogger(__name__)

MANIFEST = "manifest.json"


def write_manifest(checkpoint: Path) -> None:
    """List every file with its size. All ranks must have finished writing."""
    files = sorted(path for path in checkpoint.rglob("*") if path.is_file())
    sizes = {str(path.relative_to(checkpoint)): path.stat().st_size for path in files}
    write_json(checkpoint / MANIFEST, {"bytes": sizes})


def damage(checkpoint: Path) -> str | None:
    """What is missing or cut in this checkpoint; None if it is whole."""
    if not (checkpoint / MANIFEST).exists():
        return damage_without_manifest(checkpoint)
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
