"""What a step's trees say about training."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from ...rollout.tree import Node, Tree


def tree_metrics(trees: Sequence[Tree]) -> dict[str, float]:
    """A figure with nothing to average over, such as a turn that no tree reached, is left out."""
    nodes = [node for tree in trees for node in tree.nodes]
    groups = [(parent, group) for tree in trees for parent, group in tree.groups().items()]
    retries = [group for parent, group in groups if parent]
    metrics = {
        **_of_nodes(nodes, [group for _, group in groups], ""),
        "solved_trees": _mean(any(node.solved for node in tree.nodes) for tree in trees),
        "repair_rate": _mean(any(node.solved for node in group) for group in retries),
        "length/max": max((len(node.completion_ids) for node in nodes), default=0),
        "length/prompt": _mean(len(node.prompt_ids) for node in nodes),
        "truncated": _mean(node.truncated for node in nodes),
        "timeouts": _mean(node.status == "timeout" for node in nodes),
        "missing_library": _mean(
            node.reason in ("missing_library", "environment") for node in nodes
        ),
        "pruned": _mean(node.pruned for node in nodes),
        "did_not_fit": sum(node.did_not_fit for node in nodes),
        "rollouts": len(nodes),
        "tokens/generated": sum(len(node.completion_ids) for node in nodes),
    }
    for turn in sorted({node.turn for node in nodes}):
        of_turn = [group for _, group in groups if group[0].turn == turn]
        metrics |= _of_nodes(
            [node for group in of_turn for node in group], of_turn, f"/turn_{turn}"
        )
    return {name: value for name, value in metrics.items() if value is not None}


def _of_nodes(
    nodes: Sequence[Node], groups: Sequence[Sequence[Node]], suffix: str
) -> dict[str, float | None]:
    kept = [[node for node in group if not node.pruned] for group in groups]
    figures = {
        "reward": _mean(node.reward for node in nodes),
        "solve_rate": _mean(node.solved for node in nodes),
        "unseen_pass_rate": _mean(
            node.unseen_passed / node.unseen_total for node in nodes if node.unseen_total
        ),
        "no_signal": _mean(not any(node.advantage for node in group) for group in kept if group),
        "length": _mean(len(node.completion_ids) for node in nodes),
    }
    return {name + suffix: value for name, value in figures.items()}


def _mean(values: Iterable[float]) -> float | None:
    return fmean(listed) if (listed := list(values)) else None
