"""The traced run of a project's suite, and the choice of each function's tests from it."""

import json
import re
from collections import defaultdict

from pydantic import BaseModel

from ..common.hashing import stable_hash
from ..sandbox.job import Failure
from ..sandbox.project import unpack
from ..tasks.analysis.project_tests import name_in_file
from .functions import Function

MAX_SECONDS = 10.0  # that one task's tests took together while traced, unless it has only one
_Place = tuple[str, int]  # a function's file and first line


class Reach(BaseModel):
    """What ran of the project during one test, or outside any."""

    calls: set[_Place]
    direct: set[_Place]  # called from a test file
    lines: dict[str, str]  # for each file, the bits of a hexadecimal number
    seconds: float

    def lines_of(self, function: Function) -> int:
        """The bits of the function's lines that ran."""
        span = (2 << function.last_line) - (1 << function.first_line)
        return int(self.lines.get(function.module.path, "0"), 16) & span


class CaseResult(BaseModel):
    """How one call of a test ended."""

    test: str
    file: str
    id: str
    failure: Failure | None


class Trace(BaseModel):
    """What `sandbox/guest/project/tracing.py` reports."""

    tests: dict[str, Reach]
    outside_tests: Reach
    cases: list[CaseResult]
    uncollected: dict[str, Failure]  # files and classes that could not be imported or set up
    opened: set[str]
    modules: set[str]
    options: tuple[str, ...]

    @classmethod
    def unpack(cls, content: str) -> "Trace":
        """From the file that the run sent."""
        return cls(**json.loads(unpack(content)))

    @property
    def failures(self) -> dict[str, Failure]:
        """Each file, class and case that did not pass, with the cause."""
        return self.uncollected | {case.id: case.failure for case in self.cases if case.failure}


class TestChooser:
    """Knows which tests reach each function, and which of them say the most about it."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        # The file of each test that has a passing case.
        self.files = {case.test: case.file for case in trace.cases if not case.failure}
        self._reaching: dict[_Place, list[str]] = defaultdict(list)
        for test, reach in trace.tests.items():
            for place in reach.calls:
                self._reaching[place].append(test)
        reasons = ((case.test, case.failure.reason) for case in trace.cases if case.failure)
        self._wrong = {test for test, reason in reasons if reason == "wrong_answer"}

    def is_reached(self, function: Function) -> bool:
        """Whether it ran in a test, passing or not, or while the project was imported."""
        place = _place(function)
        return place in self._reaching or place in self.trace.outside_tests.calls

    def failing_test(self, function: Function) -> str:
        """A test of this very function whose assertion fails, so that its body is in doubt."""
        for test in self._reaching.get(_place(function), ()):
            direct = self.trace.tests[test].direct if test in self._wrong else set()
            if _place(function) in direct and (len(direct) == 1 or _is_named(test, function)):
                return test
        return ""

    def ranked(self, function: Function) -> list[str]:
        """The passing tests that reach it: first those that cover its lines, then the closest.

        Every test depends on a function that runs on import, so it gets its module's tests too.
        """
        place, reaches = _place(function), self.trace.tests
        tests = [test for test in self._reaching.get(place, ()) if test in self.files]
        # A class of tests runs again in each file that imports it.
        distinct = {
            (name_in_file(test, self.files[test]), *sorted(reaches[test].lines.items())): test
            for test in reversed(tests)
        }
        tests = list(distinct.values())
        tests.sort(
            key=lambda test: (
                test.startswith("doctest."),
                not _is_named(test, function),
                place not in reaches[test].direct,
                len(reaches[test].calls),
                stable_hash(test),
            )
        )
        uncovered = {test: reaches[test].lines_of(function) for test in tests}
        covering = []
        while any(uncovered.values()):
            covering.append(max(uncovered, key=lambda test: uncovered[test].bit_count()))
            covered = uncovered[covering[-1]]
            uncovered = {test: lines & ~covered for test, lines in uncovered.items()}
        if place in self.trace.outside_tests.calls:
            tests += sorted(
                self.files,
                key=lambda test: (place[0] not in reaches[test].lines, stable_hash(place, test)),
            )
        return list(dict.fromkeys([*covering, *tests]))

    def first(self, tests: list[str], most: int) -> list[str]:
        """Up to `most` of these tests, less those that would make a task slow."""
        chosen: list[str] = []
        for test in tests:
            if len(chosen) < most and self.seconds([*chosen, test]) <= MAX_SECONDS:
                chosen.append(test)
        return chosen or tests[:1]

    def seconds(self, tests: list[str]) -> float:
        """How long they took while traced."""
        return sum(self.trace.tests[test].seconds for test in tests)


def _place(function: Function) -> _Place:
    return function.module.path, function.first_line


def _is_named(test: str, function: Function) -> bool:
    """Whether the test's name, or its class's, has the function's."""
    words = re.sub(r"[^a-z0-9]", "", ".".join(test.lower().split(".")[-2:]).replace("test", ""))
    return function.node.name.lower().replace("_", "") in words
