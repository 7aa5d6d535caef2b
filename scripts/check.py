"""`murphy check`: run the references, and say which tasks can be trusted here and what they pay."""

import json
import textwrap
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from pydantic import PositiveInt

from ..common.console import printable, progress, say
from ..common.errors import InputError
from ..common.flags import parse, switch
from ..common.grouping import grouped
from ..common.options import option
from ..rewards.checks import DEFAULT_REPEATS, RUNTIME_REMEDY, Check, check_tasks
from ..rewards.informative.reward import PASSED_WHOLE, REWARDS
from ..rewards.informative.shortcuts import Shortcuts, measure_shortcuts
from ..rewards.options import open_scorer
from ..tasks.loading import load_tested_tasks
from .options import TaskSetOptions

_WIDTH = 100


@dataclass(kw_only=True)
class Options(TaskSetOptions):
    """Run the reference solutions, and answers that do no work. Results are cached."""

    repeats: PositiveInt = option(DEFAULT_REPEATS, "Runs of each reference.")
    refresh: bool = switch("Ignore cached results.")
    no_stubs: bool = switch("Do not try stubs and copied values.")
    json: bool = switch("Print every task's result as JSON.")


def main(argv: Sequence[str]) -> None:
    """Check the tasks and print the result. It is an error if none of them is usable."""
    args = parse(Options, "check", argv)
    tasks = load_tested_tasks(args.tasks)
    with open_scorer(args, tasks) as scorer:
        say(f"Checking {len(tasks)} tasks with {scorer.description}")
        with progress("tasks", len(tasks)) as advance:
            checks = check_tasks(scorer, tasks, args.repeats, refresh=args.refresh, on_done=advance)
        tried = [task for task in tasks if not (checks[task.task_id].problem or args.no_stubs)]
        with progress("stubs", len(tried)) as advance:
            shortcuts = measure_shortcuts(scorer, tried, refresh=args.refresh, on_done=advance)
    with_reference = {task.task_id for task in tasks if task.reference}
    standings = {name: _standing(check, name in with_reference) for name, check in checks.items()}
    if args.json:
        rows = {name: _row(checks[name], standings[name], shortcuts.get(name)) for name in checks}
        print(json.dumps(rows, indent=2))
    else:
        lines = [
            *_problems(checks),
            *_counts(checks, standings, with_reference),
            *_left_out(shortcuts),
            *_judges(checks),
            *_earnings(shortcuts),
        ]
        print(printable("\n".join(lines)))
    if "not verified" in standings.values() and "usable" not in standings.values():
        raise InputError("no task is known to be usable: none has a reference that passes")
    if "usable" not in standings.values():
        raise InputError("no task is usable")


def _standing(check: Check, has_reference: bool) -> str:
    if check.problem:
        return "unusable"
    return "usable" if has_reference else "not verified"


def _row(check: Check, standing: str, shortcuts: Shortcuts | None) -> dict[str, Any]:
    """One task's JSON. It has nothing of `Shortcuts` where those were not tried."""
    return {**asdict(check), "standing": standing, **(asdict(shortcuts) if shortcuts else {})}


def _problems(checks: Mapping[str, Check]) -> Iterator[str]:
    yield from (f"{name}: {check.explanation}" for name, check in checks.items() if check.problem)
    if any(check.problem == "missing_library" for check in checks.values()):
        yield RUNTIME_REMEDY


def _counts(
    checks: Mapping[str, Check], standings: Mapping[str, str], with_reference: Collection[str]
) -> Iterator[str]:
    passing = sum(checks[name].problem in ("", "empty_passes") for name in with_reference)
    usable = list(standings.values()).count("usable")
    yield (
        f"{passing} of {len(with_reference)} references pass; "
        f"{usable} of {len(checks)} tasks are usable."
    )
    if unverified := list(standings.values()).count("not verified"):
        yield (
            f"{unverified} not verified: with no reference, nothing shows that an answer can pass. "
            "Training takes them."
        )


def _left_out(shortcuts: Mapping[str, Shortcuts]) -> Iterator[str]:
    """The tasks that need no work, which no reward but `fraction` trains on."""
    for way, reason in PASSED_WHOLE.items():
        names = [name for name, one in shortcuts.items() if one.baseline.passed_whole_by == way]
        if names:
            yield f"Training leaves out {len(names)}, in which {reason}:"
            yield _indented(", ".join(names))


def _judges(checks: Mapping[str, Check]) -> Iterator[str]:
    """How many tasks are judged each way, and which are shared, by the reason."""
    shared = [name for name, check in checks.items() if check.judge == "shared"]
    yield f"\nJudged sealed: {len(checks) - len(shared)}. Judged shared: {len(shared)}."
    for why, names in grouped(shared, by=lambda name: checks[name].why_shared).items():
        which = "all" if len(names) == len(checks) else ", ".join(names)
        yield _indented(f"shared ({why}): {which}" if why else f"shared: {which}")


def _earnings(shortcuts: Mapping[str, Shortcuts]) -> Iterator[str]:
    """A table of what each reward pays for no work, in the tasks that training keeps."""
    kept = [task for task in shortcuts.values() if not task.baseline.passed_whole_by]
    if not kept:
        return
    ways = {
        "the best stub": [task.stub for task in kept],
        "a copy of the shown values": [task.copy for task in kept],
    }
    yield f"\nMean reward over the {len(kept)} kept tasks, and in how many it is above 0:"
    yield " " * 28 + "".join(f"{reward:>16}" for reward in REWARDS)
    for way, by_task in ways.items():
        columns = ([earned[reward] for earned in by_task] for reward in REWARDS)
        cells = (f"{fmean(column):.3f} ({sum(map(bool, column))})" for column in columns)
        yield f"  {way:<26}" + "".join(f"{cell:>16}" for cell in cells)


def _indented(text: str) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent="  ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
