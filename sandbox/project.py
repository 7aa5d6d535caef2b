"""A private copy of a Python project, in which an answer takes the place of one function."""

import base64
import hashlib
import io
import json
import tokenize
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from importlib.util import decode_source

from ..common.errors import InputError


def pack(content: bytes) -> str:
    """A file as a project holds it: compressed, in base64."""
    return base64.b64encode(zlib.compress(content)).decode()


def unpack(packed: str) -> bytes:
    """The file that `pack` was given."""
    return zlib.decompress(base64.b64decode(packed))


def pack_source(text: str) -> str:
    """Pack Python source, in the encoding that it declares."""
    encoding, _ = tokenize.detect_encoding(io.BytesIO(text.encode()).readline)
    return pack(text.encode(encoding))


def unpack_source(packed: str) -> str:
    """Python source as the interpreter reads it, with `\\n` for each line end."""
    return decode_source(unpack(packed))


@dataclass(frozen=True)
class Project:
    """All that a run needs of a project. The body that the answer replaces is not in it."""

    files: dict[str, str] = field(repr=False)  # by path, packed
    roots: tuple[str, ...]  # the folders from which its packages are imported
    packages: tuple[str, ...]  # dotted names, under which no run may find an installed copy
    test_files: tuple[str, ...]  # with their helpers and conftest.py
    options: tuple[str, ...] = ()  # for pytest
    libraries: tuple[str, ...] = ()  # the installed ones that it imports
    tests: dict[str, str] = field(default_factory=dict)  # the file of each test that is to run
    left_out: tuple[str, ...] = ()  # pytest's ids of those tests' parameters that are not to run
    file: str = ""  # where the function is
    module: str = ""  # the name by which that file is imported
    line: int = 0  # the function's first, which may be a decorator's
    # Folders on the host that hold the original. They may move, so the digest leaves them out.
    originals: tuple[str, ...] = field(default=(), compare=False)

    def __post_init__(self) -> None:
        for name in self.packages:
            if not all(map(str.isidentifier, name.split("."))):
                raise InputError(f"the package name {name!r} is not a Python name")

    @cached_property
    def digest(self) -> str:
        """Of all that decides a verdict."""
        digest = hashlib.sha256(json.dumps(self.for_run() | {"files": [*self.files]}).encode())
        for packed in self.files.values():  # each ends itself, being a zlib stream
            digest.update(packed.encode())
        return digest.hexdigest()

    def for_run(self) -> dict[str, object]:
        """The fields that a run is told."""
        names = (name for name in self.__dataclass_fields__ if name != "originals")
        return {name: getattr(self, name) for name in names}
