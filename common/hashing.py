"""A hash for seeds and identities."""

import hashlib


def stable_hash(*parts: object) -> int:
    """63 bits that are the same in every process and on every machine."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 1
