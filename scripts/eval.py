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
from ..common.hashing import stable_hash
from ..common.tracking import start_wandb
from ..evaluation.evaluate import evaluate
from ..evaluation.licenses import model_license, tasks_license
from ..evaluation.models import EndpointModel, open_model
from ..evaluation.records import EvalSettings, FeedbackMode, Manifest
from ..evaluation.runs import RunFolder
from ..evaluation.summary import curves, summary_table
from ..rollout.prompts import Templates
from ..tasks.formats import PROMPT_STYLES
from ..tasks.loading import load_tasks, select, take
from ..tasks.task import digest_of
from .options import add_scorer, add_tasks, flag, open_scorer, option, positive

INHERITED = ("thinking", "max_completion_length", "max_context_length", "prompt_style", "templates")


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="murphy eval",
        description=(
            "Evaluate at Iter-1 to Iter-k. Run again, it continues. "
            "A model trained by murphy passes on its thinking mode, lengths and prompts."
        ),
        allow_abbrev=False,
    )
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a hub model, a run, a checkpoint, an adapter, or an endpoint's URL",
    )
    add_tasks(parser)
    option(parser, "--out", type=Path, required=True, metavar="DIR")
    option(
        parser,
        "--endpoint",
        metavar="URL",
        help="an OpenAI-compatible server that serves MODEL; the key is OPENAI_API_KEY",
    )
    option(
        parser,
        "--concurrency",
        type=positive,
        default=32,
        metavar="N",
        help="requests to an endpoint at once (%(default)s)",
    )
    flag(parser, "--use-vllm", help="default: where there is a GPU")
    option(
        parser,
        "--limit",
        type=positive,
        metavar="N",
        help="take N of the tasks, picked by their ids",
    )
    option(parser, "--task-ids", type=Path, metavar="FILE", help="take the tasks that it lists")
    option(parser, "--iterations", type=positive, metavar="K", help="attempts at most (3)")
    option(
        parser,
        "--feedback",
        choices=get_args(FeedbackMode),
        help="which tests guide a retry (visible)",
    )
    flag(parser, "--reflect", help="reflect in words before each retry")
    option(parser, "--repeats", type=positive, metavar="N", help="episodes a task (1)")
    option(
        parser,
        "--temperature",
        type=float,
        metavar="T",
        help="default: greedy, or 0.6 with repeats or `resample`",
    )
    option(parser, "--top-p", type=float, metavar="P", help="default: 1")
    flag(parser, "--thinking", help="the chat template's thinking mode (off)")
    option(
        parser,
        "--max-completion-length",
        type=positive,
        metavar="N",
        help="tokens an answer (1280)",
    )
    option(
        parser, "--max-context-length", type=positive, metavar="N", help="default: the model's own"
    )
    option(
        parser, "--prompt-style", choices=PROMPT_STYLES, help="BigCodeBench's prompts (instruct)"
    )
    option(parser, "--templates", metavar="FILE", help="your own prompt and feedback templates")
    option(parser, "--seed", type=int, default=0)
    option(parser, "--name", help="what reports call this evaluation")
    option(parser, "--method", help="evaluations of one method are compared as its training seeds")
    option(parser, "--wandb-group", metavar="G", help="also log to W&B, in this group")
    add_scorer(parser)
    return parser


def main(argv: Sequence[str]) -> None:
    args = parser().parse_args(argv)
    run = _run_of(args.model)
    trained = run.read_manifest()["config"] if run else {}
    for name in INHERITED:
        if getattr(args, name) is None:
            setattr(args, name, trained.get(name))
    if args.temperature is None and ((args.repeats or 1) > 1 or args.feedback == "resample"):
        args.temperature = 0.6
    templates = Templates.load(args.templates)
    given: dict[str, Any] = {
        item.name: value
        for item in fields(EvalSettings)
        if (value := getattr(args, item.name)) is not None
    }
    given["templates"] = templates.digest
    protocol = EvalSettings(**given)
    tasks = load_tasks(args.tasks, protocol.prompt_style)
    tasks = take(select(tasks, read_text(args.task_ids)) if args.task_ids else tasks, args.limit)

    is_url = args.model.startswith(("http://", "https://"))
    remote = None
    if is_url or args.endpoint:
        remote = EndpointModel(
            args.endpoint or args.model, None if is_url else args.model, protocol, args.concurrency
        )
    model = remote.name if remote else args.model
    backbone = trained.get("model_name_or_path", model)
    manifest = Manifest(
        name=args.name or (Path(model).resolve().name if Path(model).is_dir() else model),
        model=model,
        tasks=args.tasks,
        task_ids=[task.task_id for task in tasks],
        task_digest=digest_of(tasks),
        protocol=protocol,
        seed=args.seed,
        method=args.method,
        train_seed=trained.get("seed"),
        backbone=backbone,
        run=os.path.relpath(run.path, args.out) if run else None,
        weights=None if remote else _weights_digest(Path(model)),
        licenses=model_license(backbone)
        | (tasks_license(trained["train_tasks"]) if trained.get("train_tasks") else {}),
    )
    summary = evaluate(
        manifest,
        tasks,
        args.out,
        lambda: (
            contextlib.nullcontext(remote) if remote else open_model(model, protocol, args.use_vllm)
        ),
        lambda: open_scorer(args, tasks),
        templates,
    )
    Console().print(summary_table({printable(manifest.name): summary}))
    if args.wandb_group:
        tracker = start_wandb(
            name=f"eval {manifest.name}",
            directory=args.out,
            group=args.wandb_group,
            job_type="eval",
            config=vars(protocol),
        )
        tracker.log(curves(summary))
        tracker.finish()
    say(f"Results are in {args.out}")


def _run_of(model: str) -> RunFolder | None:
    """The training run that made this model: its own folder, or a checkpoint's parent."""
    path = Path(model).absolute()
    run = RunFolder(path.parent if path.name.startswith("checkpoint-") else path)
    return run if run.manifest.exists() else None


def _weights_digest(folder: Path) -> str | None:
    """From some bytes in the middle of each weights file, which training is all but sure to change."""
    pieces = []
    for path in sorted(folder.glob("*.safetensors")):
        with path.open("rb") as file:
            for part in range(1, 8):
                file.seek(path.stat().st_size * part // 8)
                pieces.append(file.read(1 << 16))
    return f"{stable_hash(pieces):016x}" if pieces else None
