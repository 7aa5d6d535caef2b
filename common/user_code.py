"""Loads the functions and classes that users name, and tells whether they have changed.

A digest covers source code, in which comments, docstrings and layout do not count. It follows the
helpers and constants that the code names, and stops at installed libraries. Where the code uses a
whole module of the user's, as in `helpers.score(...)`, all of that module's source counts.
"""

import contextlib
import functools
import importlib
import inspect
import itertools
import os
import re
import runpy
import sys
from enum import Enum
from numbers import Number
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from .errors import InputError
from .hashing import stable_hash
from .user_modules import LIBRARY_FOLDERS, is_ours, source_of_function, sources_of

_CONSTANTS = (type(None), Number, str, bytes, Enum, re.Pattern, os.PathLike, range)
_OF_SOURCE = "s"  # how a digest begins. Those of the older kind, made of bytecode, are plain hex.
_OLDER_DIGEST = re.compile(r"[0-9a-f]{8,}(\+[0-9a-f]+)?")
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
    code is `fresh`: just loaded, and never called. Without `modules`, whole modules are left out,
    which is enough to compare things within one process.
    """
    describer = _Describer(fresh)
    digest = f"{_OF_SOURCE}{stable_hash(describer.describe(thing, contents=True)):016x}"
    sources = sources_of(describer.modules) if modules else []
    return f"{digest}+{stable_hash(sources):016x}" if sources else digest


def is_same_code(stored: str, digests: str) -> bool:
    """Whether two texts with digests agree. One of the older kind cannot be checked, and passes."""
    words = itertools.zip_longest(stored.split(), digests.split(), fillvalue="")
    return all(
        before == now or (_OLDER_DIGEST.fullmatch(before) and now.startswith(_OF_SOURCE))
        for before, now in words
    )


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
                return [value.co_code, value.co_names, describe(value.co_consts)]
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
        code = function.__code__
        names = _names_in(code)  # of outer variables, attributes and modules alike
        source = source_of_function(code, function.__globals__.get("__package__"))
        # A variable that it declares global or nonlocal is a counter, and is left out.
        outer = _outer_variables(function, names & source.variables if source else names)
        self.modules.update(source.imports if source else names, _modules_in(outer, names))
        defaults = (function.__defaults__, tuple((function.__kwdefaults__ or {}).items()))
        reached = [(name, self.describe(outer[name])) for name in sorted(outer)]
        return [source.text if source else self.describe(code), self.describe(defaults), reached]

    def _class(self, kind: type) -> Any:
        members = [
            (name, self.describe(member))
            for base in kind.__mro__
            if not _is_library(base.__module__)
            for name, member in vars(base).items()
            if isinstance(member, FunctionType) or not _CLASS_BOOKKEEPING.fullmatch(name)
        ]
        return [[base.__name__ for base in kind.__mro__[:2]], members]


def _names_in(code: CodeType) -> set[str]:
    """The names that some code and the functions within it use, but for their local variables."""
    inner = [_names_in(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(code.co_freevars, *inner)


def _outer_variables(function: FunctionType, names: set[str]) -> dict[str, Any]:
    """What these names stand for around the function."""
    around = dict(function.__globals__)
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable is not set yet
            around[name] = cell.cell_contents
    return {name: around[name] for name in names & around.keys()}


def _modules_in(variables: dict[str, Any], attributes: set[str]) -> set[ModuleType]:
    """The modules that are reached through a package, as in `package.helpers.score`."""
    waiting = list(variables.values())
    found: set[ModuleType] = set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, ModuleType) and value not in found:
            found.add(value)
            waiting += [vars(value).get(name) for name in attributes]
    return found


def _is_library(module_name: str | None) -> bool:
    if is_ours(module_name) or module_name in sys.builtin_module_names:
        return True
    if module_name == "__main__":
        return False
    file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    return file.startswith(LIBRARY_FOLDERS)
