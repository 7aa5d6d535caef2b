"""Reads text and journals, and writes files so that a kill leaves them whole."""

import codecs
import contextlib
import fcntl
import gzip
import io
import json
import os
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import InputError

MAX_FILE_BYTES = 2 << 30
LOCK_FILE = ".lock"
_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_text(path: Path) -> str:
    return decode_text(read_bytes(path), path)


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
            raise InputError(
                f"another process is writing to {folder}; wait for it, or choose another folder"
            ) from None
        except OSError as error:  # some cluster file systems are mounted without locks
            warnings.warn(
                f"cannot lock {folder} ({error.strerror}); see that nothing else writes there",
                stacklevel=3,
            )
        try:
            yield
        finally:
            with contextlib.suppress(OSError):  # a forked child would otherwise keep it
                fcntl.flock(lock, fcntl.LOCK_UN)


def read_bytes(path: Path) -> bytes:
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
        raise InputError(
            f"{path}: this is a zip archive or a workbook; unpack it, or save it as CSV"
        )
    return data


def decode_text(data: bytes, path: Path) -> str:
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: not valid {error.encoding.upper()}; save the file as UTF-8"
        ) from None
    if "\0" in text[:200]:
        raise InputError(
            f"{path}, line 1: binary data, or UTF-16 without a byte-order mark; save the file as UTF-8"
        )
    return text.replace("\r\n", "\n").replace("\r", "\n")
