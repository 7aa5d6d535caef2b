"""One model's outcomes, and how they are read from files that hold only verdicts."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.grouping import grouped
from ..common.records import Record, make_record, read_records
from ..evaluation.records import Attempt, Episode, Manifest
from ..evaluation.runs import RunFolder

SCORE_RESULTS = "results.jsonl"
_STATUSES = {
    "pass": "pass",
    "success": "pass",
    "fail": "fail",
    "failed": "fail",
    "timeout": "timeout",
}
_FILE_ENDING = re.compile(
    r"([._-]eval_results)?(\.(jsonl?|ndjson|csv|tsv|parquet))?(\.gz)?$", re.IGNORECASE
)


@dataclass
class Results:
    """One model's outcomes on each task, from any of the formats that can be compared."""

    name: str
    source: Path
    # Task id: the share of its samples that passed, by iteration.
    rates: dict[str, list[float]] = field(default_factory=dict)
    samples: dict[str, int] = field(default_factory=dict)
    episodes: dict[str, list[Episode]] = field(default_factory=dict)  # unless it has only rates
    manifest: Manifest | None = None
    run: RunFolder | None = None
    step: int | None = None  # of `run`, for an evaluation made while it trained
    benchmark: str | None = None

    @property
    def iterations(self) -> int:
        """How many iterations each task has a rate for."""
        return len(next(iter(self.rates.values())))

    @property
    def has_tests(self) -> bool:
        """False for an evaluation in which no attempt was judged by tests."""
        attempts = (episode.attempts[0] for episode in self.episodes_of(self.rates))
        return self.manifest is None or any(attempt.total for attempt in attempts)

    def episodes_of(self, tasks: Iterable[str]) -> list[Episode]:
        """All samples of these tasks; none if the file had only rates."""
        return [episode for task in tasks for episode in self.episodes.get(task, [])]

    def failures(self, tasks: Iterable[str], iteration: int) -> Counter[str]:
        """How many samples of these tasks fail at an iteration, by their reason."""
        attempts = (episode.at(iteration) for episode in self.episodes_of(tasks))
        return Counter(one.reason or one.status for one in attempts if not one.solved)

    @classmethod
    def from_episodes(
        cls, name: str, source: Path, episodes: list[Episode], iterations: int = 1
    ) -> "Results":
        """Group episodes by task; those of one task are its samples."""
        results = cls(name, source, episodes=grouped(episodes, by=lambda episode: episode.task_id))
        for task, repeats in results.episodes.items():
            ks = range(1, iterations + 1)
            solved = (sum(episode.at(k).solved for episode in repeats) for k in ks)
            results.rates[task] = [count / len(repeats) for count in solved]
            results.samples[task] = len(repeats)
        return results


def read_results_file(path: Path) -> list[Results]:
    """Read an official `*_eval_results.json`, our `results.jsonl`, or eval-arena's rows."""
    records = read_records(path)
    if not records:
        raise InputError(f"{path}: the file holds no results")
    first = records[0]
    if "eval" in first.fields:
        if len(records) > 1:
            raise records[1].error("a second set of results; give each its own file")
        return [_from_verdicts(path, _official_samples(first, path))]
    if first.fields.keys() & {"example_id", "pass1"}:
        return _from_arena(path, records)
    if "status" in first.fields:
        return [_from_verdicts(path, records)]
    if "task_id" in first.fields and first.fields.keys() & {"solution", "completion", "response"}:
        raise first.error("these are samples without verdicts; run `murphy score` on them first")
    if "attempts" in first.fields or "protocol" in first.fields:
        raise first.error("this is one part of an evaluation; name its folder instead")
    raise first.error(
        "expected the fields task_id and status, or model, example_id and pass1, "
        f"or an official file's eval; found {list(first.fields)[:8]}"
    )


def _official_samples(record: Record, path: Path) -> list[Record]:
    """The official evaluator's nested results, as one record a sample."""
    tasks = record.fields["eval"]
    if not isinstance(tasks, dict) or not tasks:
        raise record.error("eval must map each task id to a list of its samples' results")
    samples = []
    for task, rows in tasks.items():
        if not isinstance(rows, list) or not rows:
            raise InputError(
                f"{path}, task {task!r}: expected a list of results, one for each sample"
            )
        for number, row in enumerate(rows, 1):
            sample = make_record(row, f"{path}, task {task!r}, sample {number}")
            samples.append(Record({**sample.fields, "task_id": task}, sample.where))
    return samples


def _from_verdicts(path: Path, records: list[Record]) -> Results:
    """One model, named after its file, or after the folder if the file's name says nothing."""
    episodes = []
    for record in records:
        status = _STATUSES.get(_text(record, "status").lower())
        if status is None:
            raise record.error(
                f"status is {record.fields['status']!r}; expected pass, fail or timeout"
            )
        reason = str(record.fields.get("reason") or status)
        attempt = Attempt(status, reason, passed=0, total=0)
        episodes.append(Episode(_text(record, "task_id"), repeat=0, attempts=[attempt]))
    stem = _FILE_ENDING.sub("", path.name, count=1)
    generic = stem in ("", "results", "eval_results")
    return Results.from_episodes(path.absolute().parent.name if generic else stem, path, episodes)


def _from_arena(path: Path, records: list[Record]) -> list[Results]:
    """Rows of model, example_id and pass1; a file may hold many models."""
    models: dict[str, Results] = {}
    benchmark = str(records[0].fields.get("benchmark_id") or "").strip()
    for record in records:
        # Names that look alike are one model.
        name = " ".join(unicodedata.normalize("NFC", _text(record, "model")).split())
        task = _text(record, "example_id")
        if (other := str(record.fields.get("benchmark_id") or "").strip()) != benchmark:
            raise record.error(
                f"benchmark_id is {other!r} after {benchmark!r}; give each benchmark its own file"
            )
        if name not in models:
            models[name] = Results(name, path, benchmark=benchmark or None)
        results = models[name]
        if task in results.rates:
            raise record.error(
                f"a second row for model {name!r} on {task!r}; "
                "give one row with their mean as pass1"
            )
        rate, count = _rate_and_count(record)
        results.rates[task], results.samples[task] = [rate], count
    return list(models.values())


def _rate_and_count(record: Record) -> tuple[float, int]:
    rate = _number(record, "pass1")
    if not 0 <= rate <= 1:
        raise record.error(f"pass1 is {record.fields['pass1']!r}; expected a fraction from 0 to 1")
    count = 1.0 if record.fields.get("count") in (None, "") else _number(record, "count")
    if count < 1 or not count.is_integer():
        raise record.error(
            f"count is {record.fields['count']!r}; expected a whole number of samples"
        )
    return rate, int(count)


def _required(record: Record, name: str) -> Any:
    value = record.fields.get(name)
    if value is None or not str(value).strip():
        raise record.error(f"{name} is missing or empty")
    return value


def _text(record: Record, name: str) -> str:
    """A field as text. A spreadsheet may have turned the id 7 into 7.0."""
    value = _required(record, name)
    if isinstance(value, bool | list | dict):
        raise record.error(f"{name} must be text, found {type(value).__name__}")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _number(record: Record, name: str) -> float:
    """A field as a number. A spreadsheet may have written 1 and 0 as TRUE and FALSE."""
    value = _required(record, name)
    if isinstance(value, str):
        value = {"true": 1, "false": 0}.get(value.strip().lower(), value)
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        raise record.error(f"{name} is {value!r}; expected a number such as 1 or 0.25") from None
