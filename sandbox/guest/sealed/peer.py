"""What the judge and the answer have in common: requests and replies.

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
from .handles import Handle, remote_of
from .kinds import CodecError
from .link import Link
from .objects import ObjectCodec

__tracebackhide__ = True  # or pytest would read this file for each failure
RETURN, RAISE = "return", "raise"
MAX_NESTING = 400  # callbacks inside callbacks
_FRAMES_A_CALL = 14  # of ours, which must not count against a recursive callback


class Peer(ObjectCodec):
    """One side of a sealed run."""

    def __init__(self, link: Link, parity: int) -> None:
        super().__init__(parity)
        self.link = link
        self.turn = threading.RLock()
        self.nesting = 0  # requests of the other side's that are being served
        self._decoding = False
        self.origin = ""  # of the objects in the message that is being read

    def printed(self) -> Any:
        """What this side has printed since its last message, for the other side to print."""

    def print_theirs(self, printed: Any) -> None:
        """Take what the other side has printed."""

    def operate(
        self, handle: Handle, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Do to the other side's object what was done to its handle, as far as this side may."""
        raise NotImplementedError

    def perform(self, name: str, key: int, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Serve one of the other side's requests."""
        raise NotImplementedError

    def broken(self, error: BaseException) -> NoReturn:
        """End the process, since the two sides no longer agree on what has crossed."""
        raise NotImplementedError

    def request(
        self,
        name: str,
        key: int,
        arguments: Sequence[Any] = (),
        keywords: dict[str, Any] | None = None,
        origin: str = "",
        keep_objects: bool | None = False,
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
        keep_objects: bool | None = False,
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
        self.origin, self._decoding = origin, True
        try:
            printed, *fields = self.decode(self.link.receive())
            if type(fields[0]) is not str:
                raise CodecError("a message names no operation")
        except BaseException as error:
            self.broken(error)
        finally:
            self._decoding = False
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

    def on_handle(
        self, handle: Handle, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Wait for this thread's turn, and `operate`."""
        with self.turn:
            if not self._decoding:
                return self.operate(handle, name, arguments, keywords)
        # A set or dict that is being filled hashes and compares its keys, but cannot ask.
        if name == "__hash__":
            return remote_of(handle).hash
        if name == "__eq__":
            return arguments[0] is handle
        raise CodecError("an object stands where plain data must")
