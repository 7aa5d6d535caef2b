"""Reads text and journals, and writes files so that a kill leaves them whole."""

import codecs
import contextlib
import fcntl
import gzip
import io
import json
import os
import shutil
import tempfile
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any, cast

from .errors import InputError

MAX_FILE_BYTES = 2 << 30  # of a file that is read whole
# A gzip file may unpack to the larger of these: so many bytes, or so many times its size.
MAX_GZIP_BYTES = 32 << 20
MAX_GZIP_RATIO = 200
LOCK_FILE = ".lock"
_PIECE = 1 << 20
_BOMS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_text(path: Path) -> str:
    """All of a text file, gzipped or not, with `\\n` for each line end."""
    with as_text(io.BytesIO(read_bytes(path)), path) as text:
        return text.read()


def read_journal(path: Path) -> list[dict[str, Any]]:
    """Read a JSONL file that we append to, less a last line that a writer has not finished."""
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
    """Add one row to a JSONL file."""
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def write_text(path: Path, text: str) -> None:
    """Write or replace a file, so that it is either whole or as it was."""
    write_pieces(path, [text])


def write_pieces(path: Path, pieces: Iterable[str]) -> None:
    """Like `write_text`, without holding all the text at once."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("w", encoding="utf-8", errors="backslashreplace") as file:
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_json(path: Path, value: object) -> None:
    """Write or replace a JSON file."""
    write_text(path, json.dumps(value, indent=2) + "\n")


def write_jsonl(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """Write or replace a file with one JSON object a line."""
    write_pieces(path, (json.dumps(row) + "\n" for row in rows))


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
    """All of a file, unpacked if it is gzipped."""
    with open_bytes(path) as file:
        if file.seek(0, os.SEEK_END) > MAX_FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {MAX_FILE_BYTES >> 30} GiB")
        file.seek(0)
        return file.read()


@contextlib.contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """A seekable stream of a file's content, unpacked if it is gzipped."""
    with contextlib.ExitStack() as stack:
        try:
            file: IO[bytes] = stack.enter_context(path.open("rb"))
            if not file.seekable():  # a pipe
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                shutil.copyfileobj(pipe, file)
            if _start_of(file).startswith(b"\x1f\x8b"):
                file = _unpacked(file, path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        if _start_of(file).startswith(b"PK\x03\x04"):
            raise InputError(
                f"{path}: this is a zip archive or a workbook; unpack it, or save it as CSV"
            )
        yield file


@contextlib.contextmanager
def as_text(file: IO[bytes], path: Path) -> Iterator[IO[str]]:
    """The stream as text with `\\n` for each line end: UTF-8, or what a byte-order mark says."""
    start = _start_of(file)
    encoding = next((name for mark, name in _BOMS if start.startswith(mark)), "utf-8-sig")
    if "\0" in start.decode(encoding, errors="replace"):
        raise InputError(
            f"{path}, line 1: binary data, or UTF-16 without a byte-order mark; "
            "save the file as UTF-8"
        )
    text = io.TextIOWrapper(file, encoding)
    try:
        yield text
    except UnicodeDecodeError as error:
        # What could not be decoded is the end of the last piece that was read.
        end = file.tell() - len(error.object) + error.start
        file.seek(0)
        pieces = (file.read(min(_PIECE, end - offset)) for offset in range(0, end, _PIECE))
        line = 1 + sum(piece.count(b"\n") for piece in pieces)
        raise InputError(
            f"{path}, line {line}: not valid {error.encoding.upper()}; save the file as UTF-8"
        ) from None


def _start_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(200)
    file.seek(0)
    return start


def _unpacked(file: IO[bytes], path: Path) -> IO[bytes]:
    """Gzip data is measured first, without keeping any, so that a bomb costs no memory."""
    limit = max(MAX_GZIP_BYTES, MAX_GZIP_RATIO * os.fstat(file.fileno()).st_size)
    unpacked = gzip.GzipFile(fileobj=file, mode="rb")
    try:
        while unpacked.read(_PIECE):
            if unpacked.tell() > limit:
                raise InputError(
                    f"{path}: it unpacks to more than {MAX_GZIP_BYTES >> 20} MiB and "
                    f"{MAX_GZIP_RATIO} times its size, the limit; unpack it first if you trust it"
                )
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path}: the gzip data is damaged or cut short ({error})") from None
    return cast(IO[bytes], unpacked)
