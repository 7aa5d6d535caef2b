"""Reads tables of records as people save them."""

import csv
import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import MAX_FILE_BYTES, decode_text, read_bytes

_BETWEEN_VALUES = re.compile(r"[\s\ufeff]*")
_DELIMITERS = ",\t;|"


@dataclass(frozen=True)
class Record:
    fields: dict[str, Any]
    where: str  # "tasks.jsonl, line 3", for messages

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.where}: {cause}")


def make_record(row: object, where: str) -> Record:
    """Column names lose their case and spacing: `Task ID` is `task_id`."""
    if not isinstance(row, Mapping):
        raise InputError(
            f"{where}: expected an object with named fields, found {type(row).__name__}"
        )
    fields = {_column(key): value for key, value in row.items()}
    if len(fields) != len(row):
        raise InputError(
            f"{where}: two fields have the same name but for case or spacing: {', '.join(map(str, row))}"
        )
    return Record(fields, where)


def read_records(path: Path) -> list[Record]:
    """Read JSONL, JSON, CSV, TSV or Parquet, gzipped or not. The content decides which it is."""
    data = read_bytes(path)
    if data.startswith(b"PAR1"):
        return _parquet_records(data, path)
    text = decode_text(data, path)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if text.lstrip()[:1] in ("{", "[", "") or (
        suffixes & {".json", ".jsonl", ".ndjson"} and ".csv" not in suffixes
    ):
        return list(_json_records(text, path))
    return list(_csv_records(text, path))


def _column(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(
            f"the key {next(key for key in value if keys.count(key) > 1)!r} appears twice"
        )
    return value


def _json_records(text: str, path: Path) -> Iterator[Record]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = (
                line if text[start + 1 : start + 2] == '"' else error.lineno
            )  # a JSONL row fails where it starts
            raise InputError(
                f"{path}, line {at}: not valid JSON ({error.msg}, column {error.colno})"
            ) from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if isinstance(value, list):
            yield from (
                make_record(row, f"{path}, item {number}") for number, row in enumerate(value, 1)
            )
        else:
            yield make_record(value, f"{path}, line {line}")


def _csv_records(text: str, path: Path) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    first = text.lstrip().partition("\n")[0]
    hint = re.fullmatch(r"sep=(.)", first)  # Excel writes and honours this line
    delimiter = hint[1] if hint else max(_DELIMITERS, key=first.count)
    reader = csv.reader(
        io.StringIO(text.replace(first, "", 1) if hint else text), delimiter=delimiter, strict=True
    )
    header: list[str] = []
    line = 1
    try:
        for cells in reader:
            where, line = f"{path}, line {line}", reader.line_num + 1
            if not any(cell.strip() for cell in cells):
                continue
            if not header:
                header = [_column(cell) for cell in cells]
                named = [name for name in header if name]
                if len(named) < 2 or len(set(named)) != len(named):
                    raise InputError(
                        f"{where}: expected JSON, or a CSV header with distinct column names"
                    )
            elif len(cells) < len(header) or any(cells[len(header) :]):
                raise InputError(f"{where}: {len(cells)} cells, but the header has {len(header)}")
            else:
                yield Record(
                    {name: cell for name, cell in zip(header, cells, strict=False) if name}, where
                )
    except csv.Error as error:
        raise InputError(f"{path}, line {line}: not valid CSV ({error})") from None


def _parquet_records(data: bytes, path: Path) -> list[Record]:
    import pyarrow
    import pyarrow.parquet

    try:
        rows = pyarrow.parquet.ParquetFile(pyarrow.BufferReader(data)).read().to_pylist()
    except (pyarrow.ArrowException, OSError) as error:
        raise InputError(f"{path}: not a readable Parquet file ({error})") from None
    return [make_record(row, f"{path}, row {number}") for number, row in enumerate(rows, 1)]
