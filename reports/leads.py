"""Who is best at an iteration, what feedback is worth, and whether each gap is beyond noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from ..evaluation.pass_rates import ALPHA
from .methods import MethodPair
from .series import Series
from .standings import Pair, Standings

# `seeds` and `tasks`: the gap passes only the test over those.
Beyond = Literal["noise", "seeds", "tasks", "nothing"]


@dataclass
class Lead:
    """The gap from `rival` up to `name`, with the tests of it."""

    name: str
    rival: str
    gap: float
    std_error: float  # over tasks
    task_p: float  # corrected, unless there is a `seed_p`
    seed_p: float | None  # corrected; None unless both sides have the seeds for it
    corrected: bool  # whether there were other pairs to correct for
    beyond: Beyond


@dataclass
class Leader:
    """The best series at one iteration, against the next best and against the baseline."""

    iteration: int
    name: str
    pass1: float
    interval: tuple[float, float]
    seeds: int
    leads: list[Lead]


@dataclass
class Contest:
    """The series at one iteration, with the tests between their models and their methods."""

    series: Sequence[Series]
    standings: Standings
    method_pairs: Sequence[MethodPair]

    def leader(self, baseline: str) -> Leader:
        """Blind controls do not compete. Where there are several methods, only methods do."""
        index = self.standings.iteration - 1
        field = [one for one in self.series if one.control_of is None]
        methods = [one for one in field if one.is_method]
        best, *others = sorted(
            methods if len(methods) > 1 else field, key=lambda one: -one.pass1[index]
        )
        rivals = others[:1] + [one for one in others[1:] if baseline in one.models]
        return Leader(
            iteration=self.standings.iteration,
            name=best.name,
            pass1=best.pass1[index],
            interval=best.intervals[index],
            seeds=len(best.models),
            leads=[self._lead(best, rival) for rival in rivals],
        )

    def over_controls(self) -> list[Lead]:
        """Each series against its own blind control."""
        by_name = {one.name: one for one in self.series}
        return [self._lead(by_name[one.control_of], one) for one in self.series if one.control_of]

    def _lead(self, one: Series, rival: Series) -> Lead:
        if one.is_method and rival.is_method:
            return self._between_methods(one.name, rival.name)
        # A model without a method meets each seed of one, and the weakest evidence stands.
        sides = [{a, b} for a in one.models for b in rival.models]
        pairs = [pair for pair in self.standings.pairs if {pair.a, pair.b} in sides]
        weakest: Pair = max(pairs, key=lambda pair: pair.p_holm)
        gaps = [pair.gap if pair.a in one.models else -pair.gap for pair in pairs]
        agree = min(gaps) > 0 or max(gaps) < 0
        return Lead(
            name=one.name,
            rival=rival.name,
            gap=sum(gaps) / len(gaps),
            std_error=weakest.std_error,
            task_p=weakest.p_holm if agree else 1.0,
            seed_p=None,
            corrected=len(self.standings.pairs) > 1,
            beyond="tasks" if weakest.significant and agree else "nothing",
        )

    def _between_methods(self, name: str, rival: str) -> Lead:
        pair = next(pair for pair in self.method_pairs if {pair.a, pair.b} == {name, rival})
        beyond: Beyond = "nothing"
        if pair.significant:
            beyond = "noise" if pair.task_p_value < ALPHA else "seeds"
        elif pair.p_holm is None and pair.task_p_holm < ALPHA:
            beyond = "tasks"
        return Lead(
            name=name,
            rival=rival,
            gap=pair.gap if pair.a == name else -pair.gap + 0.0,
            std_error=pair.std_error,
            task_p=pair.task_p_holm if pair.p_holm is None else pair.task_p_value,
            seed_p=pair.p_holm,
            corrected=len(self.method_pairs) > 1,
            beyond=beyond,
        )
