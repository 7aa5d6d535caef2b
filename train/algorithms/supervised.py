"""The supervised warm start: algorithms whose examples are given, and not sampled.

Every example's completion is code in one fenced block, so these do not suit thinking mode.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from pydantic import PositiveInt

from ...common.hashing import stable_hash
from ...common.options import option
from ...evaluation.demonstrations import Demonstration, read_demonstrations
from ...rollout.prompts import Turn
from ...rollout.repeats import essence
from ...rollout.tree import Tree
from ...tasks.task import Task
from .algorithm import Algorithm
from .example import Example


class Supervised(Algorithm):
    """Trains on given code. Subclasses say which, for each task."""

    samples = False  # whether it needs the model's own attempts

    def demonstrations(self, task: Task) -> list[Demonstration]:
        """What the model is to write for the task, at once or after failed attempts."""
        raise NotImplementedError("write `demonstrations`")

    def can_teach(self, task: Task) -> bool:
        """Whether the task has a demonstration that fits the run's lengths."""
        return any(self._example(task, item) for item in self.demonstrations(task))

    def examples(self, trees: Sequence[Tree]) -> Iterator[Example]:
        """One for each demonstration that fits."""
        for tree in trees:
            assert tree.task
            for item in self._for_tree(tree.task, tree):
                if example := self._example(tree.task, item):
                    yield example

    def _for_tree(self, task: Task, tree: Tree) -> list[Demonstration]:
        return self.demonstrations(task)

    def _example(self, task: Task, item: Demonstration) -> Example | None:
        prompt_ids = self.prompter.retry_prompt_ids(task, item.history)
        completion_ids = self.prompter.completion_ids(item.code)
        return Example(prompt_ids, completion_ids) if prompt_ids and completion_ids else None


class References(Supervised):
    """Each task's reference solution."""

    def demonstrations(self, task: Task) -> list[Demonstration]:
        """The reference, if the task has one."""
        return [Demonstration(task.reference)] if task.reference else []


class Corrections(References):
    """The reference, as the retry after each distinct failure that the model has just made."""

    samples = True
    reads_feedback = True

    def _for_tree(self, task: Task, tree: Tree) -> list[Demonstration]:
        failures = {essence(node.code): node for node in tree.first_answers() if not node.solved}
        turns = (
            Turn(node.response, node.code, node.feedback, calls=tuple(node.messages[:-1]))
            for node in failures.values()
            if not node.messages or node.messages[-1]["role"] == "assistant"  # it got to an answer
        )
        return [Demonstration(task.reference, (turn,)) for turn in turns if task.reference]


@dataclass
class StoredAnswers(Supervised):
    """The passing answers and repairs in a run's or an evaluation's folder, of any model.

    A task gets at most `most` distinct first answers, and as many repairs.
    """

    folder: str
    most: PositiveInt = option(4, "Distinct first answers of a task, and as many repairs.")

    @cached_property
    def _stored(self) -> dict[str, list[Demonstration]]:
        return read_demonstrations(Path(self.folder).expanduser(), self.most)

    @property
    def content_digest(self) -> str:
        """Of the answers, for the run's identity."""
        return f"{stable_hash(sorted(self._stored.items())):016x}"

    def demonstrations(self, task: Task) -> list[Demonstration]:
        """Another set may use the same ids, so an answer must at least name what is asked for."""
        names = [name.rpartition(".")[2] for name in task.suite.provided]
        stored = self._stored.get(task.task_id, [])
        return [item for item in stored if not names or any(name in item.code for name in names)]
