"""Reads rows that have a final answer in place of tests, as sets of maths problems do."""

import re
from dataclasses import replace
from decimal import Decimal
from typing import Any

from ..common.records import Record
from . import fields
from .final_answers import marked_answers, unadorned
from .formats import formats, plain, verl
from .formats.encoded import is_encoded
from .formats.stray_tests import holds_tests
from .rows import PROMPT_COLUMNS, kept_task
from .task import Task

ANSWER_COLUMNS = ("ground_truth", "answer", "final_answer", "expected_answer")
_CODE = re.compile(
    r"^[ \t]*(?:assert\b|def \w+\(|class \w+[(:]|import \w|from [\w.]+ import |#include|```)"
    r"|\b(?:print|input)\(",
    re.MULTILINE,
)


def answer_task(record: Record) -> Task | None:
    """The row as a task for the environment `answer`. None if it is no such row.

    The final answer is the task's `reference`. It is empty where the row gives none.
    """
    if record.fields.keys().isdisjoint(PROMPT_COLUMNS):
        return None
    answer = _answer_in(record)
    if answer is None or _is_about_code(record):
        return None
    return replace(kept_task(record), reference=answer, environment="answer", format_name="answer")


def _is_about_code(record: Record) -> bool:
    if record.fields.get("ability") == "code":
        return True
    if any(fields.is_filled(record.fields.get(name)) for name in plain.ANY_TESTS):
        return True
    # These two also fit rows of maths: by `ground_truth`, or by an empty column of tests.
    others = (layout for layout in formats() if layout not in (plain.FORMAT, verl.FORMAT))
    if any(layout.fits(record) for layout in others):
        return True
    unread = record.fields.keys() - PROMPT_COLUMNS
    return any(holds_tests(name, record.fields[name]) for name in unread)


def _answer_in(record: Record) -> str | None:
    """None if the row has no column for an answer, or something else in it."""
    if "reward_model" in record.fields:  # verl's, where an empty cell may as well be lost tests
        return _final_answer(fields.mapping(record, "reward_model").get("ground_truth")) or None
    for name in ANSWER_COLUMNS:
        if fields.is_filled(record.fields.get(name)):
            return _final_answer(record.fields[name])

    solution = record.fields.get("solution")
    if isinstance(solution, str) and re.search(r"\\boxed|^####|\A\$.*\$\Z", solution, re.MULTILINE):
        return _final_answer(solution)
    if re.fullmatch(r"-?[\d./]+", str(solution)):
        return _final_answer(solution)
    has_empty_answer = any(name in record.fields for name in ANSWER_COLUMNS[1:])
    return "" if has_empty_answer else None


def _final_answer(cell: Any) -> str | None:
    """The answer in a cell, which may hold a whole worked solution. None for code or tests."""
    if isinstance(cell, list) and len(cell) == 1:
        cell = cell[0]
    if isinstance(cell, float):
        return format(Decimal(repr(cell)), "f")  # LaTeX has no 1e-05
    if isinstance(cell, int):
        return str(cell)
    if not isinstance(cell, str) or is_encoded(cell) or _CODE.search(cell) or _is_table(cell):
        return None
    marked = marked_answers(cell)
    return marked[-1] if marked else unadorned(cell)


def _is_table(text: str) -> bool:
    """Whether it is JSON that could hold tests. `[0, 1]` is an interval, and `{1, 2}` a set."""
    value = fields.nested(text)
    if isinstance(value, list):
        return not value or any(isinstance(item, str | dict) for item in value)
    return isinstance(value, dict)
