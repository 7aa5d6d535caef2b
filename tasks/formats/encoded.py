"""Reads tests that are stored as base64 of zlib of a pickle, as LiveCodeBench's are.

The pickle is never loaded, since that could run code. Its opcodes are listed, and it is accepted
only if they spell one text, or one dict of texts.
"""

import base64
import binascii
import io
import pickletools
import re
import zlib
from typing import Any

from ...common.errors import InputError
from ...common.records import MAX_RECORD_CHARACTERS
from .. import fields

_ZLIB_IN_BASE64 = re.compile(r"\s*e[AFJN][A-Za-z0-9+/\s]{10}[A-Za-z0-9+/=\s]*")
_TEXT = {"SHORT_BINUNICODE", "BINUNICODE", "BINUNICODE8", "UNICODE"}
_DICT = {"EMPTY_DICT", "DICT", "SETITEM", "SETITEMS", "MARK"}
_BOOKKEEPING = {"PROTO", "FRAME", "MEMOIZE", "PUT", "BINPUT", "LONG_BINPUT", "STOP"}
_MAX_OPCODES = 1000
_MAX_DEFLATE_RATIO = 1032
_PIECE = 1 << 20


def is_encoded(value: Any) -> bool:
    """Whether it is text that starts as zlib data in base64 does."""
    return isinstance(value, str) and _ZLIB_IN_BASE64.fullmatch(value[:1000]) is not None


def decoded(value: Any) -> Any:
    """The list or object that a cell holds: as it is, as JSON or encoded. Code stays text."""
    if is_encoded(value):
        value = _inflate(value)
        value = _read_pickle(value)
    return fields.nested(value)


def _inflate(text: str) -> bytes:
    try:
        packed = base64.b64decode(text)
        if len(packed) * _MAX_DEFLATE_RATIO > MAX_RECORD_CHARACTERS:
            return zlib.decompress(packed, bufsize=_inflated_size(packed) + 1)
        return zlib.decompress(packed)
    except (binascii.Error, zlib.error, UnicodeError) as error:
        raise InputError(f"the encoded tests are not base64 of zlib data ({error})") from None


def _inflated_size(packed: bytes) -> int:
    """Measured without keeping anything, so that a bomb costs no memory."""
    inflater, size = zlib.decompressobj(), 0
    step = 16 * _PIECE // _MAX_DEFLATE_RATIO
    for start in range(0, len(packed), step):
        size += len(inflater.decompress(packed[start : start + step]))
        if size > MAX_RECORD_CHARACTERS:
            raise InputError(
                "the encoded tests unpack to more than the limit of "
                f"{MAX_RECORD_CHARACTERS >> 20} MiB"
            )
    return size


class _Uncopied(io.BytesIO):
    """Hands out a large piece as a view, which saves one copy of the tests in three."""

    def __init__(self, data: bytes) -> None:
        super().__init__(data)
        self._view = memoryview(data)

    def read(self, size: int | None = -1) -> Any:
        if size is None or size < _PIECE:
            return super().read(size)
        start = self.tell()
        piece = self._view[start : start + size]
        self.seek(start + len(piece))
        return piece


def _read_pickle(data: bytes) -> str | dict[str, str]:
    texts: list[str] = []
    is_dict = False
    try:
        if data[:1] in (b"[", b"{"):  # some copies leave the pickle out
            return data.decode()
        for count, (opcode, argument, _) in enumerate(pickletools.genops(_Uncopied(data))):
            if opcode.name in _TEXT:
                texts.append(str(argument))
            elif opcode.name not in _DICT | _BOOKKEEPING or count > _MAX_OPCODES:
                raise ValueError(f"it has the opcode {opcode.name}")
            is_dict |= opcode.name in _DICT
        if is_dict:
            return dict(zip(texts[::2], texts[1::2], strict=True))
        (text,) = texts
    except (ValueError, TypeError) as error:
        raise InputError(
            f"the encoded tests are not a pickle of plain text, and are never unpickled ({error})"
        ) from None
    return text
