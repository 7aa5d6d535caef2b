"""Runs unittest classes, and plain test functions that need no framework."""

import unittest
from types import ModuleType
from typing import Any

from .failures import TEST_FILE
from .session import Session


def run_functions(session: Session) -> None:
    """Call each test function, in the order of the job's names."""
    module = session.load()
    functions = {name: getattr(module, name) for name in session.job["names"]}
    for name, function in functions.items():
        session.printed.begin(name)
        try:
            function()
        except BaseException as error:
            session.report(name, error)
        else:
            session.report(name, None)


def run_unittest(session: Session) -> None:
    """Run the tests of the module's TestCase classes."""
    module = session.load()
    tests = [
        test
        for case in _classes(module, session.job["names"])
        for test in unittest.TestLoader().loadTestsFromTestCase(case)
        if isinstance(test, unittest.TestCase) and session.wanted(_name(test))
    ]
    session.plan([_name(test) for test in tests])
    unittest.TestSuite(tests).run(Result(session))


def _classes(module: ModuleType, names: list[str]) -> list[type[unittest.TestCase]]:
    """The classes to run. Where `TestCases` has all the named tests, no other runs beside it."""
    found = {name: value for name, value in vars(module).items() if _is_test_class(value)}
    if "TestCases" in found and all(name.startswith("TestCases.") for name in names):
        return [found["TestCases"]]
    return list(dict.fromkeys(found.values()))


def _is_test_class(value: Any) -> bool:
    """False for a class that the solution defined, or that the tests only imported."""
    if not isinstance(value, type) or not issubclass(value, unittest.TestCase):
        return False
    members = (member for base in value.__mro__ for member in vars(base).values())
    functions = (getattr(member, "__wrapped__", member) for member in members)
    codes = (getattr(function, "__code__", None) for function in functions)
    files = (code.co_filename for code in codes if code)
    return value.__name__ == "TestCases" or TEST_FILE in files


def _name(test: unittest.TestCase) -> str:
    return f"{type(test).__name__}.{test._testMethodName}"


class Result(unittest.TestResult):
    """A test passes only by succeeding: a skip or an expected failure does not count."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._error: BaseException | None = None
        self._succeeded = False

    def startTest(self, test: unittest.TestCase) -> None:
        """Forget the test before."""
        self._error, self._succeeded = None, False
        self._session.printed.begin(self.name_of(test))

    def addSuccess(self, test: unittest.TestCase) -> None:
        """Note the one way to pass."""
        self._succeeded = True

    def addError(self, test: Any, err: Any) -> None:
        """Keep a test's first error."""
        if not isinstance(test, unittest.TestCase):  # in setUpClass or the like
            self.fail_outside_tests(str(test), err[1])
        elif self._error is None:
            self._error = err[1]

    # A failed assertion is an error like any other, even one that the test was marked to expect.
    addFailure = addExpectedFailure = addError

    def addSubTest(self, test: unittest.TestCase, subtest: unittest.TestCase, err: Any) -> None:
        """A test fails with its first subtest that does."""
        if err is not None:
            self.addError(test, err)

    def addSkip(self, test: unittest.TestCase, reason: str) -> None:
        """The solution can raise SkipTest, so a skip fails."""
        self.addError(test, (None, unittest.SkipTest(f"{reason} (a skipped test has not passed)")))

    def stopTest(self, test: unittest.TestCase) -> None:
        """Report the test, now that its clean-up has run too."""
        self._session.printed.end()
        if self._error is None and not self._succeeded:
            self._error = AssertionError("the test did not succeed")
        self.report(test, self._error)

    def name_of(self, test: unittest.TestCase) -> str:
        """The name by which the host knows a test."""
        return _name(test)

    def report(self, test: unittest.TestCase, error: BaseException | None) -> None:
        """Tell the session how a test ended."""
        self._session.report(_name(test), error)

    def fail_outside_tests(self, where: str, error: BaseException) -> None:
        """Tell the session that a class or the module could not be set up."""
        self._session.abort(error)
