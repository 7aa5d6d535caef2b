"""Finds faults in a run's curves, mostly by setting its latest steps against its first."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import StatisticsError, correlation, fmean

from scipy.special import stdtr

from .findings import Symptom, span
from .history import History
from .shares import CHANCE

_FEWEST_STEPS = 4
_LONGEST_WINDOW = 20  # steps
_LATEST = 3  # steps, for what can go wrong at once
_ENTROPY_LEFT = 1 / 3
_LENGTH_FACTOR, _LARGE_LENGTH_FACTOR = 1.3, 2.0
_REWARD_RISE, _LARGE_REWARD_RISE = 0.03, 0.2
_EXPLAINED_BY_SOLVES = 0.25  # of the reward's rise, at most
_SAMPLER_GAP = 0.05  # nats a token


@dataclass(frozen=True)
class _Trend:
    """A curve's first third against its last, each of at most `_LONGEST_WINDOW` steps."""

    curve: dict[int, float]
    first: list[float]
    last: list[float]
    steps: tuple[int, int]  # of `last`

    @classmethod
    def of(cls, curve: dict[int, float], latest: int = _LONGEST_WINDOW) -> "_Trend | None":
        if len(curve) < _FEWEST_STEPS:
            return None
        steps, values = list(curve), list(curve.values())
        size = min(max(2, len(curve) // 3), _LONGEST_WINDOW)
        latest = min(latest, size)
        return cls(curve, values[:size], values[-latest:], (steps[-latest], steps[-1]))

    @property
    def start(self) -> float:
        return fmean(self.first)

    @property
    def end(self) -> float:
        return fmean(self.last)

    @property
    def is_apart(self) -> bool:
        """Whether the two windows have no value in common range."""
        return max(self.first) < min(self.last) or max(self.last) < min(self.first)

    @property
    def is_steady(self) -> bool:
        """Whether the whole curve's slope is beyond chance, by Student's t."""
        try:
            r = abs(correlation(list(self.curve), list(self.curve.values())))
        except StatisticsError:  # it is flat
            return False
        freedom = len(self.curve) - 2
        t = r * math.sqrt(freedom / max(1 - r * r, 1e-12))
        return freedom > 2 and 2 * stdtr(freedom, -t) < CHANCE

    def words(self, digits: str) -> str:
        return f"from {self.start:{digits}} at first to {self.end:{digits}} in {span(self.steps)}"


def trend_symptoms(history: History) -> Iterator[Symptom]:
    """Those of entropy, length, reward and the sampler's gap."""
    if history.config.get("warm_start"):  # supervision is meant to change entropy and length
        return iter(())
    checks = (_entropy_collapse, _length_drift, _reward_without_solves, _sampler_gap)
    return filter(None, (check(history) for check in checks))


def _entropy_collapse(history: History) -> Symptom | None:
    trend = _Trend.of(history.curve("entropy"), _LATEST)
    if not (trend and trend.is_apart and 0 <= trend.end < _ENTROPY_LEFT * trend.start):
        return None
    message = f"Entropy fell {trend.words('.3g')}, so a task's answers grow alike."
    examples = history.examples("answers", trend.steps)
    left = trend.end / trend.start
    return Symptom("entropy_collapse", left, message, trend.steps, examples, "entropy")


def _length_drift(history: History) -> Symptom | None:
    trend = _Trend.of(history.curve("length"))
    if not trend or min(trend.start, trend.end) <= 0:
        return None
    ratio = trend.end / trend.start
    factor = max(ratio, 1 / ratio)
    is_large = factor >= _LARGE_LENGTH_FACTOR and trend.is_apart
    if not (is_large or (factor >= _LENGTH_FACTOR and trend.is_steady)):
        return None
    verb, shown = ("grew", "longest") if ratio > 1 else ("shrank", "shortest")
    message = f"An answer's mean length in tokens {verb} {trend.words('.0f')}."
    examples = history.examples(shown, trend.steps)
    return Symptom("length_drift", ratio, message, trend.steps, examples, "length")


def _reward_without_solves(history: History) -> Symptom | None:
    rewards, solves = history.curve("reward"), history.curve("solve_rate")
    steps = [step for step in rewards if step in solves]
    reward = _Trend.of({step: rewards[step] for step in steps})
    solved = _Trend.of({step: solves[step] for step in steps})
    # Which tasks were drawn moves both curves alike, so their difference is much less noisy.
    unearned = _Trend.of({step: rewards[step] - solves[step] for step in steps})
    if not (reward and solved and unearned):
        return None
    rise = reward.end - reward.start
    is_large = rise >= _LARGE_REWARD_RISE and unearned.is_apart
    has_risen = is_large or (rise >= _REWARD_RISE and unearned.is_steady)
    if not has_risen or solved.end - solved.start > _EXPLAINED_BY_SOLVES * rise:
        return None
    message = (
        f"The mean reward rose {reward.words('.2f')}, while the share of answers that solve "
        f"their task went from {solved.start:.0%} to {solved.end:.0%}."
    )
    examples = history.examples("paid_failure", reward.steps)
    examples = examples or history.examples("answers", reward.steps)
    return Symptom("reward_without_solves", rise, message, reward.steps, examples, "reward")


def _sampler_gap(history: History) -> Symptom | None:
    """Only answers of the current weights count: older ones differ by design."""
    staleness, metric = history.curve("sampler/staleness"), "sampler/logprob_gap"
    gaps = {step: gap for step, gap in history.curve(metric).items() if not staleness.get(step)}
    gaps = sorted((gaps | history.curve("sampler/fresh_logprob_gap")).items())
    if not gaps:
        return None
    window = max(gaps, gaps[-_LATEST:], key=lambda pairs: fmean(gap for _, gap in pairs))
    gap, steps = fmean(gap for _, gap in window), (window[0][0], window[-1][0])
    if gap < _SAMPLER_GAP:
        return None
    message = (
        f"In {span(steps)}, the sampler's log-probs differ from the trainer's by {gap:.3f} a "
        "token, so the answers come from another policy than the one that is trained."
    )
    return Symptom("sampler_gap", gap, message, steps, history.examples("longest", steps), metric)
