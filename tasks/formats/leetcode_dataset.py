"""LeetCodeDataset: the model reads `query`, and the helpers in `prompt` precede its answer."""

from dataclasses import replace

from ...common.records import Record
from .. import fields
from ..suites import read_code
from ..task import Task
from .base import Format, has

_COLUMNS = ("query", "prompt", "completion", "entry_point", "test")


def _read(record: Record) -> Task:
    entry_point = fields.text(record, "entry_point", required=True).strip()  # Solution().name
    suite = read_code(fields.text(record, "test", required=True), (entry_point,)).suite
    return Task(
        task_id="",
        prompt=fields.text(record, "query", required=True),
        suite=replace(suite, provided=(entry_point.partition("(")[0],)),
        reference=fields.text(record, "completion"),
        preamble=fields.text(record, "prompt") + "\n",
        corrected=True,
    )


FORMAT = Format(
    name="LeetCodeDataset",
    columns=("task_id", *_COLUMNS, "starter_code", "input_output"),
    fits=lambda record: has(record, "query", "prompt", "entry_point", "test"),
    read=_read,
    consumed=_COLUMNS,
    not_run={"input_output": "`test` has the same cases"},
    on_flaw="leave_out",
)
