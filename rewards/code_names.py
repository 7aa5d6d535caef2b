"""What a piece of an answer needs of the pieces around it, and what it does to them."""

import ast
import builtins
from collections.abc import Sequence

from ..tasks.analysis.syntax import Definition, Import, all_bound_names, bound_names, read_names

Declaration = Definition | Import  # a statement that gives a name, and does nothing yet
_BUILTINS = frozenset(dir(builtins)) | {"__name__"}


def read_at_top(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that are used outside any definition."""
    steps = (item for item in statements if not isinstance(item, Declaration))
    return set().union(*map(read_names, steps))


def mutated_names(statement: ast.stmt) -> set[str]:
    """Names whose attributes or items the statement uses, and functions that it calls."""
    parts = (
        getattr(node, "func", None) or getattr(node, "value", None)
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Call)
    )
    return {part.id for part in parts if isinstance(part, ast.Name)} - {"print"}


def undefined_names(tree: ast.Module) -> set[str]:
    """The names that it uses before it defines them, and that are not built in."""
    defined: set[str] = set()
    undefined: set[str] = set()
    everything = all_bound_names(tree.body)
    for statement in tree.body:
        if isinstance(statement, Declaration):  # its body runs later
            members = all_bound_names(getattr(statement, "body", ()))
            undefined |= read_names(statement) - members - everything
        else:
            undefined |= _needed_by(statement) - defined
        defined |= bound_names(statement)
    return undefined - _BUILTINS


def _needed_by(statement: ast.stmt) -> set[str]:
    """The names that it reads and does not set itself, and those that it updates, as `n += 1`."""
    updated: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.AugAssign | ast.Assign):
            updated |= bound_names(node) & read_names(node)
    return (read_names(statement) - bound_names(statement)) | updated
