"""What the answer may do with the judge's own objects: call them, and use their public data.

Their methods run in the judge. So only objects cross whose code the tests wrote, and a few kinds
from libraries that lead to no file, frame or module. Library functions cross by name instead.
"""

import functools
import io
import operator
import random
import sys
import types
from collections.abc import Iterator
from typing import Any

from . import handles, raising

_BASE_MODULES = ("builtins", "abc", "collections.abc", "enum", "typing")
_WITH_PUBLIC_METHODS = (io.IOBase, random.Random, types.SimpleNamespace)
_ONLY_CALLED: tuple[type, ...] = (
    types.FunctionType,
    types.MethodType,
    types.BuiltinMethodType,
    types.MethodWrapperType,
    functools.partial,
    type(functools.cache(abs)),
    operator.attrgetter,
    operator.itemgetter,
    operator.methodcaller,
    type(functools.cmp_to_key(operator.sub)),  # pyright: ignore[reportArgumentType]
)
_NAMES = ("__name__", "__qualname__", "__doc__")  # which `functools.wraps` copies
_OF_GENERATORS = ("send", "throw", "close")


def library_name(value: Any) -> list[str] | None:
    """The module and path by which the answer can import its own copy of a library's object."""
    if isinstance(value, types.ModuleType):
        return [value.__name__] if value.__spec__ else None
    owner = value.__objclass__ if isinstance(value, types.MethodDescriptorType) else value
    if not callable(value) or not raising.is_library(owner):
        return None
    path = getattr(value, "__qualname__", getattr(value, "__name__", "")).split(".")
    found: Any = sys.modules[owner.__module__]
    for name in path:
        found = getattr(found, name, None)
    return [owner.__module__, *path] if found is value else None


def can_cross(value: Any) -> bool:
    """Whether the answer may have a handle for this object."""
    if isinstance(value, type):
        return _is_tests_own(value)
    others = (Iterator, *_WITH_PUBLIC_METHODS, *_ONLY_CALLED)
    return type(value) is object or _is_tests_own(type(value)) or isinstance(value, others)


def perform(name: str, target: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Serve a request of the answer's, or raise the error of an object that lacks the thing."""
    if name in ("__getattr__", "__setattr__", "__delattr__"):
        attribute = arguments[0]
        if name == "__getattr__" and attribute == "__dict__":
            return {key: value for key, value in vars(target).items() if _may_read(target, key)}
        allowed = _may_read if name == "__getattr__" else _may_write
        if type(attribute) is not str or not allowed(target, attribute):
            raise AttributeError(f"{type(target).__name__!r} object has no attribute {attribute!r}")
    return handles.perform(name, target, arguments, keywords)


def _is_tests_own(cls: type) -> bool:
    """Whether the tests wrote a class, and it inherits nothing from a library, as TestCases do."""
    inherited = (base for base in cls.__mro__ if raising.is_library(base))
    return not raising.is_library(cls) and all(
        base.__module__ in _BASE_MODULES and base is not type for base in inherited
    )


def _may_read(target: Any, name: str) -> bool:
    if name.startswith("_"):
        return name in _NAMES
    if isinstance(target, types.GeneratorType):  # `gi_frame` has a public name
        return name in _OF_GENERATORS
    if isinstance(target, types.FunctionType):
        return name in vars(target)
    if isinstance(target, type):
        return not hasattr(type, name)
    return _is_tests_own(type(target)) or isinstance(target, _WITH_PUBLIC_METHODS)


def _may_write(target: Any, name: str) -> bool:
    is_data = not name.startswith("_") and not callable(getattr(target, name, None))
    return is_data and (_is_tests_own(type(target)) or type(target) is types.SimpleNamespace)
