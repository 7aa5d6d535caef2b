"""Asks the task sampler for each step's tasks, and refuses answers that make no sense.

The first tasks of step t are proposed when step t - 1 - `max_staleness` has been observed, whatever
else has finished, and their trees begin to grow with that step's weights. If the step needs more
tasks than those, they are proposed when it is due.

A step is named here by `version`: the number of steps that come before it.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from ...common.hashing import stable_hash
from ...common.pieces import PieceError, blaming
from ...rollout.tree import Tree
from ...tasks.task import Task
from ..algorithms.task_sampler import Draw
from .piece_calls import agreed, seeded
from .plan import Plan


class TaskQueue:
    """The tasks that are proposed for the coming steps. Every rank has the same."""

    def __init__(self, plan: Plan, tasks: Sequence[Task]) -> None:
        self._plan, self._sampler, self._tasks = plan, plan.pieces.task_sampler, tuple(tasks)
        self._proposed = 0  # tasks so far, with the pending ones
        self._latest: list[Task] = []  # the first proposals of the latest step
        self.pending: list[list[Task]] = []  # those of the next steps

    def propose_ahead(self, version: int) -> None:
        """Have first proposals for this step, and for those that may be sampled ahead of it."""
        args = self._plan.args
        end = min(version + 1 + self._plan.args.steps_ahead, args.max_steps)
        for later in range(version + len(self.pending), end):
            self.pending.append(self.propose(later, args.prompts_per_step, round_number=0))

    def pop(self) -> list[Task]:
        """The first proposals of the step that is due."""
        self._latest = self.pending.pop(0)
        return self._latest

    def propose(self, version: int, count: int, round_number: int) -> list[Task]:
        """At most `count` more tasks for this step."""
        seed, step = self._plan.args.seed, version + 1
        rng = random.Random(stable_hash(seed, version, round_number, "tasks"))
        draw = Draw(self._tasks, count, step, round_number, self._proposed, seed, rng)
        draw_seed = stable_hash(seed, step, round_number)

        def ask() -> list[Task]:
            with blaming("task_sampler", self._sampler), seeded(draw_seed):
                tasks = list(self._sampler.propose(draw))
            if problem := _problem_with(tasks, draw):
                raise PieceError.of("task_sampler", self._sampler, problem)
            return tasks

        tasks = agreed("task_sampler", self._sampler, ask, summary=_ids_of)
        self._proposed += len(tasks)
        return tasks

    def mark_accepted(self, trees: Sequence[Tree], version: int, round_number: int) -> None:
        """Ask the task sampler which of the trees join the step."""
        seed = stable_hash(self._plan.args.seed, version, round_number, "accept")
        accept = getattr(self._sampler, "accept", lambda _: True)

        def ask() -> list[bool]:
            with blaming("task_sampler", self._sampler), seeded(seed):
                answers = [accept(tree) for tree in trees]
            if wrong := [answer for answer in answers if not isinstance(answer, bool | np.bool_)]:
                problem = f"returned {wrong[0]!r:.60} from `accept`, not true or false"
                raise PieceError.of("task_sampler", self._sampler, problem)
            return list(map(bool, answers))

        for tree, accepted in zip(trees, agreed("task_sampler", self._sampler, ask), strict=True):
            tree.accepted = accepted

    def state_dict(self, rollout_in_use: bool) -> dict[str, Any]:
        """Trees are not saved. So pending tasks are grown again, as are those still trained on."""
        steps = [self._latest] if rollout_in_use else self.pending
        ids = [_ids_of(tasks) for tasks in steps]
        return {"proposed": self._proposed, "pending": ids[0] if ids else [], "later": ids[1:]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        by_id = {task.task_id: task for task in self._tasks}
        self._proposed = state["proposed"]
        for ids in [state["pending"], *state.get("later", [])]:
            if tasks := [by_id[task_id] for task_id in ids if task_id in by_id]:
                self.pending.append(tasks)


def _ids_of(tasks: Sequence[Task]) -> list[str]:
    return [task.task_id for task in tasks]


def _problem_with(tasks: Sequence[Task], draw: Draw) -> str:
    """What is wrong with this answer to the draw; empty if nothing is."""
    offered = set(map(id, draw.tasks))
    if strangers := [task for task in tasks if id(task) not in offered]:
        shown = getattr(strangers[0], "task_id", strangers[0])
        return f"proposed {shown!r:.60}, which is not one of the objects in `draw.tasks`"
    if len(tasks) > draw.count:
        return f"proposed {len(tasks)} tasks, where the step needs {draw.count}"
    return "" if tasks or draw.round else f"proposed no task for step {draw.step}"
