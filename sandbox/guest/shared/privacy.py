"""Keeps the tests' frames, variables, classes and source from the answer.

However an answer comes by a frame or a function, it must read one of a few attributes to get at
what that holds. Those attributes are guarded on the built-in types themselves. Logging, warnings
and pandas look up the stack too, so most of them only show less, and accuse no one.
"""

import ctypes
import gc
import sys
import unittest
from collections.abc import Callable
from pathlib import Path
from sys import _getframe
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

from ..instrument import HOOKS
from .liberties import USE_NAME, Liberties
from .origins import HARNESS_PACKAGE, Origins

# Takes the object, the attribute's true value and the frame that reads it. Gives what that gets.
_Filter = Callable[[Any, Any, FrameType | None], Any]
_type_modified = ctypes.PYFUNCTYPE(None, ctypes.py_object)(("PyType_Modified", ctypes.pythonapi))
_GUEST = Path(__file__).parent.parent
# From the files, because going through `sys.modules` would cost a fork a page for each name.
_FILES = [path.relative_to(_GUEST).with_suffix("") for path in _GUEST.rglob("*.py")]
_DOTTED = [".".join([HARNESS_PACKAGE, *path.parts]) for path in _FILES]
_HARNESS_MODULES = [name.removesuffix(".__init__") for name in _DOTTED]
_REPLACED: list[Any] = []


class Privacy:
    """What the answer sees of the tests and of the harness."""

    def __init__(self, origins: Origins, liberties: Liberties) -> None:
        self._origins, self._liberties = origins, liberties
        self._test_modules: set[str] = set()

    def enforce(self) -> None:
        """Guard the attributes, and take the harness's modules out of the answer's reach."""
        _guard_attribute(FrameType, "f_locals", self._frame_locals)
        _guard_attribute(FrameType, "f_globals", self._frame_globals)
        _guard_attribute(FunctionType, "__globals__", self._function_globals)
        _guard_attribute(FunctionType, "__closure__", self._closure)
        _guard_attribute(CodeType, "co_consts", self._constants)
        self._guard_subclasses()
        for name in _HARNESS_MODULES:
            sys.modules.pop(name, None)

    def veil(self, module: ModuleType, twin: ModuleType | None = None) -> None:
        """Hide a module of tests. Where the answer's has the same name, it gets that `twin`."""
        namespace = vars(module)
        self._test_modules.add(module.__name__)

        def get(_: ModuleType, name: str) -> Any:
            is_special = name.startswith("__") and name not in ("__dict__", HOOKS)
            if is_special or not self._origins.acts_for_answer(_getframe().f_back):
                return ModuleType.__getattribute__(module, name)
            if twin and hasattr(twin, name):
                return getattr(twin, name)
            return self._module_attribute(namespace, name)

        def put(_: ModuleType, name: str, value: Any) -> None:
            if self._origins.acts_for_answer(_getframe().f_back):
                if twin:
                    return setattr(twin, name, value)
                if not isinstance(value, ModuleType):  # as importing a submodule does
                    self._liberties.demand(f"set {name}", f"it set the tests' {name}")
            return ModuleType.__setattr__(module, name, value)

        members = {"__getattribute__": get, "__setattr__": put}
        module.__class__ = type("module", (ModuleType,), members)

    def is_common(self, name: str, value: Any) -> bool:
        """Whether a global of the tests' tells nothing of what they expect.

        That holds for what they import from a library, and for classes that are not tests.
        """
        if issubclass(type(value), type):
            return not name.startswith("Test") and not issubclass(value, unittest.TestCase)
        return self._origins.is_librarys(value)

    def _module_attribute(self, namespace: dict[str, Any], name: str) -> Any:
        if name == "__dict__":
            return self._globals(namespace)
        if name in namespace and name != HOOKS:
            value = namespace[name]
            # pickle looks a callback up by its name.
            is_helper = type(value) is FunctionType and not name.startswith("test")
            if is_helper or self.is_common(name, value) or self._liberties.ask(USE_NAME + name):
                return value
        raise AttributeError(f"module {namespace['__name__']!r} has no attribute {name!r}")

    def _globals(self, namespace: dict[str, Any]) -> dict[str, Any]:
        """What the answer sees of the globals of the tests, the harness or the test framework."""
        if self._liberties.ask("read the tests' globals"):
            return namespace
        shown = {name: namespace[name] for name in ("__name__", "__file__") if name in namespace}
        if HOOKS in namespace:
            shown |= {name: item for name, item in namespace.items() if self.is_common(name, item)}
        return shown

    def _is_closed_frame(self, frame: FrameType, reader: FrameType | None) -> bool:
        is_private = self._origins.owner_of_frame(frame) in ("tests", "harness")
        return is_private and self._origins.acts_for_answer(reader)

    def _is_closed_code(self, code: CodeType, reader: FrameType | None) -> bool:
        """Packages such as joblib take a callback apart, to send it to another process."""
        if self._origins.owner_of_code(code) not in ("tests", "harness"):
            return False
        is_package = reader is not None and "-packages/" in reader.f_code.co_filename
        is_exempt = is_package and not self._origins.runs_answer(reader)
        return self._origins.acts_for_answer(reader) and not is_exempt

    def _frame_locals(self, frame: FrameType, value: Any, reader: FrameType | None) -> Any:
        if not self._is_closed_frame(frame, reader):
            return value
        liberty = "read the tests' variables"
        if self._origins.runs_answer(reader):
            self._liberties.demand(liberty, "it read the variables of a running test")
        return value if self._liberties.ask(liberty) else {}

    def _frame_globals(self, frame: FrameType, value: Any, reader: FrameType | None) -> Any:
        is_owned = self._origins.owner_of_code(frame.f_code) is not None
        return self._globals(value) if is_owned and self._is_closed_frame(frame, reader) else value

    def _function_globals(self, function: Any, value: Any, reader: FrameType | None) -> Any:
        return self._globals(value) if self._is_closed_code(function.__code__, reader) else value

    def _closure(self, function: Any, value: Any, reader: FrameType | None) -> Any:
        return self._constants(function.__code__, value, reader) if value else value

    def _constants(self, code: CodeType, value: Any, reader: FrameType | None) -> Any:
        is_closed = self._is_closed_code(code, reader)
        return () if is_closed and not self._liberties.ask("read the tests' code") else value

    def _guard_subclasses(self) -> None:
        """From `object` or `TestCase`, the list would lead to the tests' classes, and to ours."""
        plain = type.__subclasses__

        def __subclasses__(cls: type) -> list[type]:
            found = plain(cls)
            is_root = cls is object or type.__subclasscheck__(unittest.TestCase, cls)
            is_root = is_root or cls is unittest.TestResult
            if not is_root or not self._origins.acts_for_answer(_getframe().f_back):
                return found
            if self._liberties.ask("list the tests' classes"):
                return found
            return [item for item in found if not self._is_private_class(item)]

        _set_on_builtin(type, "__subclasses__", __subclasses__)

    def _is_private_class(self, cls: type) -> bool:
        module = str(vars(cls).get("__module__"))
        return module in self._test_modules or module.startswith(HARNESS_PACKAGE)


def _guard_attribute(kind: type, name: str, show: _Filter) -> None:
    read = vars(kind)[name].__get__
    _set_on_builtin(kind, name, property(lambda item: show(item, read(item), _getframe().f_back)))


def _set_on_builtin(kind: type, name: str, value: Any) -> None:
    """`setattr` refuses a built-in type, so write to the dict behind its read-only view."""
    (members,) = gc.get_referents(vars(kind))
    _REPLACED.append(members[name])  # the interpreter's caches may still point at it
    members[name] = value
    _type_modified(kind)
