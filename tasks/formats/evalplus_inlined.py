"""HumanEval+ and MBPP+ in the columns of the original sets, as on the hub.

`test` has every input, in a table that one loop runs through, and each row is a test.
"""

import re
from dataclasses import replace

from ...common.records import Record
from .. import fields
from ..task import Task
from . import mbpp, plain
from .base import PROMPT, REFERENCE, Format

_LOOP = re.compile(r"^ *for i, (?:inp|\(inp, exp\)) in enumerate\(.*inputs", re.MULTILINE)
# As published, HumanEval/32's check unpacks a float, so that no answer could pass.
_BROKEN_ROOT_CHECK = "_poly(*candidate(*inp), inp)"
_ROOT_CHECK = "abs(_poly(*inp, candidate(*inp)))"


def _fits(record: Record) -> bool:
    code = record.fields.get("test")
    if not isinstance(code, str) or not _LOOP.search(code[-1000:]):
        return False
    return "def assertion(" in code or _BROKEN_ROOT_CHECK in code


def _read(record: Record) -> Task:
    prompt = fields.text(record, *PROMPT, required=True)
    reference = fields.text(record, *REFERENCE)
    code = fields.text(record, "test").replace(_BROKEN_ROOT_CHECK, _ROOT_CHECK)
    task = plain.with_test_code(record, prompt, reference, code)
    if not (asserts := fields.items(record, "test_list")):
        return replace(task, public=task.suite.names[:2])  # the original inputs come first
    provided = plain.called_names(reference, asserts) or task.suite.provided
    return mbpp.showing(replace(task, suite=replace(task.suite, provided=provided)), asserts[0])


FORMAT = Format(
    name="EvalPlus with inlined tests",
    columns=("task_id", "prompt", "code", "test", "test_list", "test_imports", "source_file"),
    fits=_fits,
    read=_read,
    consumed=(*PROMPT, *REFERENCE, "test", "entry_point", "test_imports", "test_setup_code"),
    not_run={"test_list": "`test` begins with the same inputs"},
    on_flaw="trust",
)
