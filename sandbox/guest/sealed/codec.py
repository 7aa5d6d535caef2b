"""Writes values as a message, and reads a message from a peer that is not trusted.

A message is the JSON `[fields, nodes, dropped]`. None, bool, floats, text and small integers stand
for themselves, and `[i]` for node i. A node is `[tag, key, items]`, with a key only for a mutable
container; `aliases.py` explains keys and `dropped`. The table is flat, so neither side recurses,
and a linked list of any length crosses.

Reading takes time and memory in proportion to the message, within the limits in `kinds.py`,
because an immutable node is used once only. The exceptions are Python's own: keys with equal
hashes, and reducing a huge fraction. Those cost the sender's run its time limit.
"""

import json
from collections.abc import Sequence
from typing import Any

from . import kinds
from .aliases import Alias, Aliases
from .kinds import MAX_BYTES, MAX_DEPTH, MAX_NODES, CodecError, Container, Value

_INLINE = frozenset({type(None), bool, float, str})
_NUMBERS = frozenset({bool, int})
_SMALL = 1 << 256  # a longer integer goes as hexadecimal, which converts in linear time
_UNCHANGED = "same"
_TAKEN = object()
_write_json = json.JSONEncoder(
    ensure_ascii=False, check_circular=False, separators=(",", ":")
).encode
_read_json = json.JSONDecoder().decode


class Codec:
    """One side's encoder and decoder. A subclass says what becomes of all that is not plain."""

    def __init__(self, parity: int) -> None:
        self.aliases = Aliases(parity)
        self.kinds_by_tag = kinds.BY_TAG

    def kind_of(self, value: Any) -> Value | Container | None:
        """How a value crosses whose own class is not plain; None leaves it to `describe`."""
        return kinds.inherited_kind(value)

    def describe(self, value: Any) -> tuple[str, Sequence[Any]]:
        """The tag and parts of an object that is not plain data."""
        raise CodecError(f"a value of type {type(value).__name__} is not plain data")

    def rebuild(self, tag: str, parts: list[Any]) -> Any:
        """The object that the other side's `describe` meant."""
        raise CodecError("a value has an unknown tag")

    def encode(self, fields: Sequence[Any], changed: Sequence[Any] = ()) -> bytes:
        """A message with these fields, which also brings the `changed` containers up to date."""
        writer = _Writer(self)
        written_fields = writer.items(fields)
        writer.items(changed)
        text = _write_json([written_fields, writer.nodes(), self.aliases.dropped])
        message = text.encode(errors="surrogatepass")
        if len(message) > MAX_BYTES:
            raise CodecError(f"the value takes more than {MAX_BYTES >> 20} MiB")
        # Only now, so that a value that cannot be sent leaves both sides in agreement.
        self.aliases.dropped.clear()
        for alias in writer.sent:
            self.aliases.add(alias)
        return message

    def decode(self, message: bytes) -> list[Any]:
        """A message's fields. Whatever the bytes, it fails only with CodecError or MemoryError."""
        if len(message) > MAX_BYTES:
            raise CodecError(f"a message is longer than {MAX_BYTES >> 20} MiB")
        try:
            fields, nodes, dropped = _read_json(message.decode(errors="surrogatepass"))
            for key in dropped:
                self.aliases.forget(key)
            return _Reader(self, nodes).read(fields)
        except (CodecError, MemoryError):
            raise
        except Exception as error:
            raise CodecError(f"a message is malformed ({type(error).__name__})") from error


class _Writer:
    """The table of nodes of one message."""

    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._pending: list[tuple[Any, Value | Container | None]] = []
        self._references: dict[int, list[int]] = {}  # of containers, by their id
        self.sent: list[Alias] = []

    def items(self, values: Sequence[Any]) -> Sequence[Any]:
        """The values as JSON, with references to the nodes that some of them will get."""
        if len(values) > 8:  # most long lists can go as they are
            types = set(map(type, values))
            if types <= _INLINE or (types <= _NUMBERS and max(map(abs, values)) < _SMALL):
                return values
        return [
            value
            if (cls := type(value)) in _INLINE or (cls is int and -_SMALL < value < _SMALL)
            else self._references.get(id(value)) or self._refer(value)
            for value in values
        ]

    def nodes(self) -> list[Any]:
        """Write every node that is referred to, including by the nodes themselves."""
        nodes, aliases = [], self._codec.aliases
        for value, kind in self._pending:  # it grows meanwhile
            if kind is None:
                tag, parts = self._codec.describe(value)
                nodes.append((tag, 0, self.items(parts)))
            elif isinstance(kind, Value):
                nodes.append((kind.tag, 0, self.items(kind.parts(value))))
            elif (alias := aliases.by_id.get(id(value))) and not alias.has_changed():
                nodes.append((_UNCHANGED, alias.key, ()))
            else:
                key, contents = alias.key if alias else aliases.new_key(), kind.contents(value)
                self.sent.append(Alias(key, value, kind, contents))
                nodes.append((kind.tag, key, self.items(contents)))
        return nodes

    def _refer(self, value: Any) -> list[int]:
        if len(self._pending) == MAX_NODES:
            raise CodecError(f"the value has more than {MAX_NODES} parts")
        reference = [len(self._pending)]
        alias = self._codec.aliases.by_id.get(id(value))
        kind = alias.kind if alias else kinds.exact_kind(type(value)) or self._codec.kind_of(value)
        self._pending.append((value, kind))
        if isinstance(kind, Container):
            self._references[id(value)] = reference
        return reference


class _Reader:
    """Builds the values of one message: empty containers, then immutable values, then contents."""

    def __init__(self, codec: Codec, nodes: list[Any]) -> None:
        if type(nodes) is not list or len(nodes) > MAX_NODES:
            raise CodecError(f"a message must have a list of at most {MAX_NODES} parts")
        self._codec, self._nodes = codec, nodes
        self._values: list[Any] = [_TAKEN] * len(nodes)
        self._depths = [0] * len(nodes)  # 0 for a container
        self._deepest = 0  # among the items last resolved

    def read(self, fields: Any) -> list[Any]:
        """Build every node, and return the fields."""
        to_build, to_fill = [], []
        for index, (tag, key, items) in enumerate(self._nodes):
            if not key:
                to_build.append(index)
                continue
            alias = self._alias(tag, key, items)
            self._values[index] = alias.container
            if tag != _UNCHANGED:
                to_fill.append((alias, items))
        for index in reversed(to_build):  # a value's parts come after it
            self._build(index)
        for alias, items in reversed(to_fill):
            alias.kind.fill(alias.container, self._resolve(items))
            alias.known = alias.kind.contents(alias.container)
        return self._resolve(fields)

    def _alias(self, tag: str, key: int, items: list[Any]) -> Alias:
        """The container with this key: one that has crossed before, or a new and empty one."""
        aliases = self._codec.aliases
        if alias := aliases.by_key.get(key):
            if tag not in (_UNCHANGED, alias.kind.tag):
                raise CodecError("a container has changed its type")
            return alias
        kind = self._codec.kinds_by_tag.get(tag)
        if not isinstance(kind, Container) or type(key) is not int or key % 2 == aliases.parity:
            raise CodecError("a container has an unknown tag or key")
        aliases.add(alias := Alias(key, kind.create(items), kind, []))
        return alias

    def _build(self, index: int) -> None:
        tag, _, items = self._nodes[index]
        parts, kind = self._resolve(items), self._codec.kinds_by_tag.get(tag)
        if self._deepest == MAX_DEPTH:
            raise CodecError(f"immutable values are nested more than {MAX_DEPTH} deep")
        self._depths[index] = self._deepest + 1
        is_plain = isinstance(kind, Value)
        self._values[index] = kind.build(*parts) if is_plain else self._codec.rebuild(tag, parts)

    def _resolve(self, items: Any) -> list[Any]:
        self._deepest = 0
        types = set(map(type, items))
        if type(items) is not list or dict in types:
            raise CodecError("a value's parts are malformed")
        if list not in types:
            return items
        return [self._take(*item) if type(item) is list else item for item in items]

    def _take(self, index: int) -> Any:
        value = self._values[index]
        if value is _TAKEN:
            raise CodecError("an immutable value is used twice, or before it is built")
        if depth := self._depths[index]:
            self._values[index] = _TAKEN
            self._deepest = max(self._deepest, depth)
        return value
