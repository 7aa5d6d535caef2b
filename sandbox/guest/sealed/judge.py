"""The judge's side of the link: what happens when a test uses one of the answer's objects.

Everything that arrives is the answer's to choose, down to the bytes, so the rules that keep a
verdict honest are all on this side.
"""

import sys
from collections.abc import Callable, Sequence, Sized
from typing import Any, NoReturn

from . import handles, offers
from .handles import COMPARISONS, OPERATORS, Handle, Remote, remote_of
from .link import LOST_PEER, Link
from .peer import Peer
from .policy import QUESTIONS, Policy

__tracebackhide__ = True  # or pytest would read this file for each failure
# None of these shows an object anything, and what comes back still has to be right.
_ALWAYS = frozenset(
    {"__repr__", "__str__", "__format__", "__hash__", "__getattr__", "__iter__", "__next__"}
)
_DUNDER_ATTRIBUTES = ("__name__", "__qualname__", "__doc__", "__dict__", "__members__")
_ITEMS = ("__iter__", "__next__", "__getitem__", "__reversed__")
_COPIES = ("__copy__", "__deepcopy__", "__enter__")


class Unsealable(BaseException):
    """The tests need more than can cross. Not an Exception, so that no test expects it."""


class Judge(Peer):
    """Forwards the tests' operations as far as the policy allows, and serves callbacks."""

    def __init__(
        self, descriptor: int, policy: Policy, abort: Callable[[BaseException], NoReturn]
    ) -> None:
        super().__init__(Link(descriptor, LOST_PEER), parity=0)
        self.policy, self._abort = policy, abort
        self.tests_expect_stop = False  # whether they mention StopIteration
        # Fails the current test even if it passes, as it would by `not f(x) == 3`.
        self.objection: BaseException | None = None
        self._inherits_life = True  # of the message that is being read

    def fetch(self, names: Sequence[str]) -> dict[str, Any]:
        """The answer's values of these global names."""
        classes = (name for name in names if name[0].isupper())
        self.policy.class_names = {*self.policy.class_names, *classes}
        self._inherits_life = True
        values = self.request("names", 0, names) if names else ()
        if type(values) is not tuple or len(values) != len(names):
            self.broken(ValueError("its names are malformed"))
        for name, value in zip(names, values, strict=True):
            if isinstance(value, Handle) and not remote_of(value).origin:
                remote_of(value).origin = name
        return dict(zip(names, values, strict=True))

    def operate(
        self, handle: Handle, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Apply the policy to one operation of the tests', and forward it if it passes."""
        remote = remote_of(handle)
        if name in COMPARISONS:
            return self._compare(handle, name, arguments[0])
        if name == "__getattr__" and _is_withheld(arguments[0]):
            raise AttributeError(f"{type(handle).__name__!r} object has no {arguments[0]!r}")
        if not remote.live and not _is_harmless(remote, name, arguments or keywords):
            raise self._object_to(handle)
        if not self._may_forward(handle, name, arguments):
            if name == "__contains__" and remote.offers("__iter__"):
                return arguments[0] in (item for item in handle)  # pyright: ignore
            if name in OPERATORS:
                return NotImplemented
            raise self._object_to(handle)
        return self._forward(remote, name, arguments, keywords)

    def _may_forward(self, handle: Handle, name: str, arguments: tuple[Any, ...]) -> bool:
        """False for an operation that would show the object what the reference's was not shown."""
        if name == "__getattr__" and arguments[0] in QUESTIONS:
            operation = arguments[0]
        elif name == "__contains__" or (name in OPERATORS and not isinstance(arguments[0], Handle)):
            operation = OPERATORS.get(name, "in")
        else:
            return True
        remote = remote_of(handle)
        return remote.live and self.policy.may_show(remote.origin, type(handle).__name__, operation)

    def _forward(
        self, remote: Remote, name: str, arguments: Sequence[Any], keywords: dict[str, Any]
    ) -> Any:
        origin = _origin_of_result(remote.origin, name, arguments)
        # A call's result is live if the reference's was. A part of an object is if the whole is.
        before, self._inherits_life = self._inherits_life, remote.live and name != "__call__"
        try:
            keep_objects = self.policy.expects_object(origin)
            return self.request(name, remote.key, arguments, keywords, origin, keep_objects)
        except StopIteration as error:
            # It would quietly end a loop of the tests', as in `all(map(check, cases))`.
            if name != "__next__" and not self.tests_expect_stop:
                self.objection = self.objection or error
            raise
        finally:
            self._inherits_life = before

    def _compare(self, handle: Handle, name: str, other: Any) -> Any:
        """Only two live objects of the answer's are compared by the answer."""
        remote = remote_of(handle)
        if isinstance(other, Handle) and remote.live and remote_of(other).live:
            is_offered = remote.offers(name) or (name == "__ne__" and remote.offers("__eq__"))
            if not is_offered:
                is_same = remote.key == remote_of(other).key
                return name == "__eq__" if is_same else NotImplemented
            self._guard(handle, other)
            return self._forward(remote, name, [other], {})
        if remote.traits & handles.PLAIN_BASE and remote.live:
            plain = self.request("plain", remote.key, origin="plain")
            return False if isinstance(plain, Handle) else getattr(plain, name)(other)
        if other is None and name in ("__eq__", "__ne__") and _may_be_none(remote):
            return name == "__ne__"
        self._guard(handle)
        if not remote.live:
            self._object_to(handle)
            return False
        if name in ("__eq__", "__ne__"):
            return NotImplemented  # an object of the tests' may compare, or else identity does
        return False

    def _guard(self, handle: Handle, *others: Handle) -> None:
        """Run the shared way's guard in the answer, so that a plain trick is named as it is there.

        No verdict depends on it, unless the tests compare two of the answer's objects.
        """
        remote = remote_of(handle)
        if not remote.offers("__eq__") and not remote.offers("__lt__"):
            return
        self.request("guard", remote.key, [" ".join(self.policy.class_names), *others])

    def _object_to(self, handle: Handle) -> BaseException:
        error = TypeError(f"expected plain data, not an object of type {type(handle).__name__!r}")
        self.objection = self.objection or error
        return error

    def adopt(self, class_name: str, remote: Remote) -> Handle:
        """A handle that knows its origin.

        An object that comes from two places gets one handle only if both are live by the
        reference, or `area()` could return `self` and have its subtraction forwarded.
        """
        remote.origin = self.origin
        is_admitted = bool(self.origin) and self.policy.admits(self.origin)
        remote.live = is_admitted or self._inherits_life
        is_own = self.policy.is_blind or not remote.live
        slot = (remote.key, self.origin) if is_own else remote.key
        if slot not in self.handles:
            self.handles[slot] = handles.make_handle(class_name, remote)
        return self.handles[slot]

    def export(self, value: Any) -> tuple[str, Sequence[Any]]:
        """Name a library's object, give a handle for one that is safe, and refuse the rest."""
        if name := offers.library_name(value):
            return "library", name
        if not offers.can_cross(value):
            kind = type(value).__name__
            self.objection = Unsealable(
                f"a value of type {kind} cannot be given to a sealed answer"
            )
            raise self.objection
        return super().export(value)

    def perform(self, name: str, key: int, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Serve a callback."""
        return offers.perform(name, self.exported[key], arguments, keywords)

    def starts_calls(self) -> bool:
        """Whether no callback is being served."""
        return not self.nesting

    def print_theirs(self, printed: Any) -> None:
        """Print it where the tests would have seen it."""
        if printed is None:
            return
        if type(printed) is not tuple or not all(map(_is_printed_text, printed)):
            self.broken(ValueError("its output is malformed"))
        for stream, text in printed:
            try:
                getattr(sys, stream).write(text)
            except ValueError:  # the stream is closed, or cannot encode it
                continue

    def broken(self, error: BaseException) -> NoReturn:
        """End the run as a failure."""
        if not isinstance(error, (MemoryError, RecursionError)):
            error = RuntimeError(f"the tests cannot read what the answer sent: {error}")
        self._abort(error)


def _is_harmless(remote: Remote, name: str, arguments: Sized) -> bool:
    """Whether even an inert object may be asked this. `in` is answered by draining it."""
    if name == "__bool__":
        return bool(remote.traits & handles.MATCH)
    if name == "__call__":  # a `defaultdict` calls its factory
        return not arguments and remote.origin.endswith("()")
    return name in _ALWAYS or name == "__contains__"


def _is_withheld(attribute: str) -> bool:
    """Libraries probe for special names, such as `__array__`, to hand an object control."""
    return attribute.startswith("__") and attribute not in _DUNDER_ATTRIBUTES


def _may_be_none(remote: Remote) -> bool:
    return remote.live or bool(remote.traits & handles.MATCH)


def _is_printed_text(item: Any) -> bool:
    is_pair = type(item) is tuple and tuple(map(type, item)) == (str, str)
    return is_pair and item[0] in ("stdout", "stderr")


def _origin_of_result(origin: str, name: str, arguments: Sequence[Any]) -> str:
    if name == "__call__":
        return origin if origin.endswith("()()()") else f"{origin}()"
    if name == "__getattr__":
        return f".{arguments[0]}"
    if name in _ITEMS:
        return origin if origin.endswith("[]") else f"{origin}[]"
    return origin if name in _COPIES else "operator"
