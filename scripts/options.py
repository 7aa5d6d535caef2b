"""Options that several subcommands share."""

import argparse
from collections.abc import Sequence
from typing import Any

from ..common.errors import InputError
from ..rewards.judging import JUDGES
from ..rewards.scorer import OFFICIAL_TIMEOUT, BaseScorer, Scorer
from ..rewards.server.client import RemoteScorer
from ..sandbox.isolation import ISOLATIONS
from ..sandbox.job import Limits
from ..tasks.task import Task

_JUDGE_HELP = (
    "sealed keeps an answer out of its tests' process, shared runs both in one, "
    "and auto (the default) seals each task that allows it"
)


def option(parser: argparse.ArgumentParser, name: str, **settings: Any) -> None:
    """Training options are spelt with underscores, so every option takes both spellings."""
    parser.add_argument(*dict.fromkeys([name, "--" + name[2:].replace("-", "_")]), **settings)


def flag(parser: argparse.ArgumentParser, name: str, **settings: Any) -> None:
    """`--name`, `--name true` or `--name false`; None when it is not given."""
    option(parser, name, type=_boolean, nargs="?", const=True, metavar="BOOL", **settings)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise argparse.ArgumentTypeError(f"expected true or false, not {text!r}")
    return text.lower() == "true"


def positive(text: str) -> int:
    """The type of an option that counts something."""
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of at least 1, not {text!r}")
    return int(text)


def add_model(parser: argparse.ArgumentParser, **positional: Any) -> None:
    """The model to sample from, here or on a server."""
    kinds = "a hub model, a run, a checkpoint, an adapter, an export, or an endpoint's URL"
    parser.add_argument("model", metavar="MODEL", help=kinds, **positional)
    option(parser, "--model-revision", metavar="REV", help="of a hub model, or an adapter's base")
    endpoint = "an OpenAI-compatible server that serves MODEL; the key is OPENAI_API_KEY"
    option(parser, "--endpoint", metavar="URL", help=endpoint)
    at_once = "requests to an endpoint at once (%(default)s)"
    option(parser, "--concurrency", type=positive, default=32, metavar="N", help=at_once)
    flag(parser, "--use-vllm", help="default: where there is a GPU")


def add_tasks(parser: argparse.ArgumentParser) -> None:
    """The option that names the tasks."""
    option(
        parser,
        "--tasks",
        required=True,
        metavar="T",
        help="a set's name, a hub id, a file or a folder; T:SPLIT takes one split",
    )


def add_sandbox(parser: argparse.ArgumentParser, judge_help: str = _JUDGE_HELP) -> None:
    """The options that `local_scorer` reads."""
    limits = Limits()
    option(parser, "--judge", choices=JUDGES, default="auto", help=judge_help)
    option(
        parser,
        "--python",
        metavar="EXE",
        help="the runtime (default: the built one, else this Python)",
    )
    option(
        parser,
        "--workers",
        type=positive,
        metavar="N",
        help="runs that compute at once (default: the cores)",
    )
    option(
        parser,
        "--isolation",
        choices=ISOLATIONS,
        default="auto",
        help="auto takes the strongest that works",
    )
    option(
        parser,
        "--memory-mb",
        type=positive,
        default=limits.memory_mb,
        metavar="N",
        help="a run's memory (%(default)s)",
    )
    option(
        parser,
        "--processes",
        type=positive,
        default=limits.processes,
        metavar="N",
        help="its processes and threads (%(default)s)",
    )
    option(
        parser,
        "--disk-mb",
        type=positive,
        default=limits.disk_mb,
        metavar="N",
        help="its scratch space (%(default)s)",
    )


def add_scorer(parser: argparse.ArgumentParser) -> None:
    """The options that `open_scorer` reads."""
    add_sandbox(parser)
    option(
        parser,
        "--timeout",
        type=float,
        default=OFFICIAL_TIMEOUT,
        metavar="S",
        help="seconds a suite (%(default)s)",
    )
    option(parser, "--reward-urls", nargs="+", metavar="URL", help="score on these reward servers")


def local_scorer(
    args: argparse.Namespace, tasks: Sequence[Task] = (), timeout: float = OFFICIAL_TIMEOUT
) -> Scorer:
    """A scorer on this machine, whose runs cannot read the files that the tasks came from."""
    return Scorer(
        python=args.python,
        workers=args.workers,
        timeout=timeout,
        isolation=args.isolation,
        limits=Limits(memory_mb=args.memory_mb, processes=args.processes, disk_mb=args.disk_mb),
        hide=sorted({task.origin for task in tasks}),
        judge=args.judge,
    )


def open_scorer(args: argparse.Namespace, tasks: Sequence[Task]) -> BaseScorer:
    """A client of the reward servers if any are named, and else a local scorer."""
    if not args.reward_urls:
        return local_scorer(args, tasks, args.timeout)
    if args.python or args.workers or args.isolation != "auto":
        raise InputError(
            "--python, --workers and --isolation belong to the server when --reward-urls is given"
        )
    return RemoteScorer(args.reward_urls, timeout=args.timeout, judge=args.judge)
