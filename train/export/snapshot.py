"""Which of a run's weights are meant, and the step that they are from."""

import logging
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...evaluation.provenance import run_of, weights_digest
from ...evaluation.runs import RunFolder
from ..run.best import read_best

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    """A run's model or adapter at one step."""

    run: RunFolder
    step: int
    folder: Path

    @classmethod
    def choose(cls, name: str | os.PathLike[str], checkpoint: str | int | None) -> "Snapshot":
        """`name` is a run or a checkpoint. `checkpoint` is `best`, `last` or a step."""
        path = Path(os.path.abspath(os.path.expanduser(name)))
        if not (run := run_of(str(path))):
            problem = "it has no run.json" if path.is_dir() else "the folder does not exist"
            raise InputError(f"no murphy run at {name}: {problem}")
        if path.parent == run.path and path.name.startswith("checkpoint-"):
            if checkpoint is not None:
                raise InputError(f"{name} is a checkpoint already, so leave out --checkpoint")
            checkpoint = path.name
        final = final_step(run)
        step = final if checkpoint is None else _step_named(run, str(checkpoint))
        if step is None:
            step = _step_named(run, "last")
            logger.warning("The run is not finished; this is its checkpoint of step %d.", step)
        if step == final and any(run.path.glob("*.safetensors")):
            return cls(run, step, run.path)
        if step not in (steps := run.checkpoint_steps()):
            kept = ", ".join(map(str, steps)) or "none"
            raise InputError(f"{run.path} has no weights of step {step}; its checkpoints: {kept}")
        return cls(run, step, run.checkpoint(step))

    @cached_property
    def manifest(self) -> dict[str, Any]:
        """The run's."""
        return self.run.read_manifest()

    @cached_property
    def digests(self) -> set[str]:
        """By which an evaluation knows these weights, in the run's folder or in a checkpoint."""
        folders = (self.folder, self.run.checkpoint(self.step))
        return set(filter(None, map(weights_digest, folders)))


def final_step(run: RunFolder) -> int | None:
    """The step of the model in the run's own folder. While a run goes on, that is out of date."""
    manifest, best = run.read_manifest(), read_best(run)
    if not manifest["finished"]:
        return None
    return best.step if best and best.loaded else manifest["step"]


def _step_named(run: RunFolder, name: str) -> int:
    if name == "best":
        if not (best := read_best(run)):
            raise InputError(
                f"{run.path} has kept no best checkpoint; that takes metric_for_best_model in "
                "training. Name a step instead."
            )
        return best.step
    if name in ("last", "latest"):
        manifest = run.read_manifest()
        steps = [manifest["step"]] if manifest["finished"] else run.checkpoint_steps()
        if not steps:
            raise InputError(
                f"{run.path} has no weights: it is not finished, and has no checkpoint"
            )
        return steps[-1]
    if not name.removeprefix("checkpoint-").isdecimal():
        raise InputError(f"the checkpoint must be best, last or a step, not {name!r}")
    return int(name.removeprefix("checkpoint-"))
