"""Loads a run's training and evaluation tasks, and counts the steps that they make."""

import math
from dataclasses import replace
from pathlib import Path

from ...common.errors import InputError
from ...common.files import read_text
from ...common.options import listed
from ...environments.choosing import Choice, choose
from ...evaluation.runs import RunFolder
from ...tasks.loading import load_tasks, select_in_sets, take
from ...tasks.overlap import find_overlaps
from ...tasks.rows import empty_tasks
from ...tasks.task import Task
from ..algorithms.adaptive_order import TASK_SET
from ..config.murphy_config import MurphyConfig
from .given import Given, TaskSource
from .old_options import takes_answer_rows


def load_task_sets(
    args: MurphyConfig, given: Given | None = None, choice: Choice | None = None
) -> tuple[list[Task], list[Task]]:
    """The two sets, as given or else as the options name them. Refuses sets that overlap.

    `choice` says how rows are read. By default it is that of the options alone.
    """
    given = given or Given()
    choice = choice or choose(args.environment, args.environment_factory)
    keeps_answer_rows = takes_answer_rows(RunFolder(str(args.output_dir)))

    def load(source: TaskSource, limit: int | None) -> list[Task]:
        if source is None or (isinstance(source, str) and source.lower() == "none"):
            return []
        tasks = load_tasks(source, args.prompt_style, reading=choice.reading, limit=limit)
        if not keeps_answer_rows:
            tasks = [task for task in tasks if task.environment != "answer"]
        if len({task.task_id for task in tasks}) < len(tasks):
            raise InputError("two of the tasks have the same task_id")
        return tasks

    train, evaluation = given.tasks("train"), given.tasks("eval")
    sources = listed(args.train_tasks) if train is None else [train]
    from_stream = args.max_train_tasks or max(args.max_steps, 0) * args.prompts_per_step
    named = [(f"set {number}", load(one, from_stream)) for number, one in enumerate(sources, 1)]
    listing = read_text(Path(args.train_task_ids)) if args.train_task_ids and sources else None
    sets = [take(tasks, args.max_train_tasks) for tasks in select_in_sets(named, listing)]
    train_tasks = sets[0] if len(sets) == 1 else _mixed(sets)
    evaluation = args.eval_tasks if evaluation is None else evaluation
    eval_tasks = take(load(evaluation, args.max_eval_tasks), args.max_eval_tasks)

    if not train_tasks and choice.owns_data:
        if args.max_steps < 1:
            raise InputError("without a data set, an environment_factory needs max_steps")
        return empty_tasks(args.prompts_per_step), eval_tasks
    if not train_tasks:
        raise InputError("train_tasks is missing; give it, or a recipe such as `--config starter`")
    if not args.allow_overlap:
        _refuse_overlap(train_tasks, eval_tasks)
    return train_tasks, eval_tasks


def planned_steps(args: MurphyConfig, tasks: int) -> int:
    """`max_steps`, or else as many as `num_train_epochs` passes over so many tasks take."""
    if args.max_steps > 0:
        return args.max_steps
    return math.ceil(args.num_train_epochs * tasks / args.prompts_per_step) * args.num_iterations


def interval_in_steps(interval: float, max_steps: int) -> int:
    """As in transformers, an interval below 1 is a share of the run."""
    return max(1, round(interval * max_steps if interval < 1 else interval))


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
