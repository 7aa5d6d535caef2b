"""Packs a tree's token ids and log-probs into one short text, and back.

The numbers are 32 bits wide, as a model gives them. Their first bytes are stored together, then
their second bytes, and so on, because the high bytes vary little and so compress well.
"""

import base64
import struct
import zlib
from collections.abc import Sequence

_WIDTH = 4  # bytes


def pack(ids: Sequence[int], logprobs: Sequence[float]) -> str:
    """Both lists as base64 text."""
    numbers = struct.pack(f"<{len(ids)}i{len(logprobs)}f", *ids, *logprobs)
    planes = b"".join(numbers[start::_WIDTH] for start in range(_WIDTH))
    return base64.b64encode(zlib.compress(planes)).decode()


def unpack(text: str, id_count: int, logprob_count: int) -> tuple[list[int], list[float]]:
    """Read what `pack` wrote. Raises `ValueError` unless it holds just that many of each."""
    count = id_count + logprob_count
    try:
        planes = zlib.decompressobj().decompress(base64.b64decode(text), _WIDTH * count + 1)
    except zlib.error as error:
        raise ValueError(f"the tokens are damaged: {error}") from None
    if len(planes) != _WIDTH * count:
        raise ValueError("the tokens are not as many as the nodes say")
    numbers = bytearray(len(planes))
    for start in range(_WIDTH):
        numbers[start::_WIDTH] = planes[start * count : (start + 1) * count]
    values = list(struct.unpack(f"<{id_count}i{logprob_count}f", numbers))
    return values[:id_count], values[id_count:]
