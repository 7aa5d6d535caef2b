"""What a step's trees say about training."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from ...rollout.tree import Node, Tree
from .credit import kept_groups


def tree_metrics(
    trees: Sequence[Tree], version: int = 0, has_tools: bool = False
) -> dict[str, float]:
    """The step's figures, over all the trees that it grew, accepted or not.

    A figure with nothing to average over, such as a turn that no tree reached, is left out.
    `version` counts the steps before this one. With `has_tools`, calls are counted also if none
    was made.
    """
    nodes = [node for tree in trees for node in tree.nodes]
    retries = [group for tree in trees for parent, group in tree.groups().items() if parent]
    trained = [group for tree in trees if tree.accepted for group in kept_groups(tree).values()]
    lacking_library = ("missing_library", "environment")
    ages = [staleness_of(node.version, version) for node in nodes] or [0]
    metrics = {
        **_of_nodes(nodes, trained),
        "solved_trees": _mean(any(node.solved for node in tree.nodes) for tree in trees),
        "repair_rate": _mean(any(node.solved for node in group) for group in retries),
        "repeated": _mean(node.repeated for group in retries for node in group),
        "length/max": max((_sampled_tokens(node) for node in nodes), default=0),
        "length/prompt": _mean(len(node.prompt_ids) for node in nodes),
        "truncated": _mean(node.truncated for node in nodes),
        "timeouts": _mean(node.status == "timeout" for node in nodes),
        "missing_library": _mean(node.reason in lacking_library for node in nodes),
        "pruned": _mean(node.pruned for node in nodes),
        "did_not_fit": sum(node.did_not_fit for node in nodes),
        "missing": sum(node.missing for node in nodes),
        "prompts": len(trees),
        "prompts/rejected": sum(not tree.accepted for tree in trees),
        "rollouts": len(nodes),
        "tokens/generated": sum(_sampled_tokens(node) for node in nodes),
        "sampler/staleness": max(ages),
        "sampler/mean_staleness": fmean(ages),
    }
    if calls := sum(node.tool_calls for node in nodes):
        metrics["tools/error_rate"] = sum(node.tool_errors for node in nodes) / calls
    metrics["tools/calls"] = (
        _mean(node.tool_calls for node in nodes) if has_tools or calls else None
    )
    for name in sorted({name for node in nodes for name in node.rewards}):
        values = (node.rewards[name] for node in nodes if name in node.rewards)
        metrics[f"rewards/{name}"] = _mean(values)
    for turn in sorted({node.turn for node in nodes}):
        figures = _of_nodes(
            [node for node in nodes if node.turn == turn],
            [group for group in trained if group[0].turn == turn],
        )
        metrics |= {f"{name}/turn_{turn}": value for name, value in figures.items()}
    return {name: value for name, value in metrics.items() if value is not None}


def staleness_of(sampled_by: int | None, version: int) -> int:
    """How many steps the weights have made since those that sampled an answer."""
    return 0 if sampled_by is None else version - sampled_by


def _of_nodes(nodes: Sequence[Node], trained: Sequence[list[Node]]) -> dict[str, float | None]:
    with_unseen = [node for node in nodes if node.unseen_total]
    return {
        "reward": _mean(node.reward for node in nodes if not node.missing),
        "solve_rate": _mean(node.solved for node in nodes),
        "unseen_pass_rate": _mean(node.unseen_passed / node.unseen_total for node in with_unseen),
        "no_signal": _mean(not any(node.advantage for node in group) for group in trained),
        "length": _mean(_sampled_tokens(node) for node in nodes),
    }


def _sampled_tokens(node: Node) -> int:
    """The length of an answer, without the results of its tool calls."""
    return sum(node.mask) if node.mask else len(node.completion_ids)


def _mean(values: Iterable[float]) -> float | None:
    listed = list(values)
    return fmean(listed) if listed else None
