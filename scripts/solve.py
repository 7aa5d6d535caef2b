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
from ..environments.needs import NoSandbox
from ..evaluation.records import EvalSettings
from ..evaluation.solve import Solver
from ..rewards.options import open_scorer
from ..tasks.loading import Reading, load_tasks, select
from ..tasks.single import single_task
from ..tasks.task import Task
from .options import ModelOptions, add_settings

_FIXED = ("feedback", "repeats", "feedback_budget", "prompt_style", "protocol", "stop")
_OF_THE_MODEL = ("endpoint", "model_revision", "use_vllm", "seed")


@dataclass(kw_only=True)
class Options(ModelOptions):
    """Answer, run the tests in the sandbox, and retry with their feedback.

    The code goes to stdout. The status is 0 if it passes, 1 if it does not, and 2 after an error.
    A model trained by murphy passes on its thinking mode, lengths, prompts, retry view,
    environment and tools.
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
    check_flags(Options, args, argv)
    passed_on = [*_OF_THE_MODEL, *declared_options(EvalSettings), "environment_factory"]
    options = {name: value for name, value in vars(args).items() if name in passed_on}
    with _stdout_to_stderr(), Solver(args.model, **options) as solver:
        task = _task(args, solver.reading)
        with open_scorer(args, [task]) if solver.needs_sandbox(task) else NoSandbox() as scorer:
            solution = solver.solve(task, scorer)
    best = solution.best
    if not (solution.code or solution.passed):
        say(f"Not solved: no reply held {'any code' if best.total else 'an answer'}.")
        return 1
    if not solution.passed:
        tests = f"{best.passed} of {best.total} tests"
        merit = tests if best.total else f"a reward of {best.reward or 0:g}"
        say(f"Not solved. This attempt came closest, with {merit}.")
    _print_code(solution.code)
    return 0 if solution.passed else 1


def _task(args: Options, reading: Reading) -> Task:
    if args.prompt is not None and args.tests is not None and not (args.tasks or args.task_id):
        prompt = Path("/dev/stdin") if args.prompt == "-" else args.prompt
        return single_task(prompt, args.tests, args.module, args.entry_point)
    if (args.prompt, args.tests) != (None, None) or not args.tasks:
        raise InputError("give --prompt and --tests, or else --tasks, whose rows need no tests")
    tasks = load_tasks(args.tasks, reading=reading)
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
