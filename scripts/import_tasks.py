"""`murphy tasks import`: make tasks of a Python project."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import MISSING, dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, PositiveInt

from ..common.console import printable
from ..common.files import exclusive
from ..common.flags import positional
from ..common.options import option
from ..importing import importer as importing
from ..importing.layout import Layout
from ..rewards.options import SandboxOptions, local_scorer
from ..tasks.imported import DROPPED, check_destination, write_imported

_EXAMPLES = 5  # of the functions that were dropped for one reason


@dataclass(kw_only=True)
class Options(SandboxOptions):
    """Make a task of each function that a project's tests reach. They run in the sandbox."""

    path: Path = positional("PATH", "The project's folder.")
    out: Path = option(MISSING, "A folder for the tasks.")
    max_tests: PositiveInt = option(importing.DEFAULT_MAX_TESTS, "Tests of one task.")
    test_share: Annotated[float, Field(ge=0, lt=1)] = option(
        importing.DEFAULT_TEST_SHARE, "Of the tasks, held out as OUT:test."
    )
    timeout: PositiveInt = option(importing.DEFAULT_SUITE_SECONDS, "Seconds for the whole suite.")


def import_tasks(args: Options) -> None:
    """Write the tasks, and print which functions were dropped."""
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
