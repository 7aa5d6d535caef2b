"""Finds the tasks that a user names: a set, a hub id, a file or a folder, with any `:split`."""

import itertools
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.hashing import stable_hash
from ..common.hub import iter_hub_records
from ..common.records import iter_records, make_record
from .answer_rows import ANSWER_COLUMNS
from .fields import nested
from .folders import read_folder
from .formats import PROMPT_STYLES, formats
from .imported import is_imported, read_imported
from .named_sets import BIGCODEBENCH_VERSION, NAMED_SETS, take
from .reading import Reading, read_all
from .task import Task

__all__ = ["DATA", "HUB_IDS", "is_bigcodebench_hard", "load_tasks", "parse_spec", "select", "take"]

logger = logging.getLogger(__name__)

DATA = Path(__file__).resolve().parent / "data"
HUB_IDS = {name: named.repo for name, named in NAMED_SETS.items()}
_HASH_OF_HARD_IDS = 0x4B3DBA963A97838D  # of the 148 in v0.1.4, sorted
_STARTER_SPLITS = ("train", "test")
_FILE_SUFFIX = re.compile(r"\.(jsonl?|ndjson|csv|tsv|parquet|gz)$", re.IGNORECASE)


def load_tasks(
    spec: str | os.PathLike[str] | Iterable[Any],
    prompt_style: str = "instruct",
    *,
    reading: Reading = "known",
    limit: int | None = None,
) -> list[Task]:
    """Load a set of tasks.

    Args:
        spec: A set's name, a file, a folder or a hub id, with any `:split`. Or the rows
            themselves, as a `datasets.Dataset` or a list of dicts.
        prompt_style: Chooses between BigCodeBench's `instruct` and `complete` prompts.
        reading: `known` takes rows with tests or with a final answer, and refuses others. `any`
            keeps those others too. `plain` reads no column but `prompt`, as TRL does.
        limit: How many rows to take from a stream, which may never end.

    Example:
        ```python
        load_tasks("mbpp:train")
        load_tasks([{"problem": "What is 6 * 7?", "answer": "42"}])
        ```
    """
    if prompt_style not in PROMPT_STYLES:
        raise InputError(f"prompt_style must be instruct or complete, not {prompt_style!r}")
    if not isinstance(spec, str | os.PathLike):
        return _given(spec, prompt_style, reading, limit)
    name, split = parse_spec(spec)
    if name == "starter":
        _check_split(name, split, _STARTER_SPLITS)
        tasks = _local(DATA / "starter.jsonl", split, prompt_style, reading)
    elif named := NAMED_SETS.get(name):
        _check_split(name, split, named.splits)
        tasks = named.load(named.repo, split, prompt_style)
    elif os.path.exists(name):
        tasks = _local(Path(name), split, prompt_style, reading)
    elif name == HUB_IDS["livecodebench"]:  # `datasets` no longer runs its loading script
        tasks = NAMED_SETS["livecodebench"].load(name, split.removeprefix("test"), prompt_style)
    elif _is_hub_id(name):
        default = BIGCODEBENCH_VERSION if name.startswith("bigcode/bigcodebench") else ""
        records = iter_hub_records(name, split or default, refresh=True)
        tasks = read_all(records, prompt_style, reading=reading)
    else:
        raise InputError(
            f"no tasks at {name!r}: expected a file, a folder, a hub id, "
            f"or one of starter, {', '.join(NAMED_SETS)}"
        )
    if not tasks:
        raise InputError(f"{spec}: no tasks")
    return tasks


def load_tested_tasks(spec: str | os.PathLike[str]) -> list[Task]:
    """The tasks of a set that have tests, for work that only runs those."""
    tasks = load_tasks(spec)
    tested = [task for task in tasks if task.suite.names]
    if not tested:
        raise InputError(f"{spec} has final answers and no tests; `murphy eval` judges those")
    if len(tested) < len(tasks):
        logger.warning("Leaving out %d tasks of %s without tests", len(tasks) - len(tested), spec)
    return tested


def parse_spec(spec: str | os.PathLike[str]) -> tuple[str, str]:
    """The set, hub id or path that a spec names, and its split. A set's name is in lower case."""
    spec = os.path.expanduser(spec)
    has_split = ":" in spec and not os.path.exists(spec)
    name, _, split = spec.partition(":") if has_split else (spec, "", "")
    # Only these names give way to a path that is spelled alike, as stored runs expect.
    gives_way = name.lower() in ("livecodebench", "deepcoder", "humaneval+", "mbpp+")
    if name.lower() in ("starter", *NAMED_SETS):
        is_path = gives_way and _holds_tasks(name)
        return os.path.join(".", name) if is_path else name.lower(), split
    name, _, split = spec.rpartition(":") if has_split else (spec, "", "")
    return name, split


def is_bigcodebench_hard(spec: str, tasks: list[Task]) -> bool:
    """Whether the spec names that set, or a file has exactly its tasks."""
    name, _ = parse_spec(spec)
    ids = sorted(task.task_id for task in tasks)
    is_named = name in ("bigcodebench-hard", HUB_IDS["bigcodebench-hard"])
    return is_named or stable_hash(ids) == _HASH_OF_HARD_IDS


def select(tasks: list[Task], listing: str) -> list[Task]:
    """The tasks that `listing` names, as a JSON list or one id a line."""
    listed = nested(listing)
    names = listed if isinstance(listed, list) else listing.split("\n")
    wanted = {str(name).strip() for name in names} - {""}
    if unknown := wanted - {name for task in tasks for name in (task.task_id, task.former_id)}:
        raise InputError(
            f"the list of task ids names {min(unknown)!r}, which is not among the tasks"
        )
    if not wanted:
        raise InputError("the list of task ids is empty")
    return [task for task in tasks if task.task_id in wanted or task.former_id in wanted]


def select_in_sets(sets: Sequence[tuple[str, list[Task]]], listing: str | None) -> list[list[Task]]:
    """The listed tasks of each named set, or all without a listing. No set may be left empty."""
    if listing is None:
        return [tasks for _, tasks in sets]
    everything = [task for _, tasks in sets for task in tasks]
    listed = {task.task_id for task in select(everything, listing)}
    selected = []
    for name, tasks in sets:
        selected.append([task for task in tasks if task.task_id in listed])
        if not selected[-1]:
            raise InputError(f"the list of task ids names no task of {name}")
    return selected


def _holds_tasks(name: str) -> bool:
    """A folder of that name may as well be a clone of the benchmark, or a run's output."""
    return os.path.isfile(name) or is_imported(Path(name)) or any(Path(name).glob("*/prompt*"))


def _check_split(name: str, split: str, splits: tuple[str, ...] | None) -> None:
    if split and splits is not None and split not in splits:
        raise InputError(f"{name} has no split {split!r}; it has {', '.join(splits) or 'none'}")


def _keyword(value: object) -> str:
    """A word as it was meant, however it was typed."""
    return unicodedata.normalize("NFKC", str(value or "")).strip().rstrip(".").lower()


def _is_hub_id(name: str) -> bool:
    has_its_form = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not _FILE_SUFFIX.search(name)
    return bool(has_its_form) and not Path(name).parent.exists()


def _given(rows: Any, prompt_style: str, reading: Reading, limit: int | None) -> list[Task]:
    """The tasks of rows that were given in code."""
    if isinstance(rows, Mapping):
        names = ", ".join(map(str, rows))
        raise InputError(f"expected one data set, not a dict of {names}; pick one, or join them")
    if not isinstance(rows, Iterable):
        raise InputError(f"expected a data set, a list of rows or a name, not {rows!r:.80}")
    if isinstance(rows, list | tuple) and all(isinstance(row, Task) for row in rows):
        return list(rows)
    if not isinstance(rows, Sized):
        if not limit:
            raise InputError(
                "a streamed data set may never end; set max_steps or max_train_tasks for "
                "training, and max_eval_tasks for evaluation"
            )
        rows = itertools.islice(rows, limit)

    numbered = enumerate(rows, 1)
    records = (make_record(row, f"the data set, row {number}") for number, row in numbered)
    tasks = read_all(records, prompt_style, reading=reading)
    if not tasks:
        raise InputError("the data set has no rows")
    return tasks


def _split_of(task: Task) -> str:
    """verl's rows name their split in `extra_info`."""
    columns = {_keyword(name): value for name, value in task.metadata.items()}
    extra = nested(columns.get("extra_info"))
    return _keyword(columns.get("split") or (extra.get("split") if isinstance(extra, dict) else ""))


def _local(path: Path, split: str, prompt_style: str, reading: Reading) -> list[Task]:
    if path.is_dir():
        tasks = read_imported(path) if is_imported(path) else read_folder(path)
        if len({task.task_id for task in tasks}) < len(tasks):
            raise InputError(f"{path}: two tasks have the same task_id")
    else:
        columns = {name for layout in formats() for name in (*layout.columns, *layout.consumed)}
        records = iter_records(path, {*columns, *ANSWER_COLUMNS})
        tasks = read_all(records, prompt_style, reading=reading)
    if split:
        tasks = [task for task in tasks if _split_of(task) == _keyword(split)]
        if not tasks:
            raise InputError(f"{path}: no task has `split` set to {split!r}")
    origin = str(path.absolute())
    return [replace(task, origin=origin) for task in tasks]
