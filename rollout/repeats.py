"""Tells whether two answers are the same code, but for comments and white space."""

import ast
import contextlib
import re
from collections.abc import Iterable
from functools import lru_cache

from ..common.errors import InputError
from ..sandbox.suite import parse

_COMMENT_OR_SPACE = re.compile(r"#[^\n]*|\s+")


@lru_cache(maxsize=1024)
def essence(code: str) -> str:
    """Equal for code that differs in layout alone. Indentation that changes the meaning counts."""
    with contextlib.suppress(InputError, RecursionError, ValueError):
        return ast.dump(parse(code))
    return _COMMENT_OR_SPACE.sub("", code)


def is_repeat(code: str, earlier: Iterable[str]) -> bool:
    """Whether this is one of the earlier answers again. A reply without code repeats nothing."""
    return bool(code.strip()) and any(essence(code) == essence(other) for other in earlier)
