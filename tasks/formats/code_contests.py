"""CodeContests: public, private and generated cases, and solutions in several languages."""

from ...common.records import Record
from .. import fields
from ..task import Task
from . import cases, plain
from .base import PROMPT, REFERENCE, Format

_TESTS = ("public_tests", "private_tests", "generated_tests")
_PYTHON_3 = (3, "PYTHON3")


def _fits(record: Record) -> bool:
    if plain.FORMAT.fits(record):  # it has other tests, which must not be lost
        return False
    return any("input" in fields.mapping(record, name) for name in _TESTS)


def _read(record: Record) -> Task:
    tests = [
        {**test, "public": name == "public_tests"}
        for name in _TESTS
        for test in cases.listed_cases(fields.nested(record.fields.get(name)) or [])
    ]
    solutions = fields.mapping(record, "solutions")
    listed = zip(solutions.get("language") or (), solutions.get("solution") or (), strict=False)
    in_python = (code for language, code in listed if language in _PYTHON_3)
    reference = fields.text(record, *REFERENCE) or cases.first_solution(in_python)
    prompt = fields.text(record, *PROMPT, required=True)
    task = cases.program_task(record, prompt, tests, reference=reference)
    return cases.with_contest_tolerance(task)


FORMAT = Format(
    name="CodeContests",
    columns=("name", "description", *_TESTS, "solutions"),
    fits=_fits,
    read=_read,
    consumed=(*PROMPT, *_TESTS, *REFERENCE, "solutions", "incorrect_solutions", "checker"),
    id_columns=("name",),
    on_flaw="leave_out",
)
