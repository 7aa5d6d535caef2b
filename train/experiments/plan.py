"""What an experiment's jobs will take, worked out before any of them starts."""

import io
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...common.console import printable
from ...common.errors import InputError
from ...common.hub import HubError
from ...evaluation.official import benchmark_of
from ...tasks.loading import load_tasks
from ..config.murphy_config import MurphyConfig
from ..planning.hardware import GIB, Hardware
from ..planning.memory import plan_memory
from ..run.task_sets import load_task_sets, planned_steps
from .experiment import BASE, WARM_START, Experiment, Job, most_rollouts_a_tree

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
        trained_on = config.train_tasks, config.train_task_ids, config.max_train_tasks
        key = repr((trained_on, config.allow_overlap, is_official))
        if key not in known:
            for spec in job.task_sets:
                tasks = load_tasks(spec, config.prompt_style)
                if is_official:
                    benchmark_of(tasks, spec)
                known[key] = len(load_task_sets(config, evaluation=tasks)[0])
        counts[job.name] = known[key]
    return counts


def describe_jobs(experiment: Experiment, jobs: Sequence[Job], done: Collection[str]) -> str:
    """A table of these jobs, and what is left to do. `done` names those that have finished."""
    notes = []
    try:
        counts = check_tasks_of(jobs)
    except HubError as error:
        counts = {}
        notes.append(f"The tasks were not checked or counted: {error}")
    trained = [job for job in jobs if job.method != BASE]
    sizes = {job.name: _Size.of(job, counts.get(job.name)) for job in trained}
    # Seeds do not change what a job holds.
    one_of_each = {(job.backbone, job.method): job for job in trained}
    fits = {key: _Fit.of(job, experiment.launcher) for key, job in one_of_each.items()}

    headings = ("", "Job", "State", "Evaluations", "Steps", "Rollouts, at most", "Training fits")
    table = Table(*headings, box=None, pad_edge=False)
    for job in jobs:
        state = "done" if job.name in done else "missing"
        cells = [experiment.jobs.index(job), job.name, state, len(job.parts) * len(job.task_sets)]
        if job.method != BASE:
            cells += [*sizes[job.name].cells(), fits[job.backbone, job.method].answer]
        table.add_row(*(Text(str(cell)) for cell in cells))
    Console(file=(text := io.StringIO()), width=_TABLE_WIDTH).print(table)
    lines = [line.rstrip() for line in text.getvalue().splitlines()]

    total = f"Missing: {len(jobs) - len(done)} of {len(jobs)} jobs"
    if all(size.steps is not None for size in sizes.values()):
        rollouts = sum(size.rollouts for name, size in sizes.items() if name not in done)
        total += f", with at most {rollouts:,.0f} training rollouts"
    notes += dict.fromkeys(fit.note for fit in fits.values() if fit.note)
    return printable("\n".join([*lines, f"{total}.", *notes]))


@dataclass(frozen=True)
class _Size:
    """How long a job trains. Where its steps are not known, `rollouts` are those of one task."""

    steps: int | None
    rollouts: float

    @classmethod
    def of(cls, job: Job, tasks: int | None) -> "_Size":
        """`tasks` is the number of training tasks, if they could be read."""
        config = MurphyConfig(**job.recipe, dry_run=True)
        a_tree = 0 if job.method == WARM_START else most_rollouts_a_tree(config)
        if tasks is None and config.max_steps <= 0:
            return cls(None, a_tree * config.num_train_epochs)
        steps = planned_steps(config, tasks or 0)
        trees = config.prompts_per_step * math.ceil(steps / config.num_iterations)
        return cls(steps, trees * a_tree)

    def cells(self) -> tuple[str, str]:
        """The steps and the rollouts."""
        if self.steps is None:
            return "?", f"{self.rollouts:g} a task"
        return f"{self.steps:,}", f"{self.rollouts:,}"


@dataclass(frozen=True)
class _Fit:
    """Whether a job's training fits by its memory plan, and a note if it is not known to."""

    answer: str
    note: str = ""

    @classmethod
    def of(cls, job: Job, launcher: Sequence[str]) -> "_Fit":
        """A warm start may not be there yet, so its backbone stands in for it."""
        original = (job.starts_from or job).recipe
        config = MurphyConfig(**job.recipe, dry_run=True)
        config.model_name_or_path = original["model_name_or_path"]
        config.model_revision = original.get("model_revision")
        hardware = Hardware.of(config)
        try:
            plan = plan_memory(config, launcher=launcher)
        except InputError as error:
            return cls("?", f"Memory was not planned for {job.backbone}: {error}")
        needs = f"{plan.peak / GIB:.1f} GiB on {hardware}"
        if plan.fits:
            return cls(f"yes: {needs}")
        return cls(f"no: {needs}", f"{job.backbone}/{job.method} {plan.verdict}.")
