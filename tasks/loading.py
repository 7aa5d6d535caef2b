"""Finds the tasks that a user names: a known set, a hub id, a file or a folder, each with an optional `:split`."""

import os
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from ..common.errors import InputError
from ..common.hashing import stable_hash
from ..common.hub import hub_records
from ..common.records import Record, read_records
from .fields import identifier, nested
from .folders import read_folder
from .formats import PROMPT_STYLES, read_task
from .overlap import find_overlaps
from .task import Task

DATA = Path(__file__).resolve().parent / "data"
HUB_IDS = {
    "bigcodebench": "bigcode/bigcodebench",
    "bigcodebench-hard": "bigcode/bigcodebench-hard",
    "humaneval": "openai/openai_humaneval",
    "mbpp": "google-research-datasets/mbpp",
    "kodcode": "KodCode/KodCode-Light-RL-10K",
}
_SPLITS = {
    "starter": ("train", "test"),
    "bigcodebench": ("train", "validation"),
    "bigcodebench-hard": (),
    "humaneval": (),
    "mbpp": ("train", "validation", "test", "prompt"),
    "kodcode": ("train", "validation"),
}
_BIGCODEBENCH_VERSION = "v0.1.4"
_VALIDATION_TASKS = 100
_KODCODE_TRAINING_TASKS = 1000
_FILE_SUFFIX = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet|gz)$", re.IGNORECASE)


def load_tasks(spec: str | os.PathLike[str], prompt_style: str = "instruct") -> list[Task]:
    """`prompt_style` chooses between BigCodeBench's Instruct and Complete prompts."""
    if prompt_style not in PROMPT_STYLES:
        raise InputError(f"prompt_style must be instruct or complete, not {prompt_style!r}")
    spec = os.path.expanduser(spec)
    name, _, split = (
        spec.rpartition(":") if ":" in spec and not os.path.exists(spec) else (spec, "", "")
    )

    def read(records: Iterable[Record]) -> list[Task]:
        return _read_all(records, prompt_style)

    if name.lower() in _SPLITS:
        tasks = _named(name.lower(), split, read)
    elif os.path.exists(name):
        tasks = _local(Path(name), split, read)
    elif (
        re.fullmatch(r"\w[\w.-]*/[\w.-]+", name)
        and not _FILE_SUFFIX.search(name)
        and not Path(name).parent.exists()
    ):
        default = _BIGCODEBENCH_VERSION if name.startswith("bigcode/bigcodebench") else ""
        tasks = read(hub_records(name, split or default, refresh=True))
    else:
        raise InputError(
            f"no tasks at {name!r}: expected a file, a folder, a hub id, or one of {', '.join(_SPLITS)}"
        )
    if not tasks:
        raise InputError(f"{spec}: no tasks")
    return tasks


def take(tasks: list[Task], count: int | None) -> list[Task]:
    """At most `count` tasks, picked by their ids alone and left in order."""
    chosen = {
        task.task_id for task in sorted(tasks, key=lambda task: stable_hash(task.task_id))[:count]
    }
    return [task for task in tasks if task.task_id in chosen]


def select(tasks: list[Task], listing: str) -> list[Task]:
    """The tasks that `listing` names, as a JSON list or one id a line."""
    listed = nested(listing)
    wanted = {
        str(name).strip() for name in (listed if isinstance(listed, list) else listing.split("\n"))
    } - {""}
    if unknown := wanted - {task.task_id for task in tasks}:
        raise InputError(
            f"the list of task ids names {min(unknown)!r}, which is not among the tasks"
        )
    if not wanted:
        raise InputError("the list of task ids is empty")
    return [task for task in tasks if task.task_id in wanted]


def _read_all(records: Iterable[Record], prompt_style: str) -> list[Task]:
    tasks: dict[str, tuple[Task, str]] = {}
    for record in records:
        task = read_task(record, prompt_style)
        if task.task_id in tasks:
            raise record.error(
                f"the task id {task.task_id!r} is already used at {tasks[task.task_id][1]}"
            )
        tasks[task.task_id] = task, record.where
    return [task for task, _ in tasks.values()]


_Read = Callable[[Iterable[Record]], list[Task]]


def _local(path: Path, split: str, read: _Read) -> list[Task]:
    if path.is_dir():
        marked = read_folder(path)
        if len({task.task_id for task, _ in marked}) < len(marked):
            raise InputError(f"{path}: two tasks have the same task_id")
    else:
        records = read_records(path)
        marked = list(
            zip(
                read(records),
                (str(record.fields.get("split") or "") for record in records),
                strict=True,
            )
        )
    origin = str(path.absolute())
    tasks = [
        replace(task, origin=origin)
        for task, mark in marked
        if not split or mark.strip().lower() == split.lower()
    ]
    if split and not tasks:
        raise InputError(f"{path}: no task has `split` set to {split!r}")
    return tasks


def _named(name: str, split: str, read: _Read) -> list[Task]:
    if split and split not in _SPLITS[name]:
        raise InputError(
            f"{name} has no split {split!r}; it has {', '.join(_SPLITS[name]) or 'none'}"
        )
    if name == "starter":
        return _local(DATA / "starter.jsonl", split, read)
    repo = HUB_IDS[name]
    if name == "humaneval":
        return read(hub_records(repo, "test"))
    if name == "mbpp":
        tasks = read(
            record
            for part in ([split] if split else _SPLITS[name])
            for record in hub_records(repo, part, "full")
        )
        if split == "train":  # a few of its tasks stand in the other splits too
            return _without(tasks, _named(name, "validation", read) + _named(name, "test", read))
        return tasks
    if name == "kodcode":
        records = sorted(
            hub_records(repo, "train"), key=lambda record: stable_hash(identifier(record))
        )
        tasks = _readable(
            records[: _VALIDATION_TASKS + 2 * _KODCODE_TRAINING_TASKS] if split else records, read
        )
        return _split(tasks, split)[:_KODCODE_TRAINING_TASKS] if split else tasks
    tasks = read(hub_records(repo, _BIGCODEBENCH_VERSION))
    return _split(_without(tasks, _named("bigcodebench-hard", "", read)), split) if split else tasks


def _readable(records: list[Record], read: _Read) -> list[Task]:
    """KodCode is machine-written, and a user cannot mend a row of it."""
    tasks, problems = [], []
    for record in records:
        try:
            tasks += read([record])
        except InputError as error:
            problems.append(str(error))
    if problems:
        warnings.warn(
            f"left out {len(problems)} unreadable rows, such as {problems[0]}", stacklevel=2
        )
    return tasks


def _split(tasks: list[Task], split: str) -> list[Task]:
    validation = take(tasks, _VALIDATION_TASKS)
    return validation if split == "validation" else _without(tasks, validation)


def _without(tasks: list[Task], held_out: list[Task]) -> list[Task]:
    taken = {overlap.train_id for overlap in find_overlaps(tasks, held_out)}
    return [task for task in tasks if task.task_id not in taken]
