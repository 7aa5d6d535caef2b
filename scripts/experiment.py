"""`murphy experiment`: train and evaluate every variant, then compare them."""

import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.console import printable, say
from ..common.errors import InputError, MurphyError
from ..common.files import write_json
from ..common.flags import parser_for, positional, switch
from ..common.options import located, option
from ..evaluation.provenance import mark_stage
from ..evaluation.records import Manifest
from ..evaluation.runs import RunFolder
from ..evaluation.task_sets import set_folders
from ..evaluation.trained_files import trained_files
from ..models.loading import sampling_dtype
from ..reports.alignment import align
from ..reports.sources import load_results
from ..sandbox.guest import kernel
from ..train.config.recipes import shipped_names
from ..train.experiments.experiment import EXPERIMENTS, Experiment
from ..train.experiments.job import BASE, WARM_START, Job
from ..train.experiments.plan import check_jobs, describe_jobs
from ..train.run.old_options import former_defaults_of
from . import compare
from . import eval as evaluation

_SHIPPED = ", ".join(shipped_names(EXPERIMENTS))
_PYTHON = [sys.executable, "-P", "-m"]


@dataclass(kw_only=True)
class Options:
    """Train, evaluate and compare. Run again, it does only what is missing.

    Options after CONFIG override it: a training option for every method (--max_steps 4), a key
    (--seeds 1 2, --evaluation.limit 20, --methods.GRPO.beta 0), or a choice among its parts
    (--backbones qwen3-1.7b, --methods GRPO, --controls null).
    """

    config: str = positional("CONFIG", f"A file, or one of {_SHIPPED}.")
    output_dir: Path | None = option(None, "In place of the config's.")
    list: bool = switch("Print the jobs' numbers and states.")
    job: str | None = option(None, "Run this one alone, by name or number; `report` only compares.")
    dry_run: bool = option(False, "Print the jobs, their rollouts and whether each fits.")


def main(argv: Sequence[str]) -> None:
    """Run the jobs that are missing, each in processes of its own, and then write the reports."""
    args, overrides = parser_for(Options, "experiment").parse_known_args(argv)
    experiment = Experiment.load(args.config, args.output_dir, overrides)
    jobs = experiment.jobs
    for part in (part for job in jobs for part in job.parts):
        with located(f"the evaluation of {part.name}"):  # this must not wait for training to end
            evaluation.check_options(part.eval_arguments())
    if args.list:
        for number, job in enumerate(jobs):
            print(number, job.name, "done" if job.is_done else "missing")
        return
    chosen = [job for number, job in enumerate(jobs) if args.job in (None, job.name, str(number))]
    if not chosen and args.job != "report":
        raise InputError(f"--job {args.job}: no such job; --list shows them")
    missing = [job for job in chosen if not job.is_done]
    if args.dry_run:
        print(describe_jobs(experiment, chosen))
        return
    for job in missing:
        if job.method == WARM_START:
            _refuse_moving_the_start(experiment, job)
        for part in job.parts:
            _refuse_another_length(part)
    check_jobs(missing)
    for number, job in enumerate(missing, 1):
        say(f"Job {number} of {len(missing)}: {job.name}")
        _run(experiment, job)
    if args.job is None:
        _bring_to_one_runtime(experiment)
    if args.job in (None, "report"):
        _report(experiment, compared_before=not missing)


def _refuse_another_length(part: Job) -> None:
    """Training would go on, and only then would its evaluation find that of the earlier weights."""
    if not (before := part.asked_before.get("training")):
        return
    now = part.asked["training"]
    for name in ("max_steps", "num_train_epochs"):
        if before.get(name) != now.get(name):
            raise InputError(
                f"{part.name} was evaluated with {name} {before.get(name, 'unset')}, which is now "
                f"{now.get(name, 'unset')}. Choose another --output_dir, or move "
                f"{part.results} away to train on and evaluate again"
            )


def _run(experiment: Experiment, job: Job) -> None:
    if job.starts_from and not job.starts_from.is_evaluated:
        raise InputError(f"{job.name} starts from {job.starts_from.name}; run that job first")
    if job.method != BASE and not job.is_evaluated:  # else only controls are missing
        _train(experiment, job)
        if job.method == WARM_START:
            _merge(job)
    group = ["--wandb-group", experiment.group] if _uses_wandb(job) else []
    for part in job.parts:
        if not part.is_evaluated:
            _evaluate(part, *group)
            part.mark_evaluated()


def _evaluate(part: Job, *options: str) -> None:
    _call(part, [*_PYTHON, "murphy.scripts", "eval", *part.eval_arguments(), *options])


def _bring_to_one_runtime(experiment: Experiment) -> None:
    """If the runtime changed between jobs, each evaluation redoes what that affects."""
    for jobs in experiment.jobs_by_backbone:
        parts = [part for job in jobs for part in job.parts]
        folders = [folder for part in parts for folder in part.results_by_set.values()]
        if len({Manifest.load(folder).runtime for folder in folders} - {None}) > 1:
            say("The evaluations were scored in different runtimes, so each is checked again.")
            for part in parts:
                _evaluate(part)


def _former_defaults(experiment: Experiment, job: Job) -> dict[str, Any]:
    """Those that any of the experiment's runs began with. All its runs take them, to compare."""
    former: dict[str, Any] = {}
    for other in experiment.jobs:
        former |= former_defaults_of(RunFolder(other.run), named=other.recipe)
    former = {name: value for name, value in former.items() if name not in job.recipe}
    for name, value in former.items():
        say(f"This experiment goes on with `{name}: {value}`, as it began.")
    return former


def _train(experiment: Experiment, job: Job) -> None:
    recipe = job.folder / "recipes" / f"{job.label}.yaml"
    own = {"seed": job.seed, "output_dir": str(job.run), "run_name": job.name}
    options = _former_defaults(experiment, job) | job.recipe | own
    write_json(recipe, options | {"wandb_group": experiment.group})
    launcher = [*experiment.launcher, "--module"] if experiment.launcher else _PYTHON
    _call(job, [*launcher, "murphy.scripts", "train", "--config", str(recipe)])
    if not RunFolder(job.run).read_manifest()["finished"]:
        raise MurphyError(f"{job.name} stopped before its end; the same command continues")


def _refuse_moving_the_start(experiment: Experiment, start: Job) -> None:
    built_on = [job for job in experiment.jobs if job.starts_from is start and job.run.exists()]
    before = start.asked_before
    if built_on and before and before["training"] != start.asked["training"]:
        raise InputError(
            f"warm_start has changed, but {built_on[0].name} has started from the old one; "
            "choose another output_dir"
        )


def _merge(job: Job) -> None:
    """Write the warm start as a whole model. The methods load that, so it is their KL reference."""
    folder = Path(job.model)
    trained_files(str(job.run)).save_merged(folder, sampling_dtype())
    mark_stage(folder, RunFolder(job.run))


def _uses_wandb(job: Job) -> bool:
    return "wandb" in (job.recipe.get("report_to", "wandb") or ())


def _call(job: Job, command: list[str]) -> None:
    """A process for each part frees the GPU in between. If this one dies, that saves and ends."""

    def end_with_parent() -> None:
        kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGTERM)

    with subprocess.Popen(command, preexec_fn=end_with_parent) as child:
        if child.wait():
            raise MurphyError(
                f"{job.name} did not finish (see above); the same command continues from here"
            )


def _report(experiment: Experiment, compared_before: bool) -> None:
    if missing := [job.name for job in experiment.jobs if not job.is_done]:
        raise InputError(f"these jobs have not finished: {', '.join(missing)}")
    for jobs in experiment.jobs_by_backbone:
        for spec, report in set_folders(jobs[0].task_sets, jobs[0].folder / "report").items():
            options = ["--out", str(report)]
            if experiment.published:
                options += ["--published", str(experiment.published)]
            logged_before = compared_before and (report / "wandb").exists()
            if _uses_wandb(jobs[0]) and not logged_before:
                options += ["--wandb-group", experiment.group]
            if any(job.controls for job in jobs):  # only the controls may differ
                plain = load_results([job.results_by_set[spec] for job in jobs])
                align(plain, allow_differences=False)
                options.append("--allow-differences")
            if len(jobs[0].task_sets) > 1:
                print(printable(f"\n{jobs[0].backbone} on {spec}"))
            folders = (part.results_by_set[spec] for job in jobs for part in job.parts)
            compare.main([*map(str, folders), *options])
