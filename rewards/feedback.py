"""Tells a model how its answer did, within a budget."""

from dataclasses import dataclass

from .verdict import Verdict

DEFAULT_BUDGET = 1500
_MAX_FAILURES = 3
_MIN_SHARE = 200


@dataclass(frozen=True)
class Feedback:
    text: str
    shown: tuple[str, ...]  # the tests whose failures it quotes


def describe(verdict: Verdict, budget: int = DEFAULT_BUDGET) -> Feedback:
    """The pass count, then the first failures that differ. `budget` is in characters."""
    head = f"{verdict.passed} of {verdict.total} tests passed."
    distinct: dict[str, str] = {}
    for name, message in verdict.failures.items():
        own = (
            message.partition("\n")[2] if "\nLine " in message else message
        )  # one bug often fails every test
        distinct.setdefault(own, name)
    room = max(1, min(_MAX_FAILURES, budget // _MIN_SHARE))
    shown = tuple(distinct.values())[: room - bool(verdict.error)]
    parts = [f"{name.rpartition('.')[2]} failed:\n{verdict.failures[name]}" for name in shown]
    parts += filter(None, [verdict.error])
    left = budget - len(head)
    for done, index in enumerate(sorted(range(len(parts)), key=lambda index: len(parts[index]))):
        parts[index] = shorten(parts[index], left // (len(parts) - done) - 2)
        left -= len(parts[index]) + 2
    return Feedback("\n\n".join([head, *filter(None, parts)])[:budget], shown)


def shorten(text: str, limit: int) -> str:
    """Cut from the middle: the start names the test, and the end has the error."""
    if len(text) <= limit:
        return text
    kept = limit - len(" ... ")
    return f"{text[: kept - kept // 3]} ... {text[len(text) - kept // 3 :]}" if kept > 0 else ""
