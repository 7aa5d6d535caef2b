"""Tests of differences between pass rates. Pure functions; the task is the unit throughout."""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
from scipy import special

from ..evaluation.pass_rates import ALPHA, Z

POWER = 0.8
_MAX_EXACT_TOTAL = 20_000  # the exact sign-flip distribution takes this many cells for each task


def without_rounding_noise(gap: float) -> float:
    """Thirds do not cancel exactly, and a tie must read neither as a lead nor as -0."""
    return round(gap, 12) + 0.0


def sign_test(a_wins: int, b_wins: int) -> float:
    """The exact two-sided p-value of the tasks on which two models disagree."""
    if a_wins == b_wins:
        return 1.0
    return min(1.0, 2 * float(special.bdtr(min(a_wins, b_wins), a_wins + b_wins, 0.5)))


def paired_std_error(differences: Sequence[float] | np.ndarray) -> float:
    """Of the mean difference. For 0/1 outcomes it equals sqrt(a + b - (a - b)²/N)/N."""
    return float(np.std(differences)) / math.sqrt(len(differences))


def paired_test(differences: Sequence[float] | np.ndarray) -> float:
    """The two-sided sign-flip permutation test of per-task differences.

    For 0/1 outcomes it is the sign test. It is exact when the differences are multiples of a small
    fraction, as with repeats; else it is the normal limit.
    """
    values = np.round(np.asarray(differences, dtype=float), 12)
    values = values[values != 0]
    sizes, size_of = np.unique(np.abs(values), return_inverse=True)
    if len(sizes) <= 1:
        return sign_test(int((values > 0).sum()), int((values < 0).sum()))
    fractions = [Fraction(size).limit_denominator(_MAX_EXACT_TOTAL) for size in sizes]
    scale = math.lcm(*(fraction.denominator for fraction in fractions))
    if scale > _MAX_EXACT_TOTAL / float(np.abs(values).sum()) or not all(fractions):
        return float(2 * special.ndtr(-abs(values.sum()) / math.sqrt((values**2).sum())))
    steps = np.array([int(fraction * scale) for fraction in fractions])[size_of]
    chance = np.ones(1)  # of each possible sum of the positive steps
    for step in steps:
        chance = (np.pad(chance, (0, step)) + np.pad(chance, (step, 0))) / 2
    smaller_side = min(steps[values > 0].sum(), steps[values < 0].sum())
    return min(1.0, 2 * float(chance[: smaller_side + 1].sum()))


def seed_test(
    a: Sequence[float], b: Sequence[float], *, resolution: float, exact_single: bool = False
) -> float:
    """Welch's two-sided t-test over training seeds' means.

    One side may be the single score of an untrained model. It counts as a constant if
    `exact_single`, else as being as noisy as the other side's seeds. No spread is taken as less
    than `resolution`, the worth of one sample, because seeds that tie by chance would otherwise
    make any gap certain.
    """
    a, b = sorted((a, b), key=len, reverse=True)
    if len(a) < 2 or not b:
        raise ValueError("a test over seeds needs two seeds on at least one side")
    # Each side's noise is the variance of its mean.
    variance = max(float(np.var(a, ddof=1)), resolution**2)
    noise_a, freedom = variance / len(a), len(a) - 1.0
    if len(b) == 1:
        noise_b = 0.0 if exact_single else variance
    else:
        noise_b = max(float(np.var(b, ddof=1)), resolution**2) / len(b)
        freedom = (noise_a + noise_b) ** 2 / (noise_a**2 / (len(a) - 1) + noise_b**2 / (len(b) - 1))
    t = abs(float(np.mean(a) - np.mean(b))) / math.sqrt(noise_a + noise_b)
    return float(2 * special.stdtr(freedom, -t))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjust p-values so that the chance of any false claim among them is at most the level."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = floor
    return adjusted


def smallest_significant_gap(disagreements: int) -> int | None:
    """The least lead in tasks with p < 0.05; None if even a clean sweep falls short."""
    for lead in range(disagreements % 2, disagreements + 1, 2):
        wins, losses = (disagreements + lead) // 2, (disagreements - lead) // 2
        if sign_test(wins, losses) < ALPHA:
            return lead
    return None


def detectable_gap(tasks: int, mean_squared_difference: float) -> float | None:
    """The true gap in pass@1 that a paired test finds about four times in five.

    None if there are too few tasks. For 0/1 outcomes the mean squared difference is the share of
    tasks on which the two models disagree.
    """
    sweep = math.ceil(math.log2(2 / ALPHA))  # the fewest disagreements that can be significant
    if tasks < sweep:
        return None
    normal = (Z + float(special.ndtri(POWER))) * math.sqrt(mean_squared_difference / tasks)
    # A model that never loses must still win `sweep` tasks.
    never_loses = float(special.bdtri(sweep - 1, tasks, 1 - POWER))
    return min(1.0, max(normal, never_loses))
