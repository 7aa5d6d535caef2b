"""`murphy tasks show` and `murphy tasks overlap`: look at tasks before a model does."""

import asyncio
import difflib
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any, Literal

from ..common.console import printable
from ..common.errors import InputError
from ..common.files import read_text
from ..common.flags import positional, switch
from ..common.options import option
from ..environments.needs import NoSandbox, needs_sandbox, objection_to
from ..environments.trial import Grading
from ..evaluation.difficulty import difficulty_of, in_order
from ..evaluation.origin import Origin
from ..rewards.feedback import shorten
from ..rewards.options import ScorerOptions, open_scorer
from ..rollout.attempt import Past
from ..sandbox.suite import Suite
from ..tasks.loading import load_tasks, parse_spec
from ..tasks.named_sets import NAMED_SETS
from ..tasks.overlap import find_overlaps
from ..tasks.task import Task
from .eval_setup import Setup
from .options import TASKS_HELP, add_command, add_settings
from .show_prompts import Rehearsal

_LISTED = 20  # ids, tests or values, without --all
_TEST_CHARACTERS = 2000


@dataclass(kw_only=True)
class ShowOptions(ScorerOptions):
    """Show a set's counts and splits; or a task's prompt, tests and retry."""

    tasks: str = positional("TASKS", TASKS_HELP)
    task_id: str | None = positional(
        "ID", "The task to show. Rows without tests count from 0.", nargs="?"
    )
    all: bool = switch("Every id or test, at its full length.")
    model: str | None = option(None, "Show what this model reads, as its training passes it on.")
    answer: Path | None = option(None, "A file with the failed answer whose retry is shown.")
    feedback: Literal["visible", "all"] = option("visible", "The tests that give feedback.")


@dataclass(kw_only=True)
class OverlapOptions:
    """List the tasks that two sets share, by id, prompt, tests or reference."""

    first: str = positional("A", TASKS_HELP)
    second: str = positional("B", "Another set.")


def add_commands(commands: Any) -> None:
    """Add both to the subcommands of `murphy tasks`."""
    unused = ("iterations", "feedback", "reflect", "repeats", "temperature", "top_p", "stop")
    add_settings(add_command(commands, "show", ShowOptions, _show), without=unused)
    add_command(commands, "overlap", OverlapOptions, _overlap)


def _overlap(args: OverlapOptions) -> None:
    first, second = load_tasks(args.first), load_tasks(args.second)
    overlaps = find_overlaps(first, second)
    for item in overlaps:
        _print(f"{item.train_id}\t{item.eval_id}\t{item.shared}")
    of_first, of_second = {item.train_id for item in overlaps}, {item.eval_id for item in overlaps}
    _print(
        f"Shared: {len(of_first):,} of the {len(first):,} tasks of {args.first}, "
        f"and {len(of_second):,} of the {len(second):,} of {args.second}."
    )


def _show(args: ShowOptions) -> None:
    origin = Origin.of(args.model) if args.model else Origin("")
    setup = Setup(args, origin)
    tasks = load_tasks(args.tasks, setup.prompt_style, reading=setup.reading)
    most = None if args.all else _LISTED
    if args.task_id is None:
        _print("\n".join(_set_lines(args.tasks, tasks, most)))
        return
    task_set = setup.task_set(args.tasks, [_find(tasks, args.task_id, args.tasks)])
    (task,) = task_set.tasks
    environment = task_set.prompts.environment
    if objection := objection_to(environment, task):
        raise InputError(f"{task.task_id} cannot be used, since {objection}")
    rehearsal = Rehearsal(task_set, read_text(args.answer) if args.answer else None, origin)
    runs_tests = environment.for_task(task).runs_tests
    can_show_retry = not runs_tests or task.visible or args.feedback == "all"
    facts = (task.task_id, task.format_name, _split_of(task), difficulty_of(task))
    _print(", ".join(filter(None, facts)))

    needs_scorer = can_show_retry and needs_sandbox(environment, [task])
    with open_scorer(args, [task]) if needs_scorer else NoSandbox() as scorer:
        budget = task_set.settings.feedback_budget
        grading = Grading(scorer, feedback_budget=budget, all_visible=args.feedback == "all")
        _section("Prompt", asyncio.run(rehearsal.prompt(grading, Past())))
        if runs_tests:
            hidden = [name for name in task.suite.names if name not in task.visible]
            _section(f"Visible tests ({len(task.visible)})", _visible_tests(task, most))
            _section(f"Hidden tests ({len(hidden)})", _tests(task.suite, hidden, most))
        if can_show_retry:
            _section(*asyncio.run(_retry(rehearsal, grading, "tests" if runs_tests else "checks")))
        else:
            _section("Retry", "None in evaluation, since no test is visible. Try --feedback all.")


def _set_lines(spec: str, tasks: list[Task], most: int | None) -> Iterator[str]:
    yield f"{spec}: {len(tasks):,} tasks"
    levels = Counter(map(difficulty_of, tasks))
    counts = {
        "Format": Counter(task.format_name for task in tasks).most_common(),
        "Splits": _splits(spec, tasks),
        "Difficulty": [(level, levels[level]) for level in in_order(levels)],
        "Domains": Counter(name for task in tasks for name in task.domains).most_common(),
    }
    for heading, pairs in counts.items():
        if cells := [f"{name} ({count:,})" for name, count in pairs if name]:
            yield f"{heading}: {_some(cells, most)}"
    if any(task.suite.names for task in tasks):
        yield f"Tests a task: {_spread([len(task.suite.names) for task in tasks])}"
        yield f"Visible tests a task: {_spread([len(task.visible) for task in tasks])}"
        yield f"With a reference: {sum(bool(task.reference) for task in tasks):,}"
    if flawed := [task.task_id for task in tasks if task.flaw]:
        yield f"With a flawed test, which training leaves out: {_some(flawed, most)}"
    yield f"Ids: {_some([task.task_id for task in tasks], most)}"


def _splits(spec: str, tasks: list[Task]) -> list[tuple[str, int]]:
    """A named set's splits are worked out as it loads, and any other's stand in a column."""
    name, split = parse_spec(spec)
    if name in NAMED_SETS and not split:
        parts = NAMED_SETS[name].splits or ()
        return [(part, len(load_tasks(f"{name}:{part}"))) for part in parts]
    return Counter(map(_split_of, tasks)).most_common()


def _split_of(task: Task) -> str:
    return str(task.metadata.get("split") or "").strip().lower()


def _spread(numbers: list[int]) -> str:
    if min(numbers) == max(numbers):
        return f"{numbers[0]:,}"
    return f"{min(numbers):,} to {max(numbers):,}, median {median_low(numbers):,}"


def _some(items: Sequence[str], most: int | None, between: str = ", ") -> str:
    rest = len(items) - len(items[:most])
    return between.join([*items[:most], *[f"and {rest:,} more (--all)"] * bool(rest)])


def _find(tasks: list[Task], task_id: str, spec: str) -> Task:
    """By its id, or the end of that in any letter case. A row without tests also by its place."""
    ids = [task.task_id for task in tasks]
    matches = [task for task in tasks if task_id in (task.task_id, task.former_id or None)]
    ending = re.compile(rf"(^|[/.:]){re.escape(task_id.strip())}$", re.IGNORECASE)
    matches = matches or [task for task in tasks if ending.search(task.task_id)]
    if not matches and task_id.isdecimal() and int(task_id) < len(tasks) and tasks[0].row_digest:
        return tasks[int(task_id)]
    if len(matches) > 1:
        several = ", ".join(task.task_id for task in matches[:_LISTED])
        raise InputError(f"{spec} has several tasks that end in {task_id!r}: {several}")
    if not matches:
        close = difflib.get_close_matches(task_id, ids, cutoff=0.4) or ids[:3]
        raise InputError(f"{spec} has no task {task_id!r}; its ids include {', '.join(close)}")
    return matches[0]


def _visible_tests(task: Task, most: int | None) -> str:
    """Code is shown whole, as it runs: with all that the tests need around them."""
    if task.suite.judged_on_host or task.suite.project or not task.visible:
        return _tests(task.suite, task.visible, most)
    return task.visible_suite.code


def _tests(suite: Suite, names: Sequence[str], most: int | None) -> str:
    texts = [text.rstrip() for text in suite.texts(names[:most])]
    if most:
        texts = [shorten(text, _TEST_CHARACTERS) for text in texts]
    return _some([*texts, *names[len(texts) :]], most, "\n\n") or "None."


async def _retry(rehearsal: Rehearsal, grading: Grading, noun: str) -> tuple[str, str]:
    """A heading and the second prompt. The answer is really judged."""
    seen, past = await rehearsal.failure(grading)
    checks = f"all {noun}" if grading.all_visible else f"the visible {noun}"
    if seen is None:
        return "Retry", "None in evaluation, since no visible check fails. Try --feedback all."
    if seen.solved:
        return "Retry", f"None, since this answer passes {checks}:\n{rehearsal.answer}"
    return f"Retry, with feedback from {checks}", await rehearsal.prompt(grading, past)


def _section(heading: str, text: str) -> None:
    _print(f"\n=== {heading} ===\n{text}")


def _print(text: str) -> None:
    """Tabs stay, and other control characters are spelled out."""
    print("\t".join(map(printable, text.split("\t"))))
