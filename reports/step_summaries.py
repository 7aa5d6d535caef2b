"""Follows a live run's trees, and reads only the steps that are new or replaced."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from ..evaluation.runs import RunFolder
from ..rollout.tree import Tree
from .freshness import stamp

_Summary = TypeVar("_Summary")


@dataclass(frozen=True)
class ReadStep(Generic[_Summary]):
    """What was made of one step's file, with the lines that could not be read."""

    version: str  # changes when the file is replaced
    summary: _Summary
    problems: list[str]


class StepSummaries(Generic[_Summary]):
    """Keeps what `summarise` makes of each step's number and its numbered trees."""

    def __init__(
        self, run: RunFolder, summarise: Callable[[int, Iterable[tuple[int, Tree]]], _Summary]
    ) -> None:
        self._run, self._summarise = run, summarise
        self.steps: dict[int, ReadStep[_Summary]] = {}  # in order, after a `refresh`

    def refresh(self, seconds: float = math.inf, first: int | None = None) -> int:
        """Read for about `seconds`: step `first`, then the newest. Returns how many are left."""
        deadline = time.monotonic() + seconds
        steps = self._run.tree_steps()
        stale = sorted(filter(self.is_stale, steps), key=lambda step: (step == first, step))
        while stale:
            self._read(stale.pop())
            if time.monotonic() >= deadline:
                break
        self.steps = {step: self.steps[step] for step in steps if step in self.steps}
        return len(stale)

    def is_stale(self, step: int) -> bool:
        """Whether the step's file has not been read as it is now."""
        return step not in self.steps or self.steps[step].version != stamp(self._run.trees(step))

    def _read(self, step: int) -> None:
        path = self._run.trees(step)
        version, problems = stamp(path), []
        try:
            trees = self._run.read_trees(step, tokens=False, on_problem=problems.append)
            self.steps[step] = ReadStep(version, self._summarise(step, trees), problems)
        except FileNotFoundError:  # a resumed run has just dropped the step
            self.steps.pop(step, None)
        except OSError as error:
            problems = [f"{path.name}: {error.strerror}"]
            self.steps[step] = ReadStep("", self._summarise(step, []), problems)
