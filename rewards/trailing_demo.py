"""Cuts off the statements after a solution that only try it out."""

import ast
from collections.abc import Sequence

from ..tasks.analysis.syntax import all_bound_names, bound_names, read_names
from .code_names import Declaration, mutated_names, read_at_top


def without_demonstration(
    text: str, tree: ast.Module, names: Sequence[str]
) -> tuple[str, ast.Module]:
    """Cut off the top-level statements at the end that only try the solution out."""
    wanted = {*names}
    defining = [i for i, node in enumerate(tree.body) if getattr(node, "name", None) in wanted]
    if not defining:
        return text, tree
    solution, tail = tree.body[: defining[-1] + 1], tree.body[defining[-1] + 1 :]
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef)]
    callers = wanted | {function.name for function in functions if read_names(function) & wanted}
    if not read_at_top(tail) & callers:
        return text, tree
    kept = solution + tail[: _needed_statements(solution, tail, wanted, callers)]
    return "\n".join(text.split("\n")[: kept[-1].end_lineno]), ast.Module(kept, [])


def _needed_statements(
    solution: list[ast.stmt], tail: list[ast.stmt], names: set[str], callers: set[str]
) -> int:
    """How many of the statements after the solution must stay, since it depends on the last.

    `callers` are the solution's `names`, and the functions that call those.
    """
    definitions = [node for node in solution + tail if isinstance(node, Declaration)]
    needed = names.union(*map(read_names, definitions))
    known, count, tried_out = all_bound_names(solution), 0, False
    for number, statement in enumerate(tail, 1):
        bound = bound_names(statement)
        is_definition = isinstance(statement, Declaration)
        calls = not is_definition and bool(read_names(statement) & callers)
        if is_definition:
            touched = bound
        elif calls or tried_out:
            # The solution is whole by now, and such statements only clean up or clobber its names.
            touched = bound - known
        else:
            touched = bound | mutated_names(statement)
        if bound & names or touched & needed or getattr(statement, "decorator_list", None):
            count = number
        else:
            tried_out |= calls
        known |= bound
    return count
