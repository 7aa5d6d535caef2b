"""Reads records into tasks, one at a time, so that a large file's tests never fill the memory."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal

from ..common.errors import InputError
from ..common.records import Record
from ..sandbox.stored_cases import CaseStore
from ..sandbox.suite import ProgramSuite
from . import fields
from .answer_rows import answer_task
from .formats import format_of, formats, read_as, read_task
from .formats.base import Format, UnusableTests
from .formats.cases import long_integers
from .languages import OtherLanguage, check_language
from .rows import kept_task, plain_task, with_distinct_ids
from .task import Task

_LOGGER = logging.getLogger(__name__)

# `known`: rows with tests, or with a final answer. `any`: those, and all others as they are.
# `plain`: every row as it is, with no column but `prompt` read.
Reading = Literal["known", "any", "plain"]


class _Notices:
    """What the user should know about some rows, told once for all of them."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add(self, notice: str, where: str) -> None:
        """The first line of `notice` says what kind it is; any more is about this row."""
        kind, _, detail = notice.partition("\n")
        self._counts[kind] += 1
        self._examples.setdefault(kind, ": ".join(filter(None, (where, detail))))

    def tell(self) -> None:
        for kind, count in self._counts.items():
            rows = "1 row" if count == 1 else f"{count} rows"
            _LOGGER.warning("In %s, %s (%s)", rows, kind, self._examples[kind])


def read_all(
    records: Iterable[Record],
    prompt_style: str,
    *,
    layout: Format | None = None,
    skip_unreadable: bool = False,
    wanted: Callable[[Record], bool] = lambda record: True,
    reading: Reading = "known",
) -> list[Task]:
    """The tasks of the `wanted` records, each in `layout` or else in the format that it fits.

    `skip_unreadable` is for named sets that a machine wrote, and of which no user can mend a row.
    """
    tasks: list[Task] = []
    places: dict[str, str] = {}
    repeats: Counter[str] = Counter()
    notices, store = _Notices(), CaseStore()
    first_error = None
    with long_integers():
        for row, record in enumerate(records):
            if not wanted(record):
                continue
            where = record.where
            if not layout and (task := _without_tests(record, reading, notices)):
                tasks.append(task)
                continue
            try:
                check_language(record.fields, where)
            except OtherLanguage as error:
                first_error = first_error or error
                notices.add(f"the task is not for Python, so it is left out\n{error}", "")
                continue
            found = layout or format_of(record, prompt_style)
            try:
                task = read_as(found, record, lambda notice, at=where: notices.add(notice, at))
            except InputError as error:
                is_flaw = isinstance(error, UnusableTests) and found.on_flaw == "leave_out"
                if not (skip_unreadable or is_flaw):
                    raise
                first_error = first_error or InputError(str(error))
                notices.add(f"the tests are unusable, so the task is left out\n{error}", "")
                continue
            has_id = bool(fields.identifier(record, (*fields.ID_COLUMNS, *found.id_columns)))
            if task.task_id in places and not has_id and found.on_flaw == "leave_out":
                repeats[task.task_id] += 1  # published sets repeat problems, with other tests
                task = replace(task, task_id=f"{task.task_id}-{repeats[task.task_id] + 1}")
            if task.task_id in places:
                raise record.error(
                    f"the task id {task.task_id!r} is already used at {places[task.task_id]}"
                )
            places[task.task_id] = where
            if isinstance(task.suite, ProgramSuite):
                task = replace(task, suite=replace(task.suite, cases=store.add(task.suite.cases)))
            if reading == "any":
                task = replace(task, columns=record.row)
            tasks.append(task if has_id else replace(task, row=row))
            del record  # or two large ones would be held while the next is read
    if first_error and not tasks:
        raise first_error
    notices.tell()
    return with_distinct_ids(tasks)


def _without_tests(record: Record, reading: Reading, notices: _Notices) -> Task | None:
    """The task of a row that is not to be judged by tests. None for any other row."""
    if reading == "plain":
        return plain_task(record)
    task = answer_task(record)
    if task or reading == "known":
        return task
    if not any(layout.fits(record) for layout in formats()):
        return kept_task(record)
    try:
        read_task(record)
    except InputError as error:
        notices.add(f"no tests can be read, so the row is kept without any\n{error}", "")
        return replace(kept_task(record), environment="code")  # which objects to it
    return None
