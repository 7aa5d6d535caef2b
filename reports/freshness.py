"""Keeps what was read from files until they change. The page asks again every two seconds."""

from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, TypeVar

_Key = TypeVar("_Key")
_Value = TypeVar("_Value")


def stamp(*paths: Path) -> str:
    """A text that changes when any of these files is written, replaced or removed."""
    marks = []
    for path in paths:
        try:
            stat = path.stat()
        except OSError:
            marks.append("absent")
        else:
            marks.append(f"{stat.st_ino}-{stat.st_size}-{stat.st_mtime_ns}")
    return " ".join(marks)


def until_changed(
    files_of: Callable[[Any], Iterable[Path]], *, keys: int
) -> Callable[[Callable[[_Key], _Value]], Callable[[_Key], _Value]]:
    """Caches a function of one key, for so many keys. A growing file leaves no old copies."""

    def decorate(read: Callable[[_Key], _Value]) -> Callable[[_Key], _Value]:
        @lru_cache(maxsize=keys)
        def reader_of(key: _Key) -> Callable[[str], _Value]:
            return lru_cache(maxsize=1)(lambda _stamp: read(key))

        return wraps(read)(lambda key: reader_of(key)(stamp(*files_of(key))))

    return decorate
