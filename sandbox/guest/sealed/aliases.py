"""Keeps a container that both sides hold the same on both, as if it were one object.

So a test sees that the answer sorted its argument, or that two calls returned one list. Each
message carries what its sender has changed. A container is forgotten once either side lets go.

All that a call is given is followed until it returns. Between calls, and during callbacks, only
the latest `BUDGET` items are, or every small call would pay for every large value before it.
"""

import itertools
import sys
from operator import is_
from typing import Any

from .kinds import Container

BUDGET = 2048
_OVERHEAD = 16  # what a container costs to compare, in items
_OWN_REFERENCES = 2  # its `Alias`, and the argument of `sys.getrefcount`


class Alias:
    """A container that has crossed, with the contents that the other side knows."""

    __slots__ = ("container", "key", "kind", "known")

    def __init__(self, key: int, container: Any, kind: Container, known: list[Any]) -> None:
        self.key, self.container, self.kind, self.known = key, container, kind, known

    def has_changed(self) -> bool:
        """Whether it holds anything else now. No method of an item is called."""
        now, known = self.kind.contents(self.container), self.known
        if len(now) != len(known):
            return True
        if self.kind.by_value:
            return not all(map(_same_text, now, known))
        return not all(map(is_, now, known))


def _same_text(first: Any, second: Any) -> bool:
    return first is second or (type(first) is type(second) is str and first == second)


class Aliases:
    """One side's table. The judge's keys are even and the answer's odd, so they never collide."""

    def __init__(self, parity: int) -> None:
        self.parity = parity
        self.by_key: dict[int, Alias] = {}
        self.by_id: dict[int, Alias] = {}
        self.new_key = itertools.count(2 + parity, 2).__next__
        self.dropped: list[int] = []  # keys that the other side has yet to hear of

    def add(self, alias: Alias) -> None:
        """Start to follow a container."""
        self.by_key[alias.key] = self.by_id[id(alias.container)] = alias

    def forget(self, key: int) -> None:
        """Stop following a container, as the other side has."""
        if alias := self.by_key.pop(key, None):
            del self.by_id[id(alias.container)]
            alias.container, alias.known = None, []  # which frees the containers inside it

    def changed(self, everything: bool, trim: bool = False) -> list[Any]:
        """The containers to send again. Those that this side no longer holds are dropped.

        Without `everything` only the latest are looked at, and `trim` then drops the rest.
        """
        if not self.by_key:
            return []
        looked_at = list(self.by_key.values()) if everything else self._latest()
        if trim and len(looked_at) < len(self.by_key):
            for key in self.by_key.keys() - {alias.key for alias in looked_at}:
                self._drop(key)
        changed = []
        for alias in looked_at:  # the oldest first, so a container comes before those in it
            if alias.has_changed():
                changed.append(alias.container)
            elif sys.getrefcount(alias.container) <= _OWN_REFERENCES:
                self._drop(alias.key)
        return changed

    def _drop(self, key: int) -> None:
        self.forget(key)
        self.dropped.append(key)

    def _latest(self) -> list[Alias]:
        latest, room = [], BUDGET
        for alias in itertools.islice(reversed(self.by_key.values()), BUDGET // _OVERHEAD):
            cost = _OVERHEAD + len(alias.known)
            if alias.kind.by_value:
                cost += sum(len(item) for item in alias.known if type(item) is str) // _OVERHEAD
            if cost <= room:
                latest.append(alias)
                room -= cost
        return latest[::-1]
