"""Hands one row's tensors to the losses of its examples, and checks what they return."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ...common.pieces import PieceError, blaming
from ..algorithms.example import Example
from ..algorithms.loss import Loss, Tokens

_UNPREFIXED = ("kl", "clip_ratio")  # what any loss logs under these names goes on the usual curves


@dataclass(frozen=True)
class RowOutputs:
    """What the models say of a row. Each tensor is [the completion tokens of its examples]."""

    logprobs: Tensor
    entropy: Tensor
    old_logprobs: Tensor
    reference_logprobs: Tensor | None = None
    teacher_logprobs: Tensor | None = None  # NaN for examples without a teacher


class TokenMeans:
    """Adds up values over tokens, row after row, without waiting for the device."""

    def __init__(self) -> None:
        self._sums: dict[str, Tensor | float] = defaultdict(float)
        self._counts: dict[str, int] = defaultdict(int)

    def add(self, name: str, values: Tensor) -> None:
        """Count one value for each token."""
        self._sums[name] += values.detach().float().sum()
        self._counts[name] += values.numel()

    def totals(self) -> dict[str, tuple[float, int]]:
        """Each name's sum and count on this rank."""
        return {name: (float(total), self._counts[name]) for name, total in self._sums.items()}

    @staticmethod
    def means(ranks_totals: Iterable[Mapping[str, tuple[float, int]]]) -> dict[str, float]:
        """The means over all ranks' tokens."""
        merged: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
        for totals in ranks_totals:
            for name, pair in totals.items():
                merged[name] += pair
        return {name: float(total / count) for name, (total, count) in merged.items() if count}


def summed_loss(
    loss: Loss,
    examples: Sequence[Example],
    outputs: RowOutputs,
    max_sampler_ratio: float | None,
    means: TokenMeans,
) -> Tensor:
    """The sum of weighted token losses over those of a row's examples that have this loss."""
    own = [example for example in examples if example.loss is loss]
    device = outputs.logprobs.device
    wanted = [_mask_of(example) & (example.loss is loss) for example in examples]
    chosen = torch.from_numpy(np.flatnonzero(np.concatenate(wanted))).to(device)

    def spread(values: Iterable[float | Sequence[float]]) -> Tensor:
        """One value for each example or for each of its tokens, as one for each chosen token."""
        parts = [
            np.broadcast_to(value, len(example.completion_ids))[_mask_of(example)]
            for example, value in zip(own, values, strict=True)
        ]
        return outputs.logprobs.new_tensor(np.concatenate(parts))

    def select(values: Tensor | None, wanted: bool) -> Tensor | None:
        return values[chosen] if wanted and values is not None else None

    old_logprobs = outputs.old_logprobs[chosen]
    sampler_logprobs = spread(example.sampler_logprobs or np.nan for example in own)
    is_fresh = spread(example.staleness == 0 for example in own).bool()
    sampler_weights = _sampler_weights(
        old_logprobs, sampler_logprobs, is_fresh, max_sampler_ratio, means
    )
    counts = torch.tensor([example.trained_tokens for example in own], device=device)
    example_index = torch.repeat_interleave(counts, output_size=len(chosen))
    taught = all(example.teacher_prompt_ids is not None for example in own)
    tokens = Tokens(
        logprobs=outputs.logprobs[chosen],
        entropy=outputs.entropy[chosen],
        old_logprobs=old_logprobs,
        advantages=spread(example.advantage for example in own),
        sampler_weights=sampler_weights,
        lengths=counts[example_index],
        example_index=example_index,
        reference_logprobs=select(outputs.reference_logprobs, needs_reference(loss)),
        teacher_logprobs=select(outputs.teacher_logprobs, taught),
    )
    values = _checked_losses(loss, tokens)
    means.add("entropy", tokens.entropy)
    for name, logged in tokens.logged.items():
        means.add(name if name in _UNPREFIXED else f"loss/{name}", logged)
    return (values * spread(example.weight for example in own)).sum()


def needs_reference(piece: object) -> bool:
    """Whether a loss or an algorithm asks for the reference model."""
    return bool(getattr(piece, "needs_reference", False))


def _mask_of(example: Example) -> np.ndarray:
    if example.mask is None:
        return np.ones(len(example.completion_ids), dtype=bool)
    return np.asarray(example.mask, dtype=bool)


def _sampler_weights(
    old_logprobs: Tensor,
    sampler_logprobs: Tensor,
    is_fresh: Tensor,
    max_ratio: float | None,
    means: TokenMeans,
) -> Tensor:
    """Also logs how far sampler and trainer differ. Tokens that were not sampled come as NaN."""
    sampled = ~sampler_logprobs.isnan()
    gap = torch.where(sampled, old_logprobs - sampler_logprobs, 0)
    ratio = gap.exp()
    means.add("sampler/logprob_gap", gap[sampled].abs())
    means.add("sampler/fresh_logprob_gap", gap[sampled & is_fresh].abs())
    means.add("sampler/ratio", ratio[sampled])
    means.add("sampler/truncated_share", ratio[sampled] > (max_ratio or torch.inf))
    if max_ratio is None:
        return torch.ones_like(ratio)
    return torch.where(sampled, ratio.clamp(max=max_ratio), 1)


def _checked_losses(loss: Loss, tokens: Tokens) -> Tensor:
    with blaming("loss", loss):
        values = loss.token_losses(tokens)
    shape = list(tokens.logprobs.shape)
    if not isinstance(values, Tensor):
        problem = f"returned {type(values).__name__}, not a tensor"
    elif list(values.shape) != shape:
        problem = f"returned the shape {list(values.shape)}, not one value a token, {shape}"
    elif not values.requires_grad:
        problem = "returned values without a gradient; compute them from `tokens.logprobs`"
    elif not values.isfinite().all() and tokens.logprobs.isfinite().all():
        problem = f"returned {values[~values.isfinite()][0].item()} for a token"
    else:
        return values
    raise PieceError.of("loss", loss, problem)
