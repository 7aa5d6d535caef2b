"""NeMo Gym's `code_gen`: a request to the Responses API, and cases under `verifier_metadata`.

Its rewards come from LiveCodeBench's judge.
"""

from dataclasses import replace

from ...common.records import Record
from .. import fields
from ..task import Task
from . import apps, cases
from .base import Format, has
from .messages import read_prompt

_COLUMNS = ("responses_create_params", "verifier_metadata")


def _read(record: Record) -> Task:
    request, verifier = (fields.mapping(record, name) for name in _COLUMNS)
    system = str(request.get("instructions") or "")
    prompt, earlier_messages = read_prompt(request.get("input"), system)
    tests = cases.listed_cases(fields.nested(verifier.get("unit_tests")) or [])
    task = apps.contest_task(record, prompt, tests, explain=False, exact=True)
    return replace(task, earlier_messages=earlier_messages)


FORMAT = Format(
    name="NeMo Gym",
    columns=(*_COLUMNS, "hash_id", "dataset", "source"),
    fits=lambda record: has(record, *_COLUMNS),
    read=_read,
    consumed=(*_COLUMNS, "checker"),
    id_columns=("hash_id",),
    on_flaw="leave_out",
)
