"""Which names pass between the answer's module and the tests'.

The tests get only names that they mention. So nothing that the answer defines becomes a fixture,
a `setUpModule` or a test, and it cannot give them another `abs` or `np`.
"""

import builtins
import sys
from collections.abc import Collection
from types import CodeType, FunctionType, ModuleType
from typing import Any
from unittest import mock

from .. import loading
from .liberties import REDEFINE, USE_NAME, Liberties
from .origins import Origins
from .privacy import Privacy

_BUILTINS = frozenset(vars(builtins))
_PLAIN = (int, float, str, bytes, tuple, list, set, frozenset, dict)
_ABSENT = object()


class Names:
    """What the hooks ask. By itself it passes no names."""

    def undo_unasked(self, module: str, before: dict[str, Any], tests: dict[str, Any]) -> None:
        """Correct the tests' globals after `from module import *`."""

    def synchronise(self) -> None:
        """Pass on what either side has assigned since the last time."""


class ProjectNames(Names):
    """For an answer in a project's module. `import *` leaves out what it has added there."""

    def __init__(self, added: Collection[str], file: str, origins: Origins) -> None:
        self._added, self._file, self._origins = added, file, origins

    def undo_unasked(self, module: str, before: dict[str, Any], tests: dict[str, Any]) -> None:
        """A package may pass the names on, so it does not matter which module was imported."""
        if not (imported := tests.keys() & self._added):
            return
        loaded = (vars(item) for item in list(sys.modules.values()) if type(item) is ModuleType)
        home = next((names for names in loaded if names.get("__file__") == self._file), {})
        for name in imported:
            # The tests may get the same library from another module, and need it.
            hides_nothing = name not in before and name not in _BUILTINS
            is_harmless = self._origins.is_librarys(tests[name]) and hides_nothing
            if tests[name] is home.get(name, _ABSENT) and not is_harmless:
                _put(tests, name, before.get(name, _ABSENT))


class ModuleNames(Names):
    """For an answer that is a whole module."""

    def __init__(
        self, job: dict[str, Any], words: set[str], origins: Origins, liberties: Liberties
    ) -> None:
        """`words` are all those in the tests' source."""
        self._origins, self._liberties = origins, liberties
        self._module, self._source = job["module"], job["source"]
        self._asked = loading.asked_names(job)
        tests = {name.partition(".")[0] for name in job["names"]}
        self._wanted = {word for word in words - tests if not word.startswith("__")}
        self.given: dict[str, Any] = {}  # what the task's own code defines
        self.answer: dict[str, Any] = {}

    def undo_unasked(self, module: str, before: dict[str, Any], tests: dict[str, Any]) -> None:
        """Correct the tests' globals after `from module import *`."""
        if module != self._module:
            return
        for name in [name for name in tests if tests[name] is not before.get(name, _ABSENT)]:
            is_imported = name in before and self._origins.is_librarys(before[name])
            if name in self._asked:
                continue
            if name not in self._wanted or (is_imported and not self._may_redefine(name)):
                _put(tests, name, before.get(name, _ABSENT))
            else:
                _put(tests, name, self._for_tests(name, tests[name]))

    def _for_tests(self, name: str, value: Any) -> Any:
        """What the tests get for a name of the answer's: the usual meaning, if it has one."""
        if name in self._asked:
            return value
        if name in self.given:
            given = self.given[name]
            return value if self._stands_for(value, given) or self._may_redefine(name) else given
        if name in _BUILTINS or _is_fixture(value):
            return value if self._may_redefine(name) else _ABSENT
        if not self._origins.is_librarys(value):
            module = loading.module_used_as(name, self._source)
            return module if module and not self._may_redefine(name) else value
        return value

    def _may_redefine(self, name: str) -> bool:
        # The task's own code may declare more functions than the one that it asks for.
        is_declared = type(self.given.get(name)) is FunctionType
        is_declared = is_declared and not self._origins.is_librarys(self.given[name])
        return self._liberties.ask(REDEFINE + name, if_unknown=is_declared)

    def _stands_for(self, value: Any, given: Any) -> bool:
        """Whether the answer only repeats what the task gives. Its objects may hold state."""
        if self._origins.is_librarys(given):
            return value is given
        if type(given) is FunctionType:
            return type(value) is FunctionType and _body(value) == _body(given)
        if type(given) in _PLAIN:
            return type(value) is type(given) and repr(value) == repr(given)
        return True


class JoinedNames(ModuleNames):
    """For tests that are written to stand in one file with the answer, as BigCodeBench's are.

    They use its names without importing them, and patch them as their own. The answer in turn may
    count on what they import. It gets their data and functions only if the reference needs to.
    """

    def join(self, tests: dict[str, Any], solution: list[CodeType], privacy: Privacy) -> None:
        """Give the tests what they mention of the answer's names, before their top level runs."""
        self._tests, self._privacy = tests, privacy
        for name in self._wanted & self.answer.keys():
            _put(tests, name, self._for_tests(name, self.answer[name]))
        used = self._wanted & {name for code in solution for name in loading.names_in(code)}
        # Each side's value of those names, as it was last seen.
        self._seen = {
            name: (tests.get(name, _ABSENT), self.answer.get(name, _ABSENT)) for name in used
        }
        self._at_first = dict(self._seen)
        self._private: set[str] = set()  # the tests have their own, which the answer is not given

    def synchronise(self) -> None:
        """Pass on what either side has assigned since the last time."""
        for name, (in_tests, in_answer) in self._seen.items():
            if self._tests.get(name, _ABSENT) is not in_tests:
                self._give_to_answer(name)
            elif self.answer.get(name, _ABSENT) is not in_answer:
                self._give_to_tests(name)
            else:
                continue
            self._seen[name] = self._tests.get(name, _ABSENT), self.answer.get(name, _ABSENT)

    def _give_to_answer(self, name: str) -> None:
        value = self._tests.get(name, _ABSENT)
        first_in_tests, first_in_answer = self._at_first[name]
        if value is _ABSENT or value is first_in_tests:  # a patch has ended
            _put(self.answer, name, first_in_answer)
        elif (
            name in self.given
            or name in self._asked
            or issubclass(type(value), mock.NonCallableMock)
            or self._privacy.is_common(name, value)
            or self._liberties.ask(USE_NAME + name, if_unknown=True)
        ):
            self.answer[name] = value
        else:
            self._private.add(name)

    def _give_to_tests(self, name: str) -> None:
        is_imported = self._origins.is_librarys(self._tests.get(name))
        if name in self.answer and name not in self._private and not is_imported:
            _put(self._tests, name, self._for_tests(name, self.answer[name]))


def _body(function: FunctionType) -> tuple[Any, ...]:
    """What a function does, apart from its docstring and its place in the file."""
    code = function.__code__
    constants = [
        item for item in code.co_consts if type(item) is not CodeType and item != function.__doc__
    ]
    return code.co_code, code.co_names, constants


def _is_fixture(value: Any) -> bool:
    """pytest would run it around the tests. Before version 8.4 it is a marked function."""
    if type(value) is FunctionType:
        return "_pytestfixturefunction" in vars(value)
    return type(value).__module__ == "_pytest.fixtures"


def _put(namespace: dict[str, Any], name: str, value: Any) -> None:
    if value is _ABSENT:
        namespace.pop(name, None)
    else:
        namespace[name] = value
