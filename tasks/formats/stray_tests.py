"""Sees to it that no column of tests is dropped without a word."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from ...common.errors import InputError
from ...common.records import Record
from .. import fields
from .base import Format
from .encoded import is_encoded

_TEST_WORD = re.compile(r"test|assert|case|check|input|output|verif|ground_truth")
_TEST_CODE = re.compile(
    r"^[ \t]*(?:assert\b.*[(=]|def test\w*\(|def check\(candidate)", re.MULTILINE
)
_LIST_OF_TESTS = re.compile(r".*(tests|test_cases|test_list)|(plus|test|hidden|private)_inputs?")
_EXAMPLES = re.compile(r"example|sample")  # they repeat the prompt, as HumanEval-X's `example_test`
# What a row says about its answers, which may quote asserts without being tests.
_ABOUT_ANSWERS = re.compile(r"contract|response|solution|generation|trial|doc_struct|description")


def check_other_columns(
    layout: Format, record: Record, others: Mapping[str, Any], notify: Callable[[str], None]
) -> None:
    """Refuse a column that is named for tests and holds some; tell of one that only holds some."""
    for name, reason in layout.not_run.items():
        if fields.nested(record.fields.get(name)) not in (None, "", []):
            notify(f"the tests in `{name}` are not run: {reason}")
    for name, value in others.items():
        is_named_so = _TEST_WORD.search(name) is not None
        is_about_answers = _ABOUT_ANSWERS.search(name) and not is_named_so
        if is_about_answers or not holds_tests(name, value):
            continue
        if is_named_so and not _EXAMPLES.search(name):
            raise InputError(
                f"`{name}` holds tests, which the format {layout.name} would not run; "
                "move them to the other tests, or remove or rename the column"
            )
        notify(f"`{name}` looks like tests, but is not run")


def holds_tests(name: str, value: Any) -> bool:
    """Whether a column of this name and value looks like tests."""
    value = fields.nested(value)
    if isinstance(value, list) and value:
        lists_names = isinstance(value[0], str) and re.fullmatch(r"[\w.:]+", value[0])
        if _LIST_OF_TESTS.fullmatch(name) and not (lists_names and "input" not in name):
            return True
        value = value[0]
    if isinstance(value, dict):
        keys = {key for key, item in value.items() if fields.is_filled(item)}
        return {"input", "output"} <= keys or {"inputs", "outputs"} <= keys
    if not isinstance(value, str):
        return False
    return bool(_TEST_CODE.search(value)) or ("test" in name and is_encoded(value))
