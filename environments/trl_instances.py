"""Keeps the instances of a class in TRL's shape: each is built once, and lives in one thread."""

import inspect
import sqlite3
from collections.abc import Callable, Iterator
from typing import Any

from ..common.calling import Caller
from ..common.pieces import PieceError, blaming
from ..common.user_code import name_of

Factory = Callable[[], Any]
_BOUND_TO_A_THREAD = (sqlite3.Connection, sqlite3.Cursor)


class InstanceThread(Caller):
    """A caller that can also be used without an event loop."""

    def blocking(self, function: Callable[[], Any]) -> Any:
        """Run the function in the thread, and wait for it."""
        return self._thread.submit(function).result()


class Instance:
    """One object from a factory, and the thread that builds it and runs its methods."""

    def __init__(self, value: Any, call: InstanceThread) -> None:
        self.value, self.call = value, call
        # They are listed on the class, since listing them on the object would run its properties.
        members = inspect.getmembers(type(value), predicate=inspect.isfunction)
        self.methods = {name: getattr(value, name) for name, _ in members if name[0] != "_"}

    @property
    def tools(self) -> list[Callable[..., Any]]:
        """Its public methods, but for the two that are not the model's to call."""
        own = ("reset", "get_reward")
        return [method for name, method in self.methods.items() if name not in own]

    def for_other_threads(self) -> Any:
        """The object itself, or a stand-in if it holds something that only its thread may use."""
        attributes = getattr(self.value, "__dict__", {}).values()
        if any(isinstance(attribute, _BOUND_TO_A_THREAD) for attribute in attributes):
            return _StandIn(self.value, self.call)
        return self.value


class InstancePool:
    """Lends each instance to one attempt at a time, and builds more when all are lent."""

    def __init__(self, factory: Factory) -> None:
        """Builds the first instance at once, so that a wrong factory is refused at the start."""
        self._factory = factory
        self._built: set[int] = set()
        call = InstanceThread()
        self.first = Instance(call.blocking(self._build), call)
        self._idle = [self.first]

    async def take(self) -> Instance:
        """An instance that no attempt is using."""
        if self._idle:
            return self._idle.pop()
        call = InstanceThread()
        return Instance(await call(self._build), call)

    def give_back(self, instance: Instance) -> None:
        """Let the next attempt have it."""
        self._idle.append(instance)

    def _build(self) -> Any:
        with blaming("environment_factory", self._factory):
            value = self._factory()
        if not inspect.isfunction(getattr(type(value), "reset", None)):
            problem = f"gave a {name_of(type(value))}, which has no method `reset`"
            raise PieceError.of("environment_factory", self._factory, problem)
        if id(value) in self._built:
            problem = "gave the same object twice, but each attempt needs one of its own"
            raise PieceError.of("environment_factory", self._factory, problem)
        self._built.add(id(value))
        return value


class _StandIn:
    """Acts as an object of another thread, by having that thread do whatever is asked of it."""

    def __init__(self, value: Any, call: InstanceThread) -> None:
        vars(self).update(_stands_for=value, _call=call)

    @property
    def __class__(self) -> type:  # pyright: ignore[reportIncompatibleMethodOverride]
        return type(self._stands_for)

    def __getattr__(self, name: str) -> Any:
        return self._ask(getattr, self._stands_for, name)

    def __setattr__(self, name: str, value: Any) -> None:
        self._ask(setattr, self._stands_for, name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._ask(lambda: self._stands_for(*args, **kwargs))

    def __iter__(self) -> Iterator[Any]:
        return iter(self._ask(list, self._stands_for))

    def _ask(self, function: Callable[..., Any], *args: Any) -> Any:
        result = self._call.blocking(lambda: function(*args))
        needs_thread = isinstance(result, _BOUND_TO_A_THREAD) or inspect.isroutine(result)
        return _StandIn(result, self._call) if needs_thread else result
