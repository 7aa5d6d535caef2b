"""APPS and TACO, also in AReaL's columns: `input_output`, and a list of accepted `solutions`."""

import re
from dataclasses import replace
from typing import Any

from ...common.records import Record
from .. import fields
from ..task import Task
from . import cases
from .base import PUBLIC, REFERENCE, Format, has, has_any

_RETURN_TYPE = re.compile(r"^class Solution\b.*?->([^:\n]*):", re.MULTILINE | re.DOTALL)


def contest_task(
    record: Record,
    prompt: str,
    tests: list[dict[str, Any]],
    *,
    explain: bool = True,
    exact: bool = False,
) -> Task:
    """A task of cases that follow the conventions of APPS, with its first Python solution.

    With `exact`, and for LiveCodeBench's cases, no tolerance is assumed.
    """
    solutions = fields.nested(record.fields.get("solutions"))
    given = fields.text(record, *REFERENCE)
    reference = given or cases.first_solution(solutions if isinstance(solutions, list) else [])
    is_wrapped = _outputs_are_wrapped(tests, fields.text(record, "starter_code") or prompt)
    if is_wrapped:
        tests = [{**test, "output": test["output"][0]} for test in tests]
    task = cases.program_task(record, prompt, tests, reference=reference, explain=explain)
    is_from_livecodebench = any(test.get("testtype") in ("stdin", "functional") for test in tests)
    if not (exact or is_from_livecodebench):
        task = cases.with_contest_tolerance(task)
    return replace(task, corrected=task.corrected or is_wrapped or reference != given)


def _outputs_are_wrapped(tests: list[dict[str, Any]], starter: str) -> bool:
    """Most problems put each expected result in a list of its own, but LeetCode's often do not.

    The official judge accepts both `x` and `[x]`. Here the declared return type decides.
    """
    is_call = bool(tests) and bool(tests[0].get("fn_name")) and isinstance(tests[0]["input"], list)
    outputs = [test["output"] for test in tests]
    if not is_call or not all(isinstance(output, list) and len(output) == 1 for output in outputs):
        return False
    declared = _RETURN_TYPE.search(starter)
    declared_depth = declared[1].lower().count("list[") if declared else 0
    return max(map(_depth, outputs)) > declared_depth


def _depth(value: Any) -> int:
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _read(record: Record) -> Task:
    # AReaL's `prompt` is the question inside one model's chat template.
    prompt = fields.text(record, "question", required=True)
    tests = fields.nested(record.fields["input_output"]) or []
    return contest_task(record, prompt, cases.listed_cases(tests))


FORMAT = Format(
    name="APPS or TACO",
    columns=("problem_id", "question", "solutions", "input_output", "starter_code", "difficulty"),
    fits=lambda record: (
        has(record, "question", "input_output")
        and has_any(record, "solutions", "problem_id", "query_id")
    ),
    read=_read,
    consumed=("question", "prompt", "input_output", "solutions", "checker", *REFERENCE, *PUBLIC),
    id_columns=("problem_id", "query_id"),
    on_flaw="leave_out",  # hundreds of their problems have no tests
)
