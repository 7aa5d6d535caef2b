"""The `murphy` command. Only the chosen subcommand is imported, so `--help` answers at once."""

import argparse
import contextlib
import difflib
import importlib
import os
import signal
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version

from ..common.errors import InputError, MurphyError
from .streams import ClosedPipe, discard_output, named_stdout

COMMANDS = {
    "train": "train a model with GRPO or MURPHY",
    "launch": "train on several GPUs",
    "eval": "evaluate a model after each refinement iteration",
    "compare": "compare evaluations: tables, statistics and a report",
    "experiment": "train, evaluate and compare Base, GRPO and MURPHY",
    "view": "browse a run's rollout trees",
    "diagnose": "say why a run is not learning, and what to change",
    "export": "write a run's model, prompts and model card, and upload them",
    "solve": "have a model write code that passes your tests",
    "score": "score a file of samples",
    "check": "run the reference solutions and name the unusable tasks",
    "tasks": "import a project as tasks, show tasks, or find those that two sets share",
    "serve": "run the reward server",
    "env": "build the BigCodeBench runtime",
    "prepare": "fetch all that a run needs, for nodes without internet",
    "doctor": "check isolation, runtime, GPU and vLLM",
}
_TRAINING_STACK = {"torch", "transformers", "trl", "peft", "accelerate", "datasets", "wandb"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        with named_stdout():
            return _run(_command(argv[:1]), argv[1:])
    except KeyboardInterrupt:
        _say_last("\nmurphy: interrupted. The same command continues from what was saved.")
        return 130
    except ClosedPipe:
        return 128 + signal.SIGPIPE
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_STACK:
            raise
        remedy = "Install the training extra: pip install '.[train]' in the checkout"
        message, status = f"this needs {error.name}. {remedy}", 1
    except MurphyError as error:
        message, status = str(error), error.exit_code
    except OSError as error:
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
        status = 1
    _say_last(f"murphy: {message}")
    return 2 if status == 1 and argv[:1] == ["solve"] else status  # its 1 is for failed tests


def _command(argv: list[str]) -> str:
    if argv and argv[0] in COMMANDS:
        return argv[0]
    if close := difflib.get_close_matches("".join(argv), COMMANDS, n=1, cutoff=0.7):
        raise InputError(f"no command {argv[0]!r}; did you mean {close[0]}?")
    parser = argparse.ArgumentParser(
        prog="murphy", description="Teach code models to fix their own mistakes."
    )
    parser.add_argument("--version", action="version", version=f"murphy {version('murphy-rl')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser.parse_args(argv).command


def _run(command: str, argv: list[str]) -> int:
    from ..common.console import use_console

    if not sys.stderr.isatty():  # in a log file, the libraries' bars would fill whole lines
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with contextlib.redirect_stdout(sys.stderr):  # transformers prints as it is imported
        module = importlib.import_module(f".{command}", __package__)
    with use_console():
        return module.main(argv) or 0


def _say_last(message: str) -> None:
    """With `2>&1`, the closed pipe may be stderr's too."""
    from ..common.console import say

    try:
        say(message)
    except OSError:
        discard_output(sys.stderr)
