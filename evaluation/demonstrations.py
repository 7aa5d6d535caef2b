"""Reads the passing answers out of a stored run or evaluation, for a supervised warm start."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ..common.errors import InputError
from ..rewards.extraction import final_answer
from ..rollout.prompts import Turn
from ..rollout.repeats import essence
from .records import MANIFEST, read_episodes
from .runs import RunFolder


@dataclass(frozen=True)
class Demonstration:
    """Code that passes, with the failed attempts that came before it."""

    code: str
    history: tuple[Turn, ...] = ()


def read_demonstrations(folder: Path, most: int) -> dict[str, list[Demonstration]]:
    """For each task, up to `most` distinct first answers and as many repairs; a run's latest."""
    if RunFolder(folder).manifest.exists():
        found = _in_run(RunFolder(folder))
    elif (folder / MANIFEST).exists():
        found = _in_evaluation(folder)
    else:
        raise InputError(
            f"warm_start: {folder} is not `references`, `corrections`, "
            "or the folder of a run or an evaluation"
        )
    by_task: dict[str, list[Demonstration]] = {}
    taken: dict[tuple[str, bool], set[str]] = defaultdict(set)  # by task, and whether it repairs
    for task_id, item in found:
        codes = taken[task_id, bool(item.history)]
        if len(codes) < most and essence(item.code) not in codes:
            codes.add(essence(item.code))
            by_task.setdefault(task_id, []).append(item)
    return by_task


def _in_run(run: RunFolder) -> Iterator[tuple[str, Demonstration]]:
    for step in reversed(run.tree_steps()):
        for _, tree in run.read_trees(step, tokens=False):
            histories: dict[str, tuple[Turn, ...]] = {"": ()}
            for node in tree.nodes:
                history = histories[node.parent]
                if node.solved:
                    yield tree.task_id, Demonstration(node.code, history)
                else:
                    histories[node.id] = (*history, _turn(node.response, node.code, node.feedback))


def _in_evaluation(folder: Path) -> Iterator[tuple[str, Demonstration]]:
    for episode in read_episodes(folder):
        history: tuple[Turn, ...] = ()
        for attempt in episode.attempts:
            if attempt.solved:
                yield episode.task_id, Demonstration(attempt.code, history)
            elif attempt.feedback:  # a blind retry was told nothing, and so is a first answer
                history += (_turn(attempt.response, attempt.code, attempt.feedback),)


def _turn(response: str, code: str, feedback: str) -> Turn:
    return Turn(final_answer(response) or "", code, feedback)
