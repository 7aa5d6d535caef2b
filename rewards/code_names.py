"""Which names a piece of an answer defines and uses."""

import ast
import builtins

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_BUILTINS = frozenset(dir(builtins)) | {"__name__"}


def module_of(statements: list[ast.stmt]) -> ast.Module:
    """A module of these statements."""
    return ast.Module(statements, type_ignores=[])


def read_names(node: ast.AST) -> set[str]:
    """The names whose values are used anywhere in it."""
    return {
        item.id
        for item in ast.walk(node)
        if isinstance(item, ast.Name) and isinstance(item.ctx, ast.Load)
    }


def read_at_top(tree: ast.Module) -> set[str]:
    """The names that are used outside any definition."""
    return {
        name
        for statement in tree.body
        if not isinstance(statement, DEFINITIONS)
        for name in read_names(statement)
    }


def local_names(node: ast.AST) -> set[str]:
    """The names that it assigns or takes as parameters, unless they are declared global."""
    nodes = list(ast.walk(node))
    stored = {
        item.id
        for item in nodes
        if isinstance(item, ast.Name) and not isinstance(item.ctx, ast.Load)
    }
    shared = {name for item in nodes if isinstance(item, ast.Global) for name in item.names}
    return (stored | {item.arg for item in nodes if isinstance(item, ast.arg)}) - shared


def mutated_names(statement: ast.stmt) -> set[str]:
    """Names whose attributes or items the statement uses, and functions that it calls."""
    parts = (
        getattr(node, "func", None) or getattr(node, "value", None)
        for node in ast.walk(statement)
        if isinstance(node, ast.Attribute | ast.Subscript | ast.Call)
    )
    return {part.id for part in parts if isinstance(part, ast.Name)} - {"print"}


def bound_names(tree: ast.Module) -> set[str]:
    """The names that running it would define."""
    names: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            names.add(statement.name)
        else:
            aliases = (node for node in ast.walk(statement) if isinstance(node, ast.alias))
            names |= local_names(statement) | {
                (alias.asname or alias.name).partition(".")[0] for alias in aliases
            }
    return names


def undefined_names(tree: ast.Module) -> set[str]:
    """The names that it uses before it defines them, and that are not built in."""
    defined: set[str] = set()
    undefined: set[str] = set()
    everything = bound_names(tree)
    for statement in tree.body:
        if isinstance(statement, DEFINITIONS):  # its body runs later
            nested = {getattr(node, "name", None) or "" for node in ast.walk(statement)}
            own = nested | bound_names(module_of(getattr(statement, "body", [])))
            undefined |= read_names(statement) - local_names(statement) - own - everything
        else:
            undefined |= _needed_by(statement) - defined
        defined |= bound_names(module_of([statement]))
    return undefined - _BUILTINS


def _needed_by(statement: ast.stmt) -> set[str]:
    """The names that it reads and does not set itself, and those that it updates, as `n += 1`."""
    updated: set[str] = set()
    for node in ast.walk(statement):
        if isinstance(node, ast.AugAssign):
            updated |= local_names(node.target)
        elif isinstance(node, ast.Assign):
            targets = {target.id for target in node.targets if isinstance(target, ast.Name)}
            updated |= targets & read_names(node.value)
    return (read_names(statement) - bound_names(module_of([statement]))) | updated
