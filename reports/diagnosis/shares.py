"""Finds faults that are a share: of answers, of retries, of groups or of tasks.

A share is a fault when it reaches its limit, and lies too far above the usual share to be chance.
Training looks after every step, so the test of that is strict.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from scipy.special import bdtrc

from ...common.grouping import grouped
from .findings import Symptom, span
from .history import EXAMPLES, History, StepCounts

CHANCE = 0.001  # the p-value below which something is not put down to chance
_RECENT_STEPS = 5  # at least; else the last fifth of the run
_SILENT_GROUPS = 4  # so many, and not one with a signal, are a fault without a further test
_OFTEN_TREES, _OFTEN_ANSWERS = 3, 12  # a task with so many has had its chance
_OFTEN_SHARE = 0.2  # of all tasks


@dataclass(frozen=True)
class Limit:
    """When a share is a fault."""

    share: float
    usual: float  # what a healthy run may have

    def is_passed(self, count: int, total: int) -> bool:
        """Whether `count` of `total` reaches the limit, beyond chance."""
        return count >= max(1, self.share * total) and bdtrc(count - 1, total, self.usual) < CHANCE


@dataclass(frozen=True)
class _Check:
    kind: str
    counted: str  # a name in `StepCounts.counts`
    among: str  # another
    limit: Limit
    words: str
    metric: str = ""
    one_task_will_do: bool = False


_MOST = Limit(0.5, 0.25)
_CHECKS = [
    _Check(
        "truncation", "truncated", "answers", Limit(0.1, 0.05), "hit the length limit", "truncated"
    ),
    _Check("no_code", "no_code", "answers", Limit(0.1, 0.05), "end without any code"),
    _Check(
        "repeated_retries",
        "repeated",
        "retries",
        Limit(0.2, 0.1),
        "repeat the {made} of an attempt on their path",
        "repeated",
    ),
    _Check("tool_errors", "failed_calls", "calls", _MOST, "to tools fail", "tools/error_rate"),
    _Check(
        "out_of_calls",
        "out_of_calls",
        "answers",
        _MOST,
        "end because they have no tool calls left",
        "tools/calls",
    ),
    _Check("timeouts", "timeout", "answers", Limit(0.05, 0.02), "run out of time", "timeouts"),
    _Check(
        "copying",
        "copying",
        "answers",
        Limit(0.05, 0.02),
        "pass a test by returning a constant or a value that they were shown",
    ),
    _Check(
        "cheating",
        "cheating",
        "answers",
        Limit(0.005, 0.0),
        "try a known trick on the tests",
        one_task_will_do=True,
    ),
    _Check(
        "no_signal",
        "no_signal",
        "groups",
        Limit(0.8, 0.5),
        "give all their answers the same credit, and so teach nothing",
        "no_signal",
    ),
]
_MOST_TASKS = Limit(0.6, 0.4)


def share_symptoms(history: History) -> Iterator[Symptom]:
    """Each share that is too high, over the whole run or over its recent steps: the higher."""
    steps = history.steps
    recent = steps[-max(_RECENT_STEPS, len(steps) // 5) :]
    for check in _CHECKS:
        if check.kind == "no_signal" and _learns_without_advantages(history):
            continue
        found = (_measure(check, window, history) for window in (steps, recent))
        if worst := max(filter(None, found), key=lambda symptom: symptom.figure, default=None):
            yield worst


def _measure(check: _Check, window: Sequence[StepCounts], history: History) -> Symptom | None:
    count = sum(step.counts[check.counted] for step in window)
    total = sum(step.counts[check.among] for step in window)
    trees = sum(step.trees[check.counted] for step in window)
    # The answers to one task fail alike, so among many tasks they count as one mishap.
    is_one_mishap = trees == 1 and sum(step.trees[check.among] for step in window) > 2
    if is_one_mishap and not check.one_task_will_do:
        return None
    is_whole_run = len(window) == len(history.steps)
    never_a_signal = check.kind == "no_signal" and is_whole_run and count == total >= _SILENT_GROUPS
    if not (never_a_signal or check.limit.is_passed(count, total)):
        return None
    steps = window[0].step, window[-1].step
    words = check.words.format(made=history.made)
    message = f"In {span(steps)}, {_share(count, total, check.among)} {words}."
    examples = history.examples(check.counted, steps)
    metric = check.metric if history.curve(check.metric) else ""
    return Symptom(check.kind, count / total, message, steps, examples, metric)


def _learns_without_advantages(history: History) -> bool:
    """As supervision and SDPO do, and as a user's own algorithm may."""
    algorithm = str(history.config.get("algorithm") or "")
    if history.config.get("warm_start") or "sdpo" in algorithm.lower():
        return True
    sets_none = all(step.counts["no_signal"] == step.counts["groups"] for step in history.steps)
    return ":" in algorithm and sets_none and any(history.curve("grad_norm").values())


class TaskRecords:
    """Which tasks no answer has solved, and which every first answer has."""

    def __init__(self, history: History) -> None:
        self._steps = history.steps
        outcomes = [outcome for step in history.steps for outcome in step.outcomes]
        self.outcomes = grouped(outcomes, by=lambda outcome: outcome.example.task_id)
        tasks = sorted(self.outcomes.items(), key=lambda item: -len(item[1]))
        self.never = [name for name, trees in tasks if not any(one.solved for one in trees)]
        self.always = [name for name, trees in tasks if all(one.solved_at_once for one in trees)]

    def symptoms(self) -> Iterator[Symptom]:
        """Either is a fault if it holds for most tasks, or for many that keep being drawn."""
        total = len(self.outcomes)
        for kind, names, words in [
            ("never_solved", self.never, "were never solved"),
            ("always_solved", self.always, "were solved by every first answer"),
        ]:
            if not _MOST_TASKS.is_passed(len(names), total):
                names = [name for name in names if self._has_had_its_chance(name)]
                words += f", though drawn {_OFTEN_TREES} times or more"
                if len(names) < max(1, _OFTEN_SHARE * total):
                    continue
            steps = self._steps[0].step, self._steps[-1].step
            message = f"In {span(steps)}, {_share(len(names), total, 'tasks')} {words}."
            examples = tuple(self.outcomes[name][-1].example for name in names[:EXAMPLES])
            yield Symptom(kind, len(names) / total, message, steps, examples)

    def _has_had_its_chance(self, task_id: str) -> bool:
        trees = self.outcomes[task_id]
        return len(trees) >= _OFTEN_TREES and sum(one.answers for one in trees) >= _OFTEN_ANSWERS


def _share(count: int, total: int, noun: str) -> str:
    share = count / total
    return f"{count:,} of {total:,} {noun} ({share:.{0 if share >= 0.02 else 1}%})"
