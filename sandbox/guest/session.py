"""Loads a solution and its tests, and reports on each test. The unittest and pytest runners share it."""

import builtins
import io
import os
import sys
from types import ModuleType
from typing import Any

from .channel import Channel
from .failures import SOLUTION_FILE, Sources, Tampering
from .guards import Framework
from .instrument import HOOKS, Hooks, compile_tests

_MAX_OUTPUT = 1 << 20


class _Sink(io.StringIO):
    def write(self, text: str) -> int:
        return super().write(text) if self.tell() < _MAX_OUTPUT else len(text)


class Session:
    def __init__(self, channel: Channel) -> None:
        self.job = channel.job
        self._channel = channel
        self._sources = Sources(self.job)
        self._framework = Framework()

    def load(self) -> ModuleType:
        """Run the solution, then the tests' top level. Returns the module that holds the tests."""
        job = self.job
        solution = self._sources.compile_solution()
        tests = compile_tests(self._sources.tests, job["provided"])
        sys.stdout = sys.stderr = _Sink()
        if job["module"]:
            home, module = _new_module(job["module"]), _new_module("test_solution")
            with open(f"{job['module']}.py", "w", encoding="utf-8") as file:
                file.write(self._sources.solution)
        else:  # as BigCodeBench runs them
            home = module = _new_module("__test__")
            vars(module).update(sys=sys, os=os, environ=os.environ)
        exec(solution, vars(home))
        self._framework.verify(during_tests=False)
        for name in job["names"]:  # a test that the solution defined is no test
            vars(module).pop(name.partition(".")[0], None)
        vars(module)[HOOKS] = Hooks()
        exec(tests, vars(module))
        return module

    def wanted(self, name: str) -> bool:
        return name in self.job["names"] or not self.job["exact"]

    def plan(self, names: list[str]) -> None:
        self._channel.send("plan", names=names)

    def report(self, name: str, error: BaseException | None, test: object = None) -> None:
        try:
            self._framework.verify(during_tests=True, test=test)
        except Tampering as tampering:
            error = tampering
        details: dict[str, Any] = self._sources.describe(error) if error is not None else {}
        self._channel.send("test", name=name, passed=error is None, **details)

    def abort(self, error: BaseException) -> None:
        """Report a failure that belongs to no single test."""
        self._channel.send("abort", **self._sources.describe(error))


def _new_module(name: str) -> ModuleType:
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__builtins__=builtins, __file__=f"{name}.py")
    return module
