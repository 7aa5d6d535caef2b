"""`murphy eval`: evaluate a model after each refinement iteration."""

import argparse
import contextlib
import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, get_args

from rich.console import Console

from ..common.console import printable, say
from ..common.files import read_text
from ..common.pieces import PieceSpec
from ..common.tracking import start_wandb
from ..evaluation.evaluate import evaluate
from ..evaluation.licenses import model_license
from ..evaluation.models import EndpointModel, open_model
from ..evaluation.provenance import (
    backbone_of,
    inherited_view,
    run_of,
    stage_of,
    training_licenses,
    weights_digest,
)
from ..evaluation.records import CONTROL_TEMPERATURE, EvalSettings, FeedbackMode, Manifest
from ..evaluation.summary import curves, summary_table
from ..rollout.chat_format import read_prefix
from ..rollout.prompts import Templates
from ..rollout.retry_views import RETRY_VIEWS, RetryView, view_name
from ..tasks.formats import PROMPT_STYLES
from ..tasks.loading import load_tasks, select, take
from ..tasks.task import digest_of
from .options import add_scorer, add_tasks, flag, open_scorer, option, positive

# What a trained model's evaluation takes from its run, unless it is told otherwise.
INHERITED = (
    "thinking",
    "max_completion_length",
    "max_context_length",
    "prompt_style",
    "templates",
    "model_revision",
    "response_prefix",
)


def parser() -> argparse.ArgumentParser:
    """The command's options. An experiment checks its evaluations against them."""
    parser = argparse.ArgumentParser(
        prog="murphy eval",
        description="Evaluate at Iter-1 to Iter-k. Run again, it continues. A model trained by "
        "murphy passes on its thinking mode, lengths, prompts and retry view.",
        allow_abbrev=False,
    )
    _add_model(parser)
    add_tasks(parser)
    option(parser, "--limit", type=positive, metavar="N", help="take N tasks, picked by their ids")
    option(parser, "--task-ids", type=Path, metavar="FILE", help="take the tasks that it lists")
    _add_settings(parser)
    option(parser, "--out", type=Path, required=True, metavar="DIR")
    option(parser, "--name", help="what reports call this evaluation")
    option(parser, "--method", help="one method's evaluations are compared as its training seeds")
    option(parser, "--wandb-group", metavar="G", help="also log to W&B, in this group")
    add_scorer(parser)
    return parser


def _add_model(parser: argparse.ArgumentParser) -> None:
    kinds = "a hub model, a run, a checkpoint, an adapter, or an endpoint's URL"
    parser.add_argument("model", metavar="MODEL", help=kinds)
    option(parser, "--model-revision", metavar="REV", help="of a hub model, or an adapter's base")
    endpoint = "an OpenAI-compatible server that serves MODEL; the key is OPENAI_API_KEY"
    option(parser, "--endpoint", metavar="URL", help=endpoint)
    at_once = "requests to an endpoint at once (%(default)s)"
    option(parser, "--concurrency", type=positive, default=32, metavar="N", help=at_once)
    flag(parser, "--use-vllm", help="default: where there is a GPU")


def _add_settings(parser: argparse.ArgumentParser) -> None:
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
    option(parser, "--max-completion-length", type=positive, metavar="N", help="tokens (1280)")
    option(parser, "--max-context-length", type=positive, metavar="N", help="default: the model's")
    option(parser, "--prompt-style", choices=PROMPT_STYLES, help="BigCodeBench's (instruct)")
    option(parser, "--templates", metavar="FILE", help="your own prompt and feedback templates")


def main(argv: Sequence[str]) -> None:
    """Evaluate, or continue to, and print the table."""
    args = parser().parse_args(argv)
    run = run_of(args.model)
    trained = run.read_manifest()["config"] if run else {}
    for name in INHERITED:
        if getattr(args, name) is None:
            setattr(args, name, trained.get(name))
    templates, view = Templates.load(args.templates), _retry_view(args, trained)
    settings = _settings(args, templates, view)
    tasks = load_tasks(args.tasks, settings.prompt_style)
    if args.task_ids:
        tasks = select(tasks, read_text(args.task_ids))
    tasks = take(tasks, args.limit)

    remote = _endpoint(args, settings)
    model = remote.name if remote else args.model
    backbone = backbone_of(trained.get("model_name_or_path", model))
    manifest = Manifest(
        name=args.name or (Path(model).resolve().name if Path(model).is_dir() else model),
        model=model,
        tasks=args.tasks,
        task_ids=[task.task_id for task in tasks],
        task_digest=digest_of(tasks),
        protocol=settings,
        seed=args.seed,
        method=args.method,
        train_seed=None if stage_of(model) else trained.get("seed"),
        backbone=backbone,
        run=os.path.relpath(run.path, args.out) if run else None,
        weights=None if remote else weights_digest(Path(model)),
        licenses=model_license(backbone) | training_licenses(trained.get("train_tasks")),
        revision=args.model_revision,
        judge=args.judge,
    )

    def opened_model() -> Any:
        if remote:
            return contextlib.nullcontext(remote)
        return open_model(model, settings, args.use_vllm, args.model_revision)

    summary = evaluate(
        manifest, tasks, args.out, opened_model, lambda: open_scorer(args, tasks), templates, view
    )
    Console().print(summary_table({printable(manifest.name): summary}))
    if args.wandb_group:
        _log_to_wandb(manifest, summary, args.out, args.wandb_group)
    say(f"Results are in {args.out}")


def check_options(argv: Sequence[str]) -> None:
    """Refuse options that are wrong whatever the model, which need not exist yet."""
    args = parser().parse_args(argv)
    _settings(args, Templates.load(args.templates), _retry_view(args, {}))


def _retry_view(args: argparse.Namespace, trained: dict[str, Any]) -> RetryView:
    control = "blind" if args.feedback == "resample" else None
    spec = args.retry_view or control or inherited_view(trained)
    return RETRY_VIEWS.build(PieceSpec.parse(spec, "--retry-view"))


def _settings(args: argparse.Namespace, templates: Templates, view: RetryView) -> EvalSettings:
    given = {item.name: getattr(args, item.name) for item in fields(EvalSettings)}
    given |= {"templates": templates.digest, "retry_view": view_name(view)}
    if args.temperature is None and ((args.repeats or 1) > 1 or given["retry_view"] == "blind"):
        given["temperature"] = CONTROL_TEMPERATURE
    return EvalSettings(**{name: value for name, value in given.items() if value is not None})


def _endpoint(args: argparse.Namespace, settings: EvalSettings) -> EndpointModel | None:
    is_url = args.model.startswith(("http://", "https://"))
    if not (is_url or args.endpoint):
        return None
    name = None if is_url else args.model
    return EndpointModel(args.endpoint or args.model, name, settings, args.concurrency)


def _log_to_wandb(manifest: Manifest, summary: dict[str, Any], folder: Path, group: str) -> None:
    tracker = start_wandb(
        name=f"eval {manifest.name}",
        directory=folder,
        group=group,
        job_type="eval",
        config=vars(manifest.protocol),
    )
    tracker.log(curves(summary))
    tracker.finish()
