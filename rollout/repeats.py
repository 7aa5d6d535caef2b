"""Tells whether two answers are the same code, but for comments and white space."""

import ast
import contextlib
import re
from collections.abc import Iterable, Mapping
from functools import lru_cache

from ..common.errors import InputError
from ..tasks.analysis.syntax import parse

_COMMENT_OR_SPACE = re.compile(r"#[^\n]*|\s+")
_COMMENT = re.compile(r"#[^\n]*")
_LAYOUT = b" \t\r\n\f\\'\"(),;"


@lru_cache(maxsize=1024)
def essence(code: str) -> str:
    """Equal for code that differs in layout alone. Indentation that changes the meaning counts."""
    with contextlib.suppress(InputError, RecursionError, ValueError):
        return ast.dump(parse(code))
    return _COMMENT_OR_SPACE.sub("", code)


def is_repeat(code: str, earlier: Iterable[str]) -> bool:
    """Whether this is one of the earlier answers again. A reply without code repeats nothing."""
    return bool(code.strip()) and any(essence(code) == essence(other) for other in earlier)


def repeats_among(codes: Mapping[str, str]) -> set[str]:
    """Given the code of a tree's nodes by id, the ids of those that repeat one on their path.

    Parsing is slow, so only code that is the same but for punctuation and comments is parsed.
    """
    outlines = {name: _outline(code) for name, code in codes.items()}
    repeats = set()
    for name, code in codes.items():
        path = (name[:end] for end, character in enumerate(name) if character == ".")
        alike = [codes[other] for other in path if outlines.get(other) == outlines[name]]
        if alike and code.strip() and (code in alike or is_repeat(code, alike)):
            repeats.add(name)
    return repeats


def _outline(code: str) -> bytes:
    return _COMMENT.sub("", code).encode(errors="replace").translate(None, _LAYOUT)
