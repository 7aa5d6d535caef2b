"""Makes a suite of the tests that a model wrote for itself."""

import ast
import contextlib
import json

from ..common.errors import InputError
from ..common.records import make_record
from ..rewards.extraction import extract_code
from ..sandbox.suite import Suite, parse
from ..tasks.formats import read_task
from ..tasks.suites import suite_from_code
from ..tasks.task import Task


def suite_from_reply(task: Task, answer: str) -> Suite | None:
    """None if the answer holds no usable test."""
    with contextlib.suppress(ValueError, RecursionError):
        if task.suite.runner == "program":
            cases = json.JSONDecoder().raw_decode(answer, answer.index("["))[0]
            return read_task(
                make_record(
                    {"prompt": "-", "tests": cases, "fn_name": task.suite.function}, "reply"
                )
            ).suite
    for source in (
        extract_code(answer),
        "\n".join(filter(_is_assert, map(str.strip, answer.split("\n")))),
    ):
        with contextlib.suppress(InputError, RecursionError):
            tree = parse(source)
            tree.body = [
                node for node in tree.body if getattr(node, "name", None) not in task.suite.provided
            ]
            if (
                task.suite.runner != "program"
                and (suite := suite_from_code(ast.unparse(tree), task.suite.provided)).names
            ):
                return suite
    return None


def _is_assert(line: str) -> bool:
    try:
        return line.startswith("assert ") and bool(parse(line).body)
    except InputError:
        return False
