"""A loss: the plain policy gradient, with a bonus for keeping the policy uncertain."""

from dataclasses import dataclass

from torch import Tensor

from murphy.train import Loss, Tokens


@dataclass
class EntropyBonus(Loss):
    """Every token of the step weighs the same, which is the default `denominator`."""

    bonus: float = 0.001

    def token_losses(self, tokens: Tokens) -> Tensor:
        """All tensors have one value for each trained token."""
        ratio = (tokens.logprobs - tokens.old_logprobs).exp()
        gain = ratio * tokens.advantages * tokens.sampler_weights
        tokens.log("bonus", self.bonus * tokens.entropy)
        return -gain - self.bonus * tokens.entropy
