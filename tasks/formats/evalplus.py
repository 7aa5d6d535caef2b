"""HumanEval+ and MBPP+ as EvalPlus releases them: inputs only.

A test passes when the answer returns what the reference does, by the rules of `evalplus` 0.3.1.
The reference is part of the tests, so a sealed answer never shares a process with it. Unlike
there, the time limit is for the whole suite and not for each input.
"""

import json
import re
from typing import Any

from ...common.errors import InputError
from ...common.records import Record
from .. import fields
from ..analysis.python_suite import PythonSuite
from ..task import Task
from .base import Format, completion_prompt, has
from .evalplus_inputs import literal, restore_types

_JUDGE = """\
import functools, marshal, math, reprlib
from json import loads
from math import inf, nan
import solution

ATOL = {atol!r}
REFERENCE = {reference!r}

@functools.cache
def reference():
    namespace = {{"__name__": "reference"}}
    exec(compile(REFERENCE, "reference.py", "exec"), namespace)
    return namespace[{name!r}]

def close(got, expected, atol):
    if isinstance(expected, (list, tuple)):
        same_shape = isinstance(got, (list, tuple)) and len(got) == len(expected)
        return same_shape and all(close(*pair, atol) for pair in zip(got, expected))
    if not all(isinstance(value, (int, float, complex)) for value in (got, expected)):
        return False
    return got == expected or abs(got - expected) <= atol + 1e-7 * abs(expected) < inf

def same(got, expected):
    if got == expected:
        return True
    values = expected if isinstance(expected, (list, tuple)) else [expected]
    atol = ATOL or (1e-6 if any(isinstance(value, float) for value in values) else 0)
    return bool(atol) and type(got) is type(expected) and close(got, expected, atol)

def accepted(got, expected, arguments):
    {oracle}

def condensed(value):
    {condense}

def agrees(*arguments):
    saved = marshal.dumps(arguments)
    got = condensed(solution.{name}(*marshal.loads(saved)))
    expected = condensed(reference()(*marshal.loads(saved)))
    if not accepted(got, expected, arguments):
        short = reprlib.Repr()
        short.maxstring = short.maxlong = 200
        short.maxlist = short.maxtuple = short.maxdict = short.maxset = 20
        message = f"it returned {{short.repr(got)}}, expected {{short.repr(expected)}}"
        raise AssertionError(message)
"""
_SAME = "return same(got, expected)"
_SAME_SET = "return set(got) == set(expected)"
_MATCHES_OR_NOT = (
    "return (got if isinstance(got, bool) else got is not None) == (expected is not None)"
)
_RETURNING_A_MATCH = ("check_str", "text_match_three", "text_starta_endb")
_IN_ANY_ORDER = (
    "similar_elements",
    "find_char_long",
    "common_in_nested_lists",
    "extract_singly",
    "larg_nnum",
    "intersection_array",
    "find_dissimilar",
    "Diff",
)
# Tasks with more than one right answer, by set and function.
_ORACLES = {
    ("humaneval", "find_zero"): (
        "return abs(sum(c * math.pow(got, i) for i, c in enumerate(arguments[0]))) <= ATOL"
    ),
    ("mbpp", "surface_Area"): (  # the height may be read as the slant or the upright one
        "edge, height = arguments\n"
        "    upright = round(edge**2 + 2 * edge * math.sqrt((edge / 2) ** 2 + height**2))\n"
        "    return same(got, expected) or got == upright"
    ),
    ("mbpp", "digit_distance_nums"): (  # the shorter number may be padded with zeros
        "width = max(len(str(number)) for number in arguments)\n"
        "    pairs = zip(*(str(number).zfill(width) for number in arguments))\n"
        "    return same(got, expected) or got == sum(abs(int(a) - int(b)) for a, b in pairs)"
    ),
    **{("mbpp", name): _MATCHES_OR_NOT for name in _RETURNING_A_MATCH},
    **{("mbpp", name): _SAME_SET for name in _IN_ANY_ORDER},
}
# One result of Mbpp/255 takes over a gigabyte, so two cannot be held for comparing.
_CONDENSERS = {
    ("mbpp", "combinations_colors"): (
        "large = type(value) is list and len(value) > 10_000\n"
        "    return (len(value), hash(tuple(value))) if large else value"
    ),
}
_SUPERSEDED = "EvalPlus runs `base_input` and `plus_input` in its place"


def _read(record: Record) -> Task:
    prompt = fields.text(record, "prompt", required=True)
    name = fields.text(record, "entry_point", required=True).strip()
    if not name.isidentifier():
        raise InputError(f"the `entry_point` {name!r} is not a Python name")
    solution = fields.text(record, "canonical_solution", required=True)
    continues = re.search(rf"^def {name}\b", prompt, re.MULTILINE) is not None
    reference = prompt + solution if continues else solution

    family, _, number = fields.identifier(record).lower().partition("/")
    base, plus = (_inputs(record, column) for column in ("base_input", "plus_input"))
    if family == "mbpp" and number.isdecimal():
        base, plus = ([restore_types(int(number), row) for row in rows] for rows in (base, plus))
    base_calls = [", ".join(map(literal, arguments)) for arguments in base]
    calls = [*base_calls, *map(_quickly_compiled, plus)]
    names = tuple(f"test_{number}" for number in range(1, len(calls) + 1))

    judge = _JUDGE.format(
        name=name,
        reference=reference,
        atol=fields.number(record, "atol", default=0.0),
        oracle=_ORACLES.get((family, name), _SAME),
        condense=_CONDENSERS.get((family, name), "return value"),
    )
    call_of = dict(zip(names, calls, strict=True))
    tests = (f"def {test}():\n    agrees({call})\n" for test, call in call_of.items())
    source = "\n".join([judge, *tests])
    squeezed = _squeeze(prompt)
    base_tests = names[: len(base)]
    shown = [test for test in base_tests if _squeeze(f"{name}({call_of[test]})") in squeezed]
    return Task(
        task_id="",
        prompt=completion_prompt(prompt) if continues else prompt.strip().strip('"').strip(),
        suite=PythonSuite("functions", source, module="solution", provided=(name,), selected=names),
        reference=reference,
        stub=prompt if continues else "",
        preamble=prompt + "\n" if continues else "",
        public=tuple(shown) or base_tests[: 2 if continues else 1],
        corrected=True,
        statement=prompt,
    )


def _inputs(record: Record, column: str) -> list[list[Any]]:
    rows = fields.nested(record.fields.get(column)) or []  # Mbpp/793 has {}
    if not isinstance(rows, list) or not all(isinstance(row, list | tuple) for row in rows):
        raise InputError(f"`{column}` must be a list with one list of arguments for each test")
    return [list(row) for row in rows]


def _quickly_compiled(arguments: list[Any]) -> str:
    """Arguments as JSON text where that keeps them, since each run compiles the whole suite."""
    try:
        text = json.dumps(arguments)
        if json.loads(text) == arguments:
            return f"*loads({text!r})"
    except TypeError:
        pass
    return ", ".join(map(literal, arguments))


def _squeeze(text: str) -> str:
    return "".join(text.split()).replace('"', "'")


FORMAT = Format(
    name="EvalPlus",
    columns=("task_id", "prompt", "entry_point", "canonical_solution", "base_input", "plus_input"),
    fits=lambda record: has(record, "base_input"),
    read=_read,
    consumed=("prompt", "entry_point", "canonical_solution", "base_input", "plus_input"),
    not_run={"test": _SUPERSEDED, "assertion": _SUPERSEDED},
    on_flaw="trust",
)
