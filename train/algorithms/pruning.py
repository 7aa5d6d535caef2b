"""Marks the nodes that the update leaves out. It comes after the rollout, so it saves update time only."""

from collections.abc import Sequence
from statistics import fmean, pvariance, stdev

from ...rollout.tree import Node, Tree


def prune_within_groups(tree: Tree, keep: int) -> None:
    """Keep the siblings whose rewards vary most, and drop the others with their subtrees."""
    dropped: set[str] = set()
    for parent, group in tree.groups().items():
        kept = {node.id for node in ([] if parent in dropped else most_varied(group, keep))}
        for node in group:
            if node.id not in kept:
                node.pruned = True
                dropped.add(node.id)


def most_varied(group: Sequence[Node], keep: int) -> list[Node]:
    """The subset with the largest variance is always some of the highest and the rest of the lowest.

    Where rewards tie, credit decides, so that a group whose first answers all failed keeps its signal.
    """
    if len(group) <= keep:
        return list(group)
    ordered = sorted(group, key=lambda node: (node.reward, node.credit))
    splits = (ordered[: keep - high] + ordered[len(ordered) - high :] for high in range(keep + 1))
    return max(
        splits,
        key=lambda nodes: (
            pvariance(node.reward for node in nodes),
            pvariance(node.credit for node in nodes),
        ),
    )


def prune_between_groups(
    tree: Tree, keep: int, mean_weight: float = 0.0, std_weight: float = 1.0
) -> None:
    """Keep the first answers and the best groups of children."""

    def score(group: list[Node]) -> float:
        rewards = [node.reward for node in group]
        return mean_weight * fmean(rewards) + std_weight * (
            stdev(rewards) if len(rewards) > 1 else 0.0
        )

    children = [group for parent, group in tree.groups().items() if parent]
    for group in sorted(children, key=score, reverse=True)[keep:]:
        for node in group:
            node.pruned = True
