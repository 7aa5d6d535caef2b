"""An index of a run's trees that keeps up with a live trainer.

It holds a short row for each tree, and no text.
"""

import difflib
import math
import os
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from ...evaluation.runs import RunFolder
from ...rollout.tree import Node, Tree

_MAX_PROBLEMS = 5  # that a page shows


@dataclass
class Entry:
    """What the index knows of one tree."""

    summary: dict[str, Any]  # its row in the list
    outcomes: set[str]  # the filters that find it


@dataclass
class StepFile:
    """The index of one step's file, with the lines that could not be read."""

    version: str  # changes when the file is replaced
    entries: list[Entry] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


class TreeIndex:
    """Finds trees by step, task and outcome. It reads files only as they are new or changed."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._steps: dict[int, StepFile] = {}
        self._lock = threading.Lock()

    def search(
        self,
        *,
        step: int | None,
        task: str,
        outcome: str,
        offset: int,
        limit: int,
        seconds: float = 0.25,
    ) -> dict[str, Any]:
        """A page of trees, the newest step first, after indexing for about `seconds`.

        `pending` in the result counts the steps that are still to be indexed.
        """
        with self._lock:
            pending = self._refresh(seconds, first=step)
            files = sorted(self._steps.items(), reverse=True)
        entries = [entry for _, file in files for entry in file.entries]
        chosen = [
            entry for number, file in files if step in (None, number) for entry in file.entries
        ]
        # An exact id wins, or task 1 would also bring 10 to 19.
        if task and any(entry.summary["task_id"] == task for entry in entries):
            chosen = [entry for entry in chosen if entry.summary["task_id"] == task]
        elif task:
            chosen = [entry for entry in chosen if task.lower() in entry.summary["task_id"].lower()]
        chosen = [entry for entry in chosen if not outcome or outcome in entry.outcomes]
        return {
            "trees": [entry.summary for entry in chosen[offset : offset + limit]],
            "matches": len(chosen),
            "total_trees": len(entries),
            "total_nodes": sum(entry.summary["nodes"] for entry in entries),
            "steps": len(files),
            "outcomes": sorted({name for entry in entries for name in entry.outcomes}),
            "pending": pending,
            "problems": [problem for _, file in files for problem in file.problems][:_MAX_PROBLEMS],
        }

    def tree(self, step: int, number: int) -> dict[str, Any] | None:
        """One tree with each node's diff from its parent; None if it is gone."""
        with self._lock:
            self._update(step)
            indexed = self._steps.get(step)
        entries = indexed.entries if indexed else []
        entry = next((one for one in entries if one.summary["number"] == number), None)
        tree = self.run.read_tree(step, number)
        if entry is None or tree is None or self._is_stale(step):
            return None
        code = {node.id: node.code for node in tree.nodes}
        nodes = [_describe(node, code.get(node.parent)) for node in tree.nodes]
        return {**entry.summary, "prompt": tree.prompt, "nodes": nodes}

    def _refresh(self, seconds: float, first: int | None) -> int:
        """Index for about `seconds`: step `first`, then the newest. Returns how many are left."""
        deadline = time.monotonic() + seconds
        steps = set(self.run.tree_steps())
        self._steps = {step: file for step, file in self._steps.items() if step in steps}
        stale = sorted(filter(self._is_stale, steps), key=lambda step: (step == first, step))
        while stale:
            self._update(stale.pop())
            if time.monotonic() >= deadline:
                break
        return len(stale)

    def _is_stale(self, step: int) -> bool:
        if step not in self._steps:
            return True
        try:
            return self._steps[step].version != _version(self.run.trees(step).stat())
        except OSError:
            return True

    def _update(self, step: int) -> None:
        if not self._is_stale(step):
            return
        path = self.run.trees(step)
        try:
            self._steps[step] = _index_file(self.run, step)
        except FileNotFoundError:  # a resumed run dropped the step
            self._steps.pop(step, None)
        except OSError as error:
            self._steps[step] = StepFile("", problems=[f"{path.name}: {error.strerror}"])


def _index_file(run: RunFolder, step: int) -> StepFile:
    """Index one step's trees. A line that is not a tree becomes a problem, and the rest stand."""
    indexed = StepFile(_version(run.trees(step).stat()))
    for number, tree in run.read_trees(step, tokens=False, on_problem=indexed.problems.append):
        place = {"step": step, "number": number, "version": indexed.version}
        indexed.entries.append(_entry(tree, place))
    return indexed


def _version(stat: os.stat_result) -> str:
    return f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}"


def _node_outcomes(node: Node) -> list[str]:
    """The words that the page can filter a node by."""
    if node.solved:
        outcomes = ["solved at once" if node.turn == 1 else "repaired"]
    else:
        outcomes = [node.reason or node.status]
    if node.pruned:
        outcomes.append("pruned")
    if node.did_not_fit:
        outcomes.append("did not fit")
    return outcomes


def _entry(tree: Tree, place: dict[str, Any]) -> Entry:
    solved = sum(node.solved for node in tree.nodes)
    outcomes = {str(name) for node in tree.nodes for name in _node_outcomes(node)}
    outcomes.add("solved" if solved else "unsolved")
    summary = {
        **place,
        "task_id": str(tree.task_id),
        "nodes": len(tree.nodes),
        "solved": solved,
        "repaired": sum(node.solved and node.turn > 1 for node in tree.nodes),
    }
    return Entry(summary, outcomes)


def _describe(node: Node, parent_code: str | None) -> dict[str, Any]:
    """A node for the page: counts in place of its token lists, and null for a NaN."""
    shown = {
        key: None if isinstance(value, float) and not math.isfinite(value) else value
        for key, value in vars(node).items()
        if not isinstance(value, list | tuple)
    }
    diff = None
    if parent_code is not None:
        before, after = parent_code.splitlines(), node.code.splitlines()
        diff = list(difflib.unified_diff(before, after, lineterm="", n=5))[2:]  # less the header
    return shown | {
        "parent": node.parent,
        "turn": node.turn,
        "outcomes": _node_outcomes(node) + (["solved"] if node.solved else []),
        "prompt_tokens": len(node.prompt_ids),
        "completion_tokens": len(node.completion_ids),
        "diff": diff,
    }
