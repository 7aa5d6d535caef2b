"""Passes credit from retries back to the attempts that led to them, and turns it into advantages.

MaRS and MeRS are MURPHY's. The discount in MaRS, and counting all children in MeRS, are our own reading.
"""

from collections.abc import Callable, Sequence
from statistics import fmean, stdev

from ...rollout.tree import Tree

_STD_EPSILON = 1e-4
_SAME = 1e-12  # credits this close differ by rounding alone

# A failed node's reward, its children's credit, the discount, and the turns from its own to the last.
CreditRule = Callable[[float, Sequence[float], float, int], float]


def mars(reward: float, children: Sequence[float], gamma: float, turns_left: int) -> float:
    return max(reward, gamma * max(children, default=0.0))


def mers(reward: float, children: Sequence[float], gamma: float, turns_left: int) -> float:
    return (reward + gamma * fmean(children or [0.0])) / turns_left


def no_credit(reward: float, children: Sequence[float], gamma: float, turns_left: int) -> float:
    return reward


RULES: dict[str, tuple[CreditRule, float]] = {
    "mars": (mars, 1.0),
    "mers": (mers, 0.9),
    "none": (no_credit, 1.0),
}
"""Each rule with its default discount."""


def assign_credit(
    tree: Tree, rule: str = "mars", gamma: float | None = None, scale: bool = True
) -> None:
    """Set `credit` and `advantage` on every node that is not pruned, from those nodes alone."""
    combine, default_gamma = RULES[rule]
    groups = {
        parent: [node for node in group if not node.pruned]
        for parent, group in tree.groups().items()
    }
    for node in sorted(tree.kept(), key=lambda node: -node.turn):
        if node.solved or node.turn == tree.turns:
            node.credit = node.reward
        else:
            children = [child.credit for child in groups.get(node.id, [])]
            node.credit = combine(
                node.reward,
                children,
                default_gamma if gamma is None else gamma,
                tree.turns - node.turn + 1,
            )
    for group in groups.values():
        for node, advantage in zip(
            group, advantages([node.credit for node in group], scale), strict=True
        ):
            node.advantage = advantage


def advantages(credits: Sequence[float], scale: bool = True) -> list[float]:
    """Exactly zero in a group without signal, so that it can be skipped."""
    if not credits or max(credits) - min(credits) <= _SAME:
        return [0.0] * len(credits)
    mean, spread = fmean(credits), stdev(credits) + _STD_EPSILON if scale else 1.0
    return [(credit - mean) / spread for credit in credits]
