"""MBPP: a sentence and a list of asserts. The first is shown, since it alone names the function."""

from dataclasses import replace

from ...common.records import Record
from .. import fields
from ..task import Task
from . import plain
from .base import Format


def showing(task: Task, first_assert: str) -> Task:
    """The task with its first test in its prompt."""
    prompt = f"{task.prompt}\nIt must pass this test:\n{first_assert.strip()}"
    statement = f'"""\n{task.prompt}\n{first_assert.strip()}\n"""'  # as EvalPlus writes it
    return replace(task, prompt=prompt, statement=statement, public=task.suite.names[:1])


def _read(record: Record) -> Task:
    task = plain.read(record)
    asserts = fields.nested(record.fields["test_list"])
    is_only_list = fields.column(record, *plain.TESTS) is None
    return showing(task, asserts[0]) if asserts and is_only_list and task.suite.code else task


FORMAT = Format(
    name="MBPP",
    columns=("task_id", "text", "code", "test_list", "test_setup_code"),
    fits=lambda record: plain.FORMAT.fits(record) and bool(fields.column(record, "test_list")),
    read=_read,
    consumed=plain.COLUMNS,
    not_run={"challenge_test_list": "MBPP's own evaluation leaves them out"},
)
