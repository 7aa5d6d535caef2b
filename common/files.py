"""Reads text and journals, and writes files so that a kill leaves them whole."""

import contextlib
import errno
import fcntl
import gzip
import io
import json
import lzma
import os
import shutil
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

from .errors import InputError, MurphyError, WriteError, parsing

MAX_FILE_BYTES = 2 << 30  # of a file that is read whole
# A gzip or xz file may unpack to the larger of these: so many bytes, or so many times its size.
MAX_GZIP_BYTES = 32 << 20
MAX_GZIP_RATIO = 200
LOCK_FILE = ".lock"
_LEASE_SECONDS = 60.0
_PIECE = 1 << 20
_GZIP_LEVEL = 6  # zlib's own default, which is much faster than gzip's
_PACKERS = {b"\x1f\x8b": gzip, b"\xfd7": lzma}  # by the first two bytes of their files
DAMAGED = (EOFError, zlib.error, gzip.BadGzipFile, lzma.LZMAError)  # what unpacking may raise
_NO_ROOM = {
    errno.ENOSPC: "Free some space there",
    errno.EDQUOT: "Free some of your quota there",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f)",
}
_TORCH_WRITE_FAILURES = ("file write failed", "unexpected pos", "iostream error")


def read_text(path: Path) -> str:
    """All of a text file, gzipped or not, with `\\n` for each line end."""
    with as_text(io.BytesIO(read_bytes(path)), path) as text:
        return text.read()


def read_journal(path: Path) -> list[dict[str, Any]]:
    """Read a JSONL file that we append to, less a last line that a writer has not finished.

    It may have been packed since, as NAME.gz or NAME.xz.
    """
    names = (Path(f"{path}{suffix}") for suffix in ("", ".gz", ".xz"))
    path = next((name for name in names if name.exists()), path)
    if not path.exists():
        return []
    rows = []
    for number, line in enumerate(read_bytes(path).split(b"\n")[:-1], 1):
        try:
            if line.strip():
                rows.append(json.loads(line))
        except ValueError as error:
            raise InputError(f"{path}, line {number}: not valid JSON ({error})") from None
    return rows


def read_lines(path: Path) -> Iterator[bytes]:
    """The lines of a file of ours, gzipped or not, one at a time. It may raise one of `DAMAGED`."""
    with path.open("rb", buffering=_PIECE) as file:
        packer = _PACKERS.get(_start_of(file)[:2])
        yield from io.BufferedReader(packer.open(file), _PIECE) if packer else file


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Within this, a write that finds no room raises a `WriteError` with the path and the cause.

    Python names no file for such a write, and safetensors and torch raise errors of their own.
    """
    try:
        yield
    except MurphyError:
        raise
    except Exception as error:
        code = _lack_of_room(error)
        if code is None:
            raise
        cause = os.strerror(code) if code else "the write was cut short, as when the disk is full"
        remedy = _NO_ROOM[code or errno.ENOSPC]
        raise WriteError(code, f"{cause}. {remedy}, and run it again.", str(path)) from error


def append_journal(path: Path, row: Mapping[str, Any]) -> None:
    """Add one row to a JSONL file."""
    with writing(path), path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(row) + "\n")


def write_text(path: Path, text: str) -> None:
    """Write or replace a file, so that it is either whole or as it was."""
    write_pieces(path, [text])


def write_pieces(path: Path, pieces: Iterable[str]) -> None:
    """Like `write_text`, without holding all the text at once. A NAME.gz is gzipped."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    encoded = (piece.encode(errors="backslashreplace") for piece in pieces)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                if path.suffix == ".gz":
                    # With no name or time in it, so that equal text is an equal file.
                    with gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0) as packed:
                        packed.writelines(encoded)
                else:
                    file.writelines(encoded)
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
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = (folder / LOCK_FILE).open("a")
    with lock, contextlib.ExitStack() as stack:
        try:
            _take(lock, stack)
        except (BlockingIOError, TimeoutError):
            raise InputError(
                f"another process is writing to {folder}; wait for it, or choose another folder"
            ) from None
        yield


def _take(lock: IO[str], stack: contextlib.ExitStack) -> None:
    """Hold the lock until the stack closes."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise
    except OSError:
        # Some cluster file systems are mounted without locks. A lease needs none: its holder keeps
        # renewing it, and that of a killed process runs out.
        from filelock import SoftFileLease

        lease = SoftFileLease(f"{lock.name}.lease", lease_duration=_LEASE_SECONDS)
        stack.enter_context(lease.acquire(timeout=1.5 * _LEASE_SECONDS))
    else:
        stack.callback(fcntl.flock, lock, fcntl.LOCK_UN)  # a forked child would otherwise keep it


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
                with writing(Path(tempfile.gettempdir())):
                    shutil.copyfileobj(pipe, file)
                    file.flush()
            if packer := _PACKERS.get(_start_of(file)[:2]):
                packed_size = os.fstat(file.fileno()).st_size
                file = stack.enter_context(packer.open(file))
                _check_packed(file, packed_size, path)
        except WriteError:
            raise
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        if _start_of(file).startswith(b"PK\x03\x04"):
            raise InputError(
                f"{path}: this is a zip archive or a workbook; unpack it, or save it as CSV"
            )
        yield file


@contextlib.contextmanager
def as_text(file: IO[bytes], path: Path) -> Iterator[IO[str]]:
    """The stream as text with `\\n` for each line end: UTF-8, UTF-16 or UTF-32."""
    text = io.TextIOWrapper(file, json.detect_encoding(_start_of(file)))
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


def _lack_of_room(error: Exception) -> int | None:
    """The errno that says why there was no room; 0 if torch hides it; None for any other error."""
    if isinstance(error, OSError) and error.errno:
        return error.errno if error.errno in _NO_ROOM else None
    message = str(error)
    for code in _NO_ROOM:
        if os.strerror(code) in message:
            return code
    return 0 if any(words in message for words in _TORCH_WRITE_FAILURES) else None


def _start_of(file: IO[bytes]) -> bytes:
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return start


def _check_packed(unpacked: IO[bytes], packed_size: int, path: Path) -> None:
    """Packed data is measured first, without keeping any, so that a bomb costs no memory."""
    limit = max(MAX_GZIP_BYTES, MAX_GZIP_RATIO * packed_size)
    with parsing(path, "the packed data is damaged or cut short", *DAMAGED):
        while unpacked.read(_PIECE):
            if unpacked.tell() > limit:
                raise InputError(
                    f"{path}: it unpacks to more than {MAX_GZIP_BYTES >> 20} MiB and "
                    f"{MAX_GZIP_RATIO} times its size, the limit; unpack it first if you trust it"
                )
