"""Loads the functions and classes that users name, and tells whether they have changed.

A digest covers compiled code, so comments, docstrings and layout do not count. It follows the
helpers and constants that the code names, and stops at installed libraries. Where the code uses a
whole module of the user's, as in `helpers.score(...)`, all of that module's source counts.
"""

import contextlib
import dis
import functools
import importlib
import inspect
import os
import re
import runpy
import sys
from collections.abc import Iterator
from enum import Enum
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .errors import InputError
from .hashing import stable_hash
from .user_modules import LIBRARY_FOLDERS, imported_names, is_ours, sources_of

_CONSTANTS = (type(None), Number, str, bytes, Enum, re.Pattern, os.PathLike, range)
_CLASS_BOOKKEEPING = re.compile(r"__\w+__|_abc_impl")


def load_named(spec: str, option: str) -> Any:
    """What `file.py:name` or `module:name` stands for. A file is run anew each time."""
    source, _, name = spec.rpartition(":")
    if not source or not name:
        raise InputError(f"{option}: {spec!r} is not of the form file.py:name or module:name")
    try:
        if source.endswith(".py"):
            names = runpy.run_path(os.path.expanduser(source), run_name="murphy_user_code")
        else:
            names = vars(importlib.import_module(source))
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise InputError(f"{option}: cannot load {source} ({cause})") from error
    if name not in names:
        raise InputError(f"{option}: {source} has no {name}")
    return names[name]


def name_of(thing: Any) -> str:
    """The name of a function, or of an object's class."""
    while isinstance(thing, functools.partial):
        thing = thing.func
    return getattr(thing, "__name__", type(thing).__name__)


def arguments_of(thing: Any) -> dict[str, Any]:
    """The attributes that an object's constructor set from its arguments, less any saved state.

    An attribute is matched to a parameter by name. If some parameter is kept under another name,
    all constant attributes are taken.
    """
    try:
        parameters = set(inspect.signature(type(thing)).parameters)
    except (TypeError, ValueError):
        return {}
    state = thing.state_dict() if hasattr(thing, "state_dict") else None
    saved = {str(key).lstrip("_") for key in state} if isinstance(state, dict) else set()
    attributes = {name.lstrip("_"): value for name, value in getattr(thing, "__dict__", {}).items()}
    all_found = parameters <= attributes.keys()
    return {
        name: value
        for name, value in attributes.items()
        if name not in saved
        and (name in parameters or (not all_found and isinstance(value, _CONSTANTS)))
    }


def code_digest(thing: Any, *, fresh: bool = False, modules: bool = True) -> str:
    """Of what a function or object computes. Digests from different Pythons cannot be compared.

    A list or dict that the code merely reaches may be a cache or a log, so it counts only if the
    code is `fresh`: just loaded, and never called. Without `modules`, no source file is read, which
    is enough to compare things within one process.
    """
    describer = _Describer(fresh)
    digest = f"{stable_hash(describer.describe(thing, contents=True)):016x}"
    sources = sources_of(describer.modules) if modules else []
    return f"{digest}+{stable_hash(sources):016x}" if sources else digest


def is_same_code(stored: str, digests: str) -> bool:
    """Whether stored digests are these. One that was made without the modules' source may be."""
    return stored in (digests, re.sub(r"\+\w+", "", digests))


class _Describer:
    """Turns a value into nested lists of plain data that are the same in every process."""

    def __init__(self, fresh: bool) -> None:
        self._fresh = fresh
        self._within: list[int] = []
        # Those that the code uses whole, and the names of those that it imports as it runs.
        self.modules: set[ModuleType | str] = set()

    def describe(self, value: Any, *, contents: bool = False) -> Any:
        """`contents` says that a list or dict here is an argument, so that what it holds counts."""
        if isinstance(value, _CONSTANTS):
            return repr(value)
        if id(value) in self._within:
            return "itself"
        self._within.append(id(value))
        try:
            return self._compound(value, contents or self._fresh)
        finally:
            if not isinstance(value, FunctionType | type):  # code is described only once
                self._within.remove(id(value))

    def _compound(self, value: Any, contents: bool) -> Any:
        describe = functools.partial(self.describe, contents=contents)
        match value:
            case list() | set() | dict() if not contents:
                return type(value).__name__
            case tuple() | list():
                return [describe(item) for item in value]
            case set() | frozenset():
                return sorted(repr(describe(item)) for item in value)
            case dict():
                return sorted(repr(describe(pair)) for pair in value.items())
            case functools.partial():
                return self.describe((value.func, value.args, value.keywords), contents=True)
            case MethodType():
                return describe((value.__func__, value.__self__))
            case property():
                return describe(value.fget)
            case CodeType():
                return [value.co_code, value.co_names, describe(_constants(value))]
            case FunctionType():
                return self._function(value)
            case type():
                return self._class(value)
            case ModuleType():
                self.modules.add(value)
        if hasattr(type(value), "__get__") and hasattr(value, "__wrapped__"):  # a decorator
            return describe(value.__wrapped__)
        kind = type(value)
        configured = not _is_library(kind.__module__) or is_ours(kind.__module__)
        return [self.describe(kind), describe(arguments_of(value)) if configured else None]

    def _function(self, function: FunctionType) -> Any:
        if _is_library(function.__module__):
            return [function.__qualname__, self.describe(getattr(function, "__wrapped__", None))]
        self.modules.update(_imported(function), _submodules(function))
        defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
        reached = [(name, self.describe(value)) for name, value in _reached(function)]
        return [self.describe(function.__code__), self.describe(defaults), reached]

    def _class(self, kind: type) -> Any:
        members = [
            (name, self.describe(member))
            for base in kind.__mro__
            if not _is_library(base.__module__)
            for name, member in vars(base).items()
            if isinstance(member, FunctionType) or not _CLASS_BOOKKEEPING.fullmatch(name)
        ]
        return [[base.__name__ for base in kind.__mro__[:2]], members]


def _constants(code: CodeType) -> list[tuple[int, Any]]:
    """The constants that the code loads, which leaves out its docstring."""
    used = {step.arg for step in dis.get_instructions(code) if step.opcode in dis.hasconst}
    return [(index, value) for index, value in enumerate(code.co_consts) if index in used]


def _reached(function: FunctionType) -> Iterator[tuple[str, Any]]:
    """The outer variables that a function reads. One that it also assigns is a counter."""
    steps = list(_instructions(function.__code__))
    assigned = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    read = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
    for name in sorted((read - assigned) & function.__globals__.keys()):
        yield name, function.__globals__[name]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        if name not in assigned:
            with contextlib.suppress(ValueError):  # the variable is not set yet
                yield name, cell.cell_contents


def _submodules(function: FunctionType) -> set[ModuleType]:
    """The modules that a function reaches through a package, as in `package.helpers.score`."""
    steps = _instructions(function.__code__)
    attributes = {step.argval for step in steps if step.opname in ("LOAD_ATTR", "LOAD_METHOD")}
    waiting = [value for _, value in _reached(function)]
    found: set[ModuleType] = set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, ModuleType) and value not in found:
            found.add(value)
            waiting += [vars(value).get(name) for name in attributes]
    return found


def _imported(function: FunctionType) -> Iterator[str]:
    """The modules that a function imports in its body, with those that may lie in them."""
    steps = list(_instructions(function.__code__))
    package = function.__globals__.get("__package__")
    for index, step in enumerate(steps):
        if step.opname == "IMPORT_NAME":
            loads = [item.argval for item in steps[:index] if item.opname != "EXTENDED_ARG"]
            level, names = loads[-2:]
            yield from imported_names(step.argval, names or (), level, package)


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


def _is_library(module_name: str | None) -> bool:
    if is_ours(module_name) or module_name in sys.builtin_module_names:
        return True
    if module_name == "__main__":
        return False
    file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    return file.startswith(LIBRARY_FOLDERS)
