"""The tasks that each method or model gained and lost against the baseline."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ..evaluation.records import Attempt
from .results import Results
from .series import Series
from .standings import rate_matrix
from .statistics import without_rounding_noise


@dataclass
class ShownEpisode:
    """One episode's attempts, up to the iteration that is compared."""

    model: str
    attempts: list[Attempt]


@dataclass
class TaskChange:
    """A task's pass rate under the baseline and under another series."""

    task_id: str
    before: float
    after: float
    prompt: str = ""
    examples: list[ShownEpisode] = field(default_factory=list)  # the baseline's, then the other's


@dataclass
class Changes:
    """What one series gained and lost, the largest change first."""

    name: str
    baseline: str
    gained: list[TaskChange]
    lost: list[TaskChange]


def find_changes(
    inputs: Sequence[Results],
    series: Sequence[Series],
    baseline: str,
    tasks: list[str],
    iteration: int,
) -> list[Changes]:
    """Every series against the one that holds the model `baseline`. Controls are left out."""
    members = {
        one.name: [results for results in inputs if results.name in one.models] for one in series
    }
    base = next(one.name for one in series if baseline in one.models)
    before = rate_matrix(members[base], tasks, iteration).mean(axis=0).tolist()
    found = []
    for one in series:
        if one.name == base or one.control_of:
            continue
        after = rate_matrix(members[one.name], tasks, iteration).mean(axis=0).tolist()
        changes = Changes(one.name, base, gained=[], lost=[])
        for change in sorted(map(TaskChange, tasks, before, after), key=lambda c: -abs(_gain(c))):
            if gain := _gain(change):
                _add_example(change, members[base], iteration, solved=gain < 0)
                _add_example(change, members[one.name], iteration, solved=gain > 0)
                (changes.gained if gain > 0 else changes.lost).append(change)
        found.append(changes)
    return found


def _gain(change: TaskChange) -> float:
    return without_rounding_noise(change.after - change.before)


def _add_example(change: TaskChange, members: list[Results], k: int, *, solved: bool) -> None:
    """Add the first episode that ended so. A file of verdicts has no attempts to show."""
    for results in members:
        for episode in results.episodes[change.task_id] if results.manifest else ():
            if episode.at(k).solved == solved:
                change.examples.append(ShownEpisode(results.name, episode.attempts[:k]))
                change.prompt = change.prompt or episode.prompt
                return
