"""Stand-ins for the other side's objects.

A handle's class has the name of the real one, and only the special methods that it has. So
`callable`, `isinstance(x, Iterable)` and the texts of Python's own errors come out as they would.
"""

import copy
import functools
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

__tracebackhide__ = True  # or pytest would read this file for each failure
COMPARISONS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__")
_BINARY = "add sub mul matmul truediv floordiv mod divmod pow lshift rshift and or xor"
# Each special method of a binary operator, plain, reflected or in place, with the operator's name.
OPERATORS = {f"__{form}{name}__": name for name in _BINARY.split() for form in ("", "r", "i")}
_OTHERS = """call len iter next reversed contains getitem setitem delitem int float complex index
    abs neg pos invert round floor ceil trunc enter exit instancecheck subclasscheck"""
_OPTIONAL = (*COMPARISONS, *OPERATORS, *(f"__{name}__" for name in _OTHERS.split()))
_BITS = {name: 1 << position for position, name in enumerate(_OPTIONAL)}
# Further traits. A match of a regular expression is the one object that answers give for `True`.
UNHASHABLE, FUNCTION, PLAIN_BASE, MATCH = (1 << len(_OPTIONAL) + extra for extra in range(4))
# What every handle forwards, and what the other side then calls.
UNIVERSAL: dict[str, Callable[..., Any]] = {
    "__repr__": repr,
    "__str__": str,
    "__format__": format,
    "__bool__": bool,
    "__hash__": hash,
    "__dir__": dir,
    "__getattr__": getattr,
    "__setattr__": setattr,
    "__delattr__": delattr,
    "__copy__": copy.copy,
    "__deepcopy__": copy.deepcopy,
}


@dataclass(eq=False)
class Remote:
    """What a handle knows of its object."""

    operate: Callable[["Handle", str, tuple[Any, ...], dict[str, Any]], Any]
    key: int
    traits: int
    hash: int  # as it was when the object crossed
    origin: str = ""  # the call or attribute that gave it; see `policy.py`
    live: bool = True  # False where the reference gave plain data
    private: dict[str, Any] = field(default_factory=dict)  # attributes that stay on this side

    def offers(self, name: str) -> bool:
        """Whether the object's class has this special method."""
        return bool(self.traits & _BITS[name])


class Handle:
    """The base of all handles."""

    __slots__ = ("__remote__", "__weakref__")


def remote_of(handle: Any) -> Remote:
    """A handle's state, which is not among its attributes."""
    return object.__getattribute__(handle, "__remote__")


def make_handle(class_name: str, remote: Remote) -> Handle:
    """A handle for an object of a class with this name."""
    handle = object.__new__(handle_class(class_name, remote.traits))
    object.__setattr__(handle, "__remote__", remote)
    return handle


def traits_of(cls: type) -> int:
    """The special methods that instances of a class have, as a bit mask."""
    members: dict[str, Any] = {}
    for base in reversed(cls.__mro__[:-1]):
        members.update(vars(base))
    traits = sum(_BITS[name] for name in members.keys() & _BITS if members[name] is not None)
    traits |= UNHASHABLE if cls.__hash__ is None else 0
    return traits | (FUNCTION if cls is types.FunctionType else 0)


def perform(name: str, target: Any, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Do to a real object what was done to its handle."""
    if name == "__call__":
        return target(*arguments, **keywords)
    if name in UNIVERSAL:
        return UNIVERSAL[name](target, *arguments)
    if name not in _BITS:
        raise TypeError(f"{name} cannot be called from the other side")
    # The method itself, so that its NotImplemented goes back to the caller's interpreter.
    cls = type(target)
    method = next(vars(base)[name] for base in cls.__mro__ if name in vars(base))
    bound = method.__get__(target, cls) if hasattr(method, "__get__") else method
    return bound(*arguments)


@functools.cache
def _forwarder(name: str) -> Callable[..., Any]:
    def forward(handle: Handle, /, *arguments: Any, **keywords: Any) -> Any:
        if name == "__deepcopy__":
            arguments = ()  # the memo holds this side's objects
        elif name == "__exit__":
            arguments = (*arguments[:2], None)  # a traceback leads to frames
        return remote_of(handle).operate(handle, name, arguments, keywords)

    return forward


def _bind(function: Any, instance: Any, owner: type | None = None) -> Any:
    return function if instance is None else types.MethodType(function, instance)


@functools.lru_cache(maxsize=1024)
def handle_class(name: str, traits: int) -> type[Handle]:
    """The class of the handles for objects with these traits."""
    offered = [method for method, bit in _BITS.items() if traits & bit]
    members: dict[str, Any] = {
        method: _forwarder(method) for method in (*UNIVERSAL, "__eq__", "__ne__", *offered)
    }
    members["__slots__"] = ()
    members["__doc__"] = property(lambda handle: handle.__getattr__("__doc__"))
    if traits & UNHASHABLE:
        members["__hash__"] = None
    if traits & FUNCTION:
        members["__get__"] = _bind
    return type(name, (Handle,), members)
