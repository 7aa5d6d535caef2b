"""`murphy tasks screen`: the tasks that a model solves sometimes, and so can learn from."""

import argparse
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import write_text
from ..reports.sources import load_results
from .options import option


def add_command(commands: Any) -> None:
    """Add it to the subcommands of `murphy tasks`."""
    summary = "the tasks that some first answers solve and others fail, for train_task_ids"
    parser = commands.add_parser("screen", help=summary, description=f"List {summary}.")
    source = "an evaluation with --repeats; the answers of several are counted together"
    parser.add_argument("results", type=Path, nargs="+", metavar="RESULTS", help=source)
    option(parser, "--out", type=Path, required=True, metavar="FILE", help="one id a line")
    parser.set_defaults(run=_screen)


def _screen(args: argparse.Namespace) -> None:
    rates: dict[str, list[float]] = {}
    for results in load_results(args.results):
        for task_id, by_iteration in results.rates.items():
            rates.setdefault(task_id, []).append(by_iteration[0])
    never = sum(max(own) == 0 for own in rates.values())
    sometimes = [task_id for task_id, own in rates.items() if max(own) > 0 and min(own) < 1]
    counts = (
        f"Of {len(rates):,} tasks, {len(sometimes):,} are solved sometimes, {never:,} never "
        f"and {len(rates) - len(sometimes) - never:,} always."
    )
    if not sometimes:
        raise InputError(f"{counts} Evaluate with more --repeats, at the training's temperature")
    write_text(args.out, "".join(f"{task_id}\n" for task_id in sometimes))
    print(f"{counts}\nTrain on the first kind with --train_task_ids {args.out}")
