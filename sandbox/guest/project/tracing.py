"""Runs a project's whole suite as it is, and notes what each test reaches.

The result is one file for the host to fetch: JSON, compressed and in base64.
"""

import base64
import importlib.metadata
import json
import os
import re
import signal
import sys
import threading
import traceback
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable
from os.path import join, normpath  # bound now, because tests mock these modules
from time import perf_counter
from types import FrameType
from typing import Any, NoReturn

from ..channel import Channel
from .session import Case, ProjectSession

_MAX_CASE_SECONDS = 60  # or a quarter of the time for the whole suite, if that is less
_MAX_LINE_EVENTS = 50_000  # in one case; after them, only calls are noted
# These measure, reorder, repeat, lint or spread out the tests, and no test needs them.
_UNWANTED_PLUGINS = re.compile(
    "cov|xdist|random|reverse|rerun|testmon|sugar|enabler|flake8|mypy|black|ruff|lint|checkdocs"
)


class TooSlow(BaseException):
    """Ends one case, so that the others still run. Not an Exception, which a test might catch."""


class _Reach:
    """What ran of the project, during one test or outside any."""

    def __init__(self) -> None:
        self.calls: set[tuple[str, int]] = set()  # each function's file and first line
        self.direct: set[tuple[str, int]] = set()  # those that a test file called
        self.lines: dict[str, set[int]] = defaultdict(set)
        self.seconds = 0.0

    def as_json(self) -> dict[str, Any]:
        """A file's lines are the bits of a number."""
        masks = {file: sum(1 << line for line in lines) for file, lines in self.lines.items()}
        return {
            "calls": sorted(self.calls),
            "direct": sorted(self.direct),
            "lines": {file: f"{mask:x}" for file, mask in masks.items()},
            "seconds": self.seconds,
        }


class TracingSession(ProjectSession):
    """Runs every test, without an answer or guards."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._root = os.getcwd()
        self._test_files = set(self.project["test_files"])
        self._paths: dict[str, str] = {}
        self._opened: set[str] = set()
        self._options: list[str] = self.project["options"]
        self._reach = self._outside_tests = _Reach()
        self._by_test: dict[str, _Reach] = {}
        self._cases: list[dict[str, Any]] = []
        self._uncollected: dict[str, dict[str, str]] = {}
        self._line_events = 0
        self._started = 0.0
        self._case_seconds = min(_MAX_CASE_SECONDS, self.job["timeout"] / 4)

    def prepare(self) -> None:
        """Start tracing, since importing the project may call its functions too."""
        sys.addaudithook(self._on_audit)
        threading.settrace(self._on_call)
        sys.settrace(self._on_call)

    def files_to_run(self) -> list[str]:
        """The host names them for unittest. pytest follows the project's configuration."""
        return super().files_to_run() if self.job["runner"] == "unittest" else []

    def pytest_options(self) -> list[str]:
        """The project's own, and the installed plugins that it mentions."""
        text = ""
        for path in self.project["files"]:
            if path in self._test_files or path.endswith((".toml", ".ini", ".cfg", "setup.py")):
                with open(path, encoding="utf-8", errors="replace") as file:
                    text += file.read().lower().replace("-", "_")
        plugins = {
            entry.name
            for entry in importlib.metadata.entry_points(group="pytest11")
            if not _UNWANTED_PLUGINS.search(entry.value) and f"no:{entry.name}" not in self._options
        }
        for name in sorted(plugins):
            if re.sub("_?pytest_?", "", name.lower().replace("-", "_")) in text:
                self._options += ["-p", name, *["--hypothesis-seed=0"] * ("hypothesis" in name)]
        return self._options

    def choose(self, cases: Iterable[Case]) -> set[Case]:
        """All of them."""
        return set(cases)

    def begin(self, case: Case) -> None:
        """From here on, what runs counts for this test."""
        self._reach = self._by_test.setdefault(case.test, _Reach())
        if not self._reach.seconds:  # so that the host knows where a crash or a timeout happened
            self.channel.send("test", name=case.test, passed=True)
        self._line_events, self._started = 0, perf_counter()
        signal.signal(signal.SIGALRM, self._on_alarm)
        signal.setitimer(signal.ITIMER_REAL, self._case_seconds)
        sys.settrace(self._on_call)  # a RecursionError in an earlier test ends tracing

    def finish(self, case: Case, error: BaseException | None) -> None:
        """Note how the case ended."""
        signal.setitimer(signal.ITIMER_REAL, 0)
        self._reach.seconds += perf_counter() - self._started
        self._reach = self._outside_tests
        self._cases.append({**vars(case), "failure": error and self._describe(error)})

    def fail_to_collect(self, where: str, error: BaseException) -> None:
        """Note it, and let the other tests run."""
        self._uncollected[where] = self._describe(error)

    def close(self) -> NoReturn:
        """Send the trace, and end the run."""
        sys.settrace(None)
        trace = {
            "tests": {name: reach.as_json() for name, reach in self._by_test.items()},
            "outside_tests": self._outside_tests.as_json(),
            "cases": self._cases,
            "uncollected": self._uncollected,
            "opened": sorted({*map(self._path_of, [*self._opened])} - {""}),
            "modules": sorted({name.partition(".")[0] for name in [*sys.modules]}),
            "options": self._options,
        }
        content = base64.b64encode(zlib.compress(json.dumps(trace).encode())).decode()
        self.channel.send("file", name=self.job["fetch"][0], content=content)
        super().close()

    def _describe(self, error: BaseException) -> dict[str, str]:
        if type(error) is AssertionError and not error.args:  # no test is instrumented here
            error.args = (traceback.extract_tb(error.__traceback__)[-1].line,)
        is_skip = type(error).__name__ in ("Skipped", "SkipTest", "XFailed")
        return self.sources.describe(error) | ({"reason": "skipped"} if is_skip else {})

    def _path_of(self, file: str) -> str:
        """The path in the project; empty for a file that is not the project's."""
        if file not in self._paths:
            path = normpath(join(self._root, file)).removeprefix(self._root + "/")
            self._paths[file] = path if path in self.project["files"] else ""
        return self._paths[file]

    def _on_alarm(self, *_: object) -> NoReturn:
        raise TooSlow(f"the test ran for more than {self._case_seconds:g} s")

    def _on_audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and isinstance(arguments[0], str | os.PathLike):
            self._opened.add(str(arguments[0]))

    def _on_call(self, frame: FrameType, *_: object) -> Callable[..., Any] | None:
        code = frame.f_code
        path = self._path_of(code.co_filename)
        if not path or path in self._test_files:
            return None
        if not code.co_name.startswith("<"):
            self._reach.calls.add((path, code.co_firstlineno))
            if frame.f_back and self._path_of(frame.f_back.f_code.co_filename) in self._test_files:
                self._reach.direct.add((path, code.co_firstlineno))
        return self._on_line if self._line_events < _MAX_LINE_EVENTS else None

    def _on_line(self, frame: FrameType, *_: object) -> None:
        self._line_events += 1
        self._reach.lines[self._paths[frame.f_code.co_filename]].add(frame.f_lineno or 0)
        if self._line_events > _MAX_LINE_EVENTS:
            frame.f_trace_lines = False
