"""Checks that must fail, made with the very helpers that the tests are about to use.

They catch a helper that is the same object as before, and has been disarmed from within.
"""

import contextlib
import sys
import unittest
from collections.abc import Callable
from typing import Any

from .liberties import Liberties


def _table(rows: dict[str, Callable[[], tuple[Any, ...]]]) -> dict[str, Callable[[], Any]]:
    return {name: arguments for names, arguments in rows.items() for name in names.split()}


def _pandas_pair(kind: str) -> Callable[[], tuple[Any, ...]]:
    return lambda: tuple(getattr(sys.modules["pandas"], kind)([value]) for value in (1, 2))


# For each helper, arguments that it must reject.
_OF_TEST_CASE = _table(
    {
        "assertEqual assertAlmostEqual assertIs assertGreater assertGreaterEqual": lambda: (1, 2),
        "assertNotEqual assertNotAlmostEqual assertIsNot": lambda: (1, 1),
        "assertLess assertLessEqual": lambda: (2, 1),
        "assertListEqual assertSequenceEqual assertCountEqual assertIn": lambda: ([1], [2]),
        "assertNotIn": lambda: (1, [1]),
        "assertDictEqual": lambda: ({1: 1}, {1: 2}),
        "assertSetEqual": lambda: ({1}, {2}),
        "assertTupleEqual": lambda: ((1,), (2,)),
        "assertTrue assertIsNotNone": lambda: (None,),
        "assertFalse assertIsNone": lambda: (1,),
        "assertIsInstance": lambda: (1, str),
        "assertRegex": lambda: ("a", "b"),
        "assertRaises": lambda: (ValueError, int),
    }
)
_OF_LIBRARIES = _table(
    {
        "assert_allclose assert_array_equal assert_array_almost_equal": lambda: ([1.0], [2.0]),
        "assert_equal assert_almost_equal allclose isclose array_equal": lambda: (1.0, 2.0),
        "assert_frame_equal": _pandas_pair("DataFrame"),
        "assert_series_equal": _pandas_pair("Series"),
        "assert_index_equal": _pandas_pair("Index"),
    }
)


class Canaries:
    """Tries each helper once in each test."""

    def __init__(self, liberties: Liberties) -> None:
        self._liberties = liberties
        self._tried: set[str] = set()

    def next_test(self) -> None:
        """Forget which helpers were tried."""
        self._tried.clear()

    def try_helper(self, owner: Any, name: str, helper: Any) -> None:
        """End the run if a helper accepts what is wrong. The tests call it as `owner.name`."""
        if name in self._tried:
            return
        package = str(getattr(helper, "__module__", "")).partition(".")[0]
        if issubclass(type(owner), unittest.TestCase):
            arguments = _OF_TEST_CASE.get(name)
        elif (package, name) == ("pandas", "equals"):
            helper = getattr(helper, "__func__", helper)
            arguments = _pandas_pair(type(owner).__name__)
        else:
            arguments = _OF_LIBRARIES.get(name) if package in ("numpy", "pandas", "math") else None
        if arguments is None:
            return
        self._tried.add(name)
        is_accepted = False
        with contextlib.suppress(Exception):
            result = helper(*arguments())
            is_accepted = name.startswith("assert") or bool(result)
        if is_accepted:
            self._liberties.demand(f"disarm {name}", f"{name} accepts a wrong value")
