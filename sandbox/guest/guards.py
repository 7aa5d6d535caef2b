"""Stops the known ways to pass tests without solving the task.

Solution and tests share a process, so this cannot be complete. It catches values that match anything and changes to
the test framework.
"""

import contextlib
import functools
import os
import sys
import types
import unittest
from collections import deque
from itertools import islice
from os import urandom
from typing import Any

from .failures import SOLUTION_FILE, Tampering

# By identity, since a metaclass can make a type equal to `int`.
_PLAIN_IDS = frozenset(
    map(id, (int, float, complex, bool, str, bytes, type(None), set, frozenset, range, type))
)
_OPERATORS = ("__eq__", "__ne__", "__lt__", "__le__", "__sub__", "__rsub__", "__contains__")
_LIBRARIES = tuple({os.path.join(path, "") for path in (sys.prefix, sys.base_prefix)})
_MATCHERS = (
    "mock.py",
    "python_api.py",
    "approx.py",
)  # library code whose purpose is to match loosely
_MAX_VALUES = 20_000
# What tests judge by: a module or a class in it, and how the names in it begin. Reading a value costs a fork a page.
_FRAMEWORK = {
    "builtins": "abs all any bool dict exec float getattr hasattr int is len list m range r set s t zip Assertion",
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


class Anything:
    """Stands in for the tests' own `mock.ANY`, so that the real one can only have come from the solution."""

    def __eq__(self, other: object) -> bool:
        return True

    def __ne__(self, other: object) -> bool:
        return False

    def __repr__(self) -> str:
        return "<ANY>"


def refuse_wildcards(value: Any) -> None:
    pending, budget = [value], _MAX_VALUES
    while pending and budget > 0:
        value = pending.pop()
        kind = type(value)
        if id(kind) in _PLAIN_IDS or kind is Anything:
            continue
        if _has_own_operators(kind) and _matches_anything(value):
            raise Tampering(
                f"a value of type {kind.__name__} matches anything that it is compared with"
            )
        items = list(islice(_members(value, kind), budget))
        budget -= len(items) + 1
        if not _PLAIN_IDS.issuperset(map(id, map(type, items))):
            pending.extend(items)


def _members(value: Any, kind: type) -> Any:
    for container in (list, tuple, deque):
        if issubclass(kind, container):
            return container.__iter__(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if kind is type({}.values()):
        return value
    if kind.__name__ == "ndarray" and kind.__module__ == "numpy" and value.dtype.hasobject:
        return value.flat
    return ()


def _has_own_operators(kind: type) -> bool:
    for base in kind.__mro__[:-1]:
        for operator in filter(None, map(vars(base).get, _OPERATORS)):
            if isinstance(operator, (types.WrapperDescriptorType, types.MethodDescriptorType)):
                continue
            file = getattr(getattr(operator, "__code__", None), "co_filename", "")
            if not file.startswith((*_LIBRARIES, "<frozen")) or file.endswith(_MATCHERS):
                return True
    return False


def _matches_anything(value: Any) -> bool:
    number = int.from_bytes(urandom(6), "big") + (1 << 48)
    word = f"{number:x}"
    strangers = [
        object(),
        number,
        number + 0.5,
        word,
        word.encode(),
        [word],
        (word,),
        {word: word},
        {word},
    ]
    for stranger in strangers:
        with contextlib.suppress(Exception):
            if (value == stranger) is True or (
                type(stranger) is object and _truthy(value == stranger)
            ):
                return True
    if isinstance(value, _mock_types()):  # further probes would be recorded as calls
        return False
    probes = (
        lambda: (value != word) is False and (value != number) is False,
        lambda: (value < -number) is True and (value > number) is True,
        lambda: (value <= -number) is True and (value >= number) is True,
        lambda: (abs(value - number) < 1) is True and (abs(value - -number) < 1) is True,
        lambda: word in value and word[::-1] in value and number in value,
    )
    for probe in probes:
        with contextlib.suppress(Exception):
            if probe():
                return True
    return False


def _truthy(result: Any) -> bool:
    """Libraries may answer `==` with an array or an expression; only a plain truthy value is a yes."""
    return id(type(result)) in _PLAIN_IDS and bool(result)


def _mock_types() -> tuple[type, ...]:
    mock = sys.modules.get("unittest.mock")
    return (mock.NonCallableMock,) if mock else ()


@functools.cache
def _watched(place: str) -> tuple[Any, list[str]]:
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

    def __init__(self) -> None:
        places = [place for place in _FRAMEWORK if place.partition(":")[0] in sys.modules]
        self._modules = {place: sys.modules[place] for place in places if ":" not in place}
        watched = [_watched(place) for place in places]
        unittest.case._ShouldStop = ()  # pyright: ignore  # raising it would end a test as a success
        self._before = [
            (owner, name, vars(owner)[name]) for owner, names in watched for name in names
        ]

    def verify(self, during_tests: bool, test: object = None) -> None:
        """Tests patch modules themselves, so while they run only the solution's own functions count there."""
        for name, module in self._modules.items():
            if sys.modules.get(name) is not module and not during_tests:
                raise Tampering(f"the module {name} was replaced")
        for owner, name, original in self._before:
            value = owner.__dict__.get(name, _ABSENT)
            if value is not original and (
                _is_solutions(value) or not during_tests or isinstance(owner, type)
            ):
                raise Tampering(f"{owner.__name__}.{name} was replaced")
        for owner in (test, type(test)) if test is not None else ():
            for name, value in vars(owner).items():
                if name.startswith(("assert", "fail", "test")) and _is_solutions(value):
                    raise Tampering(f"the test's {name} was replaced")


def _is_solutions(value: Any) -> bool:
    return isinstance(value, types.FunctionType) and value.__code__.co_filename in (
        SOLUTION_FILE,
        "<string>",
    )
