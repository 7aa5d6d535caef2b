"""`murphy eval`: evaluate a model after each refinement iteration."""

import argparse
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import MISSING, dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from pydantic import PositiveInt
from rich.console import Console

from ..common.console import printable, say
from ..common.files import read_text
from ..common.flags import check_flags, parser_for, positional
from ..common.hashing import stable_hash
from ..common.options import option
from ..common.tracking import start_wandb
from ..evaluation.evaluate import evaluate
from ..evaluation.models import endpoint_model, open_model
from ..evaluation.origin import Origin
from ..evaluation.provenance import files_digest, weights_digest
from ..evaluation.records import EvalSettings, Manifest
from ..evaluation.summary import curves, summary_table
from ..evaluation.task_sets import load_sets, set_folders
from ..rewards.default_runtime import check_default_runtime
from ..rewards.options import open_scorer
from ..rollout.endpoint_model import EndpointModel
from ..rollout.model import Model
from ..tasks.task import digest_of
from .eval_setup import Setup, TaskSet
from .options import MODEL_HELP, TASKS_HELP, ModelOptions, add_settings


@dataclass(kw_only=True)
class Options(ModelOptions):
    """Evaluate at Iter-1 to Iter-k. Run again, it continues.

    A model trained by murphy passes on its thinking mode, lengths, prompts, retry view,
    environment and tools.
    """

    model: str = positional("MODEL", MODEL_HELP, nargs="?")
    bf16: bool | None = option(None, "Sample in bf16, not float32. Default: on a GPU that can.")
    tasks: list[str] = option(MISSING, TASKS_HELP, flag={"action": "extend", "nargs": "+"})
    limit: PositiveInt | None = option(None, "Take this many of each set, picked by their ids.")
    task_ids: Path | None = option(None, "Take the tasks that this file lists.")
    out: Path = option(MISSING, "A folder for the results. Of several sets, each gets one in it.")
    name: str | None = option(None, "What reports call this evaluation.")
    method: str | None = option(None, "A method's evaluations are compared as its seeds.")
    wandb_group: str | None = option(None, "Also log to W&B, in this group.")


def parser() -> argparse.ArgumentParser:
    """The command's flags. An experiment checks its evaluations against them."""
    parser = parser_for(Options, "eval")
    add_settings(parser)
    return parser


def main(argv: Sequence[str]) -> None:
    """Evaluate on each set, or continue to, and print its table."""
    args = _parse(argv)
    origin = Origin.of(args.model, args.model_revision, served=bool(args.endpoint))
    args.model_revision = args.model_revision or origin.options.get("model_revision")
    setup, folders = Setup(args, origin), set_folders(args.tasks, args.out)
    task_ids = read_text(args.task_ids) if args.task_ids else None
    loaded = load_sets(args.tasks, setup.prompt_style, task_ids, args.limit, setup.reading)
    sets = [setup.task_set(spec, tasks) for spec, tasks in loaded.items()]
    every_task = [task for one in sets for task in one.tasks]  # the sandbox hides all their files
    check_default_runtime(every_task, args.python, args.reward_urls)
    with ExitStack() as stack:
        load = _loader(args, [one.settings for one in sets], stack)
        for one in sets:
            folder = folders[one.spec]
            served = endpoint_model(args.model, args.endpoint, one.settings, args.concurrency)
            manifest = _manifest(args, origin, served, one, folder)
            opener = partial(nullcontext, served) if served else partial(load, one.settings)
            summary = evaluate(
                manifest,
                one.tasks,
                folder,
                open_model=opener,
                open_scorer=lambda: open_scorer(args, every_task),
                prompts=one.prompts,
            )
            label = manifest.name if len(sets) == 1 else f"{manifest.name} on {folder.name}"
            Console().print(summary_table({printable(label): summary}))
            if args.wandb_group:
                _log_to_wandb(label, one.settings, summary, folder, args.wandb_group)
            say(f"Results are in {folder}")


def check_options(argv: Sequence[str]) -> None:
    """Refuse options that are wrong whatever the model, which need not exist yet."""
    args = _parse(argv)
    Setup(args, Origin(args.model))
    set_folders(args.tasks, args.out)


def _parse(argv: Sequence[str]) -> Any:
    args = parser().parse_args(argv)
    if args.model is None:  # in `--tasks T MODEL`, the list of sets has taken it
        if len(args.tasks) == 1:
            parser().error("the following arguments are required: MODEL")
        args.model = args.tasks.pop()
    check_flags(Options, args, argv)
    return args


def _loader(
    args: Options, all_settings: list[EvalSettings], stack: ExitStack
) -> Callable[[EvalSettings], nullcontext[Model]]:
    """A function that gives the model under a set's settings.

    Weights load once, when the first set needs them, and stay until `stack` closes.
    """
    longest = max(all_settings, key=lambda settings: settings.max_completion_length)
    loaded = cache(
        lambda: stack.enter_context(
            open_model(args.model, longest, args.use_vllm, args.model_revision, args.bf16)
        )
    )
    return lambda settings: nullcontext(loaded().with_sampling(settings.sampling))


def _manifest(
    args: Options,
    origin: Origin,
    served: EndpointModel | None,
    task_set: TaskSet,
    folder: Path,
) -> Manifest:
    model = served.name if served else args.model
    return Manifest(
        name=args.name or (Path(model).resolve().name if Path(model).is_dir() else model),
        model=model,
        tasks=task_set.spec,
        task_ids=[task.task_id for task in task_set.tasks],
        task_digest=digest_of(task_set.tasks),
        protocol=task_set.settings,
        seed=args.seed,
        method=args.method,
        train_seed=origin.train_seed,
        backbone=origin.backbone(model),
        run=os.path.relpath(origin.run.path, folder) if origin.run else None,
        weights=None if served else weights_digest(Path(model)),
        licenses=origin.licenses(model),
        revision=args.model_revision,
        judge=args.judge,
        **(_endpoint_setup(served) if served else _model_setup(args)),
    )


def _endpoint_setup(served: EndpointModel) -> dict[str, Any]:
    """A vLLM server tells how it words a prompt, which shows its template and any date in it."""
    prompt = served.sample_prompt
    return {"model_files": f"{stable_hash(prompt):016x}" if prompt else None}


def _model_setup(args: Options) -> dict[str, Any]:
    """How a model that is loaded here will be sampled, as fields of `Manifest`."""
    from ..models.loading import ModelFiles, sampling_dtype, wants_vllm

    files = ModelFiles.find(args.model, args.model_revision)
    return {
        "sampler": "vLLM" if wants_vllm(args.use_vllm) else "transformers",
        "dtype": str(sampling_dtype(args.bf16)).removeprefix("torch."),
        "model_files": files_digest(*filter(None, (files.base, files.adapter))),
    }


def _log_to_wandb(
    label: str, settings: EvalSettings, summary: dict[str, Any], folder: Path, group: str
) -> None:
    tracker = start_wandb(
        name=f"eval {label}",
        directory=folder,
        group=group,
        job_type="eval",
        config=vars(settings),
    )
    tracker.log(curves(summary))
    tracker.finish()
