"""`murphy tasks show` and `murphy tasks overlap`: look at tasks before a model does."""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import median_low
from typing import Any, Literal

from ..common.console import printable
from ..common.errors import InputError
from ..common.files import read_text
from ..common.flags import positional, switch
from ..common.messages import Messages
from ..common.options import option
from ..evaluation.difficulty import difficulty_of, in_order
from ..evaluation.origin import Origin
from ..evaluation.records import EvalSettings
from ..rewards.feedback import describe, shorten
from ..rewards.options import ScorerOptions, open_scorer
from ..rollout.model import begun_reply
from ..rollout.prompts import Turn
from ..rollout.retry_views import checked_turns
from ..rollout.sampled_model import solution_prompt
from ..sandbox.suite import Suite
from ..tasks.loading import load_tasks, parse_spec
from ..tasks.named_sets import NAMED_SETS
from ..tasks.overlap import find_overlaps
from ..tasks.task import Task
from .eval_setup import Setup, TaskSet
from .options import TASKS_HELP, add_command, add_settings

_LISTED = 20  # ids, tests or values, without --all
_TEST_CHARACTERS = 2000

_Renderer = Callable[[Iterable[Messages]], str]


@dataclass(kw_only=True)
class ShowOptions(ScorerOptions):
    """Show a set's counts and splits; or a task's prompt, tests and retry."""

    tasks: str = positional("TASKS", TASKS_HELP)
    task_id: str | None = positional("ID", "The task to show.", nargs="?")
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
    tasks = load_tasks(args.tasks, setup.prompt_style)
    most = None if args.all else _LISTED
    if args.task_id is None:
        _print("\n".join(_set_lines(args.tasks, tasks, most)))
        return
    task_set = setup.task_set(args.tasks, [_find(tasks, args.task_id, args.tasks)])
    (task,) = task_set.tasks
    render = _renderer(args.model, origin, task_set.settings)
    facts = (task.task_id, task.format_name, _split_of(task), difficulty_of(task))
    _print(", ".join(filter(None, facts)))
    _section("Prompt", render(task_set.templates.conversations(task)))
    hidden = [name for name in task.suite.names if name not in task.visible]
    _section(f"Visible tests ({len(task.visible)})", _visible_tests(task, most))
    _section(f"Hidden tests ({len(hidden)})", _tests(task.suite, hidden, most))
    _section(*_retry(args, setup, task_set, render))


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
    """By its id; else by the end of it, in any letter case, if only one task has that."""
    ids = [task.task_id for task in tasks]
    matches = [task for task in tasks if task_id in (task.task_id, task.former_id or None)]
    ending = re.compile(rf"(^|[/.:]){re.escape(task_id.strip())}$", re.IGNORECASE)
    matches = matches or [task for task in tasks if ending.search(task.task_id)]
    if len(matches) > 1:
        several = ", ".join(task.task_id for task in matches[:_LISTED])
        raise InputError(f"{spec} has several tasks that end in {task_id!r}: {several}")
    if not matches:
        close = difflib.get_close_matches(task_id, ids, cutoff=0.4) or ids[:3]
        raise InputError(f"{spec} has no task {task_id!r}; its ids include {', '.join(close)}")
    return matches[0]


def _renderer(model: str | None, origin: Origin, settings: EvalSettings) -> _Renderer:
    """Shows a prompt as messages, or as the text that `model` reads once it fits the context."""
    begun = begun_reply(settings.response_prefix)
    if model is None:
        return lambda conversations: "\n".join(
            f"--- {message['role']} ---\n{message['content']}"
            for message in [*next(iter(conversations)), *begun]
        )
    from ..models.loading import ModelFiles

    revision = origin.options.get("model_revision")
    facts = ModelFiles.find(model, revision, weights=False).facts()
    chat_format = facts.chat_format(
        settings.max_completion_length, settings.thinking, settings.max_context_length
    )

    def render(conversations: Iterable[Messages]) -> str:
        ids = solution_prompt(chat_format, settings.sampling, conversations)
        return chat_format.tokenizer.decode(ids) if ids else "(It does not fit the context.)"

    return render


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


def _retry(
    args: ShowOptions, setup: Setup, task_set: TaskSet, render: _Renderer
) -> tuple[str, str]:
    """A heading and the second prompt. The answer really runs, in the sandbox."""
    (task,), sees_all = task_set.tasks, args.feedback == "all"
    if not (sees_all or task.visible):
        return "Retry", "None in evaluation, since no test is visible. Try --feedback all."
    reply = read_text(args.answer) if args.answer else _idle_answer(task)
    if "```" not in reply:
        reply = f"```python\n{reply.rstrip()}\n```"
    with open_scorer(args, [task]) as scorer:
        suite = task.suite if sees_all else task.visible_suite
        code, pending = scorer.submit_reply(task, reply, suite=suite)
        verdict = pending.result()
    tests = "all tests" if sees_all else "the visible tests"
    if verdict.solved:
        return "Retry", f"None, since this answer passes {tests}:\n{reply}"
    turn = Turn(reply, code, describe(verdict, task_set.settings.feedback_budget))
    turns = checked_turns(setup.view, task, [turn])
    heading = f"Retry, with feedback from {tests}"
    return heading, render(task_set.templates.conversations(task, turns))


def _idle_answer(task: Task) -> str:
    """Code that defines what the task asks for, and does nothing."""
    names = [re.findall(r"\w+", name)[-1] for name in task.suite.provided]
    functions = [f"def {name}(*args, **kwargs):\n    return None" for name in names]
    return "\n\n".join(functions) or "print()"


def _section(heading: str, text: str) -> None:
    _print(f"\n=== {heading} ===\n{text}")


def _print(text: str) -> None:
    """Tabs stay, and other control characters are spelled out."""
    print("\t".join(map(printable, text.split("\t"))))
