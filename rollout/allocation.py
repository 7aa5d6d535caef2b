"""Allocations: which answers get how many retries, within a tree's budget."""

import math
import numbers
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field, PositiveInt

from ..common.errors import InputError
from ..common.grouping import grouped
from ..common.options import Condition, option
from ..common.pieces import Piece, PieceError, PieceKind, blaming
from .repeats import essence
from .tree import Node, Tree

MAX_ROLLOUTS = 4096  # in one tree
_RETRIES = Condition("retries", lambda piece: piece.turns > 1)


def _split_widths(value: object) -> list[str]:
    """A shell may split `[8, 8]` into words anywhere, so they are joined and split again."""
    return re.split(r"[\s,]+", re.sub(r"[][()']", " ", str(value)).strip(" ,"))


@dataclass
class Allocation(Piece):
    """Decides a tree's shape. Subclass it and write `children`.

    Args:
        num_generations: A width for each turn. The first is the number of first answers.
        rollout_budget: The most answers in a tree. By default, as many as those widths allow.

    Example:
        ```python
        class FirstFailure(Allocation):
            def children(self, tree, failures):
                width = self.num_generations[failures[0].turn]
                return [width if node is failures[0] else 0 for node in failures]
        ```
    """

    num_generations: Annotated[list[PositiveInt], BeforeValidator(_split_widths)] = option(
        [8, 8], "First answers, then children for each failure. `72` is GRPO."
    )
    rollout_budget: Annotated[int, Field(gt=0, le=MAX_ROLLOUTS)] | None = option(
        None, "The most answers in a tree. Distinct failures are retried as far as it goes."
    )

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

    def __init__(self, num_generations: list[int]) -> None:
        super().__init__(num_generations)

    def children(self, tree: Tree, failures: Sequence[Node]) -> list[int]:
        """The next turn's width for each."""
        return [self.num_generations[node.turn] for node in failures]


@dataclass
class DistinctFailures(Allocation):
    """Retries one failure of each kind, the most common kinds first. This is our own.

    In each turn, up to `retry_parents` failures get the turn's width of retries, as far as the
    budget goes. What a tree does not need stays unspent.

    Example:
        ```python
        MurphyConfig(num_generations=[8, 4], allocation="distinct(retry_parents=2)")
        ```
    """

    retry_parents: PositiveInt | None = option(
        None, "Retry only this many distinct failures a turn.", _RETRIES
    )

    @property
    def budget(self) -> int:
        """The most that the widths and `retry_parents` allow, and at most `rollout_budget`."""
        sizes = [self.num_generations[0]]
        for width in self.num_generations[1:]:
            sizes.append(min(sizes[-1], self.retry_parents or sizes[-1]) * width)
        return min(sum(sizes), self.rollout_budget or sum(sizes))

    def children(self, tree: Tree, failures: Sequence[Node]) -> list[int]:
        """The last parent may get a smaller group, but not one retry alone, which has no signal."""
        width, room = self.num_generations[failures[0].turn], self.budget - len(tree.nodes)
        counts = {}
        for parent in distinct_failures(failures)[: self.retry_parents]:
            count = min(width, room)
            counts[parent.id] = count if count >= min(width, 2) else 0
            room -= counts[parent.id]
        return [counts.get(node.id, 0) for node in failures]


def distinct_failures(failures: Sequence[Node]) -> list[Node]:
    """For each kind of failure, its most common code. The larger come first, then the earlier."""
    by_code: dict[str, list[Node]] = {}
    for node in failures:
        made = essence(node.code) if node.total else node.failure_kind  # without tests, no code
        by_code.setdefault(made, []).append(node)
    by_kind = grouped(by_code.values(), by=lambda same_code: same_code[0].failure_kind)
    kinds = sorted(by_kind.values(), key=lambda kind: -sum(map(len, kind)))
    return [max(kind, key=len)[0] for kind in kinds]


class NoAnswers(Allocation):
    """Samples nothing, for algorithms that bring their own completions."""

    num_generations = (0,)  # pyright: ignore[reportAssignmentType]

    def __init__(self) -> None:
        """It takes no options."""


ALLOCATIONS = PieceKind(
    option="allocation",
    protocol=Allocation,
    members=("first_answers", "turns", "budget", "children"),
    built_in={"fixed": FixedWidths, "distinct": DistinctFailures, "none": NoAnswers},
)


def max_rollouts(widths: Sequence[int]) -> int:
    """The size of a tree of these widths in which every answer fails."""
    return sum(math.prod(widths[:turn]) for turn in range(1, len(widths) + 1))


def check_shape(allocation: Allocation) -> None:
    """Refuse an allocation whose sizes make no tree."""
    if isinstance(allocation, NoAnswers):
        return
    with blaming(ALLOCATIONS.option, allocation):
        sizes = {name: getattr(allocation, name) for name in ("first_answers", "turns", "budget")}
    if isinstance(allocation, FixedWidths) and sizes["budget"] > MAX_ROLLOUTS:
        raise InputError(f"num_generations allows more than {MAX_ROLLOUTS} rollouts a prompt")
    for name, size in sizes.items():
        if not _is_count(size) or not 1 <= size <= MAX_ROLLOUTS:
            problem = f"has {name} = {size!r}; expected a whole number from 1 to {MAX_ROLLOUTS}"
            raise PieceError.of(ALLOCATIONS.option, allocation, problem)
    if allocation.first_answers > allocation.budget:
        problem = f"has {sizes['first_answers']} first answers in a budget of {sizes['budget']}"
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
