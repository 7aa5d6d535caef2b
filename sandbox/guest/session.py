"""Loads a solution and its tests, and reports on each test. The three runners share it."""

import sys
from types import ModuleType
from typing import Any, NoReturn

from . import loading
from .channel import Channel
from .failures import Sources, Tampering
from .guards import Framework
from .instrument import HOOKS, Hooks, compile_tests
from .wildcards import Wildcards


class Session:
    """What a runner needs of a run. A subclass says where the solution is."""

    def __init__(self, channel: Channel) -> None:
        self.job = channel.job
        self.channel = channel
        self.sources = Sources(self.job)

    def load(self) -> ModuleType:
        """Run the solution, then the tests' top level. Returns the module that holds the tests."""
        raise NotImplementedError

    def objection(self, error: BaseException | None, test: object) -> BaseException | None:
        """What to report of a test that ended with `error`, or passed with None."""
        raise NotImplementedError

    def wanted(self, name: str) -> bool:
        """Whether to run a test that was found at run time."""
        return name in self.job["names"] or not self.job["exact"]

    def plan(self, names: list[str]) -> None:
        """Tell the host which tests will run, since some may not show in the source."""
        self.channel.send("plan", names=names)

    def report(self, name: str, error: BaseException | None, test: object = None) -> None:
        """Report how a test ended. Under `fail_fast`, a failure ends the run."""
        error = self.objection(error, test)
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


class SharedSession(Session):
    """Runs the solution in the tests' own process, behind the guards."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._framework: Framework

    def load(self) -> ModuleType:
        """Run the solution, see that it left the framework alone, and run the tests' top level."""
        job = self.job
        self._framework = Framework()
        solution = self.sources.compile_solution()
        tests = compile_tests(self.sources.tests, job["provided"])
        sys.stdout = sys.stderr = loading.Sink()
        home = loading.solution_module(job["module"], self.sources.solution)
        module = loading.new_module("test_solution") if job["module"] else home
        exec(solution, vars(home))
        self._framework.verify(during_tests=False)
        for name in job["names"]:  # a test that the solution defined is no test
            vars(module).pop(name.partition(".")[0], None)
        vars(module)[HOOKS] = Hooks(Wildcards(self.sources.tests))
        exec(tests, vars(module))
        return module

    def objection(self, error: BaseException | None, test: object) -> BaseException | None:
        """A change to the framework outweighs how the test ended."""
        try:
            self._framework.verify(during_tests=True, test=test)
        except Tampering as tampering:
            return tampering
        return error
