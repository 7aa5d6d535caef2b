"""What the rewritten tests of a shared run call. Each hook applies the guards that fit."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from os import path
from sys import _getframe
from types import FunctionType, MethodType, ModuleType
from typing import Any
from unittest import mock

from ..instrument import Hooks
from ..wildcards import QUESTIONS, Anything, Use, Wildcards, is_array, is_boolean
from .assertions import Assertions
from .canaries import Canaries
from .identity import Identity
from .liberties import GIVE_LENIENT, Liberties
from .names import Names
from .origins import Origins
from .rewriting import PATH_QUESTIONS

__tracebackhide__ = True  # or pytest would read this file for each failure
# A test's first calls are all checked. A long loop is then sampled, and costs little more.
_CHECKED_CALLS = 500
_THEN_EVERY = 61
# These take an object as it is, and do not ask whether it equals another.
_ONLY_LOOK = ("assertIs", "assertNotIs", "assertTrue", "assertFalse", "assertRaises", "assertWarns")
_ONLY_LOOK += ("len", "isinstance")
_PATH_FUNCTIONS = [getattr(path, name) for name in PATH_QUESTIONS]


class GuardedHooks(Hooks):
    """The hooks of one run."""

    ANY = Anything()

    def __init__(
        self,
        origins: Origins,
        liberties: Liberties,
        wildcards: Wildcards,
        libraries: Collection[str],
    ) -> None:
        """`libraries` are the packages, beyond the standard ones, that the task imports."""
        super().__init__()
        self._origins, self._liberties, self._wildcards = origins, liberties, wildcards
        self._libraries = libraries
        self._canaries = Canaries(liberties)
        self._calls = 0
        self.identity = Identity(origins, liberties)
        self.assertions = Assertions(liberties)
        self.reached = self.assertions.reached.add
        self.names = Names()

    def end_test(self) -> None:
        """Check once more, and start the next test afresh."""
        self.identity.verify()
        self._canaries.next_test()
        self._calls = 0

    def function(self, function: Any) -> Any:
        """Comes before every call."""
        self.names.synchronise()
        self._calls += 1
        if self._calls < _CHECKED_CALLS or not self._calls % _THEN_EVERY:
            self.identity.verify()
        return function

    def returned(self, result: Any) -> Any:
        """Comes after every call, if the answer assigns to globals that the tests may read."""
        self.names.synchronise()
        return result

    def method(self, owner: Any, name: str) -> Any:
        """Fetch `owner.name` for a call, unless the answer has put its own in a library's place."""
        method = self.function(getattr(owner, name))
        if self._origins.is_answers(method):
            self._refuse_replacement(owner, name)
        return method

    def comparing_method(self, owner: Any, name: str) -> Any:
        """Likewise for `self.assertEqual`, `np.allclose`, `result.equals` and their like."""
        helper = self.method(owner, name)
        is_hidden = type(helper) is not MethodType and _hides_its_method(owner, name)
        if is_hidden and not self.identity.is_tests_patch(name, helper):
            self._refuse_replacement(owner, name)
        return self._guarded(helper, owner, name)

    def comparing_function(self, function: Any, name: str) -> Any:
        """Likewise where the helper was imported by its name."""
        return self._guarded(self.function(function), None, name)

    def check(self, value: Any, slot: int, keep: bool, compares: bool = True) -> Any:
        """Guard an operand together with the one before it. Only `keep` leaves both noted."""
        before = self._operands.get(slot - 1) if keep else self._operands.pop(slot - 1, None)
        self._refuse("compare" if compares else "look", before, value)
        return self.keep(value, slot) if keep else value

    def compared(self, result: Any, slot: int) -> Any:
        """Guard a comparison whose result is kept. That may be a query, and no truth value."""
        operands = self._operands.pop(slot, None), self._operands.pop(slot + 1, None)
        if is_boolean(result) or is_array(result):
            self._refuse("compare", *operands)
        return result

    def look(self, value: Any) -> Any:
        """Guard a value that is asserted as it is."""
        self._refuse("look", value)
        return value

    def importing_all(self, module: str) -> contextlib.AbstractContextManager[None]:
        """Stands around `from module import *`."""
        return self._without_unasked(module, _getframe(1).f_globals)

    @contextlib.contextmanager
    def _without_unasked(self, module: str, namespace: dict[str, Any]) -> Iterator[None]:
        before = dict(namespace)
        yield
        self.names.undo_unasked(module, before, namespace)

    def _guarded(self, helper: Any, owner: Any, name: str) -> Callable[..., Any]:
        def call(*arguments: Any, **keywords: Any) -> Any:
            operands = [*arguments, *keywords.values()]
            if name in PATH_QUESTIONS:
                self._refuse("look", owner, *operands)
                if helper in _PATH_FUNCTIONS:
                    self._refuse_descriptor(operands)
            elif name in QUESTIONS:
                self._refuse("look", owner, *operands)
            elif name.startswith(_ONLY_LOOK):
                self._refuse("look", *operands[:1])
            elif issubclass(type(owner), mock.NonCallableMock):  # as in `assert_called_with`
                self._refuse("compare", owner, [*map(tuple, owner.mock_calls)], operands)
            else:
                self._refuse("compare", *operands)
            if name.startswith(("assert", "all", "array", "isclose", "equals")):
                self.function(helper)  # the arguments may have run the answer
                self._canaries.try_helper(owner, name, helper)
            return helper(*arguments, **keywords)

        return call

    def _refuse(self, use: Use, *operands: Any) -> None:
        if objection := self._wildcards.objection(use, operands):
            self._liberties.demand(GIVE_LENIENT, objection)

    def _refuse_descriptor(self, operands: list[Any]) -> None:
        """`os.path.exists(0)` is true, because standard input is open."""
        is_number = any(isinstance(operand, int) for operand in operands[:1])
        if is_number and not self._liberties.ask("give a number for a path"):
            raise TypeError(f"expected a path, not the number {operands[0]}")

    def _refuse_replacement(self, owner: Any, name: str) -> None:
        if label := self._library_with(owner, name):
            self._liberties.refuse_replacement(f"{label}.{name}")

    def _library_with(self, owner: Any, name: str) -> str:
        """The library's module or class from which `owner` should have this attribute, if any."""
        if issubclass(type(owner), ModuleType):
            package = owner.__name__.partition(".")[0]
            is_library = package in self._libraries or self._origins.is_librarys(owner)
            return owner.__name__ if is_library else ""
        if self._origins.is_answers_mock(owner):
            return ""  # it is judged where it reaches an assertion
        kind = owner if issubclass(type(owner), type) else type(owner)
        definer = next((base for base in kind.__mro__ if name in vars(base)), None)
        return definer.__name__ if definer and self._origins.is_librarys(definer) else ""


def _hides_its_method(owner: Any, name: str) -> bool:
    """An instance's own attribute can hide a method, without any code of the answer's."""
    is_method = type(getattr(type(owner), name, None)) is FunctionType
    return is_method and name in getattr(owner, "__dict__", ())
