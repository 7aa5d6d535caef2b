"""Gives MBPP+'s inputs back the types that JSON lost: tuples, sets and complex numbers.

Which task needs what is not in the data. It is taken from `evalplus.data.mbpp` 0.3.1.
"""

from collections.abc import Callable
from typing import Any

from ...common.errors import InputError

_Convert = Callable[[Any], Any]


def _list_of_tuples(value: Any) -> list[Any]:
    return [tuple(item) for item in value]


def _tuple_of_tuples(value: Any) -> tuple[Any, ...]:
    return tuple(tuple(item) if isinstance(item, list) else item for item in value)


def _tuples_throughout(value: Any) -> Any:
    return tuple(map(_tuples_throughout, value)) if isinstance(value, list) else value


def _list_of_sets(value: Any) -> list[Any]:
    return [set(item) if item and isinstance(item, list) else {} for item in value]


def _dict_of_tuples(value: Any) -> dict[Any, Any]:
    return {key: tuple(item) for key, item in value.items()}


# A conversion, the arguments that it applies to, and the tasks.
_EVERY, _FIRST, _SECOND = slice(None), slice(0, 1), slice(1, 2)
_RULES: list[tuple[_Convert, slice, str]] = [
    (tuple, _EVERY, "2 116 132 143 222 261 273 394 399 421 424 429 470 560 579 596 616 630 726"),
    (tuple, _EVERY, "740 744 809"),
    (tuple, _FIRST, "250 307 405 446 617 720 763 808"),
    (tuple, _SECOND, "106 750"),
    (_list_of_tuples, _EVERY, "63 64 70 94 120 237 272 299 400 409 417 438 473 614 780"),
    (_list_of_tuples, _FIRST, "75 413 444 753"),
    (_tuple_of_tuples, _EVERY, "259 278 401 445"),
    (_tuples_throughout, _EVERY, "580 615 791"),
    (_list_of_sets, _FIRST, "115"),
    (_dict_of_tuples, _FIRST, "722"),
    (float, _FIRST, "124"),
    (complex, _SECOND, "124"),
    (complex, _FIRST, "252"),
]


def restore_types(task_number: int, arguments: list[Any]) -> list[Any]:
    """The arguments of one test of the task `Mbpp/task_number`, as its function takes them."""
    restored = list(arguments)
    try:
        for convert, places, tasks in _RULES:
            if str(task_number) in tasks.split():
                restored[places] = map(convert, restored[places])
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"an input is not of the shape that MBPP+ stores ({error})") from None
    return restored


def literal(value: Any) -> str:
    """Like `repr`, but the same in every process: that of a set follows the hash seed."""
    if isinstance(value, set) and value:
        return "{" + ", ".join(sorted(map(literal, value))) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(literal, value)) + "]"
    return repr(value)
