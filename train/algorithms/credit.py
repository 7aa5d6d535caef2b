"""Passes credit from retries back to the attempts that led to them, and turns it into advantages.

MaRS and MeRS are MURPHY's. The discount in MaRS, and counting all children in MeRS, are our own
reading of the paper.
"""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from ...common.grouping import grouped
from ...rollout.tree import Node, Tree

_STD_EPSILON = 1e-4
_SAME = 1e-12  # credits this close differ by rounding alone

# Takes a failed node's reward, its children's credits, the discount, and the number of turns from
# its own to the last.
CreditRule = Callable[[float, Sequence[float], float, int], float]


def mars(reward: float, children: Sequence[float], gamma: float, turns_left: int) -> float:
    """A failure is worth as much as its best retry."""
    return max(reward, gamma * max(children, default=0.0))


def mers(reward: float, children: Sequence[float], gamma: float, turns_left: int) -> float:
    """A failure is worth its reward plus its retries' mean, over the turns that were left."""
    return (reward + gamma * fmean(children or [0.0])) / turns_left


def no_credit(reward: float, children: Sequence[float], gamma: float, turns_left: int) -> float:
    """A failure is worth its own reward."""
    return reward


RULES: dict[str, tuple[CreditRule, float]] = {
    "mars": (mars, 1.0),
    "mers": (mers, 0.9),
    "none": (no_credit, 1.0),
}
"""Each rule with its default discount."""


def propagate_credit(tree: Tree, rule: str = "mars", gamma: float | None = None) -> None:
    """Set `credit` on every kept node, from the last turn back and from kept nodes alone.

    A penalty stays with its own node. It is taken off afterwards, so that no rule can undo it.

    The rules discount towards 0, and give 0 for a retry that was never made. That would lift a
    negative reward, so such a node's values are measured from its own reward, and not from 0.
    """
    combine, default_gamma = RULES[rule]
    discount = default_gamma if gamma is None else gamma
    children = kept_groups(tree)
    for node in sorted(tree.kept(), key=lambda node: -node.turn):
        reward = node.reward + node.penalty
        if node.solved or node.turn == tree.turns:
            node.credit = reward
        else:
            floor = min(reward, 0.0)
            credits = [child.credit - floor for child in children.get(node.id, [])]
            turns_left = tree.turns - node.turn + 1
            node.credit = floor + combine(reward - floor, credits, discount, turns_left)
    for node in tree.kept():
        node.credit -= node.penalty


def kept_groups(tree: Tree) -> dict[str, list[Node]]:
    """The kept siblings, by their parent's id."""
    return grouped(tree.kept(), by=lambda node: node.parent)


def differ(values: Sequence[float]) -> bool:
    """Whether a group's rewards or credits hold a signal."""
    return bool(values) and max(values) - min(values) > _SAME


def advantages(credits: Sequence[float], scale: bool = True) -> list[float]:
    """Each credit less their mean, over their spread. Without a signal, all are exactly 0."""
    if not differ(credits):
        return [0.0] * len(credits)
    mean = fmean(credits)
    spread = stdev(credits) + _STD_EPSILON if scale else 1.0
    return [(credit - mean) / spread for credit in credits]
