"""How all that is not plain data crosses, the same in both directions.

Most objects stay where they are, and the other side gets a handle. Exceptions are copied, and so
are instances of the classes that the prompt gives, since both sides have those.
"""

import contextlib
import enum
from collections.abc import Sequence
from typing import Any

from . import handles, kinds, raising
from .codec import Codec
from .handles import Handle, Remote, remote_of
from .kinds import CodecError, Container, Value


class ObjectCodec(Codec):
    """A codec for any value, which remembers the objects that have crossed."""

    def __init__(self, parity: int) -> None:
        super().__init__(parity)
        self.given: dict[str, Any] = {}  # the prompt's classes, which both sides have
        self.records: dict[str, Container] = {}  # those of them that cross as their attributes
        self.exported: dict[int, Any] = {}  # our objects that the other side has handles for
        self.handles: dict[Any, Handle] = {}
        self._traits: dict[type, int] = {}
        # Exceptions and their classes are copied, but come home as themselves.
        self._originals: dict[int, Any] = {}
        self._mirrors: dict[int, type] = {}
        self._copies: dict[int, tuple[int, Any]] = {}  # by id: the original's key, and the copy

    def on_handle(
        self, handle: Handle, name: str, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        """Called for each special method that is used on one of this side's handles."""
        raise NotImplementedError

    def adopt(self, class_name: str, remote: Remote) -> Handle:
        """The handle for an object that has arrived. The same object gets the same handle."""
        if remote.key not in self.handles:
            self.handles[remote.key] = handles.make_handle(class_name, remote)
        return self.handles[remote.key]

    def share_classes(self, classes: dict[str, type]) -> None:
        """Name the classes of the prompt, as this side has them."""
        self.given = classes
        self.records = {
            name: kinds.record_kind(cls)
            for name, cls in classes.items()
            if cls.__new__ is object.__new__
        }
        self.kinds_by_tag = kinds.BY_TAG | {kind.tag: kind for kind in self.records.values()}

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
        if key in self._copies:
            return "your original", self._copies[key][:1]
        if isinstance(value, enum.Enum) and type(value).__name__ in self.given:
            return "member", [type(value).__name__, value.name]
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
            return self.adopt(class_name, Remote(self.on_handle, key, traits, hash_value))
        if tag == "member":
            return self.given[parts[0]].__members__[parts[1]]
        if tag == "error":
            return self._note_copy(parts[0], raising.build_error(*parts[1:]))
        if tag == "error class":
            return self._error_class(*parts)
        tables = {"yours": self.exported, "your original": self._originals}
        (key,) = parts
        return (tables | {"type": kinds.PLAIN_TYPES})[tag][key]

    def _error_class(self, key: int, module: str, name: str, *bases: Any) -> type:
        if not module and issubclass(self.given.get(name, object), BaseException):
            return self.given[name]
        if found := raising.library_class(module, name):
            return found
        if key not in self._mirrors:
            self._mirrors[key] = self._note_copy(key, raising.mirror_class(name, bases))
        return self._mirrors[key]

    def _note_copy(self, key: int, copy: Any) -> Any:
        self._copies[id(copy)] = key, copy
        return copy
