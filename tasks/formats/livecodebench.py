"""LiveCodeBench's `code_generation_lite`: public cases as JSON, and private ones encoded."""

from dataclasses import replace

from ...common.records import Record
from .. import fields
from ..task import Task
from . import cases
from .base import Format, has, has_any
from .encoded import decoded

_PUBLIC, _PRIVATE = "public_test_cases", "private_test_cases"


def _read(record: Record) -> Task:
    public, private = (
        cases.listed_cases(decoded(record.fields.get(name)) or []) for name in (_PUBLIC, _PRIVATE)
    )
    tests = [*({**test, "public": True} for test in public), *private]
    prompt = fields.text(record, "question_content", required=True)
    return replace(cases.program_task(record, prompt, tests), statement=prompt)


FORMAT = Format(
    name="LiveCodeBench",
    columns=("question_id", "question_content", "starter_code", _PUBLIC, _PRIVATE, "metadata"),
    fits=lambda record: has(record, "question_content") and has_any(record, _PUBLIC, _PRIVATE),
    read=_read,
    consumed=("question_content", _PUBLIC, _PRIVATE, "checker"),
)
