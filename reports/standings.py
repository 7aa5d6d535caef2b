"""How each model and each pair of models stands after one iteration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median, median_low

import numpy as np

from ..evaluation.pass_rates import mean_interval, pass_at_k
from . import statistics as stats
from .ratings import count_wins, fit_elo, win_rates
from .results import Results

_PASS_AT = (5, 10, 25, 100)


@dataclass
class Standing:
    name: str
    pass1: float
    ci_low: float
    ci_high: float
    win_rate: float
    elo: float
    delta: float  # Δk: less the baseline's pass@1 at the same iteration
    delta_std_error: float
    gain: float  # less its own Iter-1
    gain_std_error: float
    repaired: float  # tasks that failed at Iter-1 and pass now, averaged over repeats
    broken: float
    hidden_pass1: float | None
    pass_at_k: dict[str, float]
    failures: dict[str, int]  # reason: samples


@dataclass
class Pair:
    a: str
    b: str
    a_wins: int  # tasks on which a passes more often than b
    b_wins: int
    gap: float
    std_error: float
    test: str  # "sign", or "sign-flip" where tasks have several samples
    p_value: float
    sign_p_value: float
    p_holm: float = 1.0  # over all pairs of this iteration
    significant: bool = False  # after that correction


@dataclass
class Noise:
    """What these tasks can resolve, for a pair that disagrees as much as the median pair. No correction is applied."""

    typical_disagreements: int
    significant_gap_tasks: int | None
    detectable_gap: float | None
    smallest_significant_gap: float | None  # the last two are observed among the pairs
    largest_insignificant_gap: float | None


@dataclass
class Standings:
    iteration: int
    models: list[Standing]
    pairs: list[Pair]
    elo_regularized: bool
    solved_by_none: int
    noise: Noise | None


def rate_matrix(inputs: Sequence[Results], tasks: Sequence[str], iteration: int) -> np.ndarray:
    """[model, task]"""
    return np.array([[results.rates[task][iteration - 1] for task in tasks] for results in inputs])


def measure(
    inputs: Sequence[Results],
    tasks: list[str],
    iteration: int,
    *,
    baseline: int,
    anchor: int | None,
    half_ties: bool,
) -> Standings:
    rates, first = rate_matrix(inputs, tasks, iteration), rate_matrix(inputs, tasks, 1)
    wins = count_wins(rates, half_ties=half_ties)
    (elos, regularized), shares = fit_elo(wins, anchor), win_rates(wins)
    models = []
    for index, results in enumerate(inputs):
        low, high = mean_interval(rates[index].tolist())
        delta, gain = rates[index] - rates[baseline], rates[index] - first[index]
        attempts = (
            episode.at(iteration) for task in tasks for episode in results.episodes.get(task, [])
        )
        models.append(
            Standing(
                name=results.name,
                pass1=fmean(rates[index]),
                ci_low=low,
                ci_high=high,
                win_rate=shares[index],
                elo=elos[index],
                delta=_mean(delta),
                delta_std_error=stats.paired_std_error(delta),
                gain=_mean(gain),
                gain_std_error=stats.paired_std_error(gain),
                repaired=_changed(results, tasks, iteration, to=True),
                broken=_changed(results, tasks, iteration, to=False),
                hidden_pass1=_hidden_rate(results, tasks, iteration),
                pass_at_k=_pass_at_k(results, tasks, iteration),
                failures=dict(
                    Counter(
                        one.reason or one.status for one in attempts if not one.solved
                    ).most_common()
                ),
            )
        )
    pairs = _pairs([results.name for results in inputs], rates)
    unsolved = int((rates.max(axis=0) == 0).sum())
    return Standings(
        iteration, models, pairs, regularized, unsolved, _noise(rates, pairs) if pairs else None
    )


def _mean(differences: np.ndarray) -> float:
    """Thirds do not cancel exactly, and a tie must not read as a lead."""
    return round(fmean(differences), 12) + 0.0


def _pairs(names: list[str], rates: np.ndarray) -> list[Pair]:
    binary = [set(row) <= {0, 1} for row in rates.tolist()]
    pairs = []
    for a, b in combinations(range(len(names)), 2):
        difference = rates[a] - rates[b]
        a_wins, b_wins = int((difference > 0).sum()), int((difference < 0).sum())
        sign = stats.sign_test(a_wins, b_wins)
        test, p_value = (
            ("sign", sign)
            if binary[a] and binary[b]
            else ("sign-flip", stats.paired_test(difference))
        )
        error = stats.paired_std_error(difference)
        pairs.append(
            Pair(names[a], names[b], a_wins, b_wins, _mean(difference), error, test, p_value, sign)
        )
    for pair, adjusted in zip(pairs, stats.holm([pair.p_value for pair in pairs]), strict=True):
        pair.p_holm, pair.significant = adjusted, adjusted < stats.ALPHA
    return pairs


def _noise(rates: np.ndarray, pairs: list[Pair]) -> Noise:
    tasks = rates.shape[1]
    disagreements = median_low(pair.a_wins + pair.b_wins for pair in pairs)
    squared = median(tasks * pair.std_error**2 + pair.gap**2 for pair in pairs)
    binary = all(pair.test == "sign" for pair in pairs)
    return Noise(
        typical_disagreements=disagreements,
        significant_gap_tasks=stats.smallest_significant_gap(disagreements) if binary else None,
        detectable_gap=stats.detectable_gap(tasks, squared),
        smallest_significant_gap=min(
            (abs(p.gap) for p in pairs if p.p_value < stats.ALPHA), default=None
        ),
        largest_insignificant_gap=max(
            (abs(p.gap) for p in pairs if p.p_value >= stats.ALPHA), default=None
        ),
    )


def _changed(results: Results, tasks: list[str], iteration: int, *, to: bool) -> float:
    repeats = (results.episodes[task] for task in tasks if task in results.episodes)
    return sum(
        (
            fmean(e.at(1).solved != to and e.at(iteration).solved == to for e in group)
            for group in repeats
        ),
        0.0,
    )


def _hidden_rate(results: Results, tasks: list[str], iteration: int) -> float | None:
    verdicts = (
        [episode.at(iteration).hidden_solved for episode in results.episodes.get(task, [])]
        for task in tasks
    )
    known = ([verdict for verdict in group if verdict is not None] for group in verdicts)
    means = [fmean(group) for group in known if group]
    return fmean(means) if means else None


def _pass_at_k(results: Results, tasks: list[str], iteration: int) -> dict[str, float]:
    counts = [
        (results.samples[task], round(results.samples[task] * results.rates[task][iteration - 1]))
        for task in tasks
    ]
    fewest = min(n for n, _ in counts)
    ks = sorted(k for k in {*_PASS_AT, fewest} if 1 < k <= fewest)
    return {str(k): fmean(pass_at_k(n, c, k) for n, c in counts) for k in ks}
