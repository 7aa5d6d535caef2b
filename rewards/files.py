"""Reads tables of records as people save them, and writes files so that a kill leaves them whole."""

import codecs
import contextlib
import csv
import fcntl
import gzip
import io
import json
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..sandbox.errors import InputError

MAX_FILE_BYTES = 2 << 30
LOCK_FILE = ".lock"
_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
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
        raise InputError(f"{where}: expected an object with named fields, found {type(row).__name__}")
    fields = {_column(key): value for key, value in row.items()}
    if len(fields) != len(row):
        raise InputError(f"{where}: two fields have the same name but for case or spacing: {', '.join(map(str, row))}")
    return Record(fields, where)


def read_records(path: Path) -> list[Record]:
    """Read JSONL, JSON, CSV, TSV or Parquet, gzipped or not. The content decides which it is."""
    data = _read_bytes(path)
    if data.startswith(b"PAR1"):
        return _parquet_records(data, path)
    text = _decode(data, path)
    suffixes = {suffix.lower() for suffix in path.suffixes}
    if text.lstrip()[:1] in ("{", "[", "") or (suffixes & {".json", ".jsonl", ".ndjson"} and ".csv" not in suffixes):
        return list(_json_records(text, path))
    return list(_csv_records(text, path))


def read_text(path: Path) -> str:
    return _decode(_read_bytes(path), path)


def read_journal(path: Path) -> list[dict[str, Any]]:
    """Read a JSONL file that we append to. A last line that a kill or a live writer left unfinished is ignored."""
    if not path.exists():
        return []
    rows = []
    for number, line in enumerate(path.read_bytes().split(b"\n")[:-1], 1):
        try:
            if line.strip():
                rows.append(json.loads(line))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: not valid JSON ({error})") from None
    return rows


def append_journal(path: Path, row: Mapping[str, Any]) -> None:
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    write_text(path, "".join(json.dumps(row) + "\n" for row in rows))


@contextlib.contextmanager
def exclusive(folder: Path) -> Iterator[None]:
    """Create the folder, and refuse it while another live process is writing there."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / LOCK_FILE).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"another process is writing to {folder}; wait for it, or choose another folder") from None
        except OSError as error:  # some cluster file systems are mounted without locks
            warnings.warn(f"cannot lock {folder} ({error.strerror}); see that nothing else writes there", stacklevel=3)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # a forked child would otherwise keep it
                fcntl.flock(lock, fcntl.LOCK_UN)


def _column(name: object) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def _read_bytes(path: Path) -> bytes:
    try:
        too_large = path.stat().st_size > MAX_FILE_BYTES
        data = b"" if too_large else path.read_bytes()
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error})") from None
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if too_large or len(data) > MAX_FILE_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB; split it")
    if data.startswith(b"PK\x03\x04"):
        raise InputError(f"{path}: this is a zip archive or a workbook; unpack it, or save it as CSV")
    return data


def _decode(data: bytes, path: Path) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line}: not valid {error.encoding.upper()}; save the file as UTF-8") from None
    if "\0" in text[:200]:
        raise InputError(f"{path}, line 1: binary data, or UTF-16 without a byte-order mark; save the file as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    value = dict(pairs)
    if len(value) != len(pairs):
        keys = [key for key, _ in pairs]
        raise ValueError(f"the key {next(key for key in value if keys.count(key) > 1)!r} appears twice")
    return value


def _json_records(text: str, path: Path) -> Iterator[Record]:
    decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
    line, counted, end = 1, 0, 0
    while (gap := _BETWEEN_VALUES.match(text, end)) and (start := gap.end()) < len(text):
        line, counted = line + text.count("\n", counted, start), start
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as error:
            at = line if text[start + 1 : start + 2] == '"' else error.lineno  # a JSONL row fails where it starts
            raise InputError(f"{path}, line {at}: not valid JSON ({error.msg}, column {error.colno})") from None
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}, line {line}: {error}") from None
        if isinstance(value, list):
            yield from (make_record(row, f"{path}, item {number}") for number, row in enumerate(value, 1))
        else:
            yield make_record(value, f"{path}, line {line}")


def _csv_records(text: str, path: Path) -> Iterator[Record]:
    csv.field_size_limit(MAX_FILE_BYTES - 1)
    first = text.lstrip().partition("\n")[0]
    hint = re.fullmatch(r"sep=(.)", first)  # Excel writes and honours this line
    delimiter = hint[1] if hint else max(_DELIMITERS, key=first.count)
    reader = csv.reader(io.StringIO(text.replace(first, "", 1) if hint else text), delimiter=delimiter, strict=True)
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
                    raise InputError(f"{where}: expected JSON, or a CSV header with distinct column names")
            elif len(cells) < len(header) or any(cells[len(header) :]):
                raise InputError(f"{where}: {len(cells)} cells, but the header has {len(header)}")
            else:
                yield Record({name: cell for name, cell in zip(header, cells, strict=False) if name}, where)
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
