"""Reads a file of samples, scores it in a way that survives interruption, and writes the results."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import asdict, dataclass
from datetime import datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter

from ..common.errors import InputError
from ..common.files import append_journal, read_journal, write_jsonl
from ..common.hashing import stable_hash
from ..common.records import Record, read_records
from ..tasks import fields
from ..tasks.task import Task
from .checks import priority_of
from .extraction import extract_code
from .scorer import BaseScorer
from .verdict import Verdict

_VERDICT = TypeAdapter(Verdict)


@dataclass(frozen=True)
class Sample:
    task: Task
    text: str
    raw: bool  # a whole reply, whose code is still to be found

    @cached_property
    def code(self) -> str:
        return extract_code(self.text, self.task.suite.provided) if self.raw else self.text


def read_samples(
    path: Path, tasks: Sequence[Task], *, raw: bool = False, skip_unknown: bool = False
) -> list[Sample]:
    """With `raw`, a row's raw reply is scored even where it also has the sanitised code."""
    by_id = {task.task_id: task for task in tasks}
    samples = []
    for record in read_records(path):
        try:
            task_id = fields.identifier(record)
            if task_id in by_id:
                samples.append(_sample(record, by_id[task_id], raw))
            elif not task_id:
                raise InputError(
                    f"`task_id` is missing; the fields are: {', '.join(record.fields)}"
                )
            elif not skip_unknown:
                raise InputError(
                    f"no task has the id {task_id!r} (the first is {tasks[0].task_id!r}); "
                    "--skip-unknown leaves such rows out"
                )
        except InputError as error:
            raise record.error(str(error)) from None
    if not samples:
        raise InputError(f"{path}: no samples for these tasks")
    return samples


def _sample(record: Record, task: Task, raw: bool) -> Sample:
    kinds = (
        ("response", "raw_solution")
        if raw
        else ("solution", "completion", "response", "raw_solution")
    )
    present = [kind for kind in kinds if record.fields.get(kind) is not None]
    if not present:
        raise InputError(
            f"expected one of {', '.join(kinds)}; the fields are: {', '.join(record.fields)}"
        )
    kind = next(
        (kind for kind in present if record.fields[kind] != ""), present[0]
    )  # a CSV has every column
    text = fields.text(record, kind)
    return Sample(
        task,
        task.stub + text if kind == "completion" else text,
        kind in ("response", "raw_solution"),
    )


def score_samples(
    scorer: BaseScorer,
    samples: Sequence[Sample],
    journal: Path,
    on_done: Callable[[], None] = lambda: None,
) -> list[Verdict]:
    """Each verdict goes to `journal` as it comes, and those already there are not computed again."""
    rows = read_journal(journal)
    write_jsonl(journal, rows)  # drops a line that a kill cut short
    known = {row["key"]: _VERDICT.validate_python(row["verdict"]) for row in rows}
    keys = [  # with a reply's code, so that a verdict never outlives the extraction that it was for
        stable_hash(
            scorer.fingerprint, scorer.timeout, item.task.digest, item.text, item.raw and item.code
        )
        for item in samples
    ]
    priorities = {
        task_id: priority_of(scorer, task)
        for task_id, task in {item.task.task_id: item.task for item in samples}.items()
    }

    def priority(sample: Sample) -> float:
        return priorities[sample.task.task_id] + any(
            word in sample.text for word in ("sleep(", "while True")
        )

    pending: dict[Future[Verdict], int] = {}
    for key, sample in sorted(zip(keys, samples, strict=True), key=lambda item: -priority(item[1])):
        if key in known:
            on_done()
        elif sample.raw:
            pending[scorer.submit_reply(sample.task, sample.text, priority=priority(sample))[1]] = (
                key
            )
        else:
            pending[scorer.submit(sample.task, sample.text, priority=priority(sample))] = key
    for future in as_completed(pending):
        verdict = known[pending[future]] = future.result()
        if verdict.settled:
            append_journal(journal, {"key": pending[future], "verdict": asdict(verdict)})
        on_done()
    return [known[key] for key in keys]


def result_row(sample: Sample, verdict: Verdict) -> dict[str, Any]:
    names = (
        "status",
        "reason",
        "passed",
        "total",
        "reward",
        "seconds",
        "failures",
        "error",
        "missing_module",
    )
    return {"task_id": sample.task.task_id, **{name: getattr(verdict, name) for name in names}}


def official_results(samples: Sequence[Sample], verdicts: Sequence[Verdict]) -> dict[str, Any]:
    """The content of BigCodeBench's `*_eval_results.json`."""
    results: dict[str, list[dict[str, Any]]] = {}
    for sample, verdict in zip(samples, verdicts, strict=True):
        details = {name.rpartition(".")[2]: message for name, message in verdict.failures.items()}
        details |= {"ALL": verdict.error} if verdict.error else {}
        row = {"task_id": sample.task.task_id, "solution": sample.task.preamble + sample.code}
        results.setdefault(sample.task.task_id, []).append(
            {**row, "status": verdict.status, "details": details}
        )
    return {"date": datetime.now().strftime("%Y-%m-%d %H:%M"), "eval": results}
