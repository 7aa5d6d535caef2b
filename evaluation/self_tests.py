"""Makes a suite of the tests that a model wrote for itself."""

import ast
import contextlib
import json

from ..common.errors import InputError
from ..common.records import make_record
from ..rewards.extraction import extract_code
from ..sandbox.suite import ProgramSuite, Suite
from ..tasks.analysis.syntax import parse, try_parse
from ..tasks.formats import read_task
from ..tasks.suites import read_code
from ..tasks.task import Task


def suite_from_reply(task: Task, answer: str) -> Suite | None:
    """The tests in a reply: its code, or else its lines that are asserts. None if it has none."""
    if isinstance(task.suite, ProgramSuite):
        return _cases_in(answer, task.suite.function)
    asserts = "\n".join(filter(_is_assert, map(str.strip, answer.split("\n"))))
    for source in (extract_code(answer), asserts):
        with contextlib.suppress(InputError, RecursionError):
            tree = parse(source)
            # A model often repeats its solution, which would be tested in the answer's place.
            provided = task.suite.provided
            tree.body = [node for node in tree.body if getattr(node, "name", None) not in provided]
            if (suite := read_code(ast.unparse(tree), provided).suite).names:
                return suite.beside(task.suite)
    return None


def _cases_in(answer: str, function: str) -> Suite | None:
    with contextlib.suppress(ValueError, RecursionError):
        cases = json.JSONDecoder().raw_decode(answer, answer.index("["))[0]
        row = {"prompt": "-", "tests": cases, "fn_name": function}
        return read_task(make_record(row, "reply")).suite
    return None


def _is_assert(line: str) -> bool:
    return line.startswith("assert ") and try_parse(line) is not None
