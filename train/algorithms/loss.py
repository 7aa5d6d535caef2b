"""The protocol of a loss, and the tensors that it is given."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from ...common.pieces import Piece
from .example import Example


@dataclass(frozen=True)
class Tokens:
    """The trained tokens of some examples, end to end. Every tensor has that one axis.

    An example's tokens are all here, in order. Masked tokens are not.

    Args:
        logprobs: The policy's, with a gradient.
        entropy: Of the policy's distribution at each token, with a gradient.
        old_logprobs: The policy's when this rollout was first trained on.
        advantages: Those of the examples.
        sampler_weights: Trainer over sampler probability, truncated. 1 where none is needed.
        lengths: The number of trained tokens in each token's example.
        example_index: Which example each token belongs to, counted from 0.
        reference_logprobs: The starting model's, if the loss `needs_reference`.
        teacher_logprobs: The teacher's, if the examples have a teacher's prompt.
        logged: What `log` has been given.
    """

    logprobs: Tensor
    entropy: Tensor
    old_logprobs: Tensor
    advantages: Tensor
    sampler_weights: Tensor
    lengths: Tensor
    example_index: Tensor
    reference_logprobs: Tensor | None = None
    teacher_logprobs: Tensor | None = None
    logged: dict[str, Tensor] = field(default_factory=dict)

    def example_mean(self, values: Tensor) -> Tensor:
        """For each token, the mean of `values` over its example."""
        sums = torch.zeros_like(values).index_add(0, self.example_index, values)
        return sums[self.example_index] / self.lengths

    def log(self, name: str, values: Tensor) -> None:
        """Log the mean of one value a token, over the whole step and all ranks, as `loss/name`."""
        self.logged[name] = values.detach().expand_as(self.logprobs)


class Loss(Piece):
    """Decides what is minimised. Subclass it and write `token_losses`.

    A step's loss is the sum of its token losses, each times its example's weight, over the
    `denominator`. So the gradient does not depend on how examples are packed or shared out.

    Example:
        ```python
        class Reinforce(Loss):
            def token_losses(self, tokens):
                return -tokens.advantages * tokens.logprobs * tokens.sampler_weights
        ```
    """

    @property
    def needs_reference(self) -> bool:
        """Whether to give it the log-probs of the model that training started from."""
        return False

    def token_losses(self, tokens: Tokens) -> Tensor:
        """One value for each token. A policy-gradient term is multiplied by `sampler_weights`."""
        raise NotImplementedError("write `token_losses`")

    def denominator(self, examples: Sequence[Example]) -> float:
        """From all the step's examples that have this loss. By default, their tokens."""
        return sum(example.trained_tokens for example in examples)

    def has_signal(self, example: Example) -> bool:
        """False if the example's gradient is sure to be 0. It is then not computed."""
        return True
