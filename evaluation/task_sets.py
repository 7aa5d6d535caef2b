"""Several task sets in one evaluation: the tasks of each, and the folder that it gets."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from ..common.errors import InputError
from ..tasks.loading import Reading, load_tasks, parse_spec, select_in_sets, take
from ..tasks.task import Task
from .records import MANIFEST

_FILE_ENDING = re.compile(r"(\.(jsonl?|ndjson|csv|tsv|parquet))?(\.gz)?$", re.IGNORECASE)


def load_sets(
    specs: Sequence[str],
    prompt_style: str,
    task_ids: str | None = None,
    limit: int | None = None,
    reading: Reading = "known",
) -> dict[str, list[Task]]:
    """Each set's tasks. `task_ids` lists tasks of any of the sets, and `limit` holds for each."""
    loaded = [(spec, load_tasks(spec, prompt_style, reading=reading)) for spec in specs]
    sets = select_in_sets(loaded, task_ids)
    return {spec: take(tasks, limit) for spec, tasks in zip(specs, sets, strict=True)}


def set_folders(specs: Sequence[str], out: Path) -> dict[str, Path]:
    """`out` itself for one set, and else a folder in it for each.

    One set that was begun among several continues where it is.
    """
    short = Counter(_folder_name(spec) for spec in specs)
    names = [_folder_name(spec, whole_path=short[_folder_name(spec)] > 1) for spec in specs]
    if len(set(names)) < len(names):
        twice = max(names, key=names.count)
        raise InputError(f"two of the task sets would share the folder {out / twice}")
    if len(specs) == 1 and not (out / names[0] / MANIFEST).exists():
        return {specs[0]: out}
    if (out / MANIFEST).exists():
        raise InputError(f"{out} holds the evaluation of a single set; choose another --out")
    return {spec: out / name for spec, name in zip(specs, names, strict=True)}


def _folder_name(spec: str, whole_path: bool = False) -> str:
    """Such as `mbpp-test` for mbpp:test, and `mine` for data/mine.jsonl."""
    name, split = parse_spec(spec)
    if not whole_path:
        name = _FILE_ENDING.sub("", Path(name).name, count=1)
    return re.sub(r"[^\w.+]+", "-", f"{name}-{split}").strip("-.") or "tasks"
