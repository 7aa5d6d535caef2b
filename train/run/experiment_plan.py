"""What an experiment's jobs will take, worked out before any of them starts."""

import io
import math
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...common.console import printable
from ...common.hub import HubError
from ...evaluation.official import benchmark_of
from ...tasks.loading import load_tasks
from ..config.experiment import BASE, WARM_START, Experiment, Job, most_rollouts_a_tree
from ..config.murphy_config import MurphyConfig
from .task_sets import load_task_sets, planned_steps

_TABLE_WIDTH = 240  # a job stays on one line, whatever the terminal


def check_tasks_of(jobs: Sequence[Job]) -> dict[str, int]:
    """Read all tasks, and refuse those that overlap or cannot be evaluated as asked.

    Returns each job's number of training tasks.
    """
    counts: dict[str, int] = {}
    known: dict[str, int] = {}
    for job in jobs:
        config = MurphyConfig(**job.recipe, dry_run=True)
        config.max_eval_tasks = None
        is_official = any(part.evaluation.get("protocol") == "official" for part in job.parts)
        key = repr((config.train_tasks, config.max_train_tasks, config.allow_overlap, is_official))
        if key not in known:
            for spec in job.task_sets:
                tasks = load_tasks(spec, config.prompt_style)
                if is_official:
                    benchmark_of(tasks, spec)
                known[key] = len(load_task_sets(config, evaluation=tasks)[0])
        counts[job.name] = known[key]
    return counts


def describe_jobs(experiment: Experiment, jobs: Sequence[Job], done: Collection[str]) -> str:
    """A table of these jobs. `done` names those that have finished."""
    notes = []
    try:
        counts = check_tasks_of(jobs)
    except HubError as error:
        counts = {}
        notes.append(f"The tasks were not checked or counted: {error}")
    table = Table("", "Job", "State", "Steps", "Rollouts, at most", "Evaluations", box=None)
    for job in jobs:
        cells = (
            experiment.jobs.index(job),
            job.name,
            "done" if job.name in done else "missing",
            *_steps_and_rollouts(job, counts.get(job.name)),
            len(job.parts) * len(job.task_sets),
        )
        table.add_row(*(Text(str(cell)) for cell in cells))
    Console(file=(text := io.StringIO()), width=_TABLE_WIDTH).print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]
    return printable("\n".join([*lines, *notes]))


def _steps_and_rollouts(job: Job, tasks: int | None) -> tuple[str, str]:
    if job.method == BASE:
        return "", ""
    config = MurphyConfig(**job.recipe, dry_run=True)
    a_tree = 0 if job.method == WARM_START else most_rollouts_a_tree(config)
    if tasks is None and config.max_steps <= 0:
        return "?", f"{a_tree * config.num_train_epochs:g} a task"
    steps = planned_steps(config, tasks or 0)
    trees = config.prompts_per_step * math.ceil(steps / config.num_iterations)
    return f"{steps:,}", f"{trees * a_tree:,}"
