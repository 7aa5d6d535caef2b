"""Reads a file of samples, scores it so that an interruption loses little, and lays out results."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..common.errors import InputError
from ..common.files import append_journal, read_journal, write_jsonl
from ..common.hashing import stable_hash
from ..common.options import located
from ..common.records import Record, iter_records
from ..tasks import fields
from ..tasks.task import Task
from .checks import priority_of
from .extraction import extract_code
from .futures import as_completed
from .scorer import BaseScorer
from .verdict import Verdict

_VERDICT = TypeAdapter(Verdict)
_ID_COLUMNS = (*fields.ID_COLUMNS, "problem_id", "hash_id", "query_id", "uid", "name")
_CODE_COLUMNS = ("solution", "completion")
_REPLY_COLUMNS = ("response", "raw_solution")
_RESULT_FIELDS = (
    *("status", "reason", "passed", "total", "reward", "seconds"),
    *("failures", "error", "missing_module", "judge", "fail_fast"),
)


@dataclass(frozen=True)
class Sample:
    """One answer to a task."""

    task: Task
    text: str
    raw: bool  # a whole reply, whose code is still to be found

    @cached_property
    def code(self) -> str:
        """The code that is scored."""
        return extract_code(self.text, self.task.suite.provided) if self.raw else self.text


class _TaskIndex:
    """Finds a sample's task by the set's own id, or by `row` where the set has none."""

    def __init__(self, tasks: Sequence[Task]) -> None:
        self._by_id = {task.former_id: task for task in tasks if task.former_id}
        self._by_id |= {task.task_id: task for task in tasks}
        self._by_row = {str(task.row): task for task in tasks if task.row is not None}
        self._by_column: dict[tuple[str, str], list[Task]] = {}
        for task in tasks:
            for name in task.metadata.keys() & _ID_COLUMNS:
                self._by_column.setdefault((name, str(task.metadata[name])), []).append(task)

    def find(self, record: Record) -> Task | None:
        """None if the sample is for some other task."""
        if task_id := fields.identifier(record, ("task_id",)):
            # For the task that is 2 on the hub, EvalPlus writes Mbpp/2, and a spreadsheet 2.0.
            number = task_id.removeprefix("Mbpp/").removesuffix(".0")
            others = (number, f"Mbpp/{number}", f"{number}.0") if number.isdecimal() else ()
            spellings = (task_id, *others)
            return next(filter(None, map(self._by_id.get, spellings)), None)
        for name in _ID_COLUMNS:
            if len(found := self._by_column.get((name, str(record.fields.get(name))), ())) == 1:
                return found[0]
        task_id, row = fields.identifier(record, _ID_COLUMNS), fields.identifier(record, ("row",))
        if not task_id and not (row and self._by_row):
            raise InputError(f"`task_id` is missing; the fields are: {', '.join(record.fields)}")
        return self._by_id.get(task_id) or self._by_row.get(row)


def read_samples(
    path: Path, tasks: Sequence[Task], *, raw: bool = False, skip_unknown: bool = False
) -> list[Sample]:
    """With `raw`, a row's raw reply is scored even where it also has the sanitised code."""
    index = _TaskIndex(tasks)
    samples = []
    for record in iter_records(path, (*_ID_COLUMNS, "row", *_CODE_COLUMNS, *_REPLY_COLUMNS)):
        with located(record.where):
            if task := index.find(record):
                samples.append(_sample(record, task, raw))
            elif not skip_unknown:
                task_id = fields.identifier(record, (*_ID_COLUMNS, "row"))
                raise InputError(
                    f"no task has the id {task_id!r} (the first is {tasks[0].task_id!r}); "
                    "--skip-unknown leaves such rows out"
                )
    if not samples:
        raise InputError(f"{path}: no samples for these tasks")
    return samples


def _sample(record: Record, task: Task, raw: bool) -> Sample:
    kinds = _REPLY_COLUMNS if raw else (*_CODE_COLUMNS, *_REPLY_COLUMNS)
    present = [kind for kind in kinds if record.fields.get(kind) is not None]
    if not present:
        raise InputError(
            f"expected one of {', '.join(kinds)}; the fields are: {', '.join(record.fields)}"
        )
    filled = (kind for kind in present if record.fields[kind] != "")  # a CSV has every column
    kind = next(filled, present[0])
    text = fields.text(record, kind)
    return Sample(task, task.stub + text if kind == "completion" else text, kind in _REPLY_COLUMNS)


def score_samples(
    scorer: BaseScorer,
    samples: Sequence[Sample],
    journal: Path,
    on_done: Callable[[], None] = lambda: None,
    *,
    fail_fast: bool = False,
) -> list[Verdict]:
    """Each verdict goes to `journal` as it comes, and those already there are not computed again.

    A verdict that was reached in another way, or by other rules, has another key.
    """
    rows = read_journal(journal)
    write_jsonl(journal, rows)  # drops a line that a kill cut short
    known = {row["key"]: _VERDICT.validate_python(row["verdict"]) for row in rows}
    keys = [_journal_key(scorer, sample, fail_fast) for sample in samples]
    tasks = {sample.task.task_id: sample.task for sample in samples}
    expected_seconds = {task_id: priority_of(scorer, task) for task_id, task in tasks.items()}

    def priority_for(sample: Sample) -> float:
        may_be_slow = any(word in sample.text for word in ("sleep(", "while True"))
        return expected_seconds[sample.task.task_id] + may_be_slow

    def submit(sample: Sample) -> Future[Verdict]:
        options: dict[str, Any] = {"priority": priority_for(sample), "fail_fast": fail_fast}
        if sample.raw:
            return scorer.submit_reply(sample.task, sample.text, **options)[1]
        return scorer.submit(sample.task, sample.text, **options)

    pending: dict[Future[Verdict], int] = {}
    by_priority = sorted(zip(keys, samples, strict=True), key=lambda pair: -priority_for(pair[1]))
    for key, sample in by_priority:
        if key in known:
            on_done()
        else:
            pending[submit(sample)] = key
    for future in as_completed(pending):
        verdict = known[pending[future]] = future.result()
        if verdict.settled:
            append_journal(journal, {"key": pending[future], "verdict": asdict(verdict)})
        on_done()
    return [known[key] for key in keys]


def _journal_key(scorer: BaseScorer, sample: Sample, fail_fast: bool) -> int:
    # With a reply's code, so that a verdict never outlives the extraction that it was for.
    answer = (sample.text, sample.raw and sample.code)
    rules = (scorer.fingerprint, scorer.timeout, scorer.judge, fail_fast)
    return stable_hash(*rules, sample.task.digest, *answer)


def result_row(sample: Sample, verdict: Verdict) -> dict[str, Any]:
    """One line of `results.jsonl`."""
    values = {name: getattr(verdict, name) for name in _RESULT_FIELDS}
    return {"task_id": sample.task.task_id, **values}


def official_results(samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """The content of BigCodeBench's `*_eval_results.json`."""
    results: dict[str, list[dict[str, Any]]] = {}
    for sample, verdict in zip(samples, verdicts, strict=True):
        details = {name.rpartition(".")[2]: message for name, message in verdict.failures.items()}
        if verdict.error:
            details["ALL"] = verdict.error
        row = {
            "task_id": sample.task.task_id,
            "solution": sample.task.preamble + sample.code,
            "status": verdict.status,
            "details": details,
        }
        results.setdefault(sample.task.task_id, []).append(row)
    return {"date": datetime.now().strftime("%Y-%m-%d %H:%M"), "eval": results}
