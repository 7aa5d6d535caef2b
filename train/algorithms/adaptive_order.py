"""A task sampler that mixes sets by weight, refills steps, and rests tasks that teach nothing."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from statistics import fmean
from typing import Annotated, Any

from pydantic import Field, PositiveFloat, PositiveInt

from ...common.grouping import grouped
from ...common.hashing import stable_hash
from ...common.options import Condition, option
from ...rollout.tree import Tree
from ...tasks.task import Task
from .credit import differ
from .task_sampler import Draw, TaskSampler, shuffled

TASK_SET = "task_set"  # the key in a task's metadata: its set's place in `train_tasks`
_DYNAMIC = Condition("`dynamic_sampling`", lambda piece: piece.dynamic_sampling)
_RESTING = Condition("`set_aside_after`", lambda piece: piece.set_aside_after)


@dataclass
class _Progress:
    """All that the sampler remembers. Sets go by their number, and tasks by their id."""

    places: dict[int, int] = field(default_factory=dict)  # in each set's endless order
    taken: dict[int, int] = field(default_factory=dict)
    streaks: dict[str, int] = field(default_factory=dict)  # above 0: all solved; below: none
    resting: dict[str, int] = field(default_factory=dict)  # the last step of each task's rest


@dataclass(kw_only=True)
class AdaptiveOrder(TaskSampler):
    """Goes through each set in a seeded order. The arguments are the run's options of those names.

    Dynamic sampling is DAPO's (arXiv 2503.14476), with a limit. Resting is our own.
    """

    train_task_weights: list[PositiveFloat] = option(
        (), "Each set's share of the prompts. Default: by its size."
    )
    dynamic_sampling: bool = option(False, "Replace trees that have no signal by new tasks.")
    dynamic_sampling_rounds: Annotated[int, Field(gt=0, lt=100)] = option(
        3, "How often a step may do that, before it goes on with fewer trees.", _DYNAMIC
    )
    set_aside_after: PositiveInt | None = option(
        None, "Rest a task after this many trees in a row were all solved at once, or never solved."
    )
    set_aside_steps: PositiveInt = option(50, "Steps before it is tried again.", _RESTING)

    def __post_init__(self) -> None:
        self._progress = _Progress()
        self._figures: dict[str, float] = {}

    @property
    def max_rounds(self) -> int:
        """How often a step may be given tasks, which bounds its cost."""
        return 1 + self.dynamic_sampling_rounds if self.dynamic_sampling else 1

    def propose(self, draw: Draw) -> list[Task]:
        """Each task comes from the set that lags furthest behind its weight."""
        if draw.round >= self.max_rounds:
            return []
        sets = grouped(draw.tasks, by=self._set_of)
        orders = {number: self._order(number, tasks, draw) for number, tasks in sets.items()}
        taken, weights = self._progress.taken, self.train_task_weights or [1.0]
        proposed = []
        for _ in range(draw.count):
            number = min(sets, key=lambda n: ((taken.get(n, 0) + 0.5) / weights[n], n))
            taken[number] = taken.get(number, 0) + 1
            proposed.append(next(orders[number]))
        return proposed

    def accept(self, tree: Tree) -> bool:
        """With dynamic sampling, only trees that have a signal."""
        return not self.dynamic_sampling or has_signal(tree)

    def observe(self, trees: Sequence[Tree]) -> None:
        """Rest the tasks whose last trees were all solved at once, or all never solved."""
        self._figures = {}
        if self.set_aside_after:
            for tree in trees:
                self._count(tree, self.set_aside_after)
            resting, step = self._progress.resting, trees[0].step
            self._progress.resting = {name: last for name, last in resting.items() if last > step}
            self._figures["set_aside"] = len(self._progress.resting)
        for number in range(len(self.train_task_weights)):
            own = [tree for tree in trees if tree.task and self._set_of(tree.task) == number]
            self._figures[f"set_{number + 1}/prompts"] = len(own)
            if solved := [node.solved for tree in own for node in tree.first_answers()]:
                self._figures[f"set_{number + 1}/solve_rate"] = fmean(solved)

    def metrics(self) -> dict[str, float]:
        """How many tasks rest, and each weighted set's share and first answers' solve rate."""
        return self._figures

    def state_dict(self) -> dict[str, Any]:
        """The places in the orders, and the tasks' streaks and rests."""
        return vars(self._progress)

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        self._progress = _Progress(**state)

    def _set_of(self, task: Task) -> int:
        """Without weights, all tasks are one set."""
        return task.metadata[TASK_SET] if len(self.train_task_weights) > 1 else 0

    def _order(self, number: int, tasks: list[Task], draw: Draw) -> Iterator[Task]:
        """The set's tasks from where it stands, less those that rest, unless all do."""
        places, resting = self._progress.places, self._progress.resting
        awake = {task.task_id for task in tasks if resting.get(task.task_id, 0) < draw.step}
        while True:
            epoch, start = divmod(places.get(number, 0), len(tasks))
            seed = stable_hash(draw.seed, number) if number else draw.seed
            for task in (shuffled(tasks, seed, epoch) if epoch else tasks)[start:]:
                places[number] = places.get(number, 0) + 1
                if task.task_id in awake or not awake:
                    yield task

    def _count(self, tree: Tree, limit: int) -> None:
        """A task that is as before after its rest goes straight back to resting."""
        streaks, answers = self._progress.streaks, tree.first_answers()
        streak = streaks.pop(tree.task_id, 0)
        if answers and all(node.solved for node in answers):
            streaks[tree.task_id] = max(streak, 0) + 1
        elif not any(node.solved for node in tree.nodes):
            streaks[tree.task_id] = min(streak, 0) - 1
        if abs(streaks.get(tree.task_id, 0)) >= limit:
            self._progress.resting[tree.task_id] = tree.step + self.set_aside_steps


def has_signal(tree: Tree) -> bool:
    """Whether the answers of some turn differ in reward, before any penalty, or one is a repair."""
    turns = grouped(tree.kept(), by=lambda node: node.turn).values()
    rewards = [[node.reward + node.penalty for node in turn] for turn in turns]
    repaired = any(node.solved and node.turn > 1 for node in tree.kept())
    return repaired or any(map(differ, rewards))
