"""`murphy tasks`: make tasks of a Python project, and look at a set of tasks."""

from collections.abc import Sequence

from ..common.flags import Parser, check_flags
from . import import_tasks, screen_tasks, show_tasks
from .options import add_command


def main(argv: Sequence[str]) -> None:
    """Run one of the subcommands."""
    parser = Parser(prog="murphy tasks", description="Make and inspect tasks.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    add_command(commands, "import", import_tasks.Options, import_tasks.import_tasks)
    show_tasks.add_commands(commands)
    add_command(commands, "screen", screen_tasks.Options, screen_tasks.screen)
    args = parser.parse_args(argv)
    check_flags(args.options, args, argv)
    args.run(args)
