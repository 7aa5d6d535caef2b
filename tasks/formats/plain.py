"""Our own columns: a prompt, and tests as code, as a list of asserts or as a list of cases.

HumanEval has the same. Other formats come here once they have found their prompt and tests.
"""

import re
from dataclasses import replace
from typing import Any, TypeGuard

from ...common.errors import InputError
from ...common.records import Record
from .. import fields
from ..suites import defined_names, read_asserts, read_code
from ..task import Task
from . import cases
from .base import PROMPT, PUBLIC, REFERENCE, Format, completion_prompt, has_any
from .messages import is_message_list, read_prompt

TESTS = ("test", "tests", "test_code", "test_cases")
ANY_TESTS = (*TESTS, "test_list", "input_output", "inputs")
COLUMNS = (
    *PROMPT,
    *ANY_TESTS,
    *REFERENCE,
    *PUBLIC,
    *("outputs", "entry_point", "test_imports", "test_setup_code", "checker"),
)


def read(record: Record) -> Task:
    """The task of a record in our own columns."""
    name = fields.column(record, *PROMPT)
    if name is None or not is_message_list(record.fields[name]):
        return _with_tests(record, fields.text(record, *PROMPT, required=True))
    prompt, earlier_messages = read_prompt(record.fields[name])
    return replace(_with_tests(record, prompt), earlier_messages=earlier_messages)


def _with_tests(record: Record, prompt: str) -> Task:
    reference = fields.text(record, *REFERENCE)
    name = fields.column(record, *ANY_TESTS)
    if name is None:
        raise InputError(f"`test` is missing or empty; the fields are: {', '.join(record.fields)}")
    if name != "inputs" and fields.column(record, "outputs"):
        raise InputError(f"both `{name}` and `outputs` are given; keep one")
    if name == "inputs":
        tests = {key: record.fields.get(key) for key in ("inputs", "outputs")}
    else:
        tests = fields.nested(record.fields[name])
    if isinstance(tests, str) and name in TESTS:
        return with_test_code(record, prompt, reference, fields.text(record, name))
    if is_assert_list(tests):
        return with_asserts(record, prompt, reference, tests)
    return cases.program_task(record, prompt, cases.listed_cases(tests), reference=reference)


def is_assert_list(tests: Any) -> TypeGuard[list[str]]:
    """Whether the tests are a list of pieces of code."""
    return isinstance(tests, list) and all(isinstance(test, str) for test in tests)


def with_asserts(record: Record, prompt: str, reference: str, asserts: list[str]) -> Task:
    """A task with one test for each of the asserts."""
    setup = "\n".join(_setup(record))
    asserts = [text.strip() for text in asserts]
    provided = tuple(fields.words(record, "entry_point")) or called_names(reference, asserts)
    suite, corrected = read_asserts(asserts, setup, provided)
    return Task("", prompt, suite, reference, corrected=corrected)


def called_names(reference: str, asserts: list[str]) -> tuple[str, ...]:
    """What the reference defines and the asserts call."""
    code = "\n".join(asserts).replace(" (", "(")
    return tuple(name for name in defined_names(reference) if f"{name}(" in code)


def with_test_code(record: Record, prompt: str, reference: str, code: str) -> Task:
    """A task whose tests are one Python file."""
    provided = tuple(map(str, fields.words(record, "entry_point")))
    texts = "\n".join((prompt, reference, code))
    for name in provided:
        if not re.search(rf"(?<!\w){re.escape(name.rpartition('.')[2])}(?!\w)", texts):
            raise InputError(
                f"the `entry_point` {name!r} appears in none of the prompt, the tests and the "
                "reference"
            )
    module = fields.text(record, "module").strip() or "solution"
    setup = [part for part in _setup(record) if part.strip()]
    suite, corrected = read_code("\n".join([*setup, code]), provided, module)
    task = Task("", prompt, suite, reference, corrected=corrected or bool(setup))
    if not provided:
        used = tuple(name for name in defined_names(reference) if name in suite.source)
        return replace(task, suite=replace(suite, provided=used))
    return as_completion(task) if provided[0] in defined_names(prompt) else task


def _setup(record: Record) -> list[str]:
    """The pieces of code that run before the tests."""
    imports = map(str, fields.items(record, "test_imports"))
    return [*imports, fields.text(record, "test_setup_code")]


def as_completion(task: Task) -> Task:
    """The task for a prompt that is code, which the answer continues."""
    stub, reference = task.prompt, task.reference
    is_whole = not reference or task.suite.provided[0] in defined_names(reference)
    return replace(
        task,
        prompt=completion_prompt(stub),
        reference=reference if is_whole else stub + reference,
        stub=stub,
        preamble=stub + "\n",
    )


FORMAT = Format(
    name="murphy or HumanEval",
    columns=("task_id", "prompt", "test", "entry_point", "solution"),
    fits=lambda record: has_any(record, *PROMPT) and has_any(record, *ANY_TESTS),
    read=read,
    consumed=COLUMNS,
)
