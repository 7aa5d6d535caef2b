"""Problems that are judged by standard input and output, or by a function's arguments and result.

Every contest format ends here, whichever way it lists its cases.
"""

import ast
import contextlib
import json
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ...common.errors import InputError
from ...common.python_source import parse_module
from ...common.records import Record
from ...sandbox.suite import Case, ProgramSuite
from .. import fields
from ..analysis import syntax
from ..task import Task
from .base import UnusableTests

COLUMNS = ("fn_name", "tolerance", "checker", "case_timeout")
MAX_DIGITS = 100_000  # of one integer; converting takes time in the square of this
_COLUMNS_OF_CASES = (("inputs", "input", "stdin"), ("outputs", "output", "stdout"))
_CALL_KINDS = ("functional", "function_call")
_METHOD = re.compile(r"^class Solution\b.*?^[ \t]+def (?!_)(\w+)", re.MULTILINE | re.DOTALL)
_FUNCTION = re.compile(r"^def (\w+)", re.MULTILINE)
_FENCED = re.compile(r"\s*```\w*\n(.*)```\s*", re.DOTALL)
_ABOUT_ERROR = re.compile(r"error|precision|absolute|relative|tolerance|within", re.IGNORECASE)
_SMALL_POWER = re.compile(r"(?:10\s*\^?\s*[{(]?|\b1(?:\.0)?[eE])\s*[-−–]\s*(\d{1,2})\b")
_DECIMAL = re.compile(r"\d\.\d")
_DEFAULT_TOLERANCE = 1e-6
# The runner now supplies these too. They stay because stored runs know their tasks by them.
_USUAL_IMPORTS = """from typing import *
from collections import *
from functools import *
from itertools import *
from heapq import *
from bisect import *
from math import ceil, comb, floor, gcd, inf, isqrt, lcm, log, log2, sqrt
import bisect, collections, functools, heapq, itertools, math, re, string, sys
"""


@contextlib.contextmanager
def long_integers() -> Iterator[None]:
    """Let JSON hold integers of up to `MAX_DIGITS`, as contest answers do."""
    before = sys.get_int_max_str_digits()
    sys.set_int_max_str_digits(before and max(before, MAX_DIGITS))
    try:
        yield
    finally:
        sys.set_int_max_str_digits(before)


def listed_cases(tests: Any) -> list[dict[str, Any]]:
    """Cases as a list of {input, output}, also where they are given as two lists."""
    if isinstance(tests, dict):
        inputs, outputs = (
            fields.nested(next((tests[name] for name in names if name in tests), None))
            for names in _COLUMNS_OF_CASES
        )
        are_lists = isinstance(inputs, list) and isinstance(outputs, list)
        if not are_lists or len(inputs) != len(outputs):
            raise UnusableTests("`inputs` and `outputs` must be lists of the same length")
        return [
            {"input": given, "output": expected, "fn_name": tests.get("fn_name")}
            for given, expected in zip(inputs, outputs, strict=True)
        ]
    if not is_case_list(tests):
        raise InputError(
            "the tests must be Python code, a list of asserts, or a list of {input, output}"
        )
    return tests


def is_case_list(tests: Any) -> bool:
    """Whether it is a list of {input, output}."""
    return isinstance(tests, list) and all(
        isinstance(test, dict) and {"input", "output"} <= test.keys() for test in tests
    )


def program_task(
    record: Record,
    prompt: str,
    tests: list[dict[str, Any]],
    *,
    reference: str = "",
    explain: bool = True,
) -> Task:
    """A task of these cases. With `explain`, the prompt also says how the answer will be run."""
    starter = fields.text(record, "starter_code")
    function, is_inferred = _function_to_call(record, tests, starter or prompt)
    read = _call if function else _stdio
    cases = tuple(
        Case(f"test_{number}", *read(test["input"], test["output"]))
        for number, test in enumerate(tests, 1)
    )
    suite = ProgramSuite(
        cases=cases,
        function=function,
        provided=(function,) if function else (),
        tolerance=fields.number(record, "tolerance", default=0.0),
        checker=_checker(record),
        case_timeout=fields.number(record, "case_timeout", default=ProgramSuite.case_timeout),
    )
    mentions_input = "stdin" in prompt or "standard input" in prompt
    if explain and starter:
        prompt += f"\n\nStart from:\n```python\n{starter}\n```"
    elif explain and not function and not mentions_input:
        prompt += "\n\nRead from standard input and write to standard output."
    marked = zip(cases, tests, strict=True)
    has_own_timeout = suite.case_timeout != ProgramSuite.case_timeout
    return Task(
        task_id="",
        prompt=prompt,
        suite=suite,
        reference=reference,
        preamble=_USUAL_IMPORTS if function else "",
        public=tuple(case.name for case, test in marked if test.get("public") is True),
        corrected=is_inferred or bool(suite.checker) or has_own_timeout,
    )


def with_contest_tolerance(task: Task) -> Task:
    """Where the answers have decimals, accept the error that the statement allows, else 1e-6.

    It is not for sets whose own judge is LiveCodeBench's, which compares decimals exactly.
    """
    suite = task.suite
    if not isinstance(suite, ProgramSuite) or suite.tolerance:
        return task
    if not any(_DECIMAL.search(case.output) for case in suite.cases):
        return task
    lines = filter(_ABOUT_ERROR.search, task.prompt.split("\n"))
    powers = (int(power) for line in lines for power in _SMALL_POWER.findall(line))
    tolerance = next((10.0**-power for power in powers if 1 <= power <= 15), _DEFAULT_TOLERANCE)
    return replace(task, suite=replace(suite, tolerance=tolerance), corrected=True)


def first_solution(solutions: Iterable[Any]) -> str:
    """The first that is Python 3. Sets mix in other languages, and some put a fence around each."""
    for solution in solutions:
        if isinstance(solution, str) and solution.strip():
            code = fenced[1] if (fenced := _FENCED.fullmatch(solution)) else solution
            if syntax.try_parse(code):
                return code.replace("\r\n", "\n")
    return ""


def _function_to_call(
    record: Record, tests: list[dict[str, Any]], starter: str
) -> tuple[str, bool]:
    """Its name, or nothing for standard input; and whether it was found outside `fn_name`."""
    first = tests[0] if tests else {}
    kinds = {str(test.get("testtype") or test.get("type")) in _CALL_KINDS for test in tests}
    if len(kinds) > 1:
        raise InputError("some cases call a function and some use standard input; keep one kind")
    given = fields.text(record, "fn_name")
    notes = [fields.nested(first.get("metadata")), fields.mapping(record, "metadata")]
    noted = [note.get("func_name") for note in notes if isinstance(note, dict)]
    name = next(filter(None, [first.get("fn_name"), given, *noted]), "")
    if not name and True in kinds:
        # A prompt may quote other code before the starter code, which comes last.
        code = starter[max(starter.rfind("class Solution"), 0) :]
        if not (found := _METHOD.search(code) or _FUNCTION.search(code)):
            raise InputError("the cases call a function, but no `fn_name` or starter code names it")
        name = found[1]
    if not isinstance(name, str):
        raise InputError(f"`fn_name` must be text, not {type(name).__name__}")
    is_listed = first.keys() == {"input", "output", "fn_name"} and name == first["fn_name"]
    return name, bool(name) and name != given and not is_listed


def _checker(record: Record) -> str:
    if not (source := fields.text(record, "checker")).strip():
        return ""
    try:
        body = parse_module(source).body
    except (SyntaxError, ValueError) as error:
        raise InputError(f"the `checker` is not valid Python: {error}") from None
    for node in body:
        if isinstance(node, ast.FunctionDef) and node.name == "check":
            positional = len(node.args.posonlyargs + node.args.args)
            if positional - len(node.args.defaults) <= 3 and (positional >= 3 or node.args.vararg):
                return source
    raise InputError("the `checker` must define check(input, expected, output) at its top level")


def _stdio(given: Any, expected: Any) -> tuple[str, str]:
    def as_text(value: Any, key: str) -> str:
        value = value.get(key) if isinstance(value, dict) else value
        if isinstance(value, bool) or not isinstance(value, str | int | float | list):
            raise UnusableTests(
                f"a test's {key} must be text; for a function's arguments, also give `fn_name`"
            )
        if isinstance(value, list):
            return "\n".join(map(str, value))
        return str(value).replace("\r\n", "\n")

    return as_text(given, "stdin"), as_text(expected, "stdout")


def _call(given: Any, expected: Any) -> tuple[str, str]:
    """LiveCodeBench stores JSON text, one argument a line. Otherwise the input lists them."""
    try:
        if isinstance(given, str):
            given = [json.loads(line) for line in given.split("\n") if line.strip()]
            expected = json.loads(expected) if isinstance(expected, str) else expected
        if isinstance(given, list):
            return json.dumps(given), json.dumps(expected)
    except (ValueError, TypeError) as error:
        raise UnusableTests(
            f"a call's input must be a list, or JSON with one argument a line ({error})"
        ) from None
    raise UnusableTests("a call's input must be the list of its arguments")
