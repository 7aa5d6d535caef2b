"""Runs a project's tests with unittest, for a runtime that has no pytest."""

import doctest
import importlib
import os
import sys
import unittest
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..unittest_runner import Result
from .session import Case, ProjectSession, name_of


def run_unittest(session: ProjectSession) -> None:
    """Load the session's files, and run the cases that it chooses."""
    found: list[tuple[unittest.TestCase, Case]] = []
    for file in session.files_to_run():
        try:
            tests = unittest.TestLoader().loadTestsFromModule(_import(file))
        except (Exception, SystemExit) as error:
            session.fail_to_collect(file, error)
        else:
            found += [(test, _case(test, file)) for test in _flattened(tests)]
    chosen = session.choose(case for _, case in found)
    result = _Result(session, {id(test): case for test, case in found})
    unittest.TestSuite(test for test, case in found if case in chosen).run(result)


def _import(file: str) -> ModuleType:
    """Import a file as a part of its package, or else from its folder."""
    folder, name = os.path.split(os.path.abspath(file).removesuffix(".py"))
    while os.path.exists(os.path.join(folder, "__init__.py")):
        folder, package = os.path.split(folder)
        name = f"{package}.{name}"
    if folder not in sys.path:
        sys.path.insert(0, folder)
    return importlib.import_module(name)


def _flattened(tests: Any) -> Iterator[unittest.TestCase]:
    if isinstance(tests, unittest.TestCase):
        yield tests
    else:
        for item in tests:
            yield from _flattened(item)


def _case(test: unittest.TestCase, file: str) -> Case:
    is_doctest = isinstance(test, doctest.DocTestCase)
    name = name_of(file, type(test).__name__, test._testMethodName)
    name = f"doctest.{test.id()}" if is_doctest else name
    return Case(name, file, name)


class _Result(Result):
    """Tells the session of each case."""

    def __init__(self, session: ProjectSession, cases: dict[int, Case]) -> None:
        super().__init__(session)
        self._project, self._cases = session, cases

    def startTest(self, test: unittest.TestCase) -> None:
        """Begin the case."""
        super().startTest(test)
        self._project.begin(self._cases[id(test)])

    def fail_outside_tests(self, where: str, error: BaseException) -> None:
        """Other classes still run."""
        self._project.fail_to_collect(where, error)

    def name_of(self, test: unittest.TestCase) -> str:
        """That of the case's test."""
        return self._cases[id(test)].test

    def report(self, test: unittest.TestCase, error: BaseException | None) -> None:
        """Finish the case."""
        self._project.finish(self._cases[id(test)], error)
