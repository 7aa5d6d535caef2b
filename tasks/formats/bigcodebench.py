"""BigCodeBench: two prompts for each task, and a class `TestCases`, which alone is run."""

from ...common.records import Record
from .. import fields
from ..analysis.python_suite import PythonSuite
from ..domains import domains_of
from ..task import Task
from .base import Format, completion_prompt

_PROMPTS = ("complete_prompt", "instruct_prompt")
_COLUMNS = (*_PROMPTS, "code_prompt", "canonical_solution", "test", "entry_point")


def _read(record: Record, prompt_style: str) -> Task:
    signature = fields.text(record, "code_prompt")
    stub = fields.text(record, "complete_prompt") or signature
    solution = fields.text(record, "canonical_solution")
    prompt = fields.text(record, f"{prompt_style}_prompt", required=True)
    entry_point = fields.text(record, "entry_point") or "task_func"
    tests = fields.text(record, "test", required=True)
    return Task(
        task_id="",
        prompt=completion_prompt(prompt) if prompt_style == "complete" else prompt,
        suite=PythonSuite("unittest", tests, provided=(entry_point,)),
        reference=f"{stub}\n{solution}" if solution else "",
        stub=stub,
        preamble=f"{signature}\n    pass\n" if signature else "",  # the official calibration
        domains=domains_of(map(str, fields.words(record, "libs"))),
    )


def format_for(prompt_style: str) -> Format:
    """The format, read with its Instruct or its Complete prompts."""
    return Format(
        name="BigCodeBench",
        columns=("task_id", *_COLUMNS),
        fits=lambda record: any(fields.column(record, name) for name in _PROMPTS),
        read=lambda record: _read(record, prompt_style),
        consumed=_COLUMNS,
        on_flaw="trust",
    )
