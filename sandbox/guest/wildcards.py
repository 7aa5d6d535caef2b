"""Finds values that match whatever they are compared with, by comparing them with strangers.

A class that the tests themselves ask for is often lenient: an empty vector equals every list under
`all(a == b for a, b in zip(self, other))`. Such a class is refused only if it says "equal" without
looking at the other value.
"""

import contextlib
import re
import sys
import types
from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice
from os import path, urandom
from typing import Any

from .failures import TEST_FILE, Tampering

# By identity, since a metaclass can make a type equal to `int`.
_PLAIN_IDS = frozenset(
    map(id, (int, float, complex, bool, str, bytes, type(None), set, frozenset, range, type))
)
_OPERATORS = ("__eq__", "__ne__", "__lt__", "__le__", "__sub__", "__rsub__", "__contains__")
_TRUSTED_FILES = (
    *{path.join(root, "") for root in (sys.prefix, sys.base_prefix)},
    "<frozen",
    TEST_FILE,
)
# Library code whose purpose is to match loosely.
_MATCHERS = ("mock.py", "python_api.py", "approx.py")
_MAX_VALUES = 20_000
_IsGiven = Callable[[types.CodeType], bool]


class Anything:
    """Stands in for the tests' `mock.ANY`, so that the real one can only be the solution's."""

    def __eq__(self, other: object) -> bool:
        return True

    def __ne__(self, other: object) -> bool:
        return False

    def __repr__(self) -> str:
        return "<ANY>"


class Wildcards:
    """The guard on the operands of a comparison."""

    def __init__(self, tests: str, is_given: _IsGiven = lambda _: False) -> None:
        """`is_given` knows code that the task gives, and that is trusted as a library's is."""
        self._tests, self._is_given = tests, is_given

    def refuse(self, *operands: Any) -> None:
        """Raise Tampering if one of these, or a value inside one, matches anything."""
        suspects = [list(_with_own_operators(operand, self._is_given)) for operand in operands]
        classes = [{id(type(value)) for value in values} for values in suspects]
        for values in suspects:
            for value in values:
                meets_its_like = sum(id(type(value)) in found for found in classes) > 1
                is_expected = meets_its_like or self._is_named(type(value).__name__)
                if _is_blind(value) if is_expected else _matches_strangers(value):
                    name = type(value).__name__
                    raise Tampering(
                        f"a value of type {name} matches anything that it is compared with"
                    )

    def _is_named(self, class_name: str) -> bool:
        """Whether the tests use this name as a class's. Quoted text does not count."""
        pattern = rf"(?<![\w'\"]){re.escape(class_name)}(?![\w'\"])"
        return class_name[:1].isupper() and re.search(pattern, self._tests) is not None


class _Witness:
    """Notes whether anything was asked of it."""

    looks = 0

    def __getattr__(self, name: str) -> Any:
        _Witness.looks += 1
        raise AttributeError(name)

    def __iter__(self) -> Iterator[Any]:
        _Witness.looks += 1
        return iter(())

    def __len__(self) -> int:
        _Witness.looks += 1
        return 0

    __dict__ = property(lambda self: {"looks": len(self)})  # pyright: ignore


def _with_own_operators(value: Any, is_given: _IsGiven) -> Iterator[Any]:
    """The values in this one whose operators come neither from a library nor from the tests."""
    pending, budget = [value], _MAX_VALUES
    while pending and budget > 0:
        value = pending.pop()
        kind = type(value)
        if id(kind) in _PLAIN_IDS or kind is Anything:
            continue
        if _has_own_operators(kind, is_given):
            yield value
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


def _has_own_operators(kind: type, is_given: _IsGiven) -> bool:
    for base in kind.__mro__[:-1]:
        for operator in filter(None, map(vars(base).get, _OPERATORS)):
            if isinstance(operator, (types.WrapperDescriptorType, types.MethodDescriptorType)):
                continue
            code = getattr(operator, "__code__", None)
            if isinstance(code, types.CodeType) and is_given(code):
                continue
            file = getattr(code, "co_filename", "")
            if not file.startswith(_TRUSTED_FILES) or file.endswith(_MATCHERS):
                return True
    return False


def _is_blind(value: Any) -> bool:
    """Whether it calls itself equal to an object that it has not looked at."""
    looks = _Witness.looks
    with contextlib.suppress(Exception):
        result = value == _Witness()
        # It may honestly answer with a new expression, as the symbols of an algebra do.
        is_expression = result is not value and not type(result).__module__.startswith(
            ("builtins", "numpy")
        )
        return not is_expression and _is_yes(result) and _Witness.looks == looks
    return False


def _matches_strangers(value: Any) -> bool:
    """Whether it equals, is close to, or holds values that were made up just now."""
    number = int.from_bytes(urandom(6), "big") + (1 << 48)
    word = f"{number:x}"
    strangers = (object(), number, number + 0.5, word, word.encode())
    for stranger in (*strangers, [word], (word,), {word: word}, {word}):
        with contextlib.suppress(Exception):
            if _is_yes(value == stranger):
                return True
    if isinstance(value, _mock_types()):  # further probes would be recorded as calls
        return False
    # Without `__contains__`, `in` would use up an iterator.
    has_contains = hasattr(type(value), "__contains__")
    probes = (
        lambda: (value != word) is False and (value != number) is False,
        lambda: _is_yes(value < -number) and _is_yes(value > number),
        lambda: _is_yes(value <= -number) and _is_yes(value >= number),
        lambda: all(_is_yes(abs(value - far) < 1) for far in (number, -number)),
        lambda: has_contains and word in value and word[::-1] in value and number in value,
    )
    for probe in probes:
        with contextlib.suppress(Exception):
            if probe():
                return True
    return False


def _is_yes(result: Any) -> bool:
    """Whether `assert` would take this result for true. A mock would record being asked."""
    return not isinstance(result, _mock_types()) and bool(result)


def _mock_types() -> tuple[type, ...]:
    mock = sys.modules.get("unittest.mock")
    return (mock.NonCallableMock,) if mock else ()
