"""`murphy solve`: have a model write code that passes your tests."""

import argparse
import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..common.console import printable, say
from ..common.errors import InputError
from ..evaluation.solve import Solver
from ..models.chat_format import read_prefix
from ..tasks.loading import load_tasks, select
from ..tasks.single import single_task
from ..tasks.task import Task
from .options import add_model, add_scorer, flag, open_scorer, option, positive

_SOLVER_OPTIONS = (
    *("endpoint", "model_revision", "use_vllm", "seed", "templates", "retry_view", "iterations"),
    *("reflect", "temperature", "top_p", "thinking", "response_prefix", "timeout"),
    *("max_completion_length", "max_context_length"),
)


def main(argv: Sequence[str]) -> int:
    """Print the best attempt's code. The status is 0 if it passes the tests, and else 1."""
    args = _parser().parse_args(argv)
    task = _task(args)
    options = {name: getattr(args, name) for name in _SOLVER_OPTIONS}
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


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="murphy solve",
        description="Answer, run the tests in the sandbox, and retry with their feedback. The code "
        "goes to stdout. The status is 0 if it passes, 1 if it does not, and 2 after an error. A "
        "model trained by murphy passes on its thinking mode, lengths, prompts and retry view.",
        allow_abbrev=False,
    )
    add_model(parser)
    option(parser, "--prompt", metavar="TEXT_OR_FILE", help="what to write; - is standard input")
    kinds = "a file or the text of pytest, unittest, asserts, or a JSON list of inputs and outputs"
    option(parser, "--tests", metavar="FILE", help=kinds)
    imported = "the name by which the tests import the answer (%(default)s)"
    option(parser, "--module", default="solution", metavar="NAME", help=imported)
    defined = "what the answer defines, if the tests do not show it"
    option(parser, "--entry-point", nargs="+", default=[], metavar="NAME", help=defined)
    option(parser, "--tasks", metavar="T", help="in place of --prompt and --tests: a task set")
    option(parser, "--task-id", metavar="ID", help="which of its tasks, if it has several")
    option(parser, "--iterations", type=positive, metavar="K", help="attempts at most (3)")
    option(parser, "--temperature", type=float, metavar="T", help="default: greedy")
    option(parser, "--top-p", type=float, metavar="P", help="default: 1")
    option(parser, "--seed", type=int, default=0)
    flag(parser, "--reflect", help="reflect in words before each retry")
    as_in_eval = "as in murphy eval"
    flag(parser, "--thinking", help=as_in_eval)
    option(parser, "--retry-view", metavar="VIEW", help=as_in_eval)
    option(parser, "--response-prefix", type=read_prefix, metavar="TEXT", help=as_in_eval)
    option(parser, "--max-completion-length", type=positive, metavar="N", help=as_in_eval)
    option(parser, "--max-context-length", type=positive, metavar="N", help=as_in_eval)
    option(parser, "--templates", metavar="FILE", help=as_in_eval)
    add_scorer(parser)
    return parser


def _task(args: argparse.Namespace) -> Task:
    own = (args.prompt, args.tests)
    if None not in own and not (args.tasks or args.task_id):
        prompt = Path("/dev/stdin") if args.prompt == "-" else args.prompt
        return single_task(prompt, args.tests, args.module, args.entry_point)
    if own != (None, None) or not args.tasks:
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
