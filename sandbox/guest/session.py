"""Loads a solution and its tests, and reports on each test. The three runners share it."""

from collections import Counter
from types import ModuleType
from typing import Any, NoReturn

from .channel import Channel
from .failures import Sources
from .printing import Printed


class Session:
    """What a runner needs of a run. A subclass says where the solution is."""

    printed: Printed

    def __init__(self, channel: Channel, sources: Sources | None = None) -> None:
        self.job = channel.job
        self.channel = channel
        self.sources = sources or Sources(self.job)
        self.calls_left: Counter[str] = Counter()  # of each test: one for each set of parameters
        self._first_errors: dict[str, BaseException] = {}

    def load(self) -> ModuleType:
        """Run the solution, then the tests' top level. Returns the module that holds the tests."""
        raise NotImplementedError

    def objection(self, name: str, error: BaseException | None) -> BaseException | None:
        """What to report of a test that ended with `error`, or passed with None."""
        raise NotImplementedError

    def wanted(self, name: str) -> bool:
        """Whether to run a test that was found at run time."""
        return name in self.job["names"] or not self.job["exact"]

    def plan(self, names: list[str]) -> None:
        """Tell the host which tests will run, since some may not show in the source."""
        self.channel.send("plan", names=names)

    def report(self, name: str, error: BaseException | None) -> None:
        """Report how a test ended. Under `fail_fast`, a failure ends the run."""
        self.printed.end()
        error = self.objection(name, error)
        details: dict[str, Any] = self.sources.describe(error) if error is not None else {}
        self.channel.send("test", name=name, passed=error is None, **details)
        if error is not None and self.job["fail_fast"]:
            self.close()

    def end_call(self, name: str, error: BaseException | None) -> None:
        """Report a test after its last call; under `fail_fast`, after one that failed."""
        if error is not None:
            self._first_errors.setdefault(name, error)
        self.calls_left[name] -= 1
        is_hopeless = error is not None and self.job["fail_fast"]
        if is_hopeless or not self.calls_left[name]:
            self.report(name, self._first_errors.pop(name, None))

    def abort(self, error: BaseException) -> None:
        """Report a failure that belongs to no single test."""
        self.printed.end()
        self.channel.send("abort", **self.sources.describe(error))

    def close(self) -> NoReturn:
        """End the run."""
        self.channel.close()
