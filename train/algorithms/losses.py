"""The built-in losses: four forms of the clipped objective with a KL term, and plain likelihood.

The four follow `trl.GRPOTrainer`, except that masked answers also leave the denominator.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from ...common.options import option
from ...common.pieces import PieceKind
from .example import Example
from .loss import Loss, Tokens


@dataclass(kw_only=True)
class DapoLoss(Loss):
    """The clipped objective, in which every token of the step weighs the same.

    The arguments are the run's options of the same names. For another policy term with the same
    KL term and sampler correction, subclass it and write `policy_losses`.

    Example:
        ```python
        class Unclipped(DapoLoss):
            def policy_losses(self, tokens, ratio):
                return -ratio * tokens.advantages
        ```
    """

    loss_type = "dapo"

    beta: NonNegativeFloat = option(0.0, "Weight of the KL term. At 0 there is no reference.")
    use_bias_correction_kl: bool = option(True, "As in TRL.")
    epsilon: NonNegativeFloat = option(0.2, "Lower clipping range.")
    epsilon_high: NonNegativeFloat | None = option(
        None, "Upper clipping range (default: `epsilon`); for `cispo`, the ratio's cap."
    )
    importance_sampling_level: Literal["token", "sequence"] = option(
        "token", "`sequence` gives GSPO."
    )

    @property
    def needs_reference(self) -> bool:
        """Only for the KL term."""
        return self.beta > 0

    @property
    def upper_epsilon(self) -> float:
        """`epsilon_high`, which defaults to `epsilon`."""
        return self.epsilon if self.epsilon_high is None else self.epsilon_high

    def token_losses(self, tokens: Tokens) -> Tensor:
        """The policy term, corrected for the sampler, plus `beta` times the KL estimate."""
        log_ratio = tokens.logprobs - tokens.old_logprobs
        by_sequence = self.importance_sampling_level == "sequence"
        ratio = (tokens.example_mean(log_ratio) if by_sequence else log_ratio).exp()
        losses = self.policy_losses(tokens, ratio) * tokens.sampler_weights
        if tokens.reference_logprobs is None:
            return losses
        reference = tokens.reference_logprobs
        kl = (reference - tokens.logprobs).exp() - (reference - tokens.logprobs) - 1
        if self.use_bias_correction_kl:
            kl = kl * log_ratio.exp()
        tokens.log("kl", kl)
        return losses + self.beta * kl

    def policy_losses(self, tokens: Tokens, ratio: Tensor) -> Tensor:
        """PPO's term. `ratio` is the policy's probability over the old one."""
        advantages = tokens.advantages
        bounded = ratio.clamp(1 - self.epsilon, 1 + self.upper_epsilon)
        tokens.log("clip_ratio", bounded * advantages < ratio * advantages)
        return -torch.min(ratio * advantages, bounded * advantages)

    def has_signal(self, example: Example) -> bool:
        """Without a KL term, an advantage of 0 gives no gradient."""
        return example.has_advantage or self.needs_reference


class GrpoLoss(DapoLoss):
    """The clipped objective, in which every answer weighs the same whatever its length."""

    loss_type = "grpo"

    def token_losses(self, tokens: Tokens) -> Tensor:
        """Each is divided by its answer's length."""
        return super().token_losses(tokens) / tokens.lengths

    def denominator(self, examples: Sequence[Example]) -> float:
        """The number of answers."""
        return len(examples)


@dataclass(kw_only=True)
class DrGrpoLoss(DapoLoss):
    """The clipped objective, over a denominator that does not depend on the answers' lengths."""

    loss_type = "dr_grpo"

    max_completion_length: int

    def denominator(self, examples: Sequence[Example]) -> float:
        """The tokens that the answers were allowed."""
        return len(examples) * self.max_completion_length


class CispoLoss(DapoLoss):
    """Clips the importance weight and not the update, so that every token keeps a gradient."""

    loss_type = "cispo"

    def policy_losses(self, tokens: Tokens, ratio: Tensor) -> Tensor:
        """The log-prob, weighted by the ratio capped at `epsilon_high`."""
        tokens.log("clip_ratio", (ratio > self.upper_epsilon) & (tokens.advantages > 0))
        return -ratio.clamp(max=self.upper_epsilon).detach() * tokens.advantages * tokens.logprobs


@dataclass
class LikelihoodLoss(Loss):
    """The negative log-likelihood times the advantage, over tokens. It suits unsampled examples."""

    def token_losses(self, tokens: Tokens) -> Tensor:
        """With an advantage of 1, this is supervised training."""
        return -tokens.advantages * tokens.logprobs * tokens.sampler_weights

    def has_signal(self, example: Example) -> bool:
        """An advantage of 0 gives no gradient."""
        return example.has_advantage


LOSSES = PieceKind(
    option="loss",
    protocol=Loss,
    members=("token_losses", "denominator"),
    built_in={
        "grpo": GrpoLoss,
        "dr_grpo": DrGrpoLoss,
        "dapo": DapoLoss,
        "cispo": CispoLoss,
        "likelihood": LikelihoodLoss,
    },
)
