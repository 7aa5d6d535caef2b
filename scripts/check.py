"""`murphy check`: run the references, and say which tasks are unusable here."""

import argparse
import json
from collections.abc import Sequence
from dataclasses import asdict

from ..common.console import printable, progress, say
from ..rewards.checks import DEFAULT_REPEATS, ENVIRONMENT_REMEDY, check_tasks
from ..tasks.loading import load_tasks
from .options import add_scorer, add_tasks, open_scorer, option, positive


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="murphy check", description="Run the reference solutions. Results are cached."
    )
    add_tasks(parser)
    option(
        parser,
        "--repeats",
        type=positive,
        default=DEFAULT_REPEATS,
        metavar="N",
        help="runs of each (%(default)s)",
    )
    option(parser, "--refresh", action="store_true", help="ignore cached results")
    option(parser, "--json", action="store_true", help="print every task's result as JSON")
    add_scorer(parser)
    args = parser.parse_args(argv)
    tasks = load_tasks(args.tasks)
    with open_scorer(args, tasks) as scorer:
        say(f"Checking {len(tasks)} tasks with {scorer.description}")
        with progress("tasks", len(tasks)) as advance:
            checks = check_tasks(scorer, tasks, args.repeats, refresh=args.refresh, on_done=advance)
    if args.json:
        print(json.dumps({name: asdict(check) for name, check in checks.items()}, indent=2))
        return
    for name, check in checks.items():
        if check.problem:
            print(printable(f"{name}: {check.explanation}"))
    with_reference = [checks[task.task_id] for task in tasks if task.reference]
    passing = sum(check.problem in ("", "empty_passes") for check in with_reference)
    usable = sum(not check.problem for check in checks.values())
    print(
        f"{passing} of {len(with_reference)} references pass; {usable} of {len(tasks)} tasks are usable for training."
    )
    if len(with_reference) < len(tasks):
        print(
            f"{len(tasks) - len(with_reference)} tasks have no reference, so only an empty solution was tried on them."
        )
    if any(check.problem == "missing_library" for check in checks.values()):
        print(ENVIRONMENT_REMEDY)
