"""`murphy solve`: have a model write code that passes your tests."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.console import printable, say
from ..common.errors import InputError
from ..common.flags import check_flags, parser_for
from ..common.options import declared_options, option
from ..evaluation.records import EvalSettings
from ..evaluation.solve import Solver
from ..rewards.options import open_scorer
from ..tasks.loading import load_tasks, select
from ..tasks.single import single_task
from ..tasks.task import Task
from .options import ModelOptions, add_settings

_FIXED = ("feedback", "repeats", "feedback_budget", "prompt_style", "protocol", "stop")
_OF_THE_MODEL = ("endpoint", "model_revision", "use_vllm", "seed")


@dataclass(kw_only=True)
class Options(ModelOptions):
    """Answer, run the tests in the sandbox, and retry with their feedback.

    The code goes to stdout. The status is 0 if it passes, 1 if it does not, and 2 after an error.
    A model trained by murphy passes on its thinking mode, lengths, prompts and retry view.
    """

    prompt: str | None = option(None, "What to write, as text or a file; - is standard input.")
    tests: str | None = option(
        None,
        "Text or a file: pytest, unittest, asserts, or a JSON list of inputs and outputs.",
    )
    module: str = option("solution", "The name by which the tests import the answer.")
    entry_point: list[str] = option([], "What the answer defines, if the tests do not show it.")
    tasks: str | None = option(None, "In place of --prompt and --tests: a task set.")
    task_id: str | None = option(None, "Which of its tasks, if it has several.")


def main(argv: Sequence[str]) -> int:
    """Print the best attempt's code. The status is 0 if it passes the tests, and else 1."""
    parser = parser_for(Options, "solve")
    add_settings(parser, without=_FIXED)
    args: Any = parser.parse_args(argv)
    check_flags(Options, args)
    task = _task(args)
    passed_on = [*_OF_THE_MODEL, *declared_options(EvalSettings)]
    options = {name: value for name, value in vars(args).items() if name in passed_on}
    with (
        _stdout_to_stderr(),
        open_scorer(args, [task]) as scorer,
        Solver(args.model, scorer=scorer, **options) as solver,
    ):
        solution = solver.solve(task)
    if not solution.code:
        say("Not solved: no reply held any code.")
        return 1
    if not solution.passed:
        best = solution.best
        say(f"Not solved. This attempt came closest, with {best.passed} of {best.total} tests.")
    _print_code(solution.code)
    return 0 if solution.passed else 1


def _task(args: Options) -> Task:
    if args.prompt is not None and args.tests is not None and not (args.tasks or args.task_id):
        prompt = Path("/dev/stdin") if args.prompt == "-" else args.prompt
        return single_task(prompt, args.tests, args.module, args.entry_point)
    if (args.prompt, args.tests) != (None, None) or not args.tasks:
        raise InputError("give --prompt and --tests, or else --tasks")
    tasks = load_tasks(args.tasks)
    tasks = select(tasks, args.task_id) if args.task_id else tasks
    if len(tasks) > 1:
        raise InputError(
            f"{args.tasks} has {len(tasks)} tasks; name one, as in --task-id {tasks[0].task_id}"
        )
    return tasks[0]


@contextlib.contextmanager
def _stdout_to_stderr() -> Iterator[None]:
    """vLLM logs to stdout, also from compiled code and child processes."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)


def _print_code(code: str) -> None:
    """A file gets the exact code, in UTF-8. A terminal is kept from acting on any of it."""
    if sys.stdout.isatty():
        code = "\t".join(map(printable, code.split("\t")))
    sys.stdout.reconfigure(encoding="utf-8")  # pyright: ignore[reportAttributeAccessIssue]
    print(code)
