"""Rounds weights to 16 bits without losing what training has added to them.

A pretrained weight is a bf16 value, and a short run moves it by a small part of the distance to the
next one. Rounding to the nearest value takes it back to where it began. Stochastic rounding takes
it to the next value with a probability of that part, so a layer's weights keep the change together.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from ..common.hashing import stable_hash

_CHUNK = 1 << 22  # values at a time, so that the temporary tensors stay small
_LEAST_KEPT = 0.9
_STANDARD_ERRORS = 6


def round_stochastically(values: Tensor, dtype: torch.dtype, name: str) -> Tensor:
    """Each value becomes one of its two neighbours in `dtype`, and is exact on average.

    The random numbers follow from the tensor's `name`. So ranks agree, a continued run samples as
    it would have, and a weight changes from one step to the next only if training has moved it.
    """
    if torch.promote_types(values.dtype, dtype) == dtype or not values.is_floating_point():
        return values.to(dtype)
    generator = torch.Generator(values.device).manual_seed(stable_hash(name))
    rounded = torch.empty(values.shape, dtype=dtype, device=values.device)
    for exact, result in _chunks(values, rounded):
        exact = exact.float()
        nearest = exact.to(dtype)
        error = exact - nearest
        direction = torch.where(error < 0, -math.inf, math.inf).to(dtype)
        other = torch.nextafter(nearest, direction)
        chance_of_other = error / (other - nearest)
        draws = torch.rand(exact.shape, generator=generator, device=exact.device)
        torch.where(draws < chance_of_other, other, nearest, out=result)
    return rounded


class KeptChange:
    """Measures how much of an adapter's change is left in weights that were rounded."""

    def __init__(self) -> None:
        self._change = self._lost = self._variance = 0.0

    def add(self, change: Tensor, merged: Tensor, rounded: Tensor) -> None:
        """Count one tensor: what the adapter adds to it, and the sum before and after rounding."""
        sums = torch.zeros(3, dtype=torch.float64, device=change.device)
        for added, exact, result in _chunks(change, merged, rounded):
            error = exact - result
            spacing = exact.abs() * torch.finfo(rounded.dtype).eps  # of its neighbours, at most
            sums[0] += added.square().sum()
            sums[1] += (added * error).sum()
            sums[2] += (added.double().square() * error.abs() * spacing).sum()
        change_sum, lost_sum, variance_sum = sums.tolist()
        self._change += change_sum
        self._lost += lost_sum
        self._variance += variance_sum

    @property
    def share(self) -> float:
        """The slope of the change after rounding against the change before it."""
        return 1 - self._lost / self._change if self._change else 1.0

    @property
    def is_too_small(self) -> bool:
        """Whether more than a tenth is lost, beyond what stochastic rounding loses by chance."""
        by_chance = _STANDARD_ERRORS * math.sqrt(self._variance)
        return self._lost > (1 - _LEAST_KEPT) * self._change + by_chance


def _chunks(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same stretch of each tensor's values, one stretch after another."""
    return zip(*(tensor.reshape(-1).split(_CHUNK) for tensor in tensors), strict=True)
