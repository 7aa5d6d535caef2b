"""Task samplers: which tasks a step gets, and which of their trees it trains on."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from ...common.hashing import stable_hash
from ...common.pieces import Piece
from ...rollout.tree import Tree
from ...tasks.task import Task


@dataclass(frozen=True)
class Draw:
    """A step's request for tasks.

    Args:
        tasks: The usable training tasks, in an order shuffled by the run's seed.
        count: How many more trees the step needs.
        step: The step that they are for, counted from 1.
        round: 0 at first. Then 1, 2 and so on, while the step is still not full.
        proposed: How many tasks the run has been given so far.
        seed: The run's.
        rng: Seeded by the run's seed, the step and the round.
    """

    tasks: Sequence[Task]
    count: int
    step: int
    round: int
    proposed: int
    seed: int
    rng: random.Random


class TaskSampler(Piece):
    """Decides which tasks come next. Subclass it and write `propose`.

    It learns outcomes in `observe`. Every rank must give the same answers.

    Example:
        ```python
        class AtRandom(TaskSampler):
            def propose(self, draw):
                return draw.rng.choices(draw.tasks, k=draw.count)
        ```
    """

    def propose(self, draw: Draw) -> Sequence[Task]:
        """At most `draw.count` of `draw.tasks`. It is asked again until the step is full.

        After round 0 it may return none, and the step then goes on with the trees that it has.
        """
        raise NotImplementedError("write `propose`")

    def accept(self, tree: Tree) -> bool:
        """Whether a scored tree joins the step. One that does not is still stored and counted."""
        return True


@dataclass
class ShuffledOrder(TaskSampler):
    """Passes over all the tasks again and again, each time in a new order that the seed decides."""

    def propose(self, draw: Draw) -> list[Task]:
        """The next tasks of the order."""
        return next_in_order(draw.tasks, draw.proposed, draw.count, draw.seed)


def next_in_order(tasks: Sequence[Task], start: int, count: int, seed: int) -> list[Task]:
    """Places `start` and on of an endless order: the tasks as given, and then reshuffled."""
    places = [divmod(place, len(tasks)) for place in range(start, start + count)]
    epochs = {epoch for epoch, _ in places}
    orders = {epoch: shuffled(tasks, seed, epoch) if epoch else tasks for epoch in epochs}
    return [orders[epoch][index] for epoch, index in places]


def shuffled(tasks: Sequence[Task], seed: int, epoch: int) -> list[Task]:
    """The tasks in that epoch's order."""
    order = list(tasks)
    random.Random(stable_hash(seed, epoch)).shuffle(order)
    return order
