"""rLLM's columns, which DeepCoder has: a `problem`, and `tests` as their source set lists them."""

from ...common.records import Record
from .. import fields
from ..task import Task
from . import apps, cases
from .base import PUBLIC, REFERENCE, Format, has, has_any


def _fits(record: Record) -> bool:
    """Our own columns allow `problem` and `tests` too, so it takes one more sign."""
    if not has(record, "problem", "tests"):
        return False
    tests = record.fields["tests"]
    if isinstance(tests, str):
        start = tests[:200].lstrip()
        lists_cases = start.startswith("{") or start[1:].lstrip().startswith("{") or start == "[]"
        is_typed = '"testtype"' in tests or '"type"' in tests
    else:
        lists_cases = isinstance(tests, dict) or cases.is_case_list(tests)
        is_typed = isinstance(tests, list) and lists_cases and any("testtype" in t for t in tests)
    return lists_cases and (is_typed or has_any(record, "solutions", "starter_code"))


def read(record: Record) -> Task:
    """The task of one row, whichever set it came from."""
    prompt = fields.text(record, "problem", required=True)
    tests = cases.listed_cases(fields.nested(record.fields["tests"]) or [])
    return apps.contest_task(record, prompt, tests)


FORMAT = Format(
    name="rLLM or DeepCoder",
    columns=("problem", "tests", "starter_code", "solutions", "metadata"),
    fits=_fits,
    read=read,
    consumed=("problem", "tests", "solutions", "checker", *REFERENCE, *PUBLIC),
    on_flaw="leave_out",
)
