"""Notices a row that is meant for another programming language. Only Python is judged."""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any

from pygments.lexers import get_all_lexers

from ..common.errors import InputError
from . import fields

# These are matched against a column's name without its case, spaces and underscores.
_SURELY_OF_CODE = re.compile(r"(programming|program|prog|coding|code|execution|exec)lang(uage)?s?")
_PERHAPS_OF_CODE = re.compile(r"(target|tgt|answer|output|task|problem)?lang(uage)?s?(name|id)?")
_HOLDERS = re.compile(r"meta|label|info|tags|reward_model|ground_truth|verif|config|extra")
_PYTHON = re.compile(r"(c?python|pypy|pytest|py)(?![a-z]).*|any|all|none|null|nan|n/a|-")
# Pygments knows these, but in a column `language` they rather mean a prompt's own language.
_HUMAN = {"as", "be", "hy", "ik", "ms", "nb", "sc", "st", "sv", "ti", "text"}
_NOT_IN_PYGMENTS = {"kt", "ml", "node", "nodejs", "gnu", "gcc", "g++", "cxx", "vb", "verilog"}
_MAX_HOLDER_TEXT = 1 << 16  # longer text in such a column is tests, and is not parsed for this


class OtherLanguage(InputError):
    """A task is meant for another language than Python."""


def check_language(row: Mapping[str, Any], where: str) -> None:
    """Raise `OtherLanguage` if a column, or a key of an object such as `metadata`, names one."""
    for path, value in _cells(row):
        key = re.sub(r"[^a-z]", "", path.rpartition(".")[2].lower())
        is_of_code = _SURELY_OF_CODE.fullmatch(key)
        if not (is_of_code or _PERHAPS_OF_CODE.fullmatch(key)):
            continue
        names = _names_in(value)
        if not names or any(map(_PYTHON.fullmatch, names)):
            continue
        if is_of_code or any(map(_is_programming_language, names)):
            hint = "" if is_of_code else "; if it means the prompt's language, rename the column"
            raise OtherLanguage(
                f"{where}: `{path}` is {value!r:.60}, but only Python can be judged{hint}"
            )


def _cells(row: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each value with its path, such as `labels.programming_language`."""
    for name, value in row.items():
        yield f"{prefix}{name}", value
        is_long = isinstance(value, str) and len(value) > _MAX_HOLDER_TEXT
        is_holder = _HOLDERS.search(str(name)) and prefix.count(".") < 2 and not is_long
        if is_holder and isinstance(inner := fields.nested(value), dict):
            yield from _cells(inner, f"{prefix}{name}.")


def _names_in(value: Any) -> list[str]:
    """The names in a cell, which may list several. A number is a code that only its set knows."""
    value = fields.nested(value)
    items = value if isinstance(value, list) else [value]
    texts = (item.lower() for item in items if isinstance(item, str))
    names = (name.strip(" \t\n.") for text in texts for name in re.split(r"[,;|]|/(?!a\b)", text))
    return [name for name in names if name and not name.isdigit()]


def _is_programming_language(name: str) -> bool:
    """Also with a version or a compiler, as in `Go 1.22`, `c++17` and `GNU C`."""
    first_word = name.split()[0]
    without_version = re.sub(r"[-_]?[\d.]+$", "", first_word)
    return not _known_languages().isdisjoint((name, first_word, without_version))


@functools.cache
def _known_languages() -> frozenset[str]:
    lexers = get_all_lexers(plugins=False)
    known = {name.lower() for title, aliases, *_ in lexers for name in (title, *aliases)}
    return frozenset((known | _NOT_IN_PYGMENTS) - _HUMAN)
