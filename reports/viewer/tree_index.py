"""An index of a run's trees that keeps up with a live trainer.

It holds a short row for each tree, and no text.
"""

import math
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ...evaluation.runs import RunFolder
from ...rollout.tree import Node, Tree
from ..diagnosis import marks_of
from ..freshness import stamp
from ..step_summaries import StepSummaries
from ..transcript import transcript
from .diffs import diff_from

_MAX_PROBLEMS = 5  # that a page shows
_SECONDS = 0.25  # for which one request indexes


@dataclass
class Entry:
    """What the index knows of one tree."""

    summary: dict[str, Any]  # its row in the list
    outcomes: set[str]  # the filters that find it
    means: dict[str, float]  # for its task's history


@dataclass
class Snapshot:
    """The index at one moment."""

    entries: list[Entry]  # the oldest first
    steps: int
    pending: int  # steps that are still to be indexed
    problems: list[str]


class TreeIndex:
    """Finds trees by step, task and outcome. It reads files only as they are new or changed."""

    def __init__(self, run: RunFolder) -> None:
        self.run = run
        self._entries = StepSummaries(run, self._index_step)
        self._lock = threading.Lock()

    def snapshot(self, seconds: float = _SECONDS, first: int | None = None) -> Snapshot:
        """What is known after indexing for about `seconds`: step `first`, then the newest."""
        with self._lock:
            pending = self._entries.refresh(seconds, first)
            files = list(self._entries.steps.values())
        problems = [problem for file in reversed(files) for problem in file.problems]
        entries = [entry for file in files for entry in file.summary]
        return Snapshot(entries, len(files), pending, problems[:_MAX_PROBLEMS])

    def search(
        self,
        *,
        step: int | None,
        task: str,
        outcome: str,
        offset: int,
        limit: int,
        seconds: float = _SECONDS,
    ) -> dict[str, Any]:
        """A page of trees, the newest step first, after indexing for about `seconds`.

        `pending` in the result counts the steps that are still to be indexed.
        """
        indexed = self.snapshot(seconds, first=step)
        entries = sorted(indexed.entries, key=lambda entry: -entry.summary["step"])
        chosen = [entry for entry in entries if step in (None, entry.summary["step"])]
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
            "steps": indexed.steps,
            "outcomes": sorted({name for entry in entries for name in entry.outcomes}),
            "pending": indexed.pending,
            "problems": indexed.problems,
        }

    def tree(self, step: int, number: int) -> dict[str, Any] | None:
        """One tree with each node's diff from its parent; None if it is gone."""
        entries = self.snapshot(seconds=0, first=step).entries
        by_place = {(one.summary["step"], one.summary["number"]): one for one in entries}
        entry, tree = by_place.get((step, number)), self.run.read_tree(step, number)
        if entry is None or tree is None or self._entries.is_stale(step):
            return None
        by_id = {node.id: node for node in tree.nodes}
        marks = marks_of(tree)
        nodes = [_describe(node, marks[node.id], by_id.get(node.parent)) for node in tree.nodes]
        return {**entry.summary, "prompt": tree.prompt, "accepted": tree.accepted, "nodes": nodes}

    def _index_step(self, step: int, trees: Iterable[tuple[int, Tree]]) -> list[Entry]:
        version = stamp(self.run.trees(step))
        return [
            _entry(tree, {"step": step, "number": number, "version": version})
            for number, tree in trees
        ]


def _node_outcomes(node: Node, marks: set[str]) -> list[str]:
    """The words that the page can filter a node by."""
    if node.solved:
        outcomes = ["solved at once" if node.turn == 1 else "repaired"]
    else:
        outcomes = [node.reason or node.status]
    if node.pruned:
        outcomes.append("pruned")
    if node.did_not_fit:
        outcomes.append("did not fit")
    return outcomes + sorted(marks.difference(outcomes))


def _entry(tree: Tree, place: dict[str, Any]) -> Entry:
    solved = sum(node.solved for node in tree.nodes)
    marks = marks_of(tree)
    outcomes = {str(name) for node in tree.nodes for name in _node_outcomes(node, marks[node.id])}
    outcomes.add("solved" if solved else "unsolved")
    summary = {
        **place,
        "task_id": str(tree.task_id),
        "nodes": len(tree.nodes),
        "solved": solved,
        "repaired": sum(node.solved and node.turn > 1 for node in tree.nodes),
    }
    return Entry(summary, outcomes, _means(tree))


def _means(tree: Tree) -> dict[str, float]:
    """The solve rates of first answers and of retries, and the first answers' reward and length."""
    first = tree.first_answers()
    values = {
        "first_answers": [node.solved for node in first],
        "retries": [node.solved for node in tree.nodes if node.turn > 1 and not node.missing],
        "reward": [node.reward for node in first if _without_nan(node.reward) is not None],
        "length": [node.completion_tokens - _result_tokens(node) for node in first],
    }
    return {name: fmean(group) for name, group in values.items() if group}


def _describe(node: Node, marks: set[str], parent: Node | None) -> dict[str, Any]:
    """A node for the page: counts in place of its token lists, and null for a NaN."""
    shown = {
        key: _without_nan(value)
        for key, value in vars(node).items()
        if not isinstance(value, list | tuple)
    }
    return shown | {
        "parent": node.parent,
        "turn": node.turn,
        "outcomes": _node_outcomes(node, marks) + (["solved"] if node.solved else []),
        "prompt_tokens": len(node.prompt_ids),
        "completion_tokens": len(node.completion_ids) - _result_tokens(node),
        "result_tokens": _result_tokens(node),
        "diff": diff_from(parent, node),
        "transcript": transcript(node.messages),
    }


def _result_tokens(node: Node) -> int:
    """How many tokens of its completion came from tools, and not from the model."""
    return node.mask.count(0) if node.mask else 0


def _without_nan(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
