"""The loss options as one value, in the form that release 0.1 gave programs."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...common.pieces import PieceSpec
from ...rollout.tree import Node
from ..algorithms.example import Example
from ..algorithms.loss import Loss
from ..algorithms.losses import LOSSES


@dataclass(frozen=True)
class Objective:
    """A built-in loss with its arguments, and the correction for the sampler."""

    loss_type: str = "grpo"
    beta: float = 0.0
    epsilon_low: float = 0.2
    epsilon_high: float = 0.2
    sequence_level: bool = False
    bias_corrected_kl: bool = True
    max_sampler_ratio: float | None = None  # None: no correction for the sampler
    max_completion_length: int = 1

    def loss(self) -> Loss:
        """The piece that computes it."""
        arguments = {
            "beta": self.beta,
            "epsilon": self.epsilon_low,
            "epsilon_high": self.epsilon_high,
            "importance_sampling_level": "sequence" if self.sequence_level else "token",
            "use_bias_correction_kl": self.bias_corrected_kl,
        }
        options = {"max_completion_length": self.max_completion_length}
        return LOSSES.build(PieceSpec(self.loss_type, arguments), options)

    def denominator(self, nodes: Sequence[Node]) -> int:
        """What the sum of these nodes' token losses is divided by."""
        return max(1, int(self.loss().denominator([Example.from_node(node) for node in nodes])))
