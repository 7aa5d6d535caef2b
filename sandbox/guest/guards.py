"""Notices changes to the test framework, when the solution shares the tests' process.

This cannot be complete, and neither can `wildcards.py`. A sealed run needs neither.
"""

import functools
import sys
import types
import unittest
from collections.abc import Callable
from typing import Any

from .failures import SOLUTION_FILE, Tampering

# What tests judge by: a module or a class in it, and how the names in it begin. The list is short,
# because each value that a fork reads costs it a page.
_FRAMEWORK = {
    "builtins": "abs all any bool dict exec float getattr hasattr int is len list m range r set s "
    "t zip Assertion",
    "math": "isclose fabs",
    "numpy": "all any array_equal isclose abs",
    "numpy.testing": "assert",
    "pandas.testing": "assert",
    "pytest": "approx raises fail warns",
    "pytest:Function": "runtest",
    "pytest:TestReport": "from_item",
    "pytest:CallInfo": "from_call",
    "_pytest.runner": "call_and_report runtestprotocol",
    "unittest": "Test",
    "unittest.case": "_Outcome _ShouldStop _Assert",
    "unittest.case:_Outcome": "test",
    "unittest.case:_AssertRaisesContext": "__exit__",
    "unittest.mock:NonCallableMock": "assert",
    "unittest:TestCase": "assert fail run sub _",
    "unittest:TestSuite": "run",
    "unittest:TestLoader": "load get",
}
_ABSENT = object()


@functools.cache
def _watched(place: str) -> tuple[Any, list[str]]:
    """The module or class that `place` names, and its watched functions."""
    module, _, name = place.partition(":")
    owner = getattr(sys.modules[module], name) if name else sys.modules[module]
    starts = tuple(_FRAMEWORK[place].split())
    return owner, [
        name
        for name, value in vars(owner).items()
        if name.startswith(starts) and (callable(value) or isinstance(value, classmethod))
    ]


class Framework:
    """The test framework as it stood before the solution ran."""

    def __init__(self, is_solutions: Callable[[types.CodeType], bool] = lambda _: False) -> None:
        """`is_solutions` knows the solution's code where that has no file of its own."""
        self._is_solutions_code = is_solutions
        places = [place for place in _FRAMEWORK if place.partition(":")[0] in sys.modules]
        self._modules = {place: sys.modules[place] for place in places if ":" not in place}
        watched = [_watched(place) for place in places]
        # Raising this would end a test as a success.
        unittest.case._ShouldStop = ()  # pyright: ignore
        self._before = [
            (owner, name, vars(owner)[name]) for owner, names in watched for name in names
        ]

    def verify(self, during_tests: bool, test: object = None) -> None:
        """Raise Tampering if anything was replaced.

        Tests patch modules themselves, so while they run only the solution's functions count there.
        """
        for name, module in self._modules.items():
            if sys.modules.get(name) is not module and not during_tests:
                raise Tampering(f"the module {name} was replaced")
        for owner, name, original in self._before:
            value = owner.__dict__.get(name, _ABSENT)
            if value is not original and (
                self._is_solutions(value) or not during_tests or isinstance(owner, type)
            ):
                raise Tampering(f"{owner.__name__}.{name} was replaced")
        for owner in (test, type(test)) if test is not None else ():
            for name, value in vars(owner).items():
                if name.startswith(("assert", "fail", "test")) and self._is_solutions(value):
                    raise Tampering(f"the test's {name} was replaced")

    def _is_solutions(self, value: Any) -> bool:
        if not isinstance(value, types.FunctionType):
            return False
        code = value.__code__
        return code.co_filename in (SOLUTION_FILE, "<string>") or self._is_solutions_code(code)
