"""`murphy tasks`: make tasks of a Python project, and look at a set of tasks."""

import argparse
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..common.console import printable
from ..common.files import exclusive
from ..importing import importer as importing
from ..importing.layout import Layout
from ..tasks.imported import DROPPED, check_destination, write_imported
from . import screen_tasks, show_tasks
from .options import add_sandbox, local_scorer, option, positive

_EXAMPLES = 5  # of the functions that were dropped for one reason


def main(argv: Sequence[str]) -> int | None:
    """Run one of the subcommands."""
    parser = argparse.ArgumentParser(prog="murphy tasks", description="Make and inspect tasks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    _add_import(commands.add_parser("import", help="make a task of each function of a project"))
    show_tasks.add_commands(commands)
    screen_tasks.add_command(commands)
    args = parser.parse_args(argv)
    return args.run(args)


def _add_import(parser: argparse.ArgumentParser) -> None:
    parser.description = (
        "Make a task of each function that a project's pytest or unittest suite reaches. "
        "The tests run in the sandbox, on a copy."
    )
    parser.set_defaults(run=_import)
    parser.add_argument("path", type=Path, metavar="PATH", help="the project's folder")
    option(parser, "--out", type=Path, required=True, metavar="DIR", help="for the tasks")
    option(
        parser,
        "--max-tests",
        type=positive,
        default=importing.DEFAULT_MAX_TESTS,
        metavar="N",
        help="tests of one task (%(default)s)",
    )
    option(
        parser,
        "--test-share",
        type=_share,
        default=importing.DEFAULT_TEST_SHARE,
        metavar="X",
        help="of the tasks, held out as DIR:test (%(default)s)",
    )
    option(
        parser,
        "--timeout",
        type=positive,
        default=importing.DEFAULT_SUITE_SECONDS,
        metavar="S",
        help="seconds for the traced run of the whole suite (%(default)s)",
    )
    add_sandbox(parser, judge_help=argparse.SUPPRESS)


def _share(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or float(text) >= 1:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to below 1, not {text!r}")
    return float(text)


def _import(args: argparse.Namespace) -> None:
    out = args.out.expanduser()
    layout = Layout.read(args.path.expanduser())
    check_destination(out)
    with local_scorer(args) as scorer:
        imported = importing.import_project(
            layout,
            scorer,
            out,
            max_tests=args.max_tests,
            test_share=args.test_share,
            suite_seconds=args.timeout,
        )
    with exclusive(out):
        write_imported(out, imported.maker, imported.rows, imported.dropped)
    print(printable("\n".join(_summary(imported, out, args.python))))


def _summary(imported: importing.Imported, out: Path, python: str | None) -> Iterator[str]:
    rows, dropped = imported.rows, imported.dropped
    reached = len(rows) + sum(item.reason != importing.NOT_REACHED for item in dropped)
    splits = Counter(row.split for row in rows)
    yield (
        f"{len(rows)} tasks of the {reached} functions that the tests reach: "
        f"{splits['train']} in {out}:train and {splits['test']} in {out}:test."
    )
    if dropped:
        yield f"\n{len(dropped)} functions were dropped, as {out / DROPPED} lists:"
    for reason, count in Counter(item.reason for item in dropped).most_common():
        alike = [item for item in dropped if item.reason == reason]
        yield f"  {count} because {reason}"
        for item in alike[:_EXAMPLES]:
            yield f"    {item.function}" + (f" ({item.detail})" if item.detail else "")
        if count > _EXAMPLES:
            yield f"    and {count - _EXAMPLES} more"
    same_python = ["--python", python] if python else []
    yield "\nNext: " + shlex.join(["murphy", "check", "--tasks", str(out), *same_python])
