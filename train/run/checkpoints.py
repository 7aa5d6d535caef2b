"""Makes saving atomic: everything is written aside and synced, and only then given its name."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from ...common.errors import InputError, MurphyError
from ...evaluation.runs import RunFolder
from ..engine.ranks import ranks

STAGING = ".saving"
PIECES = "pieces.pt"
_MODEL_CONFIGS = ("config.json", "adapter_config.json")


@dataclass(frozen=True)
class PieceState:
    """What a checkpoint holds besides `Trainer`'s own files, as it was at the end of a step."""

    source: dict[str, Any]  # the place in the order of tasks, and the pending proposals
    pieces: bytes  # this rank's


def write_pieces(checkpoint: Path, state: PieceState) -> None:
    """Save every rank's pieces."""
    content = {"source": state.source, "pieces": ranks.gather(state.pieces)}
    if ranks.is_main:
        torch.save(content, checkpoint / PIECES)


def read_pieces(checkpoint: Path) -> PieceState:
    """This rank's saved state. If the run had fewer ranks, some share one."""
    path = checkpoint / PIECES
    try:
        content = torch.load(path, weights_only=True)
    except Exception as error:  # a damaged archive fails in many ways
        raise InputError(
            f"cannot read {path} ({type(error).__name__}); "
            f"remove {checkpoint.name} to continue from the checkpoint before it"
        ) from None
    return PieceState(content["source"], content["pieces"][ranks.index % len(content["pieces"])])


@contextlib.contextmanager
def staged(folder: RunFolder) -> Iterator[Path]:
    """All ranks write under the yielded folder. Afterwards its entries move into the run's."""
    staging = folder.path / STAGING
    ranks.on_main(lambda: shutil.rmtree(staging, ignore_errors=True))
    try:
        yield staging
    except (OSError, RuntimeError, SafetensorError) as error:  # torch's full disk is a RuntimeError
        free = shutil.disk_usage(folder.path).free >> 20
        shutil.rmtree(staging, ignore_errors=True)
        cause = "the disk is full" if free < 16 else f"{free} MiB were free"
        detail = str(error).partition("\n")[0]
        steps = folder.checkpoint_steps()
        last = "There is no earlier checkpoint"
        if steps:
            last = f"{folder.checkpoint(steps[-1])} is whole"
        raise MurphyError(f"cannot save to {folder.path}: {cause} ({detail}). {last}.") from error
    ranks.gather(None)
    ranks.on_main(lambda: _publish(staging, folder.path))


def remove_old(folder: RunFolder, keep: int | None, best: int | None = None) -> None:
    """Keep the latest checkpoints. An older one loses its name before it loses a file.

    The step `best` counts towards `keep`, but neither it nor the last one is ever removed.
    """
    steps = folder.checkpoint_steps()
    removable = [step for step in steps[:-1] if step != best]
    for step in removable[: max(0, len(steps) - keep)] if keep else []:
        shutil.rmtree(folder.checkpoint(step).rename(folder.path / STAGING))


def _publish(staging: Path, target: Path) -> None:
    for path in staging.rglob("*"):
        _sync(path)
    # A config says that a folder holds a model, so it comes last.
    for path in sorted(staging.iterdir(), key=lambda path: path.name in _MODEL_CONFIGS):
        path.replace(target / path.name)
    _sync(target)
    staging.rmdir()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
