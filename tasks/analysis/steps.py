"""Writes the steps of a script as test functions that, run in order, do what the script does.

Variables that pass from one step to another become globals.
"""

import ast
import builtins
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from . import syntax


@dataclass
class Step:
    """One test: a check, with the set-up since the check before it."""

    name: str
    body: list[ast.stmt]


@dataclass(frozen=True)
class Script:
    """Test code for the `functions` runner."""

    source: str
    corrected: bool = False  # format 1 split the same code in another way
    names: tuple[str, ...] | None = None  # of the tests, where that saves parsing `source` again


def crossing_names(
    bodies: Sequence[list[ast.stmt]], definitions: Iterable[ast.stmt] = ()
) -> set[str]:
    """Names that one of the bodies binds, and that another, or a definition, may read."""
    read: set[str] = set().union(*map(syntax.live_names, bodies))
    for statement in (*definitions, *(item for body in bodies for item in body)):
        if isinstance(statement, syntax.Definition):
            read |= syntax.read_names(statement)
    return read & set().union(*map(syntax.all_bound_names, bodies))


def repeat_imports(bodies: Sequence[list[ast.stmt]]) -> set[str]:
    """Repeat each import wherever its name is used, so that it need not be global."""
    imports = {
        name: statement
        for body in bodies
        for statement in body
        if isinstance(statement, syntax.Import)
        for name in syntax.bound_names(statement)
    }
    for body in bodies if imports else ():
        used = sorted(syntax.live_names(body) & imports.keys())
        body[:0] = dict.fromkeys(imports[name] for name in used)
    return set(imports)


def rename(bodies: Sequence[list[ast.stmt]], names: set[str], taken: set[str]) -> set[str]:
    """Rename variables that were local, so that as globals they hide nothing. Returns the names."""
    taken = taken | names | set(dir(builtins))
    new_names = {}
    for name in sorted(names):
        new_name = f"{name}_"
        while new_name in taken:
            new_name += "_"
        new_names[name] = new_name
        taken.add(new_name)
    for statement in (item for body in bodies for item in body) if names else ():
        _rename_in(statement, new_names)
    return set(new_names.values())


def declare_globals(body: list[ast.stmt], shared: set[str]) -> None:
    """Begin a function's body with the `global` statement that it needs, if any."""
    names = shared & syntax.all_bound_names(body) if shared else set()
    if not names:
        return
    # Python does not let a function annotate a global.
    for owner in syntax.statements_in(ast.Module(body, []), enter_definitions=False):
        for name in () if isinstance(owner, syntax.Definition) else syntax.BLOCKS:
            block = getattr(owner, name, [])
            block[:] = map(_without_annotation, block)
    body.insert(0, ast.Global(sorted(names)))


def write_steps(module_level: list[ast.stmt], steps: Sequence[Step], shared: set[str]) -> str:
    """The source of a module with one function for each step."""
    star_imports, functions = [], []
    for step in steps:
        star_imports += filter(is_star_import, step.body)
        body = [item for item in step.body if not is_star_import(item)]
        declare_globals(body, shared)
        functions.append(syntax.function_of(step.name, body))
    return "\n\n".join(map(ast.unparse, [*module_level, *star_imports, *functions]))


def is_star_import(statement: ast.stmt) -> bool:
    """Whether it is `from x import *`, which no function may hold."""
    return isinstance(statement, ast.ImportFrom) and statement.names[0].name == "*"


def _without_annotation(statement: ast.stmt) -> ast.stmt:
    if not isinstance(statement, ast.AnnAssign):
        return statement
    if statement.value is None:
        return ast.Pass()
    return ast.copy_location(ast.Assign([statement.target], statement.value), statement)


def _rename_in(node: ast.AST, new_names: dict[str, str]) -> None:
    if isinstance(node, ast.Name):
        node.id = new_names.get(node.id, node.id)
    elif isinstance(node, ast.alias) and (name := node.asname or node.name) in new_names:
        node.asname = new_names[name]
    elif isinstance(node, syntax.Definition):
        node.name = new_names.get(node.name, node.name)
    inside = new_names
    if isinstance(node, syntax.Function | ast.Lambda):
        parameters = syntax.parameters_of(node)
        inside = {old: new for old, new in new_names.items() if old not in parameters}
    for child in syntax.children(node):
        is_member = isinstance(node, ast.ClassDef) and isinstance(child, ast.stmt)
        members = syntax.bound_names(child) if is_member else set()
        names = new_names if isinstance(child, ast.arguments) else inside
        if members:  # an attribute keeps its name
            names = {old: new for old, new in names.items() if old not in members}
        _rename_in(child, names)
