"""Turns a list of asserts into tests that run in order, and see each other's variables."""

import ast
from collections.abc import Collection, Sequence

from ...common.errors import InputError
from . import syntax
from .steps import Script, Step, crossing_names, is_star_import, write_steps


def split_list(entries: Sequence[str], setup: str) -> Script:
    """One test for each entry of a list, as in MBPP. An entry that only sets up joins the next."""
    bodies = [syntax.parse(entry).body for entry in entries]
    if [] in bodies:
        raise InputError(f"test {bodies.index([]) + 1} is empty")
    statements = [item for body in bodies for item in body]
    corrected = any(syntax.is_main_guard(item) or is_star_import(item) for item in statements)
    bodies = [syntax.unguarded(body) for body in bodies]
    setup_statements = syntax.parse(setup).body
    variables = syntax.all_bound_names([*setup_statements, *statements])
    helpers = syntax.checking_helpers(ast.Module([*setup_statements, *statements], []))

    steps: list[Step] = []
    waiting: list[ast.stmt] = []
    for number, body in enumerate(bodies, 1):
        waiting += body
        if number == len(bodies) or not all(_sets_up(item, variables, helpers) for item in body):
            steps.append(Step(f"test_{number}", waiting))
            waiting = []
    shared = crossing_names(bodies, setup_statements)
    source = "\n\n".join([setup, write_steps([], steps, shared)]) if steps else setup
    return Script(source, corrected=corrected or bool(shared) or len(steps) < len(bodies))


def _sets_up(statement: ast.stmt, variables: set[str], helpers: Collection[str]) -> bool:
    if syntax.is_check(statement, helpers):
        return False
    if isinstance(statement, ast.Expr):
        is_call = isinstance(statement.value, ast.Call)
        return is_call and bool(syntax.read_names(statement) & variables)
    return True
