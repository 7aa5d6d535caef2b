"""Marks the nodes that the update leaves out. It comes after the rollout, and saves no sampling."""

from collections.abc import Sequence
from statistics import fmean, pvariance, stdev

from ...rollout.tree import Node, Tree
from .credit import kept_groups


def prune_within_groups(tree: Tree, keep: int) -> None:
    """Keep the siblings whose rewards vary most, and drop the others with their subtrees."""
    dropped: set[str] = set()
    for parent, group in tree.groups().items():
        candidates = [node for node in group if not node.missing and parent not in dropped]
        kept = {node.id for node in most_varied(candidates, keep)}
        for node in group:
            if node.id not in kept:
                node.pruned = True
                dropped.add(node.id)


def most_varied(group: Sequence[Node], keep: int) -> list[Node]:
    """The `keep` nodes whose rewards have the largest variance.

    They are always some of the highest and the rest of the lowest. Where rewards tie, credit
    decides, so that a group whose first answers all failed keeps its signal.
    """
    if len(group) <= keep:
        return list(group)
    ordered = sorted(group, key=lambda node: (node.reward, node.credit))
    choices = (ordered[: keep - high] + ordered[len(ordered) - high :] for high in range(keep + 1))

    def variances(nodes: list[Node]) -> tuple[float, float]:
        return pvariance(node.reward for node in nodes), pvariance(node.credit for node in nodes)

    return max(choices, key=variances)


def prune_between_groups(
    tree: Tree, keep: int, mean_weight: float = 0.0, std_weight: float = 1.0
) -> None:
    """Keep the first answers and the `keep` best groups of children."""

    def score(group: list[Node]) -> float:
        rewards = [node.reward for node in group]
        spread = stdev(rewards) if len(rewards) > 1 else 0.0
        return mean_weight * fmean(rewards) + std_weight * spread

    retries = [group for parent, group in kept_groups(tree).items() if parent]
    for group in sorted(retries, key=score, reverse=True)[keep:]:
        for node in group:
            node.pruned = True
