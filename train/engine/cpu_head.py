"""The language head on a CPU, where arithmetic is dearer than memory.

TRL's head holds one tile of logits at a time, so it computes them twice, and without Triton it
copies each tile many times. This one keeps the probabilities from the forward pass. It is tested
equal to TRL's, which still serves large rows and unusual heads.
"""

from typing import Any

import torch
from torch import Tensor

from ...models.cpu_products import product

TILE = 512  # words of the vocabulary, for TRL's head
MAX_KEPT_BYTES = 1 << 30
_ROW = 2048
_BLOCK_VALUES = 1 << 17  # a block of positions stays in the cache while it is normalised
BLOCK_BYTES = 2 * 4 * _BLOCK_VALUES  # two copies of it in float32
_SMALLEST_LOGPROB = -60.0  # below it, products become denormal, which slows a CPU many times over


def most_kept(vocabulary: int) -> int:
    """The most positions whose probabilities are kept. A vocabulary of one tile gains nothing."""
    return MAX_KEPT_BYTES // (4 * vocabulary) if vocabulary > TILE else 0


def preferred_row(model: Any) -> int | None:
    """The positions of a row, where this head serves the model. More are no faster."""
    vocabulary = model.config.get_text_config().vocab_size
    return _ROW if model.device.type == "cpu" and most_kept(vocabulary) else None


def plain_head(
    hidden: Tensor, weight: Tensor, labels: Tensor, temperature: float
) -> tuple[Tensor, Tensor] | None:
    """Each label's log-prob, and each position's entropy; None if TRL's head should give them."""
    dtype = torch.get_autocast_dtype("cpu") if torch.is_autocast_enabled("cpu") else weight.dtype
    if dtype not in (torch.float32, torch.bfloat16) or len(hidden) > most_kept(len(weight)):
        return None
    return _KeptProbabilities.apply(hidden.to(dtype), weight.to(dtype), labels, temperature)


class _KeptProbabilities(torch.autograd.Function):
    """Takes `hidden` as [positions, size] and `weight` as [vocabulary, size].

    Products are in their type, and logits are normalised in float32.
    """

    @staticmethod
    def forward(
        ctx: Any, hidden: Tensor, weight: Tensor, labels: Tensor, temperature: float
    ) -> tuple[Tensor, Tensor]:
        ctx.set_materialize_grads(False)
        ctx.temperature = temperature
        # Logits at first. Then probabilities, less 1 at the label: the log-prob's negated gradient.
        errors = product(hidden, weight)
        size = max(1, _BLOCK_VALUES // len(weight))
        blocks = zip(errors.split(size), labels[:, None].split(size), strict=True)
        logprobs, entropy = map(
            torch.cat, zip(*(_normalise(*block, temperature) for block in blocks), strict=True)
        )
        ctx.save_for_backward(hidden, weight, labels, errors, entropy)
        return logprobs, entropy

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
        hidden, weight, labels, errors, entropy = ctx.saved_tensors
        of_logprobs, of_entropy = gradients
        # The logits' gradient is `errors` times a factor for each position.
        factors = torch.zeros_like(entropy) if of_logprobs is None else -of_logprobs
        factors = factors[:, None]
        if of_entropy is not None:
            probabilities = errors.float().scatter_add(1, labels[:, None], torch.ones_like(factors))
            slopes = torch.special.entr(probabilities.clamp_(min=0))
            slopes.addcmul_(probabilities, entropy[:, None], value=-1)
            errors = slopes.mul_(of_entropy[:, None]).addcmul_(errors, factors).to(weight.dtype)
            factors = torch.ones_like(factors)
        factors = factors / ctx.temperature
        needs_hidden, needs_weight, *_ = ctx.needs_input_grad
        return (
            factors * (errors @ weight) if needs_hidden else None,
            errors.T @ (factors * hidden).to(weight.dtype) if needs_weight else None,
            None,
            None,
        )


def _normalise(logits: Tensor, labels: Tensor, temperature: float) -> tuple[Tensor, Tensor]:
    """Turn a block of logits into errors, in place. Returns its labels' log-probs and entropies."""
    logprobs = (logits.float() / temperature).log_softmax(-1)
    chosen = logprobs.gather(1, labels)
    probabilities = logprobs.clamp_(min=_SMALLEST_LOGPROB).exp()
    entropy = -logprobs.mul_(probabilities).sum(-1)
    # Where the label's probability rounds to 1, only the sum of the others says what it lacks.
    others = probabilities.scatter_(1, labels, 0.0).sum(-1, keepdim=True)
    logits.copy_(probabilities.scatter_(1, labels, -others))
    return torch.where(others < 0.5, torch.log1p(-others), chosen)[:, 0], entropy
