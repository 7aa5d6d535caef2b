"""Blind controls: a model that retries without feedback, which shows what feedback is worth."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from statistics import fmean

from ..evaluation.records import Attempt, Episode
from .results import Results


@dataclass
class Cost:
    """A pass rate, and the tokens that were generated for one task to reach it."""

    pass1: float
    tokens: float


def is_blind(results: Results) -> bool:
    """Whether its retries were shown nothing."""
    return results.manifest is not None and results.manifest.protocol.retry_view == "blind"


def find_controls(inputs: Sequence[Results]) -> dict[str, Results]:
    """The name of each blind input whose model is also there with feedback, and that other input.

    The model is known by its method and seed, or else by its weights. Of several evaluations of
    it, the one with the same sampling seed is taken, or else the last.
    """
    by_label: dict[object, dict[int, Results]] = defaultdict(dict)
    by_weights: dict[str, dict[int, Results]] = defaultdict(dict)
    for results in inputs:
        if (one := results.manifest) and not is_blind(results):
            by_weights[one.weights or one.model][one.seed] = results
            if one.method:
                by_label[one.method, one.train_seed, one.backbone][one.seed] = results
    controls = {}
    for results in inputs:
        if (one := results.manifest) and is_blind(results):
            labelled = by_label[one.method, one.train_seed, one.backbone]
            if twins := labelled or by_weights[one.weights or one.model]:
                controls[results.name] = twins.get(one.seed) or [*twins.values()][-1]
    return controls


def estimate_blind(members: Sequence[Results], tasks: Sequence[str], iterations: int) -> list[Cost]:
    """What blind retries would score and spend at each iteration; empty if that cannot be told.

    A blind retry is one more first answer, so a task's repeats can stand in for its retries, up to
    as many iterations as there are repeats.
    """
    for results in members:
        protocol = results.manifest.protocol if results.manifest else None
        # Own tests differ between repeats, and a reflection's tokens count as its attempt's.
        if protocol is None or protocol.feedback not in ("visible", "all") or protocol.reflect:
            return []
    groups = [results.episodes[task] for results in members for task in tasks]
    reach = min(iterations, *map(len, groups))
    costs = []
    for k in range(1, reach + 1) if reach > 1 else ():
        each = [_blind_cost(episodes, k) for episodes in groups]
        costs.append(Cost(fmean(one.pass1 for one in each), fmean(one.tokens for one in each)))
    return costs


def _blind_cost(episodes: Sequence[Episode], iterations: int) -> Cost:
    """The mean over all orders of the first answers, each taken until one ends the episode."""
    final: list[Attempt] = []
    retried: list[Attempt] = []
    for episode in episodes:
        first = episode.attempts[0]
        # One that got feedback was to be retried, even if the retry then overran the context.
        (retried if len(episode.attempts) > 1 or first.feedback else final).append(first)
    ending, going_on = _mean_cost(final), _mean_cost(retried)
    # The chance that the first k answers are all retried, from k = 0.
    open_after = [comb(len(retried), k) / comb(len(episodes), k) for k in range(iterations + 1)]
    ended = 1 - open_after[-1]
    return Cost(
        pass1=ended * ending.pass1 + open_after[-1] * going_on.pass1,
        tokens=ended * ending.tokens + sum(open_after[1:]) * going_on.tokens,
    )


def _mean_cost(attempts: Sequence[Attempt]) -> Cost:
    if not attempts:
        return Cost(0.0, 0.0)
    return Cost(
        fmean(one.solved for one in attempts), fmean(one.completion_tokens for one in attempts)
    )
