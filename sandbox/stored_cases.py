"""A program's cases, and a way to keep large ones on disk until they run.

They go into a temporary file that has no name, so that no sandboxed process can open it, and that
vanishes with the last case that refers to it.
"""

import contextlib
import functools
import marshal
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Any

from ..common.cache import cache_folder
from ..common.errors import InputError

_SMALL_SUITE = 4 << 10  # characters; up to here, a suite's cases stay in memory
_BLOCK = 64 << 10  # small cases are written together, up to this many characters


@dataclass(frozen=True, eq=False)
class Case:
    """One input of a program, with the output that is expected for it."""

    name: str
    input: str  # standard input, or a JSON list of arguments
    output: str  # standard output, or the returned value as JSON

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Case) and self._values() == other._values()

    def __hash__(self) -> int:
        return hash(self._values())

    def __reduce__(self) -> tuple[Any, ...]:
        return Case, self._values()  # a copy holds its own text

    def _values(self) -> tuple[str, str, str]:
        return self.name, self.input, self.output


class CaseStore:
    """Holds the cases of one set of tasks. One thread adds them; any number may read."""

    def add(self, cases: Sequence[Case]) -> tuple[Case, ...]:
        """Equal cases, which take next to no memory."""
        if sum(len(case.input) + len(case.output) for case in cases) <= _SMALL_SUITE:
            return tuple(cases)
        stored = []
        for group in _groups(cases):
            block = self._write(marshal.dumps([(case.input, case.output) for case in group]))
            stored += [_StoredCase(case.name, block, index) for index, case in enumerate(group)]
        return tuple(stored)

    @functools.cached_property
    def file(self) -> IO[bytes]:
        """In the cache if that can be written, since /tmp is often held in memory."""
        with contextlib.suppress(OSError):
            cache_folder().mkdir(parents=True, exist_ok=True)
        folder = cache_folder() if os.access(cache_folder(), os.W_OK) else None
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def _write(self, data: bytes) -> "_Block":
        packed = _codec().compress(data, asbytes=True)
        try:
            block = _Block(self, self.file.tell(), len(packed), len(data))
            self.file.write(packed)
            self.file.flush()
        except OSError as error:
            raise InputError(
                f"cannot keep the tests on disk ({error.strerror}); make room in {cache_folder()}"
            ) from None
        return block


@dataclass(frozen=True, slots=True)
class _Block:
    store: CaseStore
    offset: int
    length: int
    unpacked_length: int

    def texts(self) -> list[tuple[str, str]]:
        packed = os.pread(self.store.file.fileno(), self.length, self.offset)
        return marshal.loads(_codec().decompress(packed, self.unpacked_length))


class _StoredCase(Case):
    """A case whose texts are read from its store each time that they are asked for."""

    def __init__(self, name: str, block: _Block, index: int) -> None:
        for attribute, value in (("name", name), ("_block", block), ("_index", index)):
            object.__setattr__(self, attribute, value)

    _block: _Block
    _index: int

    @property
    def input(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._texts()[0]

    @property
    def output(self) -> str:  # pyright: ignore[reportIncompatibleVariableOverride]
        return self._texts()[1]

    def _texts(self) -> tuple[str, str]:
        is_small = self._block.unpacked_length <= 8 * _BLOCK
        return (_recent_texts if is_small else _Block.texts)(self._block)[self._index]


_recent_texts = functools.lru_cache(maxsize=32)(_Block.texts)


def _groups(cases: Sequence[Case]) -> Iterator[list[Case]]:
    group: list[Case] = []
    size = 0
    for case in cases:
        case_size = len(case.input) + len(case.output)
        if group and size + case_size > _BLOCK:
            yield group
            group, size = [], 0
        group.append(case)
        size += case_size
    yield group


def _codec() -> Any:
    import pyarrow  # its zstd is several times as fast as zlib

    return pyarrow.Codec("zstd")
