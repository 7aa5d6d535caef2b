"""Which tasks each rollout gets. The order follows from the seed alone, so a resumed run meets the same ones."""

import math
import random
from collections.abc import Callable, Sequence
from functools import lru_cache

from ...common.console import say, say_each
from ...common.errors import InputError
from ...common.hashing import stable_hash
from ...rewards.checks import ENVIRONMENT_REMEDY, Check
from ...tasks.loading import load_tasks, take
from ...tasks.overlap import find_overlaps
from ...tasks.task import Task
from ..config.options import MurphyConfig

TaskSource = str | Sequence[Task] | None


def load_task_sets(
    args: MurphyConfig, train: TaskSource = None, evaluation: TaskSource = None
) -> tuple[list[Task], list[Task]]:
    def load(source: TaskSource, most: int | None) -> list[Task]:
        return take(
            load_tasks(source, args.prompt_style)
            if isinstance(source, str)
            else list(source or []),
            most,
        )

    train_tasks = load(train or args.train_tasks, args.max_train_tasks)
    eval_tasks = load(evaluation or args.eval_tasks, args.max_eval_tasks)
    if not train_tasks:
        raise InputError("train_tasks is missing; give it, or a recipe such as `--config starter`")
    if not args.allow_overlap and (overlaps := find_overlaps(train_tasks, eval_tasks)):
        examples = "; ".join(
            f"{item.eval_id} has {item.shared} as {item.train_id}" for item in overlaps[:3]
        )
        raise InputError(
            f"{len({item.eval_id for item in overlaps})} of the eval_tasks are also in train_tasks ({examples}). "
            "Use separate splits, such as starter:train and starter:test, or pass --allow_overlap."
        )
    return train_tasks, eval_tasks


def planned_steps(args: MurphyConfig, tasks: int) -> int:
    if args.max_steps > 0:
        return args.max_steps
    return math.ceil(args.num_train_epochs * tasks / args.prompts_per_step) * args.num_iterations


class Curriculum:
    def __init__(self, tasks: Sequence[Task], args: MurphyConfig, checks: dict[str, Check]) -> None:
        """`checks` are those that this run has made before."""
        self._tasks, self._args, self.checks = (
            sorted(tasks, key=lambda task: task.task_id),
            args,
            checks,
        )
        self._usable: list[Task] = []
        self._order = lru_cache(maxsize=2)(self._shuffled)

    def vet(
        self,
        rollouts: int,
        check: Callable[[list[Task]], dict[str, Check]],
        fits: Callable[[Task], bool],
        loud: bool,
    ) -> None:
        """Check as many tasks as that many rollouts will reach, and leave out the unusable ones."""
        waiting = self._shuffled(0, self._tasks)
        self._usable, left_out = [], {}
        while waiting and (count := rollouts * self._args.prompts_per_step - len(self._usable)) > 0:
            batch, waiting = waiting[:count], waiting[count:]
            self.checks |= check([task for task in batch if task.task_id not in self.checks])
            for task in batch:
                too_long = (
                    ""
                    if fits(task)
                    else "its prompt leaves less than max_completion_length of the context"
                )
                if reason := self.checks[task.task_id].explanation or too_long:
                    left_out[task.task_id] = reason
                else:
                    self._usable.append(task)
        if loud:
            say_each(
                f"Training leaves out {len(left_out)} of the {len(left_out) + len(self._usable)} tasks that "
                "it checked:",
                left_out,
            )
            if any(item.problem == "missing_library" for item in self.checks.values()):
                say(ENVIRONMENT_REMEDY)
        if not self._usable:
            raise InputError(
                f"none of the train_tasks is usable; the first because {next(iter(left_out.values()))}"
            )

    def tasks_of(self, rollout: int) -> list[Task]:
        places = range(
            rollout * self._args.prompts_per_step, (rollout + 1) * self._args.prompts_per_step
        )
        return [
            self._order(epoch)[index]
            for epoch, index in (divmod(place, len(self._usable)) for place in places)
        ]

    def time_limit(self, task: Task) -> float:
        return self.checks[task.task_id].time_limit(
            self._args.timeout_floor, self._args.timeout_factor, self._args.timeout
        )

    def _shuffled(self, epoch: int, tasks: Sequence[Task] | None = None) -> list[Task]:
        if tasks is None and epoch == 0:
            return self._usable
        order = list(tasks or self._usable)
        random.Random(stable_hash(self._args.seed, epoch)).shuffle(order)
        return order
