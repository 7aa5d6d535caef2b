"""SandboxFusion's contest problems: `content`, `labels`, and cases that may be encoded."""

from dataclasses import replace

from ...common.records import Record
from .. import fields
from ..task import Task
from . import cases, plain
from .base import Format, has
from .encoded import decoded, is_encoded

_PLACEHOLDER = "import sys; sys.exit(0)"  # stands where there is no solution


def _read(record: Record) -> Task:
    row = dict(record.fields)
    if is_encoded(row.get("test")):
        tests = decoded(row["test"])
        row["test"] = tests.get("input_output", tests) if isinstance(tests, dict) else tests
    has_placeholder = fields.text(record, "canonical_solution").strip() == _PLACEHOLDER
    if has_placeholder:
        del row["canonical_solution"]
    task = plain.read(replace(record, row=row))
    is_from_livecodebench = is_encoded(record.fields.get("test")) or has(record, "input_output")
    if not is_from_livecodebench:
        task = cases.with_contest_tolerance(task)
    labels = fields.mapping(record, "labels")
    metadata = {"difficulty": labels["difficulty"]} if "difficulty" in labels else {}
    return replace(task, metadata=metadata, corrected=task.corrected or has_placeholder)


FORMAT = Format(
    name="SandboxFusion",
    columns=("id", "content", "test", "labels", "canonical_solution"),
    fits=lambda record: has(record, "content", "labels") and plain.FORMAT.fits(record),
    read=_read,
    consumed=plain.COLUMNS,
)
