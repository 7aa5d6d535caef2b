"""The `murphy` command. Only the chosen subcommand is imported, so `--help` answers at once."""

import argparse
import importlib
import sys
import warnings
from collections.abc import Callable, Sequence

from ..common.errors import MurphyError

COMMANDS = {
    "train": "train a model with GRPO or MURPHY",
    "eval": "evaluate a model after each refinement iteration",
    "compare": "compare evaluations: tables, statistics and a report",
    "experiment": "train, evaluate and compare Base, GRPO and MURPHY",
    "view": "browse a run's rollout trees",
    "score": "score a file of samples",
    "check": "run the reference solutions and name the unusable tasks",
    "tasks": "import a project as tasks, show tasks, or find those that two sets share",
    "serve": "run the reward server",
    "env": "build the BigCodeBench task environment",
    "prepare": "fetch all that a run needs, for nodes without internet",
    "doctor": "check isolation, task environment, GPU and vLLM",
}
_TRAINING_STACK = {"torch", "transformers", "trl", "peft", "accelerate", "datasets", "wandb"}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a subcommand, and return the exit status."""
    argv = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        prog="murphy", description="Teach code models to fix their own mistakes."
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        commands.add_parser(name, help=summary)
    command = parser.parse_args(argv[:1]).command
    return _run(lambda: importlib.import_module(f".{command}", __package__).main(argv[1:]))


def _run(command: Callable[[], int | None]) -> int:
    """Show the log, and end with a short message in place of a traceback where users can act."""
    from ..common.console import say, use_console

    status = 1
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        with use_console():
            return command() or 0
    except KeyboardInterrupt:
        say("\nmurphy: interrupted. The same command continues from what was saved.")
        return 130
    except ModuleNotFoundError as error:
        if error.name not in _TRAINING_STACK:
            raise
        remedy = "Install the training extra: pip install '.[train]' in the checkout"
        message = f"this needs {error.name}. {remedy}"
    except MurphyError as error:
        message, status = str(error), error.exit_code
    except OSError as error:
        message = ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)
    say(f"murphy: {message}")
    return status
