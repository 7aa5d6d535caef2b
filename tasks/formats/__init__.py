"""Turns one record into a task. Its columns say which format it is in.

To add a format, write a file with a `Format` and give it a line in `formats`.
"""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ...common.errors import InputError
from ...common.hashing import stable_hash
from ...common.records import Record
from ...sandbox.suite import ProgramSuite, Suite
from .. import fields
from ..analysis.flaws import find_flaw
from ..languages import check_language
from ..task import Task
from . import (
    acecode,
    apps,
    bigcodebench,
    cases,
    code_contests,
    evalplus,
    evalplus_inlined,
    kodcode,
    leetcode_dataset,
    livecodebench,
    mbpp,
    nemo_gym,
    plain,
    rllm,
    sandboxfusion,
    verl,
)
from .base import PUBLIC, Format, UnusableTests
from .stray_tests import check_other_columns

PROMPT_STYLES = ("instruct", "complete")


@functools.cache
def formats(prompt_style: str = "instruct") -> tuple[Format, ...]:
    """The table of formats. A record is in the first that it fits."""
    return (
        bigcodebench.format_for(prompt_style),
        evalplus.FORMAT,
        evalplus_inlined.FORMAT,
        leetcode_dataset.FORMAT,
        livecodebench.FORMAT,
        code_contests.FORMAT,
        nemo_gym.FORMAT,
        verl.FORMAT,
        apps.FORMAT,
        rllm.FORMAT,
        sandboxfusion.FORMAT,
        kodcode.FORMAT,
        acecode.FORMAT,
        mbpp.FORMAT,
        plain.FORMAT,
    )


def format_of(record: Record, prompt_style: str = "instruct") -> Format:
    """The record's format. If it has none, the error names the nearest."""
    table = formats(prompt_style)
    if found := next((candidate for candidate in table if candidate.fits(record)), None):
        return found

    def likeness(candidate: Format) -> float:
        return len(record.fields.keys() & candidate.columns) - len(candidate.columns) / 100

    nearest = max(reversed(table), key=likeness)
    lacking = ", ".join(f"`{name}`" for name in nearest.columns if name not in record.fields)
    raise record.error(
        f"the columns fit no format: {', '.join(record.fields)}. The nearest is {nearest.name}, "
        f"which {f'also has {lacking}' if lacking else 'has other values in them'}"
    )


def read_task(record: Record, prompt_style: str = "instruct") -> Task:
    """The task in one record, or an `InputError` that names the record's place."""
    check_language(record.fields, record.where)
    return read_as(format_of(record, prompt_style), record)


def read_as(
    layout: Format, record: Record, notify: Callable[[str], None] = lambda notice: None
) -> Task:
    """Read a record in this format. `notify` hears of tests that will not count as they seem to."""
    try:
        with cases.long_integers():
            task = layout.read(record)
        if flaw := _checked_tests(layout, record, task.suite):
            notify(f"a test is flawed, so training leaves the task out\n{flaw}")
        own_id = fields.identifier(record, (*fields.ID_COLUMNS, *layout.id_columns))
        by_prompt = f"task-{stable_hash(task.prompt):016x}"
        former_id = fields.identifier(record) or by_prompt  # format 1 knew no format's own ids
        has_new_id = own_id not in ("", former_id)
        left_out = {*layout.consumed, *layout.not_run, *PUBLIC, "task_id"}
        others = {name: value for name, value in record.fields.items() if name not in left_out}
        check_other_columns(layout, record, others, notify)
        marks = fields.words(record, *PUBLIC) if layout is not code_contests.FORMAT else []
        return replace(
            task,
            task_id=own_id or by_prompt,
            public=_public(marks, task.suite) or task.public,
            domains=tuple(map(str, fields.words(record, "domains", "domain"))) or task.domains,
            metadata={**task.metadata, **others},
            corrected=task.corrected or has_new_id,
            former_id=former_id if has_new_id else "",
            format_name=layout.name,
            flaw=flaw,
        )
    except InputError as error:
        raise type(error)(f"{record.where}: {error}") from None
    except RecursionError:
        raise record.error("the tests are nested beyond Python's recursion limit") from None


def _checked_tests(layout: Format, record: Record, suite: Suite) -> str:
    """Raise if the tests are unusable. Returns their flaw, where the format only marks that."""
    if not suite.names:
        raise UnusableTests("the task has no tests")
    if not isinstance(suite, ProgramSuite) and fields.column(record, "checker"):
        raise InputError("a `checker` needs tests that are a list of {input, output}")
    flaw = "" if layout.on_flaw == "trust" else find_flaw(suite)
    if flaw and layout.on_flaw != "mark":
        raise UnusableTests(flaw)
    return flaw


def _public(marks: list[Any], suite: Suite) -> tuple[str, ...]:
    """The tests that the marks name. The name of a loop stands for all its rows."""
    by_mark: dict[str, list[str]] = {}
    by_loop: dict[str, list[str]] = {}
    chosen = []
    for name in suite.names:
        short = name.rpartition(".")[2]
        if short.startswith("test_public"):
            chosen.append(name)
        for mark in {name, short} if marks else ():
            by_mark.setdefault(mark, []).append(name)
        if marks and (row := re.fullmatch(r"(test_\d+)_\d+", name)):
            by_loop.setdefault(row[1], []).append(name)
    for mark in map(str, marks):
        if not (matches := by_mark.get(mark.replace("::", ".")) or by_loop.get(mark)):
            names = ", ".join(suite.names[:50]) + (", ..." if len(suite.names) > 50 else "")
            raise InputError(f"the public test {mark[:80]!r} is not among the tests: {names}")
        chosen += matches
    return tuple(dict.fromkeys(chosen))
