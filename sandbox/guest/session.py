"""Loads a solution and its tests, and reports on each test. The three runners share it."""

from types import ModuleType
from typing import Any, NoReturn

from .channel import Channel
from .failures import Sources


class Session:
    """What a runner needs of a run. A subclass says where the solution is."""

    def __init__(self, channel: Channel, sources: Sources | None = None) -> None:
        self.job = channel.job
        self.channel = channel
        self.sources = sources or Sources(self.job)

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
        error = self.objection(name, error)
        details: dict[str, Any] = self.sources.describe(error) if error is not None else {}
        self.channel.send("test", name=name, passed=error is None, **details)
        if error is not None and self.job["fail_fast"]:
            self.close()

    def abort(self, error: BaseException) -> None:
        """Report a failure that belongs to no single test."""
        self.channel.send("abort", **self.sources.describe(error))

    def close(self) -> NoReturn:
        """End the run."""
        self.channel.close()
