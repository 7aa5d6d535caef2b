"""Sees that what the tests rely on stays the same object.

That is the test framework, whole, and each function, class or module of a library that the tests
name. It is checked before every call that the tests make, so a patch cannot undo itself in time.
"""

import builtins
import functools
import re
import sys
import unittest
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from operator import contains, getitem, is_
from sys import _getframe, getprofile, gettrace
from types import FunctionType, ModuleType
from typing import Any
from unittest import mock

from .liberties import WATCH_TESTS, Liberties
from .origins import Origins

__builtins__ = vars(builtins).copy()  # so that replacing `all` does not disarm the check itself

# Modules, and classes in them. The list is short, because each value that a fork reads costs it a
# page of memory.
_FRAMEWORK = """builtins unittest.case unittest.case:TestCase unittest.case:_Outcome
    unittest.case:_BaseTestCaseContext unittest.case:_AssertRaisesBaseContext
    unittest.case:_AssertRaisesContext unittest.case:_AssertWarnsContext unittest.suite:TestSuite
    unittest.suite:BaseTestSuite unittest.loader:TestLoader unittest.result:TestResult
    contextlib:_GeneratorContextManager"""
# Parts of the framework that count only where the tests, or their runner, have the word.
_FRAMEWORK_BY_WORD = {
    "mock": "unittest.mock:NonCallableMock unittest.mock:_Call",
    "doctest": "doctest:DocTestRunner doctest:OutputChecker doctest:DocTestCase",
    "pytest": """_pytest.runner _pytest.runner:CallInfo _pytest.reports:BaseReport
        _pytest.reports:TestReport _pytest.python:Function _pytest.unittest:TestCaseFunction
        _pytest.python_api:ApproxBase _pytest.python_api:ApproxScalar
        _pytest.python_api:RaisesContext _pytest.raises:RaisesExc pluggy._hooks:HookCaller
        pluggy._manager:PluginManager""",
}
# Tests compare with the help of all that is in these, so what the answer names there counts too.
_JUDGING_LIBRARIES = ("numpy", "pandas")
# Tests use these methods of a class without writing their names.
_UNNAMED_METHODS = {"__new__", "__init__", "__eq__", "__ne__", "__contains__", "__getitem__"}
_FREE_BUILTINS = ("print", "input", "_")  # honest scripts replace these, and no test judges by them
# Libraries and pytest swap the hooks in these as they run.
_RESTLESS_MODULES = ("sys", "warnings", "linecache", "pdb", "builtins")
_PATCHING_LIBRARIES = ("freezegun", "pyfakefs", "time_machine", "responses", "requests_mock")
# Names that the tests may patch, as in `"os.getcwd"`, `os.getcwd = ` and `patch.multiple`.
_IN_STRING = re.compile(r"""['".](\w+)['"]""")
_ASSIGNED = re.compile(r"\.(\w+) *=[^=]")
_KEYWORD = re.compile(r"(\w+) *=[^=]")
# How the names of functions begin whose own helpers are watched too.
_ASKS = ("assert", "all", "array_eq", "is", "exists", "get", "cmp")
_CODE_HOLDERS = (ModuleType, classmethod, staticmethod, property)
_IMMUTABLE_TYPE = 1 << 8
_ABSENT = object()


class _Whole:
    """A namespace in which nothing may be replaced or added."""

    def __init__(self, label: str, namespace: Mapping[str, Any]) -> None:
        self.label, self.namespace = label, namespace
        self.originals = dict(namespace)
        self.values = list(namespace.values())


@functools.cache
def _framework_part(place: str) -> _Whole | None:
    module, _, name = place.partition(":")
    owner = getattr(sys.modules[module], name, None) if name else sys.modules[module]
    return _Whole(name or module, vars(owner)) if owner else None


def framework(words: Collection[str]) -> list[_Whole]:
    """The loaded parts of the framework, as they stood when this was first asked."""
    unittest.case._ShouldStop = ()  # pyright: ignore  # raising it would end a test as a success
    optional = (places for word, places in _FRAMEWORK_BY_WORD.items() if word in words)
    places = " ".join([_FRAMEWORK, *optional]).split()
    loaded = (place for place in places if place.partition(":")[0] in sys.modules)
    return [part for part in map(_framework_part, loaded) if part]


def warm_up() -> None:
    """Read the framework in the worker, so that no run has to."""
    framework(_FRAMEWORK_BY_WORD)


class Identity:
    """What the tests rely on, as it stood before the answer ran."""

    def __init__(self, origins: Origins, liberties: Liberties) -> None:
        self._origins, self._liberties = origins, liberties
        self._wholes: list[_Whole] = []
        # Single names, as parallel lists, which `verify` can compare without a loop in Python.
        self._labels: list[str] = []
        self._namespaces: list[Mapping[str, Any]] = []
        self._names: list[str] = []
        self._originals: list[Any] = []
        # Methods that a class inherits, and that one of its own would hide.
        self._heirs: list[Mapping[str, Any]] = []
        self._inherited: list[str] = []
        self._seen: set[tuple[int, str]] = set()
        self._views: list[Iterable[Any]] = []
        self._accepted: list[Any] = []

    def watch(self, words: set[str], answers_words: set[str]) -> None:
        """Watch the framework, and whatever the tests' `words` name in the loaded libraries."""
        self._wholes = framework(words)
        both = words | answers_words
        for name in words & sys.modules.keys():
            if self._origins.is_librarys(sys.modules[name]):
                is_judge = name.partition(".")[0] in _JUDGING_LIBRARIES
                self._add("sys.modules", sys.modules, name, both if is_judge else words)
        self._views = [whole.namespace.values() for whole in self._wholes]
        # The end marker makes a name that is added to the last namespace show as a change.
        self._views.append([_ABSENT])
        self._expect_originals()

    def watch_project(
        self, modules: Iterable[str], words: set[str], asked: Collection[str]
    ) -> None:
        """Also watch what the words name in a project, of which the answer writes `asked`.

        The answer's top level has run by now, so see too that it gave no class another `==`.
        """
        known = len(self._names)
        for module in modules:
            self._add("sys.modules", sys.modules, module, words)
        for index in range(known, len(self._names)):
            name, value = self._names[index], self._originals[index]
            is_operator = name in ("__eq__", "__ne__", "__contains__") and name not in asked
            if is_operator and self._origins.is_answers(value):
                method = f"{self._labels[index]}.{name}"
                is_written_in_class = getattr(value, "__qualname__", "").endswith(method)
                if not is_written_in_class:
                    self._liberties.refuse_replacement(method)
        self._expect_originals()

    def verify(self) -> None:
        """End the run if the answer has replaced any of it, or is tracing the tests."""
        for tracer in (gettrace(), getprofile()):
            if tracer and self._origins.is_answers(tracer) and not self._is_called_back():
                self._liberties.demand(WATCH_TESTS, "it set a hook that watches the tests")
        try:
            singles = map(getitem, self._namespaces, self._names)
            is_same = all(map(is_, chain(singles, *self._views), self._accepted))
            if is_same and not any(map(contains, self._heirs, self._inherited)):
                return
        except (KeyError, RuntimeError):  # a name was deleted, or a thread is adding one
            pass
        if not self._is_called_back():
            self._judge_changes()

    def is_tests_patch(self, name: str, value: Any) -> bool:
        """Whether the tests may themselves have given this value to an attribute of this name."""
        origins = self._origins
        if origins.is_answers(value):
            return False
        is_own_function = type(value) is FunctionType and not origins.is_librarys(value)
        if is_own_function or issubclass(type(value), mock.NonCallableMock):
            return True
        is_named = any(name in _patch_targets(source) for source in origins.tests.values())
        return is_named or any(map(origins.tests_mention, _PATCHING_LIBRARIES))

    def _expect_originals(self) -> None:
        wholes = chain.from_iterable(whole.values for whole in self._wholes)
        self._accepted = [*self._originals, *wholes, _ABSENT]

    def _add(self, label: str, namespace: Mapping[str, Any], name: str, words: set[str]) -> None:
        """Watch one name, and those of the `words` that lie inside its value."""
        value = namespace[name]
        kind = type(value)
        if not _is_code(value) or name in _RESTLESS_MODULES:
            return
        if (key := (id(value), f"{label}.{name}")) in self._seen:
            return
        self._seen.add(key)
        self._labels.append(label)
        self._namespaces.append(namespace)
        self._names.append(name)
        self._originals.append(value)
        if issubclass(kind, ModuleType):
            self._add_all(vars(value).get("__name__", name), vars(value), words)
        elif issubclass(kind, type):
            self._add_methods(value, words | _UNNAMED_METHODS)
        elif kind is FunctionType and type(namespace) is dict and name.startswith(_ASKS):
            # `os.path.exists` relies on `os.stat` in turn.
            self._add_all(value.__module__, value.__globals__, set(value.__code__.co_names))

    def _add_methods(self, cls: type, words: set[str]) -> None:
        own = vars(cls)
        for base in cls.__mro__:
            if not base.__flags__ & _IMMUTABLE_TYPE:
                self._add_all(base.__name__, vars(base), words)
                inherited = [name for name in words & vars(base).keys() if name not in own]
                self._inherited += inherited
                self._heirs += [own] * len(inherited)

    def _add_all(self, label: str, namespace: Mapping[str, Any], words: set[str]) -> None:
        for name in words & namespace.keys():
            self._add(label, namespace, name, words)

    def _is_called_back(self) -> bool:
        """Whether the answer is calling the tests. It may yet undo a patch of its own."""
        frame = _getframe()
        while frame := frame.f_back:
            if self._origins.runs_answer(frame):
                return True
        return False

    def _judge_changes(self) -> None:
        for heir, name in zip(self._heirs, self._inherited, strict=True):
            if name in heir:
                self._judge(str(heir.get("__module__")), name, _ABSENT, heir[name])
        singles = []
        watched = zip(self._labels, self._namespaces, self._names, self._originals, strict=True)
        for label, namespace, name, original in watched:
            singles.append(value := namespace.get(name, _ABSENT))
            if value is not original:
                self._judge(label, name, original, value)
        wholes = []
        for whole in self._wholes:
            now = dict(whole.namespace)
            wholes += now.values()
            if len(now) == len(whole.values) and all(map(is_, now.values(), whole.values)):
                continue
            for name in now.keys() | whole.originals.keys():
                original, value = whole.originals.get(name, _ABSENT), now.get(name, _ABSENT)
                is_new_builtin = whole.label == "builtins" and original is _ABSENT
                if value is not original and not is_new_builtin:
                    self._judge(whole.label, name, original, value)
        self._accepted = [*singles, *wholes, _ABSENT]

    def _judge(self, label: str, name: str, original: Any, value: Any) -> None:
        """Let a change be if it is only data, or if the tests may have made it themselves."""
        if not _is_code(value if original is _ABSENT else original):
            return
        if label == "builtins" and name in _FREE_BUILTINS:
            return
        is_module = issubclass(type(value), ModuleType) and self._origins.is_librarys(value)
        if is_module and value.__name__.endswith(name):  # a library loaded it lazily
            return
        if not self.is_tests_patch(name.rpartition(".")[2], value):
            self._liberties.refuse_replacement(f"{label}.{name}")


@functools.cache
def _patch_targets(source: str) -> set[str]:
    assigned = _KEYWORD if ".multiple(" in source else _ASSIGNED
    return {*_IN_STRING.findall(source), *assigned.findall(source)}


def _is_code(value: Any) -> bool:
    """Whether it is something to run or to look into, as against data."""
    return callable(value) or issubclass(type(value), _CODE_HOLDERS)
