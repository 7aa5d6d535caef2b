"""Allocations: which answers get how many retries, within a tree's budget."""

import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass

from ..common.pieces import Piece, PieceError, PieceKind, blaming
from .tree import Node, Tree

MAX_ROLLOUTS = 4096  # in one tree


@dataclass
class Allocation(Piece):
    """Decides a tree's shape. Subclass it and write `children`.

    `num_generations` gives the number of first answers and of turns. The tree may hold
    `rollout_budget` answers, or by default as many as those widths allow.
    """

    num_generations: Sequence[int]
    rollout_budget: int | None = None

    # Whether `children` is given a whole turn's failures at once. If not, it is asked about each
    # as soon as its verdict comes, in no fixed order, and a slow sibling delays nothing.
    waits_for_turn = True

    @property
    def first_answers(self) -> int:
        """How many answers the bare task gets."""
        return self.num_generations[0]

    @property
    def turns(self) -> int:
        """The greatest depth of a tree."""
        return len(self.num_generations)

    @property
    def budget(self) -> int:
        """The most answers that a tree may hold."""
        return self.rollout_budget or max_rollouts(self.num_generations)

    def children(self, tree: Tree, failures: Sequence[Node]) -> Sequence[int]:
        """How many retries each of `failures` gets: at most `budget - len(tree.nodes)` in all.

        They are failed answers of one turn, in the order of their ids.
        """
        raise NotImplementedError("write `children`")


class FixedWidths(Allocation):
    """Every failure gets its turn's width of retries, at once. This is MURPHY's tree."""

    waits_for_turn = False

    def __init__(self, num_generations: Sequence[int]) -> None:
        super().__init__(num_generations)

    def children(self, tree: Tree, failures: Sequence[Node]) -> list[int]:
        """The next turn's width for each."""
        return [self.num_generations[node.turn] for node in failures]


ALLOCATIONS = PieceKind(
    option="allocation",
    protocol=Allocation,
    members=("first_answers", "turns", "budget", "children"),
    built_in={"fixed": FixedWidths},
)


def max_rollouts(widths: Sequence[int]) -> int:
    """The size of a tree of these widths in which every answer fails."""
    return sum(math.prod(widths[:turn]) for turn in range(1, len(widths) + 1))


def check_shape(allocation: Allocation) -> None:
    """Refuse an allocation whose sizes make no tree."""
    with blaming(ALLOCATIONS.option, allocation):
        sizes = {name: getattr(allocation, name) for name in ("first_answers", "turns", "budget")}
    for name, size in sizes.items():
        if not _is_count(size) or not 1 <= size <= MAX_ROLLOUTS:
            problem = f"has {name} = {size!r}; expected a whole number from 1 to {MAX_ROLLOUTS}"
            raise PieceError.of(ALLOCATIONS.option, allocation, problem)
    if allocation.first_answers > allocation.budget:
        problem = f"has {allocation.first_answers} first answers in a budget of {allocation.budget}"
        raise PieceError.of(ALLOCATIONS.option, allocation, problem)


def checked_children(allocation: Allocation, tree: Tree, failures: Sequence[Node]) -> list[int]:
    """Ask the allocation, and refuse an answer that is no list of counts within the budget."""
    with blaming(ALLOCATIONS.option, allocation):
        counts = list(allocation.children(tree, tuple(failures)))
    room = allocation.budget - len(tree.nodes)
    if len(counts) != len(failures):
        problem = f"returned {len(counts)} counts for {len(failures)} failures"
    elif wrong := [count for count in counts if not _is_count(count)]:
        problem = f"returned {wrong[0]!r} as a number of children"
    elif sum(counts) > room:
        problem = f"asked for {sum(counts)} children, with {room} left of its budget"
    else:
        return [int(count) for count in counts]
    raise PieceError.of(ALLOCATIONS.option, allocation, f"{problem}, on {tree.task_id}")


def _is_count(value: object) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= 0
