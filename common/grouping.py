"""Sorts items into groups."""

from collections.abc import Callable, Iterable
from typing import TypeVar

_Item = TypeVar("_Item")
_Key = TypeVar("_Key")


def grouped(items: Iterable[_Item], by: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """The items under their keys. Groups, and the items in each, keep the order in which they came.

    Example:
        grouped(["ab", "c", "de"], by=len) == {2: ["ab", "de"], 1: ["c"]}
    """
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(by(item), []).append(item)
    return groups
