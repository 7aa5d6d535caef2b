"""verl's columns, and open-instruct's: a prompt as chat messages, and tests as `ground_truth`.

What `ground_truth` holds is up to each recipe: cases, asserts or test code; bare, as JSON or
encoded; and often inside an object with one key.
"""

from dataclasses import replace
from typing import Any

from ...common.errors import InputError
from ...common.records import Record
from .. import fields
from ..task import Task
from . import apps, cases, plain
from .base import Format, has, has_any
from .encoded import decoded
from .messages import read_prompt

_PROMPTS = ("prompt", "messages", "question")
_WRAPPERS = ("tests", "input_output", "test_cases", "functional", "pytest", "assert_case", "test")


def _read(record: Record) -> Task:
    name = next(name for name in _PROMPTS if has(record, name))
    prompt, earlier_messages = read_prompt(record.fields[name])
    holder = fields.mapping(record, "reward_model") or record.fields
    tests = _unwrapped(holder.get("ground_truth"))
    if not tests:
        return cases.program_task(record, prompt, [])
    if isinstance(tests, str):
        task = plain.with_test_code(record, prompt, "", tests)
    elif plain.is_assert_list(tests):
        task = plain.with_asserts(record, prompt, "", tests)
    else:
        exact = "livecodebench" in str(record.fields.get("data_source")).lower()
        listed = cases.listed_cases(tests)
        task = apps.contest_task(record, prompt, listed, explain=False, exact=exact)
    split = fields.mapping(record, "extra_info").get("split")
    metadata = {"split": split} if split else {}
    return replace(task, metadata=metadata, earlier_messages=earlier_messages)


def _unwrapped(value: Any) -> Any:
    value = decoded(value)
    if not isinstance(value, dict) or value.get("inputs") or value.get("input"):
        return value
    keys = [key for key in _WRAPPERS if value.get(key)]
    if len(keys) > 1:
        raise InputError(f"`ground_truth` has both `{keys[0]}` and `{keys[1]}`; keep one")
    if not keys:
        return value
    tests = _unwrapped(value[keys[0]])
    notes = fields.nested(value.get("metadata"))
    function = value.get("fn_name") or (notes.get("func_name") if isinstance(notes, dict) else "")
    if function and cases.is_case_list(tests):
        return [{**test, "fn_name": function} for test in tests]
    return tests


def _fits(record: Record) -> bool:
    has_truth = has_any(record, "reward_model", "ground_truth")
    has_own_tests = plain.FORMAT.fits(record)
    return has_any(record, *_PROMPTS) and has_truth and not has_own_tests


FORMAT = Format(
    name="verl",
    columns=("data_source", "prompt", "ability", "reward_model", "extra_info"),
    fits=_fits,
    read=_read,
    consumed=(*_PROMPTS, "reward_model", "ground_truth", "solutions", "checker"),
    id_columns=("uid",),
    on_flaw="leave_out",
)
