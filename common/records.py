"""Reads tables of records as people save them, one record at a time.

Memory follows the largest record and not the file. A record may hold up to `MAX_RECORD_CHARACTERS`.
"""

import csv
import itertools
import json
import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

from .errors import InputError, parsing
from .files import as_text, open_bytes

MAX_RECORD_CHARACTERS = 512 << 20
_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
_DELIMITERS = ",\t;|"
_MAX_TITLE_LINES = 20
_PIECE = 1 << 16


@dataclass(frozen=True)
class Record:
    """One row of a table, and where it stands."""

    row: dict[str, Any]  # as it was given
    where: str  # "tasks.jsonl, line 3", for messages

    @cached_property
    def fields(self) -> dict[str, Any]:
        """The row, whose column names have lost their case and spacing: `Task ID` is `task_id`."""
        fields = {_column(key): value for key, value in self.row.items()}
        if len(fields) != len(self.row):
            names = ", ".join(map(str, self.row))
            raise self.error(f"two fields have the same name but for case or spacing: {names}")
        return fields

    def error(self, cause: str) -> InputError:
        """An error that names this record's place."""
        return InputError(f"{self.where}: {cause}")


def make_record(row: object, where: str) -> Record:
    """The record of a row, which must have named fields."""
    if not isinstance(row, Mapping):
        raise InputError(
            f"{where}: expected an object with named fields, found {type(row).__name__}"
        )
    return Record(dict(row), where)


def read_records(path: Path) -> list[Record]:
    """Read JSONL, JSON, CSV, TSV or Parquet, gzipped or not. The content decides which it is."""
    return list(iter_records(path))


def iter_records(path: Path, known_columns: Collection[str] = ()) -> Iterator[Record]:
    """Like `read_records`. In CSV, `known_columns` help to tell the header from a title."""
    with open_bytes(path) as file:
        if file.read(4) == b"PAR1":
            yield from _parquet_records(file, path)
            return
        with as_text(file, path) as text:
            start = text.read(_PIECE).lstrip()[:1]
            text.seek(0)
            suffixes = {suffix.lower() for suffix in path.suffixes}
            named_json = suffixes & {".json", ".jsonl", ".ndjson"} and ".csv" not in suffixes
            if start in ("{", "[", "") or named_json:
                yield from _JsonReader(text, path).records()
            else:
                yield from _csv_records(text, path, known_columns)


def _column(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice")
    return value


class _JsonReader:
    """Reads JSON values that follow each other, and the items of those that are lists.

    It feeds the standard decoder a piece at a time. ijson would refuse NaN and integers past 64
    bits, which test cases hold, and would silently turn a lone surrogate into `?`.
    """

    def __init__(self, text: IO[str], path: Path) -> None:
        self._text, self._path = text, path
        self._decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
        self._buffer, self._position, self._line = "", 0, 1

    def records(self) -> Iterator[Record]:
        while self._peek():
            if self._skip("["):
                yield from self._items()
            else:
                where = f"{self._path}, line {self._line}"
                yield make_record(self._value(by_lines=True), where)

    def _items(self) -> Iterator[Record]:
        number = 0
        while not self._skip("]"):
            if number and not self._skip(","):
                raise self._error("not valid JSON (Expecting ',' or ']')")
            number += 1
            yield make_record(self._value(by_lines=False), f"{self._path}, item {number}")

    def _skip(self, mark: str) -> bool:
        """Pass over the next character if it is this one, and over the white space around it."""
        if self._peek() != mark:
            return False
        self._advance(self._position + 1)
        self._peek()
        return True

    def _peek(self) -> str:
        """Skip white space, and return the next character. Empty at the end of the file."""
        while True:
            gap = _BETWEEN_VALUES.match(self._buffer, self._position)
            self._advance(gap.end() if gap else self._position)
            if self._position < len(self._buffer) or not self._extend(self._text.read(_PIECE)):
                return self._buffer[self._position : self._position + 1]

    def _value(self, by_lines: bool) -> Any:
        if by_lines and self._buffer.find("\n", self._position) < 0:  # so that JSONL parses once
            self._extend(self._text.readline(MAX_RECORD_CHARACTERS))
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                is_cut = error.pos > len(self._buffer) - 20 or error.msg.startswith("Unterminated")
                held = len(self._buffer) - self._position
                if is_cut and self._extend(self._text.read(max(held, _PIECE))):
                    continue
                # A row of JSONL fails where it starts, even if the parser ran on into the next.
                if not self._buffer.startswith('{"', self._position):
                    self._advance(error.pos)
                raise self._error(f"not valid JSON ({error.msg}, column {error.colno})") from None
            except RecursionError:
                raise self._error("the JSON is nested beyond Python's recursion limit") from None
            except ValueError as error:
                raise self._error(str(error)) from None
            self._advance(end)
            if end > _PIECE:  # let go of a large record's text before the record is used
                self._extend("")
            return value

    def _advance(self, position: int) -> None:
        self._line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _extend(self, more: str) -> bool:
        """Drop what has been read and add `more`, unless little would be freed by dropping."""
        if len(self._buffer) - self._position + len(more) > MAX_RECORD_CHARACTERS:
            limit = MAX_RECORD_CHARACTERS >> 20
            raise self._error(f"a record is longer than the limit of {limit} MiB")
        if more or 2 * self._position > len(self._buffer):
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)

    def _error(self, cause: str) -> InputError:
        return InputError(f"{self._path}, line {self._line}: {cause}")


def _csv_records(text: IO[str], path: Path, known_columns: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(MAX_RECORD_CHARACTERS)
    opening = [text.readline(_PIECE) for _ in range(_MAX_TITLE_LINES)]
    skipped, delimiter = _find_header(opening, known_columns)
    text.seek(0)
    lines = iter(lambda: text.readline(MAX_RECORD_CHARACTERS), "")
    # Spaces after the delimiter are part of a cell, unless the header has them throughout.
    is_spaced = 0 < opening[skipped].count(delimiter) == opening[skipped].count(f"{delimiter} ")
    reader = csv.reader(
        itertools.islice(lines, skipped, None),
        delimiter=delimiter,
        skipinitialspace=is_spaced,
        strict=True,
    )
    header: list[str] = []
    line = skipped + 1
    try:
        for cells in reader:
            where, line = f"{path}, line {line}", skipped + reader.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = [cell.strip() for cell in cells]
                named = [name for name in header if name]
                if len(named) < 2 or len(set(named)) != len(named):
                    raise InputError(
                        f"{where}: expected JSON, or a CSV header with distinct column names"
                    )
            elif len(cells) < len(header) or any(cells[len(header) :]):
                raise InputError(f"{where}: {len(cells)} cells, but the header has {len(header)}")
            else:
                pairs = zip(header, cells, strict=False)
                yield Record({name: cell for name, cell in pairs if name}, where)
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error})") from None


def _find_header(lines: list[str], known_columns: Collection[str]) -> tuple[int, str]:
    """How many lines of title stand above the header, and the delimiter."""
    candidates = []
    delimiters = _DELIMITERS
    for number, line in enumerate(lines):
        if hint := re.fullmatch(r"sep=(.)\n?", line):  # Excel writes and honours this line
            delimiters = hint[1]
            continue
        delimiter = max(delimiters, key=line.count)
        names = {_column(cell.strip().strip('"')) for cell in line.split(delimiter)} - {""}
        if len(names) > 1 and not names.isdisjoint(known_columns):
            return number, delimiter
        if len(names) > 1:
            candidates.append((number, delimiter))
    return candidates[0] if candidates else (0, delimiters[0])


def _parquet_records(file: IO[bytes], path: Path) -> Iterator[Record]:
    import pyarrow
    import pyarrow.parquet

    with parsing(path, "not a readable Parquet file", pyarrow.ArrowException, OSError):
        table = pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        # One row at a time, since the file does not say how large a row is once unpacked.
        for number, batch in enumerate(table.iter_batches(batch_size=1, use_threads=False), 1):
            yield make_record(batch.to_pylist()[0], f"{path}, row {number}")
