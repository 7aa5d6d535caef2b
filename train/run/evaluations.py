"""Evaluations along a run: before training, every so many steps, and at the end."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ...evaluation.loop import Refiner
from ...evaluation.records import Manifest
from ...evaluation.runs import RunFolder
from ...evaluation.summary import curves, write_results
from ...tasks.task import Task
from ..engine.ranks import Ranks
from .rollouts import Rollouts


@dataclass(frozen=True)
class EvalSchedule:
    """After which steps a run evaluates."""

    last_step: int
    every: int | None = None
    delay: float = 0  # no periodic evaluation comes before this step
    stride: int = 1  # a run can only evaluate between rollouts, which last this many steps

    def is_due(self, step: int) -> bool:
        """Whether that step is the first or the last, or has passed a multiple of `every`."""
        if step in (0, self.last_step):
            return True
        if not self.every or step < self.delay:
            return False
        return step // self.every > (step - self.stride) // self.every


@dataclass(frozen=True)
class Evaluations:
    """Runs the refinement loop on the policy, and stores the results in the run's folder."""

    manifest: Manifest  # what all of the run's evaluations have in common
    tasks: Sequence[Task]
    refiner: Refiner
    rollouts: Rollouts
    schedule: EvalSchedule
    train_seed: int
    folder: RunFolder
    ranks: Ranks

    def run_if_due(self, step: int, last: bool = False) -> dict[str, float]:
        """Once for a step, also when a run stopped between saving that step and evaluating it."""
        if not (last or self.schedule.is_due(step)) or self.ranks.on_main(lambda: self._has(step)):
            return {}
        return self.run(step)

    def run(self, step: int) -> dict[str, float]:
        """Evaluate the weights of that step. Returns the figures to log."""
        started = time.perf_counter()
        episodes = self.rollouts.episodes(step, self.refiner, self.tasks)
        path = self.folder.path
        manifest = replace(self.manifest, name=f"{path.resolve().name} step {step}")
        if step:
            manifest = replace(manifest, train_seed=self.train_seed, run="../..", model=str(path))
        else:
            manifest = replace(manifest, method="Base")
        target = self.folder.evaluation(step)
        summary = self.ranks.on_main(lambda: write_results(target, manifest, episodes))
        return {**curves(summary), "time/evaluation": time.perf_counter() - started}

    def _has(self, step: int) -> bool:
        rows = self.folder.read_metrics()
        return any(row["step"] == step and "eval/iter_1" in row for row in rows)
