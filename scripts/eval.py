"""`murphy eval`: evaluate a model after each refinement iteration."""

import argparse
import contextlib
import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, get_args

from rich.console import Console

from ..common.console import printable, say
from ..common.files import read_text
from ..common.tracking import start_wandb
from ..evaluation import official
from ..evaluation.evaluate import evaluate
from ..evaluation.exports import PROMPT_OPTIONS
from ..evaluation.models import Model, endpoint_model, open_model
from ..evaluation.origin import Origin
from ..evaluation.provenance import weights_digest
from ..evaluation.records import (
    CONTROL_TEMPERATURE,
    EvalSettings,
    FeedbackMode,
    Manifest,
    ProtocolName,
)
from ..evaluation.summary import curves, summary_table
from ..evaluation.task_sets import load_sets, set_folders
from ..rollout.chat_format import read_prefix
from ..rollout.prompts import Templates
from ..rollout.retry_views import RETRY_VIEWS, RetryView, view_name
from ..tasks.formats import PROMPT_STYLES
from ..tasks.task import Task, digest_of
from .options import add_model, add_scorer, flag, open_scorer, option, positive

# What a trained model's evaluation takes from its run, unless it is told otherwise.
INHERITED = (*PROMPT_OPTIONS, "templates", "model_revision")


@dataclass(frozen=True)
class _Part:
    """The evaluation of one task set."""

    spec: str
    folder: Path
    tasks: list[Task]
    settings: EvalSettings
    templates: Templates


def parser() -> argparse.ArgumentParser:
    """The command's options. An experiment checks its evaluations against them."""
    parser = argparse.ArgumentParser(
        prog="murphy eval",
        description="Evaluate at Iter-1 to Iter-k. Run again, it continues. A model trained by "
        "murphy passes on its thinking mode, lengths, prompts and retry view.",
        allow_abbrev=False,
    )
    add_model(parser, nargs="?")
    sets = "a set's name, a hub id, a file or a folder; T:SPLIT takes one split. "
    sets += "Of several, each gets a folder in --out"
    option(parser, "--tasks", required=True, nargs="+", action="extend", metavar="T", help=sets)
    some = "take N tasks of each set, picked by their ids"
    option(parser, "--limit", type=positive, metavar="N", help=some)
    option(parser, "--task-ids", type=Path, metavar="FILE", help="take the tasks that it lists")
    _add_settings(parser)
    option(parser, "--out", type=Path, required=True, metavar="DIR")
    option(parser, "--name", help="what reports call this evaluation")
    option(parser, "--method", help="one method's evaluations are compared as its training seeds")
    option(parser, "--wandb-group", metavar="G", help="also log to W&B, in this group")
    add_scorer(parser)
    return parser


def _add_settings(parser: argparse.ArgumentParser) -> None:
    whose = "official: each benchmark's own prompt, prefill, stop rule and length (murphy)"
    option(parser, "--protocol", choices=get_args(ProtocolName), help=whose)
    option(parser, "--iterations", type=positive, metavar="K", help="attempts at most (3)")
    modes = get_args(FeedbackMode)
    option(parser, "--feedback", choices=modes, help="which tests guide a retry (visible)")
    views = f"what a retry sees: {', '.join(RETRY_VIEWS.built_in)} or file.py:name (dialogue)"
    option(parser, "--retry-view", metavar="VIEW", help=views)
    budget = f"characters of feedback at most ({EvalSettings.feedback_budget})"
    option(parser, "--feedback-budget", type=positive, metavar="N", help=budget)
    flag(parser, "--reflect", help="reflect in words before each retry")
    option(parser, "--repeats", type=positive, metavar="N", help="episodes a task (1)")
    default = f"default: greedy, or {CONTROL_TEMPERATURE} with repeats or blind retries"
    option(parser, "--temperature", type=float, metavar="T", help=default)
    option(parser, "--top-p", type=float, metavar="P", help="default: 1")
    option(parser, "--seed", type=int, default=0)
    flag(parser, "--thinking", help="the chat template's thinking mode (off)")
    begins = "begins every answer; a code block that it opens ends the answer"
    option(parser, "--response-prefix", type=read_prefix, metavar="TEXT", help=begins)
    ends = "under --protocol official, in place of the benchmark's own; '' for none"
    option(parser, "--stop", type=read_prefix, nargs="+", metavar="TEXT", help=ends)
    option(parser, "--max-completion-length", type=positive, metavar="N", help="tokens (1280)")
    option(parser, "--max-context-length", type=positive, metavar="N", help="default: the model's")
    option(parser, "--prompt-style", choices=PROMPT_STYLES, help="BigCodeBench's (instruct)")
    option(parser, "--templates", metavar="FILE", help="your own prompt and feedback templates")


def main(argv: Sequence[str]) -> None:
    """Evaluate on each set, or continue to, and print its table."""
    args = _parse(argv)
    origin = Origin.of(args.model, args.model_revision, served=bool(args.endpoint))
    args.model_revision = args.model_revision or origin.options.get("model_revision")
    view = _retry_view(args, origin)
    parts = _parts(args, origin, view)
    every_task = [
        task for part in parts for task in part.tasks
    ]  # the sandbox hides all their files
    with contextlib.ExitStack() as stack:
        name, model_for = _model(args, parts, stack)
        for part in parts:
            manifest = _manifest(args, origin, name, part)
            summary = evaluate(
                manifest,
                part.tasks,
                part.folder,
                open_model=lambda part=part: contextlib.nullcontext(model_for(part.settings)),
                open_scorer=lambda: open_scorer(args, every_task),
                templates=part.templates,
                retry_view=view,
            )
            label = manifest.name if len(parts) == 1 else f"{manifest.name} on {part.folder.name}"
            Console().print(summary_table({printable(label): summary}))
            if args.wandb_group:
                _log_to_wandb(label, part, summary, args.wandb_group)
            say(f"Results are in {part.folder}")


def check_options(argv: Sequence[str]) -> None:
    """Refuse options that are wrong whatever the model, which need not exist yet."""
    args = _parse(argv)
    origin = Origin(args.model)
    _settings(args, {}, origin.templates(args.templates), _retry_view(args, origin))


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    args = parser().parse_args(argv)
    if args.model is None:  # in `--tasks T MODEL`, the list of sets has taken it
        if len(args.tasks) == 1:
            parser().error("the following arguments are required: MODEL")
        args.model = args.tasks.pop()
    return args


def _retry_view(args: argparse.Namespace, origin: Origin) -> RetryView:
    return origin.retry_view(args.retry_view or ("blind" if args.feedback == "resample" else None))


def _parts(args: argparse.Namespace, origin: Origin, view: RetryView) -> list[_Part]:
    """Read every set and settle its settings, before any of them takes time."""
    inherited, templates = origin.prompt_options, origin.templates(args.templates)
    if args.protocol == "official":
        inherited = {key: inherited[key] for key in inherited.keys() - official.NOT_INHERITED}
    common = _settings(args, inherited, templates, view)
    folders = set_folders(args.tasks, args.out)
    task_ids = read_text(args.task_ids) if args.task_ids else None
    parts = []
    for spec, tasks in load_sets(args.tasks, common.prompt_style, task_ids, args.limit).items():
        if args.protocol != "official":
            parts.append(_Part(spec, folders[spec], tasks, common, templates))
            continue
        benchmark = official.benchmark_of(tasks, spec)
        settings = _settings(args, inherited | benchmark.defaults(common.thinking), templates, view)
        if departures := benchmark.departures(settings):
            say(f"{spec} departs from {benchmark.name}'s protocol: {'; '.join(departures)}")
        tasks = list(map(official.as_judged_officially, tasks))
        asking = benchmark.templates(templates, settings.prompt_style)
        parts.append(_Part(spec, folders[spec], tasks, settings, asking))
    return parts


def _settings(
    args: argparse.Namespace, defaults: dict[str, Any], templates: Templates, view: RetryView
) -> EvalSettings:
    """The flags that are given, over `defaults`."""
    flags = {item.name: getattr(args, item.name) for item in fields(EvalSettings)}
    given = defaults | {name: value for name, value in flags.items() if value is not None}
    given |= {"templates": templates.digest, "retry_view": view_name(view)}
    if (args.repeats or 1) > 1 or given["retry_view"] == "blind":
        given.setdefault("temperature", CONTROL_TEMPERATURE)
    if args.protocol == "official":
        given.setdefault("top_p", official.top_p_at(given.get("temperature", 0)))
    return EvalSettings(**given)


def _model(
    args: argparse.Namespace, parts: list[_Part], stack: contextlib.ExitStack
) -> tuple[str | None, Callable[[EvalSettings], Model]]:
    """The name on its server, if it is served, and a function that gives it under a set's settings.

    Weights load once, when the first set needs them, and stay until `stack` closes.
    """
    served = {
        part.settings: model
        for part in parts
        if (model := endpoint_model(args.model, args.endpoint, part.settings, args.concurrency))
    }
    if served:
        return served[parts[0].settings].name, served.__getitem__
    longest = max((part.settings for part in parts), key=lambda one: one.max_completion_length)
    loaded = functools.cache(
        lambda: stack.enter_context(
            open_model(args.model, longest, args.use_vllm, args.model_revision)
        )
    )
    return None, lambda settings: loaded().with_settings(settings)


def _manifest(
    args: argparse.Namespace, origin: Origin, served_name: str | None, part: _Part
) -> Manifest:
    model = served_name or args.model
    return Manifest(
        name=args.name or (Path(model).resolve().name if Path(model).is_dir() else model),
        model=model,
        tasks=part.spec,
        task_ids=[task.task_id for task in part.tasks],
        task_digest=digest_of(part.tasks),
        protocol=part.settings,
        seed=args.seed,
        method=args.method,
        train_seed=origin.train_seed,
        backbone=origin.backbone(model),
        run=os.path.relpath(origin.run.path, part.folder) if origin.run else None,
        weights=None if served_name else weights_digest(Path(model)),
        licenses=origin.licenses(model),
        revision=args.model_revision,
        judge=args.judge,
    )


def _log_to_wandb(label: str, part: _Part, summary: dict[str, Any], group: str) -> None:
    tracker = start_wandb(
        name=f"eval {label}",
        directory=part.folder,
        group=group,
        job_type="eval",
        config=vars(part.settings),
    )
    tracker.log(curves(summary))
    tracker.finish()
