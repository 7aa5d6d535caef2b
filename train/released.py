"""Calls of release 0.1 whose successors take other arguments. Nothing else here uses them.

They are reached by their old names, through the table in common/moved.py.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from accelerate import Accelerator

from ..rewards.feedback import DEFAULT_BUDGET
from ..rewards.scorer import BaseScorer
from ..rollout.allocation import FixedWidths
from ..rollout.chat_format import ChatFormat
from ..rollout.growth import TreeBuilder
from ..rollout.prompts import Templates
from ..rollout.rewarding import Rewarder, RewardFunction, weighted_rewards
from ..rollout.samplers.base import Sampler
from ..rollout.tree import Node, Tree
from ..tasks.task import Task
from .algorithms.example import Example
from .config import MurphyConfig
from .config.objective import Objective
from .config.pieces import build_pieces
from .engine import row_loss, update
from .run.identity import Identity

STATISTICS = (
    "tokens",
    "kl",
    "entropy",
    "clip_ratio",
    "sampler/logprob_gap",
    "sampler/ratio",
    "sampler/truncated_share",
)


class Grower(TreeBuilder):
    """A `TreeBuilder` of fixed widths."""

    def __init__(
        self,
        sampler: Sampler,
        scorer: BaseScorer,
        codec: ChatFormat,
        widths: Sequence[int],
        max_tokens: int,
        temperature: float = 1.0,
        feedback: Literal["all", "visible"] = "all",
        feedback_budget: int = DEFAULT_BUDGET,
        binary_reward: bool = False,
        extra_rewards: Sequence[tuple[RewardFunction, float]] = (),
        templates: Templates | None = None,
    ) -> None:
        kind = "binary" if binary_reward else "fraction"
        super().__init__(
            sampler=sampler,
            scorer=scorer,
            chat_format=codec,
            allocation=FixedWidths(widths),
            max_tokens=max_tokens,
            temperature=temperature,
            feedback=feedback,
            feedback_budget=feedback_budget,
            rewarder=Rewarder(kind, weighted_rewards(extra_rewards)),
            templates=templates or Templates(),
        )


def judge(tree: Tree, args: MurphyConfig) -> None:
    """Set each node's credit and advantage, and whether it is pruned."""
    for algorithm in build_pieces(args, "algorithm"):
        list(algorithm.examples([tree]))


class Update(update.Update):
    """The update of trees whose advantages are set."""

    def __init__(
        self,
        trees: Sequence[Tree],
        args: MurphyConfig,
        objective: Objective,
        accelerator: Accelerator,
        share: bool,
    ) -> None:
        loss, masks = objective.loss(), args.mask_truncated_completions
        nodes = [node for tree in trees for node in tree.kept() if not (masks and node.truncated)]
        super().__init__(
            [Example.from_node(node, loss=loss) for node in nodes],
            accelerator,
            pack_tokens=args.pack_tokens,
            share=share,
            max_sampler_ratio=objective.max_sampler_ratio,
        )


def summed_loss(
    objective: Objective,
    nodes: Sequence[Node],
    logprobs: torch.Tensor,
    entropy: torch.Tensor,
    old_logprobs: torch.Tensor,
    reference_logprobs: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """These nodes' loss before the denominator, and the sums that `STATISTICS` names."""
    loss, means = objective.loss(), row_loss.TokenMeans()
    examples = [Example.from_node(node, loss=loss) for node in nodes]
    outputs = row_loss.RowOutputs(logprobs, entropy, old_logprobs, reference_logprobs)
    total = row_loss.summed_loss(loss, examples, outputs, objective.max_sampler_ratio, means)
    sums = {name: value for name, (value, _) in means.totals().items()} | {"tokens": len(logprobs)}
    return total, logprobs.new_tensor([sums.get(name, 0.0) for name in STATISTICS])


def identity_of(
    args: MurphyConfig, train: Sequence[Task], evaluation: Sequence[Task], templates: Templates
) -> dict[str, Any]:
    """All that must stay the same for a run to be one run."""
    return Identity.of(args, train, evaluation, templates).values
