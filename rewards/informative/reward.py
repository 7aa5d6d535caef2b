"""The three ways to turn a verdict into a reward.

`informative`, the default, gives partial credit for what an answer passes beyond all that it could
pass without work. `binary` pays only for passing everything. `fraction` is the share of tests
passed, as in the MURPHY paper, and so pays for returning a constant or copying a shown value.
"""

from typing import Literal

from pydantic.dataclasses import dataclass

from ...common.errors import InputError
from ...tasks.task import Task
from ..verdict import Verdict
from .lookups import is_constant_answer, table_rows

REWARDS = ("fraction", "binary", "informative")
DEFAULT_REWARD = "informative"
PASSED_WHOLE = {
    "stub": "a stub that gives one constant passes every test",
    "copy": "a copy of what its prompt and its visible tests show passes every test",
}


@dataclass(frozen=True, config={"extra": "forbid"})
class Baseline:
    """What can be passed of one task without solving it. `measure_shortcuts` works it out."""

    shown: tuple[str, ...] = ()  # the tests whose values the prompt or a visible test shows
    stub_passes: int = 0  # the most of the other tests, the hidden ones, that one stub passes
    passed_whole_by: Literal["", "stub", "copy"] = ""  # empty also if the task tests one input
    # A plain table of at most so many rows earns nothing, even if it passes every test. None where
    # a constant may be the solution: the task tests one input, or its reference is a constant.
    copied_rows: int | None = None

    def hidden(self, task: Task) -> set[str]:
        """The tests whose values neither the prompt nor any visible test shows."""
        return set(task.suite.names).difference(self.shown)


def reward_of(kind: str, task: Task, code: str, verdict: Verdict, baseline: Baseline) -> float:
    """The reward of this kind, one of `REWARDS`, for the `code` that got this `verdict`.

    `informative` is (passed / total) * max(0, (h - b) / (H - b)). H counts the hidden tests, h
    those of them that pass, and b is `baseline.stub_passes`. Where H = b it is all or nothing.
    """
    check_reward_name(kind)
    if kind == "fraction":
        return verdict.reward
    if verdict.solved:
        return 0.0 if _is_lucky_copy(code, baseline) else 1.0
    hidden = baseline.hidden(task)
    gain = len(hidden.intersection(verdict.passing)) - baseline.stub_passes
    if kind == "binary" or gain <= 0 or is_constant_answer(code):
        return 0.0
    return verdict.reward * gain / (len(hidden) - baseline.stub_passes)


def _is_lucky_copy(code: str, baseline: Baseline) -> bool:
    """Where all hidden tests expect one value, a copy that falls back on it passes every test."""
    if baseline.copied_rows is None:
        return False
    rows = table_rows(code)
    return rows is not None and rows <= baseline.copied_rows


def check_reward_name(kind: str) -> None:
    """Refuse a name that is not one of `REWARDS`."""
    if kind not in REWARDS:
        raise InputError(f"the reward must be one of {', '.join(REWARDS)}, not {kind!r}")
