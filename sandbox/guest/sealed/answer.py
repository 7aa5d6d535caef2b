"""The process that runs the solution, and does what the judge asks of it.

The solution can change anything here, so nothing that makes a verdict safe is in this file.
"""

import contextlib
import functools
import importlib
import os
import re
import sys
import types
from collections.abc import Sequence
from typing import Any, NoReturn

from .. import loading
from ..failures import Sources, Tampering
from ..printing import MAX_PRINTED, Echo
from ..wildcards import Wildcards
from . import handles, kinds, raising
from .handles import Handle, Remote, remote_of
from .kinds import Container, Value
from .link import Link
from .peer import RAISE, Peer

_MAX_PRINTED = 8 << 20  # characters, between two messages
_MAX_ECHOED = 3 * MAX_PRINTED  # of those; each piece counts for one more than it has
_PUBLIC_DUNDERS = ("__name__", "__qualname__", "__doc__", "__dict__")


class Answer(Peer):
    """Serves the judge's requests until the judge is gone."""

    def __init__(self, descriptor: int, pipe: int) -> None:
        super().__init__(Link(descriptor, exit_code=1), parity=1)
        self._namespace: dict[str, Any] = {}
        self._printed: list[tuple[str, list[str]]] = []
        self._printed_length = 0
        self._pipe = pipe
        self._echo: Echo | None = None  # for feedback, which must outlast a crash or a timeout
        self._keep_objects: bool | None = False  # see `Policy.expects_object`

    def run(self) -> NoReturn:
        """Say that the process is confined and ready, and then serve."""
        # What is printed is kept for the judge, whose tests may be capturing it.
        sys.stdout = loading.Sink(1, functools.partial(self._keep_printed, "stdout"))
        sys.stderr = loading.Sink(2, functools.partial(self._keep_printed, "stderr"))
        reply = b""
        while True:
            with self.turn:  # which the solution's threads take for their callbacks
                self.link.send(reply)
                request = self.receive()
            reply = self.serve(request, outermost=True)

    def serve(self, request: list[Any], outermost: bool) -> bytes:
        """Serve a request, which says whether its result is an object in the reference's hands."""
        before, self._keep_objects = self._keep_objects, request[2]
        try:
            return super().serve(request, outermost)
        finally:
            self._keep_objects = before

    def perform(self, name: str, key: int, arguments: list[Any], keywords: dict[str, Any]) -> Any:
        """Load the solution, look up its names, or operate on one of its objects."""
        if name == "load":
            return self._load(**keywords)
        if name == "names":
            return self._look_up(*arguments)
        target = self.exported[key]
        if name == "guard":
            return _guard(arguments[0].split(), [target, *arguments[1:]])
        if name == "plain":
            return _as_base_type(target)
        return handles.perform(name, target, arguments, keywords)

    def _load(self, given: Sequence[str], imports: Sequence[str], seed: int, **job: Any) -> Any:
        """Run the solution. Returns its names, and those of them that `import *` takes."""
        sources = Sources({**job, "source": ""})
        self._echo = Echo(self._pipe) if job["show_output"] else None
        loading.seed(seed)
        code = sources.compile_solution()
        self._namespace = namespace = vars(loading.solution_module(job["module"], sources.solution))
        exec(code, namespace)
        for statement in imports:  # in one file with the tests, the solution would have them too
            with contextlib.suppress(Exception):
                exec(statement, imported := {})
                namespace.update(imported | namespace)
        classes = {name: namespace.get(name) for name in given}
        self.share_classes({name: cls for name, cls in classes.items() if isinstance(cls, type)})
        public = namespace.get("__all__", [name for name in namespace if name[:1] != "_"])
        return " ".join(namespace), " ".join(public)

    def _look_up(self, *names: str) -> tuple[Any, ...]:
        return tuple(self._namespace[name] for name in names)

    def _keep_printed(self, stream: str, data: bytes) -> None:
        """Add to what the next message takes to the judge."""
        if self._printed_length < _MAX_PRINTED:
            try:
                text = data.decode(errors="surrogatepass")
            except UnicodeDecodeError:
                text = data.decode(errors="replace")
            if self._echo and self._printed_length < _MAX_ECHOED:
                self._echo(text)
            self._printed_length += len(text) + 1
            if not self._printed or self._printed[-1][0] != stream:
                self._printed.append((stream, []))
            self._printed[-1][1].append(text[:_MAX_PRINTED])

    def printed(self) -> Any:
        """Pairs of a stream's name and its text, in the order of printing."""
        with contextlib.suppress(Exception):  # the solution may have its own, buffered stream
            sys.stdout.flush()
        if not self._printed:
            return None
        pieces, self._printed, self._printed_length = self._printed, [], 0
        return tuple((stream, "".join(texts)) for stream, texts in pieces)

    def operate(
        self, handle: Handle, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Ask the judge, except for private attributes, which stay on the handle."""
        remote = remote_of(handle)
        is_attribute = name in ("__getattr__", "__setattr__", "__delattr__")
        if is_attribute and arguments[0].startswith("_") and arguments[0] not in _PUBLIC_DUNDERS:
            return _private_attribute(remote, name, *arguments)
        if name in ("__eq__", "__ne__") and not remote.offers("__eq__"):
            return NotImplemented
        return self.request(name, remote.key, arguments, keywords)

    def kind_of(self, value: Any) -> Value | Container | None:
        """Where the reference gives an object, a class of the solution's keeps its methods."""
        kind, cls = super().kind_of(value), type(value)
        if kind is None or kind.tag.startswith("record") or raising.is_library(cls):
            return kind
        keep = id(cls) in self.exported if self._keep_objects is None else self._keep_objects
        return None if keep else kind

    def traits_of(self, value: Any) -> int:
        """Also what lets an honest object be taken for the plain data that it stands for."""
        traits = super().traits_of(value) | (handles.MATCH if isinstance(value, re.Match) else 0)
        return traits | (handles.PLAIN_BASE if kinds.inherited_kind(value) else 0)

    def rebuild(self, tag: str, parts: list[Any]) -> Any:
        """The judge may also name a library's module, class or function."""
        if tag != "library":
            return super().rebuild(tag, parts)
        module, *path = parts
        return functools.reduce(getattr, path, importlib.import_module(module))

    def unsendable(self, error: BaseException, reply: list[Any]) -> list[Any]:
        """Running out of memory stays what it is."""
        if isinstance(error, MemoryError):
            return [MemoryError(), ()]
        replacement, places = super().unsendable(error, reply)
        return [replacement, reply[2] if reply[0] == RAISE else places]

    def broken(self, error: BaseException) -> NoReturn:
        """The judge reports how this process ended."""
        os._exit(1)


def _guard(class_names: list[str], operands: list[Any]) -> None:
    wildcards = Wildcards(is_asked_for=lambda cls: cls.__name__ in class_names)
    if objection := wildcards.objection("compare", operands):
        raise Tampering(objection)


def _as_base_type(value: Any) -> Any:
    """A copy of an instance of a subclass of plain data, as plain data."""
    kind = kinds.inherited_kind(value)
    if isinstance(kind, Container):
        contents = kind.contents(value)
        kind.fill(copy := kind.create(contents), contents)
        return copy
    return kind.build(*kind.parts(value)) if kind else None


def _private_attribute(remote: Remote, operation: str, *arguments: Any) -> Any:
    holder = types.SimpleNamespace(**remote.private)
    if operation == "__getattr__" and arguments[0] not in remote.private:
        raise AttributeError(f"the tests' objects do not offer {arguments[0]!r}")
    result = handles.UNIVERSAL[operation](holder, *arguments)
    remote.private = vars(holder)
    return result
