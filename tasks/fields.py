"""Reads typed values from a record, whether its file kept their types (JSON) or made them all text (CSV)."""

import ast
import json
import unicodedata
from typing import Any

from ..common.errors import InputError
from ..common.records import Record


def column(record: Record, *names: str) -> str | None:
    """Which of these synonyms the record fills. Two with different values are ambiguous."""
    filled = [name for name in names if record.fields.get(name) not in (None, "", [])]
    if any(record.fields[name] != record.fields[filled[0]] for name in filled[1:]):
        raise InputError(f"both `{filled[0]}` and `{filled[1]}` are given; keep one")
    return filled[0] if filled else None


def text(record: Record, *names: str, required: bool = False) -> str:
    name = column(record, *names)
    value = record.fields[name] if name else ""
    if not isinstance(value, str):
        raise InputError(f"`{name}` must be text, not {type(value).__name__}")
    if required and not value.strip():
        raise InputError(
            f"`{names[0]}` is missing or empty; the fields are: {', '.join(record.fields)}"
        )
    return value.replace("\r\n", "\n").removeprefix("\ufeff")


def identifier(record: Record) -> str:
    value = next(
        (
            value
            for name in ("task_id", "question_id", "id")
            if (value := record.fields.get(name)) not in (None, "")
        ),
        "",
    )
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"`task_id` must be text or a whole number, not {value!r}")
    return unicodedata.normalize("NFC", str(value).strip())


def nested(value: Any) -> Any:
    """A list or object, also when it was stored as JSON or as a Python literal. Other text comes back unchanged."""
    if isinstance(value, str) and value.lstrip()[:1] in ("[", "{"):
        for read in (json.loads, ast.literal_eval):
            try:
                return read(value.strip())
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def items(record: Record, *names: str) -> list[Any]:
    name = column(record, *names)
    value = nested(record.fields[name]) if name else []
    if not isinstance(value, list):
        raise InputError(f'`{name}` must be a list, such as ["a", "b"]')
    return value


def words(record: Record, *names: str) -> list[Any]:
    """A list, or text that lists names between commas."""
    name = column(record, *names)
    value = nested(record.fields[name]) if name else []
    if isinstance(value, str):
        return [word.strip() for word in value.replace(";", ",").split(",") if word.strip()]
    return value if isinstance(value, list) else [value]


def number(record: Record, name: str, default: float) -> float:
    """The number in this column, or `default` where it is empty."""
    value = record.fields.get(name)
    try:
        return default if value in (None, "") else float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"`{name}` must be a number such as 0.5 or 1e-6, not {value!r}") from None
