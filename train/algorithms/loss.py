"""The clipped GRPO objective with its KL term. Every tensor has one axis: a row's completion tokens, node by node.

It follows `trl.GRPOTrainer`, except that masked answers also leave the denominator.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ...rollout.tree import Node

LOSS_TYPES = ("grpo", "dr_grpo", "dapo", "cispo")
STATISTICS = (
    "tokens",
    "kl",
    "entropy",
    "clip_ratio",
    "sampler/logprob_gap",
    "sampler/ratio",
    "sampler/truncated_share",
)


@dataclass(frozen=True)
class Objective:
    loss_type: str = "grpo"
    beta: float = 0.0
    epsilon_low: float = 0.2
    epsilon_high: float = 0.2
    sequence_level: bool = False
    bias_corrected_kl: bool = True
    max_sampler_ratio: float | None = None  # None: no correction for the sampler
    max_completion_length: int = 1

    def denominator(self, nodes: Sequence[Node]) -> int:
        """Over all the step's nodes on all ranks, including those that are skipped for having no signal."""
        if self.loss_type in ("dapo", "cispo"):
            return max(1, sum(len(node.completion_ids) for node in nodes))
        return max(1, len(nodes)) * (
            self.max_completion_length if self.loss_type == "dr_grpo" else 1
        )


def summed_loss(
    objective: Objective,
    nodes: Sequence[Node],
    logprobs: torch.Tensor,
    entropy: torch.Tensor,
    old_logprobs: torch.Tensor,
    reference_logprobs: torch.Tensor | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """These nodes' share of the loss, still to be divided by the denominator, and the sums named in STATISTICS."""
    lengths = torch.tensor(
        [len(node.completion_ids) for node in nodes], dtype=torch.long, device=logprobs.device
    )
    owner = torch.repeat_interleave(lengths, output_size=len(logprobs))
    advantage = logprobs.new_tensor([node.advantage for node in nodes])[owner]
    sampler_logprobs = logprobs.new_tensor(
        [value for node in nodes for value in node.sampler_logprobs]
    )

    log_ratio = logprobs - old_logprobs
    if objective.sequence_level:
        ratio = (logprobs.new_zeros(len(nodes)).index_add(0, owner, log_ratio) / lengths)[
            owner
        ].exp()
    else:
        ratio = log_ratio.exp()
    if objective.loss_type == "cispo":
        loss = -ratio.clamp(max=objective.epsilon_high).detach() * advantage * logprobs
        clipped = (ratio > objective.epsilon_high) & (advantage > 0)
    else:
        bounded = ratio.clamp(1 - objective.epsilon_low, 1 + objective.epsilon_high)
        loss = -torch.min(ratio * advantage, bounded * advantage)
        clipped = bounded * advantage < ratio * advantage

    gap = old_logprobs - sampler_logprobs
    if objective.max_sampler_ratio is not None:
        loss = loss * gap.exp().clamp(max=objective.max_sampler_ratio)
    kl = torch.zeros_like(loss)
    if reference_logprobs is not None:
        kl = (reference_logprobs - logprobs).exp() - (reference_logprobs - logprobs) - 1
        kl = kl * log_ratio.exp() if objective.bias_corrected_kl else kl
        loss = loss + objective.beta * kl
    if objective.loss_type == "grpo":
        loss = loss / lengths[owner]

    truncated = gap.exp() > (objective.max_sampler_ratio or torch.inf)
    statistics = [
        torch.ones_like(kl),
        kl.detach(),
        entropy,
        clipped,
        gap.abs(),
        gap.exp(),
        truncated,
    ]
    return loss.sum(), torch.stack([value.float().sum() for value in statistics])
