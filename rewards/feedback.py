"""Tells a model how its answer did, within a budget, and reads back which tests that gave away."""

import re
from collections.abc import Collection, Iterable
from dataclasses import replace

from .verdict import Verdict

DEFAULT_BUDGET = 1500
ONLY_HIDDEN_FAIL = "It fails tests that you cannot see."
WRONG = "That is not right."  # where there is no more to tell
_MAX_FAILURES = 3
_MIN_SHARE = 200  # characters, below which a failure says too little to be worth quoting
_SEPARATOR = "\n\n"
_CUT = " ... "
_HEADING = re.compile(r"^(.+) failed:\n", re.MULTILINE)
# A failed comparison, a quoted assertion, or a cut that may have left half of either.
_GIVES_VALUES = re.compile(
    rf"^(?:AssertionError|Failed\b|Expected\b|In the test: .*assert)|{re.escape(_CUT)}",
    re.MULTILINE,
)


def describe(verdict: Verdict, budget: int = DEFAULT_BUDGET) -> str:
    """The pass count, then the first failures that differ, then what the code printed.

    `budget` is in characters. What was printed gets up to half, or all that the failures leave.
    """
    head = f"{verdict.passed} of {verdict.total} tests passed."
    if verdict.fail_fast and verdict.failures:
        head = f"{head[:-1]} before the first failure, where the run stopped."
    room = max(1, min(_MAX_FAILURES, budget // _MIN_SHARE))
    shown = _distinct_failures(verdict)[: room - bool(verdict.error)]
    parts = [f"{_short_name(name)} failed:\n{verdict.failures[name]}" for name in shown]
    if verdict.error:
        parts.append(verdict.error)
    left = budget - len(head)
    printed = _printed_parts(verdict, shown)[:room]
    printed = _fit(printed, max(left // 2, left - _length(parts)))
    parts = [*_fit(parts, left - _length(printed)), *printed]
    return _SEPARATOR.join([head, *filter(None, parts)])[:budget]


def describe_visible(verdict: Verdict, visible: Collection[str], budget: int) -> str:
    """Feedback on a failed answer that says nothing of any test but the `visible` ones."""
    if visible and verdict.total == len(visible):  # they ran alone
        return ONLY_HIDDEN_FAIL if verdict.solved else describe(verdict, budget)
    # What went wrong outside any one test may quote a hidden one, if the module itself runs it.
    error = "" if "In the test:" in verdict.error else verdict.error
    if not visible and error and verdict.reason in ("no_code", "truncated", "syntax_error"):
        return shorten(error, budget)
    passed = sum(name in visible for name in verdict.passing)
    if passed == len(visible):
        return ONLY_HIDDEN_FAIL
    failures = {name: text for name, text in verdict.failures.items() if name in visible}
    part = replace(
        verdict, passed=passed, total=len(visible), failures=failures, error=error, printed={}
    )
    return describe(part, budget)


def quoted_tests(text: str, names: Iterable[str]) -> list[str]:
    """Those of `names` whose failures this feedback quotes with what they expected.

    A crash that shows only the input, or only the answer's own lines, gives nothing away.
    """
    pieces = _HEADING.split(text)
    failures = zip(pieces[1::2], pieces[2::2], strict=True)
    telling = {name for name, message in failures if _GIVES_VALUES.search(message)}
    return [name for name in names if _short_name(name) in telling] if telling else []


def shorten(text: str, limit: int) -> str:
    """Cut from the middle: the start names the test, and the end has the error."""
    if len(text) <= limit:
        return text
    kept = limit - len(_CUT)
    if kept <= 0:
        return ""
    from_end = kept // 3
    return text[: kept - from_end] + _CUT + text[len(text) - from_end :]


def _short_name(test: str) -> str:
    return test.rpartition(".")[2]


def _distinct_failures(verdict: Verdict) -> tuple[str, ...]:
    """The first test to fail in each way. One bug in the answer often fails every test."""
    first_with: dict[str, str] = {}
    for name, message in verdict.failures.items():
        raised_in_answer = "\nLine " in message
        cause = message.partition("\n")[2] if raised_in_answer else message
        first_with.setdefault(cause, name)
    return tuple(first_with.values())


def _printed_parts(verdict: Verdict, quoted: tuple[str, ...]) -> list[str]:
    """What was printed in each test. Quoted failures come first, and tests that passed last."""
    passing = set(verdict.passing)
    tests = [test for test, text in verdict.printed.items() if text.strip()]
    tests.sort(key=lambda test: (test not in quoted, test in passing, test in verdict.failures))
    parts = []
    for test in tests:
        when = f"in {_short_name(test)}" if test else "before the tests"
        parts.append(f"Printed {when}:\n{verdict.printed[test].rstrip()}")
    return parts


def _length(parts: list[str]) -> int:
    return sum(len(part) + len(_SEPARATOR) for part in parts)


def _fit(parts: list[str], room: int) -> list[str]:
    """Share the room evenly. The shortest parts go first, and leave what they spare to the rest."""
    fitted = list(parts)
    shortest_first = sorted(range(len(parts)), key=lambda index: len(parts[index]))
    for done, index in enumerate(shortest_first):
        share = room // (len(parts) - done)
        fitted[index] = shorten(parts[index], share - len(_SEPARATOR))
        room -= len(fitted[index]) + len(_SEPARATOR)
    return fitted
