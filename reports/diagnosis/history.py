"""What the checks know of a run: its options, its curves, and a few counts for each step."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from ...common.grouping import grouped
from ...rollout.tree import Node, Tree
from .findings import Evidence
from .marks import marks_of

EXAMPLES = 3  # for a finding


@dataclass(frozen=True)
class TaskOutcome:
    """How one tree went."""

    example: Evidence
    answers: int
    solved: bool  # by any answer
    solved_at_once: bool  # by every first answer


@dataclass
class StepCounts:
    """One step's trees, without their text."""

    step: int
    # Of `answers`, those that are `tested`, `retries`, `groups`, those with `no_signal`, tool
    # `calls`, `failed_calls`, and the answers with each mark.
    counts: Counter[str] = field(default_factory=Counter)
    trees: Counter[str] = field(default_factory=Counter)  # how many have any of each
    examples: dict[str, list[Evidence]] = field(default_factory=dict)  # one a tree
    outcomes: list[TaskOutcome] = field(default_factory=list)

    @classmethod
    def of(cls, step: int, trees: Iterable[tuple[int, Tree]]) -> "StepCounts":
        """Count the numbered trees of a step."""
        accepted, rejected = cls(step), cls(step)  # the latter has only groups
        for number, tree in trees:
            accepted._add_answers(number, tree)
            (accepted if tree.accepted else rejected)._add_groups(number, tree)
        if not accepted.counts["groups"]:  # the task sampler found nothing to train on
            accepted.counts += rejected.counts
            accepted.trees += rejected.trees
            accepted.examples |= rejected.examples
        return accepted

    def _add_answers(self, number: int, tree: Tree) -> None:
        nodes, marks = tree.nodes, marks_of(tree)
        self._add("answers", number, tree, nodes)
        self._add("retries", number, tree, [node for node in nodes if node.parent])
        self._add("tested", number, tree, [node for node in nodes if node.total])
        calls = [node for node in nodes for _ in range(node.tool_calls)]
        failed_calls = [node for node in nodes for _ in range(node.tool_errors)]
        self._add("calls", number, tree, calls)
        self._add("failed_calls", number, tree, failed_calls)
        for mark in set().union(*marks.values()):
            self._add(mark, number, tree, [node for node in nodes if mark in marks[node.id]])
        # These serve only as examples for the curves.
        by_length = sorted(nodes, key=lambda node: node.completion_tokens)
        self._add("shortest", number, tree, by_length[:1])
        self._add("longest", number, tree, by_length[-1:])
        paid = [node for node in nodes if not node.solved and node.reward > 0]
        self._add("paid_failure", number, tree, sorted(paid, key=lambda node: -node.reward)[:1])
        if first := tree.first_answers():
            outcome = TaskOutcome(
                example=Evidence(self.step, number, first[0].id, str(tree.task_id)),
                answers=len(nodes),
                solved=any(node.solved for node in nodes),
                solved_at_once=all(node.solved for node in first),
            )
            self.outcomes.append(outcome)

    def _add_groups(self, number: int, tree: Tree) -> None:
        groups = grouped(tree.kept(), by=lambda node: node.parent)
        # A lone retry has no advantage by design: it is there to give its parent credit.
        compared = [group for parent, group in groups.items() if len(group) > 1 or not parent]
        silent = [group for group in compared if not any(node.advantage for node in group)]
        self._add("groups", number, tree, [group[0] for group in compared])
        self._add("no_signal", number, tree, [group[0] for group in silent])

    def _add(self, name: str, number: int, tree: Tree, nodes: Sequence[Node]) -> None:
        if nodes:
            self.counts[name] += len(nodes)
            self.trees[name] += 1
            examples = self.examples.setdefault(name, [])
            if len(examples) < EXAMPLES:
                examples.append(Evidence(self.step, number, nodes[0].id, str(tree.task_id)))


@dataclass(frozen=True)
class History:
    """A run so far."""

    config: dict[str, Any]
    rows: dict[int, dict[str, float]]  # the finite metrics of each step, in order
    steps: list[StepCounts]  # in order

    @property
    def has_code(self) -> bool:
        """Whether tests judge any of its answers. Until it has stored some, that is assumed."""
        return self.total("tested") > 0 or not self.total("answers")

    @property
    def made(self) -> str:
        """What to call the thing that its attempts make."""
        return "code" if self.has_code else "answer"

    def total(self, name: str) -> int:
        """One of `StepCounts.counts`, over all steps."""
        return sum(step.counts[name] for step in self.steps)

    def curve(self, metric: str) -> dict[int, float]:
        """Its values, by step."""
        return {step: row[metric] for step, row in self.rows.items() if metric in row}

    def examples(self, name: str, steps: tuple[int, int]) -> tuple[Evidence, ...]:
        """The latest within these steps, each of another task."""
        first, last = steps
        by_task: dict[str, Evidence] = {}
        for counts in reversed(self.steps):
            for example in counts.examples.get(name, ()) if first <= counts.step <= last else ():
                by_task.setdefault(example.task_id, example)
                if len(by_task) == EXAMPLES:
                    return tuple(by_task.values())
        return tuple(by_task.values())
