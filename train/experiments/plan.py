"""What an experiment's jobs will take, worked out before any of them starts."""

import copy
import io
import math
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...common.console import printable
from ...common.errors import InputError
from ...common.hub import HubError
from ...common.options import located
from ...environments.choosing import choose
from ...evaluation.official import benchmark_of
from ...tasks.loading import load_tasks
from ...tasks.task import Task
from ..config.options import ENVIRONMENT_OPTIONS
from ..config.pieces import Pieces
from ..planning.hardware import GIB, Hardware
from ..planning.memory import plan_memory
from ..run.attempt_setup import AttemptSetup
from ..run.given import Given
from ..run.task_sets import load_task_sets, planned_steps
from .comparable import most_rollouts
from .experiment import Experiment
from .job import BASE, WARM_START, Job

_TABLE_WIDTH = 240  # a job stays on one line, whatever the terminal


def check_jobs(jobs: Sequence[Job]) -> dict[str, int]:
    """Refuse now what would stop a later job: its tasks, its pieces or its reward functions.

    Returns each job's number of training tasks.
    """
    counts: dict[str, int] = {}
    known: dict[str, list[Task]] = {}
    for job in jobs:
        config = copy.copy(job.config)
        config.max_eval_tasks = None
        with located(job.name):
            setup, pieces = AttemptSetup(config, Given()), Pieces(config)
        is_official = any(part.evaluation.get("protocol") == "official" for part in job.parts)
        reading = choose(*map(job.evaluation.get, ENVIRONMENT_OPTIONS)).reading
        trained_on = config.train_tasks, config.train_task_ids, config.max_train_tasks
        key = repr((trained_on, config.allow_overlap, is_official, setup.choice.reading))
        if key not in known:
            for spec in job.task_sets:
                tasks = load_tasks(spec, config.prompt_style, reading=reading)
                if is_official:
                    benchmark_of(tasks, spec)
                known[key], _ = load_task_sets(config, Given(eval_tasks=tasks), setup.choice)
        with located(job.name):
            setup.check(known[key], pieces.algorithms)
        counts[job.name] = len(known[key])
    return counts


def describe_jobs(experiment: Experiment, jobs: Sequence[Job]) -> str:
    """A table of these jobs, and what is left to do."""
    notes = []
    try:
        counts = check_jobs(jobs)
    except HubError as error:
        counts = {}
        notes.append(f"The tasks were not checked or counted: {error}")
    headings = ("", "Job", "State", "Evaluations", "Steps", "Rollouts, at most", "Training fits")
    table = Table(*headings, box=None, pad_edge=False)
    fits: dict[tuple[str, str], str] = {}  # by backbone and method, since seeds change nothing
    rollouts_left = 0.0  # NaN once a job's steps are not known
    for job in jobs:
        state = "done" if job.is_done else "missing"
        cells = [experiment.jobs.index(job), job.name, state, len(job.parts) * len(job.task_sets)]
        if job.method != BASE:
            steps = planned_steps(job.config, counts.get(job.name, 0))
            rollouts = 0 if job.method == WARM_START else most_rollouts(job.config, steps)
            if not job.is_done:
                rollouts_left += rollouts if steps else math.nan
            if (job.backbone, job.method) not in fits:
                fits[job.backbone, job.method] = _fit(job, experiment.launcher, notes)
            cells += [f"{steps:,}", f"{rollouts:,}"] if steps else ["?", f"{rollouts:g} a task"]
            cells.append(fits[job.backbone, job.method])
        table.add_row(*(Text(str(cell)) for cell in cells))
    Console(file=(text := io.StringIO()), width=_TABLE_WIDTH).print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]

    total = f"Missing: {sum(not job.is_done for job in jobs)} of {len(jobs)} jobs"
    if not math.isnan(rollouts_left):
        total += f", with at most {rollouts_left:,.0f} training rollouts"
    return printable("\n".join([*lines, f"{total}.", *dict.fromkeys(notes)]))


def _fit(job: Job, launcher: Sequence[str], notes: list[str]) -> str:
    """Whether its training fits by the memory plan. If that is not so, `notes` gets the reason."""
    backbone = (job.starts_from or job).config  # a warm start may not be there yet
    config = copy.copy(job.config)
    config.model_name_or_path = backbone.model_name_or_path
    config.model_revision = backbone.model_revision
    hardware = Hardware.of(config)
    try:
        plan = plan_memory(config, launcher=launcher)
    except InputError as error:
        notes.append(f"Memory was not planned for {job.backbone}: {error}")
        return "?"
    if not plan.fits:
        notes.append(f"{job.backbone}/{job.method} {plan.verdict}.")
    return f"{'yes' if plan.fits else 'no'}: {plan.peak / GIB:.1f} GiB on {hardware}"
