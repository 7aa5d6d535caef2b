"""Tells whether an answer defines what its tests call, without running it.

A weak model fails most tasks in every answer, so their tests give no signal. Its answers still
differ in whether the tests can call them at all, and that lesson is the same for every task.
"""

import ast
import re
from collections.abc import Collection
from statistics import fmean

from ..tasks.analysis.examples.pairs import IOPair
from ..tasks.analysis.examples.reading import examples_of
from ..tasks.analysis.syntax import try_parse
from ..tasks.task import Task
from .informative.lookups import is_constant_answer
from .informative.remembering import remembered

_NAME_ALONE = 0.5
_RAISED_BY_A_BAD_CALL = re.compile(r"\b(TypeError|Exception)\b")


def signature_score(task: Task, code: str) -> float:
    """The mean over the names under test: 1 if it takes the tests' arguments, 0.5 if it exists.

    A stub would be the safest way to earn this, so it gets 0, as code that does not parse does.
    """
    calls, tree = _calls_of(task), try_parse(code)
    if not calls or tree is None or is_constant_answer(code):
        return 0.0
    defined = {name: statement for statement in tree.body for name in _names_bound(statement)}
    return fmean(_score(defined.get(name), counts) for name, counts in calls.items())


@remembered
def _calls_of(task: Task) -> dict[str, set[int]]:
    """For each name under test, how many arguments it is given in the calls that can be read."""
    examples = examples_of(task.suite)
    calls: dict[str, set[int]] = {name: set() for name in examples.solution_names}
    for test in examples.by_test.values():
        for example in test:
            if example.function in calls and _says_what_fits(example):
                calls[example.function].add(len(example.arguments))
    return calls


def _says_what_fits(example: IOPair) -> bool:
    """Unpacked arguments cannot be counted, and a call that is to fail may have too many or few."""
    is_unpacked = any(argument.startswith("*") for argument in example.arguments)
    return not (is_unpacked or _RAISED_BY_A_BAD_CALL.search(example.expected))


def _names_bound(statement: ast.stmt) -> list[str]:
    match statement:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return [statement.name]
        case ast.Assign(targets=targets):
            return [target.id for target in targets if isinstance(target, ast.Name)]
        case ast.Import(names=aliases) | ast.ImportFrom(names=aliases):
            return [alias.asname or alias.name for alias in aliases]
    return []


def _score(definition: ast.stmt | None, counts: Collection[int]) -> float:
    """Only a `def` says what it takes, so any other definition has the benefit of the doubt."""
    if definition is None:
        return 0.0
    if not isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        return 1.0
    return 1.0 if all(_takes(definition.args, count) for count in counts) else _NAME_ALONE


def _takes(parameters: ast.arguments, count: int) -> bool:
    """Whether so many arguments fit, given by position or by name."""
    most = len(parameters.posonlyargs) + len(parameters.args) + len(parameters.kwonlyargs)
    optional = len(parameters.defaults) + sum(value is not None for value in parameters.kw_defaults)
    is_open = bool(parameters.vararg or parameters.kwarg)
    return most - optional <= count and (count <= most or is_open)
