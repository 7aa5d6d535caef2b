"""How each model and each pair of models stands after one iteration."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median, median_low

import numpy as np

from ..evaluation.pass_rates import mean_interval, pass_at_k
from ..evaluation.records import Episode
from . import statistics as stats
from .ratings import count_wins, fit_elo, win_rates
from .results import Results

_PASS_AT = (5, 10, 25, 100)


@dataclass
class Standing:
    """One model's figures at one iteration."""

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
    """Whether two models differ, by a test paired over tasks."""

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
    """What these tasks can resolve, for a pair that disagrees as much as the median pair.

    No correction for multiple tests is applied.
    """

    typical_disagreements: int
    significant_gap_tasks: int | None
    detectable_gap: float | None
    smallest_significant_gap: float | None  # the last two are observed among the pairs
    largest_insignificant_gap: float | None


@dataclass
class Standings:
    """Every model and every pair at one iteration."""

    iteration: int
    models: list[Standing]
    pairs: list[Pair]
    elo_regularized: bool
    solved_by_none: int
    noise: Noise | None


def rate_matrix(inputs: Sequence[Results], tasks: Sequence[str], iteration: int) -> np.ndarray:
    """The share of samples that pass at this iteration, as [model, task]."""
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
    """The standings at one iteration. `baseline` and `anchor` are indices into `inputs`."""
    rates, first = rate_matrix(inputs, tasks, iteration), rate_matrix(inputs, tasks, 1)
    wins = count_wins(rates, half_ties=half_ties)
    elos, regularized = fit_elo(wins, anchor)
    shares = win_rates(wins)
    models = []
    for index, results in enumerate(inputs):
        low, high = mean_interval(rates[index].tolist())
        delta, gain = rates[index] - rates[baseline], rates[index] - first[index]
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
                failures=_failures(results, tasks, iteration),
            )
        )
    pairs = _pairs([results.name for results in inputs], rates)
    return Standings(
        iteration=iteration,
        models=models,
        pairs=pairs,
        elo_regularized=regularized,
        solved_by_none=int((rates.max(axis=0) == 0).sum()),
        noise=_noise(rates, pairs) if pairs else None,
    )


def _mean(differences: np.ndarray) -> float:
    return stats.without_rounding_noise(fmean(differences))


def _pairs(names: list[str], rates: np.ndarray) -> list[Pair]:
    binary = [set(row) <= {0, 1} for row in rates.tolist()]
    pairs = []
    for a, b in combinations(range(len(names)), 2):
        difference = rates[a] - rates[b]
        a_wins, b_wins = int((difference > 0).sum()), int((difference < 0).sum())
        sign = stats.sign_test(a_wins, b_wins)
        both_binary = binary[a] and binary[b]
        pair = Pair(
            a=names[a],
            b=names[b],
            a_wins=a_wins,
            b_wins=b_wins,
            gap=_mean(difference),
            std_error=stats.paired_std_error(difference),
            test="sign" if both_binary else "sign-flip",
            p_value=sign if both_binary else stats.paired_test(difference),
            sign_p_value=sign,
        )
        pairs.append(pair)
    for pair, adjusted in zip(pairs, stats.holm([pair.p_value for pair in pairs]), strict=True):
        pair.p_holm, pair.significant = adjusted, adjusted < stats.ALPHA
    return pairs


def _noise(rates: np.ndarray, pairs: list[Pair]) -> Noise:
    tasks = rates.shape[1]
    disagreements = median_low(pair.a_wins + pair.b_wins for pair in pairs)
    # The mean squared difference between two models, from its variance and its mean.
    squared = median(tasks * pair.std_error**2 + pair.gap**2 for pair in pairs)
    binary = all(pair.test == "sign" for pair in pairs)
    significant = [abs(pair.gap) for pair in pairs if pair.p_value < stats.ALPHA]
    insignificant = [abs(pair.gap) for pair in pairs if pair.p_value >= stats.ALPHA]
    return Noise(
        typical_disagreements=disagreements,
        significant_gap_tasks=stats.smallest_significant_gap(disagreements) if binary else None,
        detectable_gap=stats.detectable_gap(tasks, squared),
        smallest_significant_gap=min(significant, default=None),
        largest_insignificant_gap=max(insignificant, default=None),
    )


def _changed(results: Results, tasks: list[str], iteration: int, *, to: bool) -> float:
    """The tasks whose verdict has turned `to` this since Iter-1, averaged over repeats."""

    def turned(episode: Episode) -> bool:
        return episode.at(1).solved != to and episode.at(iteration).solved == to

    repeats = (results.episodes[task] for task in tasks if task in results.episodes)
    return sum((fmean(map(turned, episodes)) for episodes in repeats), 0.0)


def _failures(results: Results, tasks: list[str], iteration: int) -> dict[str, int]:
    episodes = (episode for task in tasks for episode in results.episodes.get(task, []))
    attempts = (episode.at(iteration) for episode in episodes)
    reasons = Counter(
        attempt.reason or attempt.status for attempt in attempts if not attempt.solved
    )
    return dict(reasons.most_common())


def _hidden_rate(results: Results, tasks: list[str], iteration: int) -> float | None:
    """pass@1 on the tests that gave no feedback, over the tasks that have some."""
    means = []
    for task in tasks:
        attempts = (episode.at(iteration) for episode in results.episodes.get(task, []))
        if known := [one.hidden_solved for one in attempts if one.hidden_solved is not None]:
            means.append(fmean(known))
    return fmean(means) if means else None


def _pass_at_k(results: Results, tasks: list[str], iteration: int) -> dict[str, float]:
    """pass@k for the usual k that every task has enough samples for, and for the largest."""
    samples = [results.samples[task] for task in tasks]
    rates = [results.rates[task][iteration - 1] for task in tasks]
    counts = [(n, round(n * rate)) for n, rate in zip(samples, rates, strict=True)]
    fewest = min(samples)
    ks = sorted(k for k in {*_PASS_AT, fewest} if 1 < k <= fewest)
    return {str(k): fmean(pass_at_k(n, passed, k) for n, passed in counts) for k in ks}
