"""The task sets that have a name: where each is published, and what its splits are."""

import datetime
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

from ..common.errors import InputError
from ..common.hashing import stable_hash
from ..common.hub import hub_file, iter_hub_records
from ..common.records import Record, iter_records
from .fields import identifier
from .formats import rllm
from .overlap import find_overlaps
from .reading import read_all
from .task import Task

BIGCODEBENCH_VERSION = "v0.1.4"
_VALIDATION_TASKS = 100
_KODCODE_TRAINING_TASKS = 1000
_MBPP_SPLITS = ("train", "validation", "test", "prompt")
_DEEPCODER_PARTS = {"train": ("primeintellect", "taco", "lcbv5"), "test": ("codeforces", "lcbv5")}
_LIVECODEBENCH_RELEASES = 6
_RELEASE = re.compile(r"release_(?:v(?P<upto>\d+)|latest)|v(?P<first>\d+)(?:_v(?P<last>\d+))?")


@dataclass(frozen=True)
class NamedSet:
    """A set on the hub, and how to load a split of it with a prompt style."""

    repo: str
    load: Callable[[str, str, str], list[Task]]  # of the repo, the split and the prompt style
    splits: tuple[str, ...] | None = ()  # None where `load` makes sense of the split itself


def take(tasks: list[Task], count: int | None) -> list[Task]:
    """At most `count` tasks, picked by their ids alone and left in order."""
    by_hash = sorted(tasks, key=lambda task: stable_hash(task.task_id))
    chosen = {task.task_id for task in by_hash[:count]}
    return [task for task in tasks if task.task_id in chosen]


def _test_split(repo: str, split: str, prompt_style: str) -> list[Task]:
    return read_all(iter_hub_records(repo, "test"), prompt_style)


def _bigcodebench(repo: str, split: str, prompt_style: str) -> list[Task]:
    tasks = read_all(iter_hub_records(repo, BIGCODEBENCH_VERSION), prompt_style)
    if not split:
        return tasks
    hard = _bigcodebench(NAMED_SETS["bigcodebench-hard"].repo, "", prompt_style)
    return _our_split(_without(tasks, hard), split)


def _mbpp(repo: str, split: str, prompt_style: str) -> list[Task]:
    def read(*parts: str) -> list[Task]:
        records = (record for part in parts for record in iter_hub_records(repo, part, "full"))
        return read_all(records, prompt_style)

    if split == "train":  # a few of its tasks stand in the other splits too
        return _without(read("train"), read("validation", "test"))
    return read(split) if split else read(*_MBPP_SPLITS)


def _kodcode(repo: str, split: str, prompt_style: str) -> list[Task]:
    rows = iter_hub_records(repo, "train")
    records = sorted(rows, key=lambda record: stable_hash(identifier(record)))
    if not split:
        return read_all(records, prompt_style, skip_unreadable=True)
    enough = records[: _VALIDATION_TASKS + 2 * _KODCODE_TRAINING_TASKS]
    tasks = read_all(enough, prompt_style, skip_unreadable=True)
    return _our_split(tasks, split)[:_KODCODE_TRAINING_TASKS]


def _deepcoder(repo: str, split: str, prompt_style: str) -> list[Task]:
    def read(*parts: str) -> list[Task]:
        records = (
            Record({"subset": subset, **record.fields}, record.where)
            for part in parts
            for subset in _DEEPCODER_PARTS[part]
            for record in iter_hub_records(repo, part, subset)
        )
        return read_all(records, prompt_style, layout=rllm.FORMAT, skip_unreadable=True)

    if split == "train":  # so that a run may train on one split and evaluate on the other
        return _without(read("train"), read("test"))
    return read(split) if split else read(*_DEEPCODER_PARTS)


def _livecodebench(repo: str, split: str, prompt_style: str) -> list[Task]:
    """`split` may have a release, a range of dates and a difficulty, with commas between."""
    first, last = 1, _LIVECODEBENCH_RELEASES
    since, until = datetime.date.min.isoformat(), datetime.date.max.isoformat()
    difficulties = set()
    for part in filter(None, map(str.strip, re.split("[,:]", split.lower()))):
        if release := _RELEASE.fullmatch(part):
            first = int(release["first"] or 1)
            given = release["upto"] or release["last"] or release["first"]
            last = int(given or _LIVECODEBENCH_RELEASES)
        elif part in ("easy", "medium", "hard"):
            difficulties.add(part)
        elif dates := _date_range(part):
            since, until = dates[0] or since, dates[1] or until
        else:
            first = 0
        if not 1 <= first <= last <= _LIVECODEBENCH_RELEASES:
            raise InputError(
                f"livecodebench has no split {part!r}; it has release_v1 to "
                f"release_v{_LIVECODEBENCH_RELEASES}, what releases added (v6, v4_v5), dates "
                "(2024-08-01..2025-01-31), and easy, medium, hard"
            )

    def wanted(record: Record) -> bool:
        day = str(record.fields.get("contest_date"))[:10]
        is_of_level = not difficulties or record.fields.get("difficulty") in difficulties
        return is_of_level and since <= day <= until

    names = [
        f"test{number}.jsonl" if number > 1 else "test.jsonl" for number in range(first, last + 1)
    ]
    records = itertools.chain.from_iterable(iter_records(hub_file(repo, name)) for name in names)
    return read_all(records, prompt_style, wanted=wanted)


def _date_range(text: str) -> list[str] | None:
    """The first and the last day of `FROM..TO`. Either may be empty."""
    ends = text.split("..")
    try:
        days = [end and datetime.date.fromisoformat(end).isoformat() for end in ends]
    except ValueError:
        return None
    return days if len(days) == 2 else None


def _our_split(tasks: list[Task], split: str) -> list[Task]:
    validation = take(tasks, _VALIDATION_TASKS)
    return validation if split == "validation" else _without(tasks, validation)


def _without(tasks: list[Task], held_out: list[Task]) -> list[Task]:
    taken = {overlap.train_id for overlap in find_overlaps(tasks, held_out)}
    return [task for task in tasks if task.task_id not in taken]


NAMED_SETS = {
    "bigcodebench": NamedSet("bigcode/bigcodebench", _bigcodebench, ("train", "validation")),
    "bigcodebench-hard": NamedSet("bigcode/bigcodebench-hard", _bigcodebench),
    "humaneval": NamedSet("openai/openai_humaneval", _test_split),
    "humaneval+": NamedSet("evalplus/humanevalplus", _test_split),
    "mbpp": NamedSet("google-research-datasets/mbpp", _mbpp, _MBPP_SPLITS),
    "mbpp+": NamedSet("evalplus/mbppplus", _test_split),
    "kodcode": NamedSet("KodCode/KodCode-Light-RL-10K", _kodcode, ("train", "validation")),
    "livecodebench": NamedSet("livecodebench/code_generation_lite", _livecodebench, splits=None),
    "deepcoder": NamedSet(
        "agentica-org/DeepCoder-Preview-Dataset", _deepcoder, tuple(_DEEPCODER_PARTS)
    ),
}
