"""Loads a run's training and evaluation tasks, and counts the steps that they make."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...common.files import read_text
from ...common.options import listed
from ...tasks.loading import load_tasks, select_in_sets, take
from ...tasks.overlap import find_overlaps
from ...tasks.task import Task
from ..algorithms.adaptive_order import TASK_SET
from ..config.options import TaskOptions

TaskSource = str | os.PathLike[str] | Sequence[Task] | None


def load_task_sets(
    args: TaskOptions, train: TaskSource = None, evaluation: TaskSource = None
) -> tuple[list[Task], list[Task]]:
    """The two sets, as given or else as the options name them. Refuses sets that overlap."""

    def load(source: TaskSource) -> list[Task]:
        if isinstance(source, str) and source.lower() == "none":
            return []
        is_named = isinstance(source, str | os.PathLike)
        tasks = load_tasks(source, args.prompt_style) if is_named else list(source or [])
        if len({task.task_id for task in tasks}) < len(tasks):
            raise InputError("two of the tasks have the same task_id")
        return tasks

    sources = [train] if train else listed(args.train_tasks)
    named = [(f"set {number}", load(source)) for number, source in enumerate(sources, 1)]
    listing = read_text(Path(args.train_task_ids)) if args.train_task_ids and sources else None
    sets = [take(tasks, args.max_train_tasks) for tasks in select_in_sets(named, listing)]
    train_tasks = sets[0] if len(sets) == 1 else _mixed(sets)
    eval_tasks = take(load(evaluation or args.eval_tasks), args.max_eval_tasks)
    if not train_tasks:
        raise InputError("train_tasks is missing; give it, or a recipe such as `--config starter`")
    if not args.allow_overlap:
        _refuse_overlap(train_tasks, eval_tasks)
    return train_tasks, eval_tasks


def planned_steps(args: Any, tasks: int) -> int:
    """`max_steps`, or else as many as `num_train_epochs` passes over so many tasks take."""
    if args.max_steps > 0:
        return args.max_steps
    return math.ceil(args.num_train_epochs * tasks / args.prompts_per_step) * args.num_iterations


def _mixed(sets: list[list[Task]]) -> list[Task]:
    """The sets' tasks, each marked with its set. An id that an earlier set has gets a prefix."""
    mixed: dict[str, Task] = {}
    for number, tasks in enumerate(sets):
        for task in tasks:
            task_id = f"set{number + 1}/{task.task_id}" if task.task_id in mixed else task.task_id
            metadata = {**task.metadata, TASK_SET: number}
            mixed[task_id] = replace(task, task_id=task_id, metadata=metadata)
    return list(mixed.values())


def _refuse_overlap(train_tasks: list[Task], eval_tasks: list[Task]) -> None:
    overlaps = find_overlaps(train_tasks, eval_tasks)
    if overlaps:
        count = len({item.eval_id for item in overlaps})
        examples = (f"{item.eval_id} has {item.shared} as {item.train_id}" for item in overlaps[:3])
        raise InputError(
            f"{count} of the eval_tasks are also in train_tasks ({'; '.join(examples)}). Use "
            "separate splits, such as starter:train and starter:test, or pass --allow_overlap."
        )
