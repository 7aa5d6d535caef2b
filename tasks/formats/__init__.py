"""Turns one record into a task. Its columns say which format it is in."""

import json
import re
from dataclasses import replace
from typing import Any

from ...common.errors import InputError
from ...common.hashing import stable_hash
from ...common.records import Record
from ...sandbox.suite import Case, Suite
from .. import fields
from ..domains import domains_of
from ..suites import defined_names, signatures, suite_from_asserts, suite_from_code
from ..task import Task
from . import evalplus

PROMPT_STYLES = ("instruct", "complete")
_PROMPT = ("prompt", "question", "content", "text", "problem", "description")
_TESTS = ("test", "tests", "test_code", "test_cases")
_REFERENCE = ("reference", "solution", "canonical_solution", "code")
_TASK_COLUMNS = {
    *_PROMPT, *_TESTS, *_REFERENCE, "task_id", "complete_prompt", "instruct_prompt", "code_prompt", "test_list",
    "test_imports", "test_setup_code", "input_output", "inputs", "outputs", "public_tests", "public", "entry_point", "base_input", "plus_input",
}  # fmt: skip
_COLUMNS_OF_CASES = (("inputs", "stdin"), ("outputs", "stdout"))
# Call-based problems come from a judge that imports these for the solution.
_CONTEST_IMPORTS = """from typing import *
from collections import *
from functools import *
from itertools import *
from heapq import *
from bisect import *
from math import ceil, comb, floor, gcd, inf, isqrt, lcm, log, log2, sqrt
import bisect, collections, functools, heapq, itertools, math, re, string, sys
"""


def read_task(record: Record, prompt_style: str = "instruct") -> Task:
    try:
        task = _by_format(record, prompt_style)
        if not task.suite.names:
            raise InputError("the task has no tests")
        return replace(
            task,
            task_id=fields.identifier(record) or f"task-{stable_hash(task.prompt):016x}",
            public=_public(record, task.suite) or task.public,
            domains=tuple(map(str, fields.words(record, "domains", "domain"))) or task.domains,
            metadata={
                name: value for name, value in record.fields.items() if name not in _TASK_COLUMNS
            },
        )
    except InputError as error:
        raise record.error(str(error)) from None


def _by_format(record: Record, prompt_style: str) -> Task:
    if evalplus.FORMAT.fits(record):
        return evalplus.FORMAT.read(record)
    if fields.column(record, "complete_prompt") or fields.column(record, "instruct_prompt"):
        return _bigcodebench(record, prompt_style)
    prompt = fields.text(record, *_PROMPT, required=True)
    reference = fields.text(record, *_REFERENCE)
    tests_column = fields.column(record, *_TESTS, "test_list", "input_output", "inputs")
    if tests_column is None:
        raise InputError(f"`test` is missing or empty; the fields are: {', '.join(record.fields)}")
    tests = (
        record.fields if tests_column == "inputs" else fields.nested(record.fields[tests_column])
    )
    if isinstance(tests, str) and tests_column in _TESTS:
        return _with_test_code(record, prompt, reference)
    if isinstance(tests, list) and all(isinstance(test, str) for test in tests):
        return _mbpp(record, prompt, reference, tests, shows_first=tests_column == "test_list")
    return _program(record, prompt, reference, tests)


def _completion_prompt(code: str) -> str:
    return f"Complete this code:\n```python\n{code.strip()}\n```"


def _bigcodebench(record: Record, prompt_style: str) -> Task:
    stub, solution = (
        fields.text(record, "complete_prompt"),
        fields.text(record, "canonical_solution"),
    )
    signature = fields.text(record, "code_prompt")
    prompt = fields.text(record, f"{prompt_style}_prompt", required=True)
    entry_point = fields.text(record, "entry_point") or "task_func"
    return Task(
        "",
        _completion_prompt(prompt) if prompt_style == "complete" else prompt,
        Suite("unittest", fields.text(record, "test", required=True), provided=(entry_point,)),
        reference=f"{stub or signature}\n{solution}" if solution else "",
        stub=stub or signature,
        preamble=f"{signature}\n    pass\n" if signature else "",
        domains=domains_of(map(str, fields.words(record, "libs"))),
    )


def _mbpp(
    record: Record, prompt: str, reference: str, asserts: list[str], shows_first: bool
) -> Task:
    setup = "\n".join(
        [*map(str, fields.items(record, "test_imports")), fields.text(record, "test_setup_code")]
    )
    asserts = [text.strip() for text in asserts]
    called = tuple(
        name
        for name in defined_names(reference)
        if any(f"{name}(" in text.replace(" (", "(") for text in asserts)
    )
    suite = suite_from_asserts(asserts, setup, tuple(fields.words(record, "entry_point")) or called)
    if shows_first and asserts:
        return Task(
            "",
            f"{prompt}\nIt must pass this test:\n{asserts[0]}",
            suite,
            reference,
            public=suite.names[:1],
        )
    return Task("", prompt, suite, reference)


def _with_test_code(record: Record, prompt: str, reference: str) -> Task:
    """HumanEval, KodCode and users' own tests."""
    info = [item for item in fields.items(record, "test_info") if isinstance(item, dict)]
    provided = tuple(
        map(
            str, fields.words(record, "entry_point") or [item.get("function_name") for item in info]
        )
    )
    mentioned = set(
        re.findall(r"\w+", "\n".join((prompt, reference, fields.text(record, *_TESTS))))
    )
    if unknown := [
        name for name in provided if name.rpartition(".")[2] not in mentioned and not info
    ]:
        raise InputError(
            f"the `entry_point` {unknown[0]!r} appears in none of the prompt, the tests and the reference"
        )
    module = fields.text(record, "module").strip() or "solution"
    suite = suite_from_code(
        fields.text(record, *_TESTS), provided, module, star="test_info" in record.fields
    )
    if (
        provided and provided[0] in defined_names(prompt) and not info
    ):  # the prompt is code, which the answer continues
        whole = provided[0] in defined_names(reference) or not reference
        return Task(
            "",
            _completion_prompt(prompt),
            suite,
            reference if whole else prompt + reference,
            prompt,
            prompt + "\n",
        )
    declarations = [
        str(item.get("function_declaration") or f"def {item.get('function_name')}(...):")
        for item in info
    ]
    if not provided:
        suite = replace(
            suite, provided=tuple(name for name in defined_names(reference) if name in suite.source)
        )
        if (
            "test_info" in record.fields and suite.provided
        ):  # KodCode leaves it empty where the answer has a class
            declarations = signatures(reference, suite.provided)
    if declarations:
        prompt += "\n\nDefine:\n```python\n" + "\n".join(declarations) + "\n```"
    return Task("", prompt, suite, reference)


def _program(record: Record, prompt: str, reference: str, tests: Any) -> Task:
    """Problems that are judged by standard input and output, or by a function's arguments and result."""
    function = fields.text(record, "fn_name")
    if isinstance(tests, dict):
        function = tests.get("fn_name") or function
        inputs, outputs = (
            fields.nested(tests.get(name, tests.get(other))) for name, other in _COLUMNS_OF_CASES
        )
        if not (
            isinstance(inputs, list) and isinstance(outputs, list) and len(inputs) == len(outputs)
        ):
            raise InputError("`inputs` and `outputs` must be lists of the same length")
        tests = [
            {"input": given, "output": expected}
            for given, expected in zip(inputs, outputs, strict=True)
        ]
    if not isinstance(tests, list) or not all(
        isinstance(test, dict) and {"input", "output"} <= {*test} for test in tests
    ):
        raise InputError(
            "the tests must be Python code, a list of asserts, or a list of {input, output}"
        )
    read = _call if function else _stdio
    cases = tuple(
        Case(f"test_{number}", *read(test["input"], test["output"]))
        for number, test in enumerate(tests, 1)
    )
    try:
        tolerance = float(record.fields.get("tolerance") or 0)
    except (TypeError, ValueError):
        raise InputError(
            f"`tolerance` must be a number such as 1e-6, not {record.fields['tolerance']!r}"
        ) from None
    suite = Suite(
        "program",
        cases=cases,
        function=function,
        provided=(function,) * bool(function),
        tolerance=tolerance,
    )
    public = tuple(
        case.name for case, test in zip(cases, tests, strict=True) if test.get("public") is True
    )
    if starter := fields.text(record, "starter_code"):
        prompt += f"\n\nStart from:\n```python\n{starter}\n```"
    elif not function and "stdin" not in prompt and "standard input" not in prompt:
        prompt += "\n\nRead from standard input and write to standard output."
    return Task(
        "", prompt, suite, reference, preamble=_CONTEST_IMPORTS if function else "", public=public
    )


def _stdio(given: Any, expected: Any) -> tuple[str, str]:
    def as_text(value: Any, key: str) -> str:
        value = value.get(key) if isinstance(value, dict) else value
        if isinstance(value, bool) or not isinstance(value, str | int | float | list):
            raise InputError(
                f"a test's {key} must be text; for a function's arguments, also give `fn_name`"
            )
        return (
            "\n".join(map(str, value))
            if isinstance(value, list)
            else str(value).replace("\r\n", "\n")
        )

    return as_text(given, "stdin"), as_text(expected, "stdout")


def _call(given: Any, expected: Any) -> tuple[str, str]:
    """LiveCodeBench stores JSON text, one argument a line. Otherwise the input lists the arguments."""
    if isinstance(given, str):
        try:
            given = [json.loads(line) for line in given.split("\n") if line.strip()]
            expected = json.loads(expected) if isinstance(expected, str) else expected
        except ValueError as error:
            raise InputError(
                f"a call's input must be a list, or JSON with one argument a line ({error})"
            ) from None
    if not isinstance(given, list):
        raise InputError("a call's input must be the list of its arguments")
    return json.dumps(given), json.dumps(expected)


def _public(record: Record, suite: Suite) -> tuple[str, ...]:
    def short(name: str) -> str:
        return name.rpartition(".")[2]

    chosen = [name for name in suite.names if short(name).startswith("test_public")]
    for mark in map(str, fields.words(record, "public_tests", "public")):
        matches = [name for name in suite.names if mark.replace("::", ".") in (name, short(name))]
        if not matches:
            raise InputError(
                f"the public test {mark!r} is not among the tests: {', '.join(suite.names)}"
            )
        chosen += matches
    return tuple(dict.fromkeys(chosen))
