"""Parses Python source, from any thread."""

import ast
import threading
import warnings
from typing import Any

# Python 3.11 has one depth counter for all threads that build a syntax tree, and raises a
# SystemError if two overlap. `warnings.catch_warnings` is not safe among threads either.
_PARSING = threading.RLock()


def parse_module(source: str) -> ast.Module:
    """Like `ast.parse`, without warnings about the source."""
    return _parse(source, "exec")


def parse_expression(source: str) -> ast.expr:
    """The syntax tree of one expression."""
    return _parse(source, "eval").body


def _parse(source: str, mode: str) -> Any:
    with _PARSING, warnings.catch_warnings(action="ignore"):
        return ast.parse(source, mode=mode)  # noqa: TID251
