"""What the judge and the answer have in common: requests, replies, and objects that are not plain.

The two take turns. A request is answered by a reply, or first by a request the other way, which is
a callback. A message's fields are:

    printed, "return", value
    printed, "raise", exception, its places in the solution
    printed, operation, key of the object, keep objects, names of keywords, *arguments
"""

import contextlib
import sys
import threading
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import failures
from . import handles, kinds, raising
from .codec import Codec
from .handles import Handle, Remote, remote_of
from .kinds import CodecError, Container, Value
from .link import Link

__tracebackhide__ = True  # or pytest would read this file for each failure
RETURN, RAISE = "return", "raise"
MAX_NESTING = 400  # callbacks inside callbacks
_FRAMES_A_CALL = 8  # of ours, which must not count against a recursive callback


class Peer(Codec):
    """One side of a sealed run."""

    def __init__(self, link: Link, parity: int) -> None:
        super().__init__(parity)
        self.link = link
        self.turn = threading.RLock()
        self.nesting = 0  # requests of the other side's that are being served
        self.decoding = False
        self.origin = ""  # of the objects in the message that is being read
        self.given: dict[str, type] = {}  # the prompt's classes, which both sides have
        self.records: dict[str, Container] = {}  # those of them that cross as their attributes
        self.exported: dict[int, Any] = {}  # our objects that the other side has handles for
        self.handles: dict[Any, Handle] = {}
        self._traits: dict[type, int] = {}
        # Exceptions and their classes are copied, but come home as themselves.
        self._originals: dict[int, Any] = {}
        self._copies: dict[int, Any] = {}
        self._keys_of_copies: dict[int, int] = {}

    def printed(self) -> Any:
        """What this side has printed since its last message, for the other side to print."""

    def print_theirs(self, printed: Any) -> None:
        """Take what the other side has printed."""

    def operate(
        self, handle: Handle, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Do to the other side's object what was done to its handle."""
        raise NotImplementedError

    def perform(self, name: str, key: int, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Serve one of the other side's requests."""
        raise NotImplementedError

    def adopt(self, class_name: str, remote: Remote) -> Handle:
        """The handle for an object that has arrived. The same object gets the same handle."""
        if remote.key not in self.handles:
            self.handles[remote.key] = handles.make_handle(class_name, remote)
        return self.handles[remote.key]

    def broken(self, error: BaseException) -> NoReturn:
        """End the process, since the two sides no longer agree on what has crossed."""
        raise NotImplementedError

    def share_classes(self, classes: dict[str, type]) -> None:
        """Name the classes of the prompt, as this side has them."""
        self.given = classes
        self.records = {
            name: kinds.record_kind(cls)
            for name, cls in classes.items()
            if cls.__new__ is object.__new__
        }
        self.kinds_by_tag = kinds.BY_TAG | {kind.tag: kind for kind in self.records.values()}

    def request(
        self,
        name: str,
        key: int,
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
        origin: str = "",
        keep_objects: bool = False,
    ) -> Any:
        """Have the other side do something, and return or raise what came of it."""
        with self.turn:
            self.send_request(name, key, arguments, keywords or {}, keep_objects)
            return self.await_reply(origin)

    def send_request(
        self,
        name: str,
        key: int,
        arguments: Sequence[Any],
        keywords: dict[str, Any],
        keep_objects: bool = False,
    ) -> None:
        """The first half of `request`."""
        changed = self.aliases.changed(everything=False, trim=self.starts_calls())
        fields = [name, key, keep_objects, tuple(keywords) or None, *arguments, *keywords.values()]
        self.link.send(self.encode([self.printed(), *fields], changed))

    def starts_calls(self) -> bool:
        """Whether a request made now would be inside no other."""
        return False

    def await_reply(self, origin: str = "") -> Any:
        """The second half of `request`. It serves callbacks meanwhile."""
        while True:
            fields = self.receive(origin)
            if fields[0] == RETURN and len(fields) == 2:
                return fields[1]
            if fields[0] == RAISE and len(fields) == 3 and isinstance(fields[1], BaseException):
                failures.raise_from_afar(fields[1], fields[2])
            self.link.send(self.serve(fields, outermost=False))

    def receive(self, origin: str = "") -> list[Any]:
        """The next message's fields, without what was printed."""
        self.origin, self.decoding = origin, True
        try:
            printed, *fields = self.decode(self.link.receive())
            if type(fields[0]) is not str:
                raise CodecError("a message names no operation")
        except BaseException as error:
            self.broken(error)
        finally:
            self.decoding = False
        self.print_theirs(printed)
        return fields

    def serve(self, request: list[Any], outermost: bool) -> bytes:
        """Carry out a request, and return the reply. It empties `request`, to let its values go."""
        try:
            reply = [RETURN, self._carry_out(request)]
        except BaseException as error:
            reply = [RAISE, error, tuple(failures.places_in_solution(error))]
            if outermost:  # the exception is kept, and its frames may hold all the memory there is
                error.__traceback__ = None
        request.clear()
        printed = self.printed()
        try:
            return self.encode([printed, *reply], self.aliases.changed(everything=outermost))
        except BaseException as error:
            return self.encode([printed, RAISE, *self.unsendable(error, reply)])

    def unsendable(self, error: BaseException, reply: list[Any]) -> list[Any]:
        """The exception and places to send in place of a reply that could not be encoded."""
        return [RuntimeError(f"the result cannot be passed on: {error}"), ()]

    def _carry_out(self, request: list[Any]) -> Any:
        name, key, _, names, *arguments = request
        positional = len(arguments) - len(names or ())
        keywords = dict(zip(names, arguments[positional:], strict=True)) if names else {}
        if self.nesting == MAX_NESTING:
            raise RecursionError("maximum recursion depth exceeded")
        room = _FRAMES_A_CALL if self.nesting else 0
        self.nesting += 1
        sys.setrecursionlimit(sys.getrecursionlimit() + room)
        try:
            return self.perform(name, key, arguments[:positional], keywords)
        finally:
            self.nesting -= 1
            with contextlib.suppress(RecursionError):
                sys.setrecursionlimit(sys.getrecursionlimit() - room)

    def operate_while_decoding(self, handle: Handle, name: str, arguments: tuple[Any, ...]) -> Any:
        """A set or dict that is being filled hashes and compares its keys, but cannot ask."""
        if name == "__hash__":
            return remote_of(handle).hash
        if name == "__eq__":
            return arguments[0] is handle
        raise CodecError("an object stands where plain data must")

    def kind_of(self, value: Any) -> Value | Container | None:
        """The prompt's classes cross as records, and what has a handle stays one."""
        if id(value) in self.exported or isinstance(value, (Handle, BaseException)):
            return None
        if self.records and not raising.is_library(cls := type(value)):
            for base in cls.__mro__:
                if base.__name__ in self.records:
                    return self.records[base.__name__]
        return kinds.inherited_kind(value)

    def describe(self, value: Any) -> tuple[str, Sequence[Any]]:
        """A handle or copy going home, an exception or its class, a plain type, or a new handle."""
        key = id(value)
        if isinstance(value, Handle):
            return "yours", [remote_of(value).key]
        if key in self._keys_of_copies:
            return "your original", [self._keys_of_copies[key]]
        if isinstance(value, BaseException):
            self._originals[key] = value
            return "error", [key, *raising.error_parts(value)]
        if isinstance(value, type) and issubclass(value, BaseException):
            self._originals[key] = value
            return "error class", [key, *raising.class_parts(value)]
        if isinstance(value, type) and kinds.PLAIN_TYPES.get(value.__name__) is value:
            return "type", [value.__name__]
        return self.export(value)

    def export(self, value: Any) -> tuple[str, Sequence[Any]]:
        """Keep an object for the rest of the run, and describe it for a handle."""
        cls, hash_value = type(value), id(value)
        if cls not in self._traits:
            self._traits[cls] = self.traits_of(value)
        if not raising.is_library(cls):
            with contextlib.suppress(Exception):
                hash_value = hash(value)
        self.exported[id(value)] = value
        return "handle", [id(value), cls.__name__, self._traits[cls], hash_value]

    def traits_of(self, value: Any) -> int:
        """What the handles for objects of this one's class can do."""
        return handles.traits_of(type(value))

    def rebuild(self, tag: str, parts: list[Any]) -> Any:
        """The other half of `describe`."""
        if tag == "handle":
            key, class_name, traits, hash_value = parts
            if {type(key), type(traits), type(hash_value)} != {int}:
                raise CodecError("a handle is malformed")
            return self.adopt(class_name, Remote(self.operate, key, traits, hash_value))
        if tag in ("error", "error class"):
            return self._copy(tag, *parts)
        tables = {"yours": self.exported, "your original": self._originals}
        (key,) = parts
        return (tables | {"type": kinds.PLAIN_TYPES})[tag][key]

    def _copy(self, tag: str, key: int, *parts: Any) -> Any:
        if tag == "error":
            copy = raising.build_error(*parts)
        elif key in self._copies:
            return self._copies[key]
        elif not parts[0] and issubclass(self.given.get(parts[1], object), BaseException):
            return self.given[parts[1]]
        elif raising.is_library(copy := raising.build_class(*parts)) and parts[0]:
            return copy
        self._copies[key], self._keys_of_copies[id(copy)] = copy, key
        return copy
