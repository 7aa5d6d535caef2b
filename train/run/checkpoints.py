"""Makes saving atomic: everything is written aside and synced, and only then given its name."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from safetensors import SafetensorError

from ...common.errors import MurphyError
from ...evaluation.runs import RunFolder
from ..engine.ranks import Ranks

STAGING = ".saving"


@contextlib.contextmanager
def staged(folder: RunFolder, ranks: Ranks) -> Iterator[Path]:
    """All ranks write under the yielded folder. Afterwards its entries move into the run's."""
    staging = folder.path / STAGING
    ranks.on_main(lambda: shutil.rmtree(staging, ignore_errors=True))
    try:
        yield staging
    except (
        OSError,
        RuntimeError,
        SafetensorError,
    ) as error:  # torch reports a full disk as a RuntimeError
        free = shutil.disk_usage(folder.path).free >> 20
        shutil.rmtree(staging, ignore_errors=True)
        steps = folder.checkpoint_steps()
        cause = "the disk is full" if free < 16 else f"{free} MiB were free"
        last = (
            f"{folder.checkpoint(steps[-1])} is whole"
            if steps
            else "There is no earlier checkpoint"
        )
        raise MurphyError(
            f"cannot save to {folder.path}: {cause} ({str(error).partition(chr(10))[0]}). {last}."
        ) from error
    ranks.gather(None)
    ranks.on_main(lambda: _publish(staging, folder.path))


def remove_old(folder: RunFolder, keep: int | None) -> None:
    """A checkpoint loses its name before it loses a file."""
    for step in folder.checkpoint_steps()[:-keep] if keep else []:
        shutil.rmtree(folder.checkpoint(step).rename(folder.path / STAGING))


def _publish(staging: Path, target: Path) -> None:
    for path in staging.rglob("*"):
        _sync(path)
    # A config says that a folder holds a model, so it comes last.
    for path in sorted(
        staging.iterdir(), key=lambda path: path.name in ("config.json", "adapter_config.json")
    ):
        path.replace(target / path.name)
    _sync(target)
    staging.rmdir()


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
