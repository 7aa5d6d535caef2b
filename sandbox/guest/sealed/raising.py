"""Exceptions and their classes, taken apart on one side and made again on the other.

A library's class is looked up among the modules that are already imported. Any other is mirrored
by an empty class of the same name and bases, so that `except` and `pytest.raises` work.
"""

import contextlib
import sys
from typing import Any

from .kinds import CodecError

# What built-in exceptions keep outside their `__dict__`. `obj` and the like are left out, since
# they lead to arbitrary objects.
_SLOTS = {
    SyntaxError: ("msg", "filename", "lineno", "offset", "text"),
    ImportError: ("name",),
    OSError: ("filename",),
}


def is_library(cls: Any) -> bool:
    """Whether a class or function was imported, rather than written in the tests or the answer."""
    module = sys.modules.get(getattr(cls, "__module__", None) or "")
    return getattr(module, "__spec__", None) is not None


def class_parts(cls: type[BaseException]) -> list[Any]:
    """An exception class as its module, name and bases."""
    bases = [base for base in cls.__bases__ if issubclass(base, BaseException)]
    return [cls.__module__ if is_library(cls) else "", cls.__name__, *bases]


def library_class(module: str, name: str) -> Any:
    """A library's exception class, or None. Private ones steer runners, and are not found."""
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    is_public = _is_exception_class(found) and is_library(found) and not name.startswith("_")
    return found if is_public else None


def mirror_class(name: str, bases: tuple[Any, ...]) -> type:
    """An empty class in place of one that only the other side has."""
    if not bases or not all(map(_is_exception_class, bases)):
        raise CodecError("an exception's class has other bases than exceptions")
    return type(name, bases, {"__module__": "solution"})


def error_parts(error: BaseException) -> list[Any]:
    """An exception as its class, text, arguments and public attributes."""
    try:
        text = str(error)
    except BaseException:
        text = "(the message cannot be printed)"
    attributes = {name: getattr(error, name) for name in _slots(error)} | vars(error)
    public = tuple(
        (name, value)
        for name, value in attributes.items()
        if not name.startswith("_") and value is not None and value is not error
    )
    return [type(error), text, error.args, public]


def build_error(cls: Any, text: str, arguments: Any, attributes: Any) -> BaseException:
    """The exception that `error_parts` describes. Only a built-in constructor is ever run."""
    if not _is_exception_class(cls) or type(text) is not str or type(arguments) is not tuple:
        raise CodecError("an exception is malformed")
    # Containers are filled after this, so their text cannot be compared yet.
    has_containers = any(isinstance(item, (list, dict, set)) for item in arguments)
    with contextlib.suppress(Exception):
        error = _instance(cls, arguments, attributes)
        if (has_containers and cls.__module__ == "builtins") or str(error) == text:
            return error
    wording = {"__str__": lambda _: text}
    with contextlib.suppress(Exception):
        return _instance(type(cls.__name__, (cls,), wording), arguments, attributes)
    # Some cannot be made without their parts, such as an ExceptionGroup.
    return type(cls.__name__, (Exception,), wording)()


def _instance(cls: type[BaseException], arguments: Any, attributes: Any) -> BaseException:
    builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
    try:
        error = builtin.__new__(cls, *arguments)
    except TypeError:  # a class of an extension module has its own layout
        error = cls.__new__(cls)
    with contextlib.suppress(Exception):  # a subclass may take other arguments than its base
        builtin.__init__(error, *arguments)
    error.args = arguments
    for name, value in attributes:
        if name in _slots(error):
            setattr(error, name, value)
        elif not name.startswith("_") and not callable(getattr(cls, name, None)):
            vars(error)[name] = value
    return error


def _slots(error: BaseException) -> list[str]:
    return [name for cls, names in _SLOTS.items() if isinstance(error, cls) for name in names]


def _is_exception_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseException)
