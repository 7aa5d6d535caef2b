"""How each task has fared over a run's steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ...common.grouping import grouped
from .overview import thinned
from .tree_index import Entry


@dataclass
class TaskRow:
    """One task in the list of tasks."""

    id: str
    trees: int
    first: float | None  # the share of first answers that passed, when it was first drawn
    last: float | None  # and when it was last drawn
    never: bool  # solved by no answer
    always: bool  # solved by every first answer

    @property
    def gain(self) -> float:
        """From its first tree to its last."""
        return 0.0 if self.first is None or self.last is None else self.last - self.first


_KINDS: dict[str, Callable[[TaskRow], bool]] = {
    "better": lambda task: task.gain > 0,
    "worse": lambda task: task.gain < 0,
    "never": lambda task: task.never,
    "always": lambda task: task.always,
}


def task_rows(entries: Sequence[Entry], *, find: str, kind: str) -> list[TaskRow]:
    """The tasks of that kind whose id holds `find`, the most often drawn first."""
    found = [entry for entry in entries if find.lower() in entry.summary["task_id"].lower()]
    by_task = grouped(found, by=lambda entry: entry.summary["task_id"])
    rows = [_row(task_id, trees) for task_id, trees in by_task.items()]
    return sorted(filter(_KINDS.get(kind), rows), key=lambda row: -row.trees)


def task_history(entries: Sequence[Entry], task_id: str) -> dict[str, Any]:
    """A task's trees, the oldest first, and a curve for each of their means."""
    trees = [entry for entry in entries if entry.summary["task_id"] == task_id]
    values: dict[str, dict[int, list[float]]] = {}  # by curve and step
    for tree in trees:
        for name, value in tree.means.items():
            values.setdefault(name, {}).setdefault(tree.summary["step"], []).append(value)
    return {
        "trees": [tree.summary | tree.means for tree in trees],
        "curves": {
            name: thinned([(step, fmean(group)) for step, group in steps.items()])
            for name, steps in values.items()
        },
    }


def _row(task_id: str, trees: list[Entry]) -> TaskRow:
    rates = [tree.means.get("first_answers") for tree in trees]
    return TaskRow(
        id=task_id,
        trees=len(trees),
        first=rates[0],
        last=rates[-1],
        never=not any(tree.summary["solved"] for tree in trees),
        always=all(rate == 1 for rate in rates),
    )
