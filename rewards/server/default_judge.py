"""Chooses the judge of a submission that names none.

A request has no prompt and no reference to try, so `auto` goes by its tests and its task's imports,
and never by the answer. What a task's other fields would tell is read from the tests.
"""

import ast
from collections.abc import Iterator
from dataclasses import replace

from ...common.errors import InputError
from ...sandbox import syntax
from ...sandbox.job import Judge
from ..judging import SEALABLE_LIBRARIES, why_shared
from .limits import MAX_TEST_TOKENS, has_too_many_tokens
from .wire import Submission


def judges_of(submissions: list[Submission], default: str) -> list[Judge]:
    """Each submission's judge. `default` is the server's `--judge`."""
    decided: dict[tuple[str, ...], Judge] = {}  # a batch is often many answers to one task
    judges: list[Judge] = []
    for item in submissions:
        judge = item.judge or default
        if judge != "sealed" and judge != "shared":
            key = (item.suite.digest, item.preamble, item.helpers, *item.imports)
            if key not in decided:
                decided[key] = _auto(item)
            judge = decided[key]
        judges.append(judge)
    return judges


def _auto(item: Submission) -> Judge:
    suite = item.suite
    if suite.runner == "program":
        return "sealed"
    if suite.project:
        return "shared"
    if has_too_many_tokens(suite.source):
        raise InputError(
            f"the tests have more than {MAX_TEST_TOKENS:,} tokens, too many for the server to "
            "choose their judge; name the `judge`, sealed or shared"
        )
    tree = syntax.parse(suite.source)
    read = set().union(*map(syntax.read_names, tree.body))
    from_answer = read - syntax.all_bound_names(tree.body)
    is_bigcodebench = "task_func" in from_answer and suite.runner == "unittest"
    libraries = {name.partition(".")[0] for name in item.imports}
    if is_bigcodebench or libraries - SEALABLE_LIBRARIES:
        return "shared"
    provided = (*suite.provided, *from_answer.intersection(_renamed_functions(tree)))
    task = replace(item.task(), prompt="", suite=replace(suite, provided=provided))
    return "shared" if why_shared(task) else "sealed"


def _renamed_functions(tree: ast.Module) -> Iterator[str]:
    """What the tests call by another name: `f` in `candidate = f`, or in HumanEval's `check(f)`."""
    nodes = list(syntax.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    called = {getattr(call.func, "id", None) for call in calls}
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    parameters = {function.name: syntax.parameters_of(function) for function in functions}
    bindings = [
        (getattr(node.targets[0], "id", ""), node.value)
        for node in nodes
        if isinstance(node, ast.Assign)
    ]
    for call in calls:
        bindings += zip(parameters.get(getattr(call.func, "id", ""), ()), call.args, strict=False)
    for name, value in bindings:
        if name in called and isinstance(value, ast.Name):
            yield value.id
