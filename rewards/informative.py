"""The three ways to turn a verdict into a reward.

`fraction` is the share of tests passed, and so pays for returning a constant or copying a shown
value. `binary` pays only for passing everything. `informative` keeps partial credit, but only for
tests that were not shown, and only beyond what the best stub passes.
"""

from collections.abc import Collection, Mapping
from types import MappingProxyType

from ..common.errors import InputError
from .stub_code import is_constant_answer
from .verdict import Verdict

REWARDS = ("fraction", "binary", "informative")
_Stubs = Mapping[str, Collection[str]]


def informative_reward(
    verdict: Verdict, shown: Collection[str], stubs: _Stubs, code: str = ""
) -> float:
    """1 for passing everything, else max(0, (passed - b) / (total - b)) over the unshown tests.

    b is the most of those tests that one stub passes, and the reward is 0 where b is all of them.
    `shown` comes from `shown_tests`, and `stubs` from `stub_results`. Given the answer's `code`, an
    answer that is itself a constant counts as a stub, also if no stub that was tried is like it.
    """
    if verdict.solved:
        return 1.0
    shown = frozenset(shown)
    total = verdict.total - len(shown)
    passed = len({*verdict.passing} - shown)
    if len(verdict.passing) == verdict.total:  # it failed outside the tests, which costs one
        passed -= 1
    baseline = max((len({*tests} - shown) for tests in stubs.values()), default=0)
    if passed <= baseline or total <= baseline or is_constant_answer(code):
        return 0.0
    return (passed - baseline) / (total - baseline)


def reward_of(
    kind: str,
    verdict: Verdict,
    shown: Collection[str] = frozenset(),
    stubs: _Stubs = MappingProxyType({}),
    code: str = "",
) -> float:
    """The reward of this kind, one of `REWARDS`. Only `informative` reads the later arguments."""
    check_reward_name(kind)
    if kind == "informative":
        return informative_reward(verdict, shown, stubs, code)
    return float(verdict.solved) if kind == "binary" else verdict.reward


def check_reward_name(kind: str) -> None:
    """Refuse a name that is not one of `REWARDS`."""
    if kind not in REWARDS:
        raise InputError(f"the reward must be one of {', '.join(REWARDS)}, not {kind!r}")
