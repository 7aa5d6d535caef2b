"""Estimates of a pass rate. Pure functions; the task, not the sample, is the unit."""

import math
from collections.abc import Sequence

import numpy as np
from scipy import special

ALPHA = 0.05  # the level of every test and interval
Z = float(special.ndtri(1 - ALPHA / 2))  # standard errors to each end of an interval


def pass_at_k(n: int, c: int, k: int) -> float:
    """The unbiased chance that one of k samples passes, if c of n did (Chen et al. 2021)."""
    if not (0 <= c <= n and 1 <= k <= n):
        raise ValueError(f"pass@k needs 0 <= c <= n and 1 <= k <= n, not n={n}, c={c}, k={k}")
    return 1 - math.comb(n - c, k) / math.comb(n, k)


def mean_interval(task_means: Sequence[float]) -> tuple[float, float]:
    """The 95% interval of pass@1: Wilson's, at as many 0/1 outcomes as would tell as much.

    Repeats lower the variance between tasks below p(1 - p). The observed variance is pulled towards
    p(1 - p) by Z² imagined tasks, so that a few tasks that happen to agree cannot give a narrow
    interval.
    """
    values = np.asarray(task_means, dtype=float)
    if not len(values):
        return 0.0, 1.0
    n, p = float(len(values)), float(values.mean())
    if 0 < p < 1:
        observed = n * float(values.var()) / (p * (1 - p))
        variance_ratio = (observed + Z**2) / (n + Z**2)
        n /= variance_ratio
    centre = (p + Z**2 / (2 * n)) / (1 + Z**2 / n)
    half = Z * math.sqrt(p * (1 - p) / n + Z**2 / (4 * n**2)) / (1 + Z**2 / n)
    return max(0.0, min(p, centre - half)), min(1.0, max(p, centre + half))
