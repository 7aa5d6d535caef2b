"""Reads typed values from a record, whether its file kept their types or made them all text."""

import ast
import json
import unicodedata
from typing import Any

from ..common.errors import InputError
from ..common.python_source import parse_expression
from ..common.records import Record

ID_COLUMNS = ("task_id", "question_id", "id")


def is_filled(value: Any) -> bool:
    """Whether a cell holds anything."""
    return value not in (None, "", [])


def column(record: Record, *names: str) -> str | None:
    """Which of these synonyms the record fills. Two with different values are ambiguous."""
    filled = [name for name in names if is_filled(record.fields.get(name))]
    for name in filled[1:]:
        if record.fields[name] != record.fields[filled[0]]:
            raise InputError(f"both `{filled[0]}` and `{name}` are given; keep one")
    return filled[0] if filled else None


def text(record: Record, *names: str, required: bool = False) -> str:
    """The text in whichever of these columns is filled."""
    name = column(record, *names)
    value = record.fields[name] if name else ""
    if not isinstance(value, str):
        raise InputError(f"`{name}` must be text, not {type(value).__name__}")
    if required and not value.strip():
        raise InputError(
            f"`{names[0]}` is missing or empty; the fields are: {', '.join(record.fields)}"
        )
    return value.replace("\r\n", "\n").removeprefix("\ufeff")


def identifier(record: Record, names: tuple[str, ...] = ID_COLUMNS) -> str:
    """The first of these ids that the record has, as text. Empty if it has none."""
    given = (record.fields.get(name) for name in names)
    value = next((value for value in given if value not in (None, "")), "")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise InputError(f"`task_id` must be text or a whole number, not {value!r:.80}")
    return unicodedata.normalize("NFC", str(value).strip())


def nested(value: Any) -> Any:
    """A list or object, also if stored as JSON or a Python literal. Other text is unchanged."""
    if isinstance(value, str) and value[:100].lstrip()[:1] in ("[", "{"):
        for read in (json.loads, _python_literal):
            try:
                return read(value)
            except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
                continue
    return value


def mapping(record: Record, name: str) -> dict[str, Any]:
    """The object in this column. Empty if it holds anything else."""
    value = nested(record.fields.get(name))
    return value if isinstance(value, dict) else {}


def items(record: Record, *names: str) -> list[Any]:
    """The list in whichever of these columns is filled."""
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
        return default if value is None or value == "" else float(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(
            f"`{name}` must be a number such as 0.5 or 1e-6, not {value!r:.80}"
        ) from None


def _python_literal(text: str) -> Any:
    return ast.literal_eval(parse_expression(text.strip()))
