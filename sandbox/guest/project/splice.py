"""Writes an answer into a module, in the place of one function.

The answer gives the parameters and the body. The function keeps its decorators, docstring and
annotations, and the module keeps all else that it defines. The answer's own imports and helpers
are added; those whose names the module has taken become local to the answer's functions.
"""

import ast
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ..failures import SOLUTION_FILE, statements

_Function = ast.FunctionDef | ast.AsyncFunctionDef
_Definition = _Function | ast.ClassDef
_Import = ast.Import | ast.ImportFrom
_VARIANTS = {"setter", "deleter", "overload"}  # decorators that tell functions of one name apart


class MissingDefinition(Exception):
    """The answer does not define the function."""


@dataclass(frozen=True)
class Spliced:
    """A module with the answer in it."""

    source: str
    answer_lines: dict[int, int]  # for each of its lines that is the answer's, the line there
    added: set[str]  # the names that the answer adds to the module


def splice(module: str, line: int, code: str) -> Spliced:
    """Put the answer `code` in the place of the function that begins at `line`."""
    tree = ast.parse(module)
    hole = next(
        node for node in statements(tree) if isinstance(node, _Function) and _start(node) == line
    )
    outer = next(node for node in tree.body if _holds(node, hole))
    classes = [node for node in statements(tree) if isinstance(node, ast.ClassDef)]
    owner = next((node for node in reversed(classes) if _holds(node, hole)), None)

    function, members, others = _take_apart(_parse(code), hole, owner)
    added, local = _sort_by_scope(others, tree)
    for node in (function, *members, *added):
        if isinstance(node, _Function):
            _quote_annotations(node)
            parameters = {item.arg for item in _parameters(node)}
            node.body[:0] = [item for item in local if not _bound(item) & parameters]
    _inherit(function, hole)
    # From the first statement that uses the function or its class, the rest must come after it.
    names = {hole.name, owner.name if owner else ""}
    late = next((index for index, node in enumerate(added) if _runs(node, names)), len(added))

    lines: list[tuple[str, int]] = [(text, 0) for text in module.split("\n")]
    indent = lines[hole.lineno - 1][0][: hole.col_offset]
    lines[_end(outer) : _end(outer)] = _render(added[late:], "")
    lines[line - 1 : _end(hole)] = _render([*members, function], indent)
    lines[_start(outer) - 1 : _start(outer) - 1] = _render(added[:late], "")
    origins = {number: origin for number, (_, origin) in enumerate(lines, 1) if origin}
    source = "\n".join(text for text, _ in lines)
    return Spliced(source, origins, _bound(*added) - _bound(*tree.body))


def _parse(code: str) -> list[ast.stmt]:
    """The answer's statements. A method may come indented, as it stands in its class."""
    first = next((line for line in code.split("\n") if line.strip()[:1] not in ("", "#")), "")
    is_indented = first[:1].isspace()
    try:
        tree = ast.parse("if True:\n" * is_indented + code, SOLUTION_FILE)
    except SyntaxError as error:
        error.lineno = (error.lineno or 1) - is_indented
        raise
    if is_indented:
        ast.increment_lineno(tree, -1)
        tree.body[:1] = getattr(tree.body[0], "body", [])
    tree.body = [node for node in tree.body if getattr(node, "module", "") != "__future__"]
    compile(tree, SOLUTION_FILE, "exec", dont_inherit=True)  # finds a stray `return` or `await`
    return tree.body


def _take_apart(
    answer: list[ast.stmt], hole: _Function, owner: ast.ClassDef | None
) -> tuple[_Function, list[ast.stmt], list[ast.stmt]]:
    """The answer's function, what it adds to the class, and what it adds to the module."""
    members: list[ast.stmt] = []
    others: list[ast.stmt] = []
    for node in answer:
        wrappers = [item for item in (node, *statements(node)) if _is_named(item, owner)]
        if wrappers:
            members += getattr(wrappers[0], "body", [])
        elif _is_named(node, hole) or (owner and _is_method(node)):
            members.append(node)
        else:
            others.append(node)
    named = [node for node in members if isinstance(node, _Function) and node.name == hole.name]
    if not named:
        raise MissingDefinition(f"the answer has no `def {hole.name}`")
    variant = _decorators(hole) & _VARIANTS
    function = max(reversed(named), key=lambda node: _decorators(node) & _VARIANTS == variant)
    taken = _bound(*owner.body) if owner else {hole.name}
    new = [node for node in members if _bound(node) - taken and not _is_placeholder(node)]
    return function, new, others


def _sort_by_scope(
    given: list[ast.stmt], module: ast.Module
) -> tuple[list[ast.stmt], list[ast.stmt]]:
    """Those to add to the module, and those to keep local. What repeats the module is dropped."""
    taken = _bound(*module.body)
    simple = [node for node in _in_scope(module.body) if not hasattr(node, "body")]
    written = {ast.dump(part) for node in simple for part in _singly(node)}
    added: list[ast.stmt] = []
    local: list[ast.stmt] = []
    for node in (part for statement in given for part in _singly(statement)):
        is_repeated = ast.dump(node) in written
        if not _bound(node) & taken or (is_repeated and isinstance(node, _Import)):
            added.append(node)
        elif not (is_repeated or isinstance(node, ast.ClassDef) or _is_placeholder(node)):
            local.append(node)
    return added, local


def _inherit(function: _Function, hole: _Function) -> None:
    """Give the answer's function the original's decorators, docstring and annotations."""
    kept = _decorators(hole)
    own = [node for node in function.decorator_list if _last_name(node) not in kept]
    function.decorator_list = [*hole.decorator_list, *own]
    annotations = {item.arg: item.annotation for item in _parameters(hole)}
    for item in _parameters(function):
        item.annotation = annotations.get(item.arg)
    function.returns = hole.returns
    vars(function)["type_params"] = getattr(hole, "type_params", [])
    if (docstring := ast.get_docstring(hole, clean=False)) is not None:
        # As a name, it is written on one line, where indenting cannot change it.
        function.body.insert(0, ast.copy_location(ast.Expr(ast.Name(repr(docstring))), function))


def _quote_annotations(function: _Function) -> None:
    """They may name what is defined further down, or only for type checkers."""
    for node, field in [(function, "returns"), *((a, "annotation") for a in _parameters(function))]:
        if (annotation := getattr(node, field)) is not None:
            setattr(node, field, ast.Constant(ast.unparse(annotation)))


def _render(nodes: list[ast.stmt], indent: str) -> list[tuple[str, int]]:
    """Each line of these statements, with the answer's line on which its statement begins."""
    if not nodes:
        return []
    given = ast.Module(nodes, type_ignores=[])
    text = ast.unparse(given)
    pairs = zip(statements(ast.parse(text)), statements(given), strict=True)
    origins = {getattr(new, "lineno", 0): getattr(old, "lineno", 1) for new, old in pairs}
    lines, origin = [], nodes[0].lineno
    for number, line in enumerate(textwrap.indent(text, indent).split("\n"), 1):
        origin = origins.get(number, origin)
        lines.append((line, origin))
    return lines


def _in_scope(nodes: list[Any]) -> Iterator[Any]:
    """The statements, and those in their blocks, but none inside a definition."""
    for node in nodes:
        yield node
        if not isinstance(node, _Definition):
            for block in ("body", "orelse", "finalbody", "handlers"):
                yield from _in_scope(getattr(node, block, []))


def _bound(*nodes: ast.stmt) -> set[str]:
    """The names that these statements define, import or assign."""
    names: set[str] = set()
    for node in _in_scope(list(nodes)):
        if isinstance(node, _Definition):
            names.add(node.name)
        elif isinstance(node, _Import):
            names.update(alias.asname or alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = (part for target in targets for part in getattr(target, "elts", [target]))
            names.update(part.id for part in parts if isinstance(part, ast.Name))
    return names - {"*"}


def _singly(node: ast.stmt) -> list[ast.stmt]:
    """An import as one statement a name, and any other statement as it is."""
    if not isinstance(node, _Import):
        return [node]
    each: list[dict[str, Any]] = [vars(node) | {"names": [alias]} for alias in node.names]
    return [type(node)(**fields) for fields in each]


def _is_placeholder(node: ast.stmt) -> bool:
    """Whether it has `...` for its body or value, as what a prompt shows in outline has."""
    last = node.body[-1] if isinstance(node, _Function) else node
    value = getattr(last, "value", None)
    return isinstance(last, ast.Pass) or (isinstance(value, ast.Constant) and value.value is ...)


def _is_method(node: ast.stmt) -> bool:
    if not isinstance(node, _Function):
        return False
    first = [item.arg for item in _parameters(node)[:1]]
    return first in (["self"], ["cls"]) or "staticmethod" in _decorators(node)


def _is_named(node: ast.AST, like: _Definition | None) -> bool:
    """Whether it defines a class or a function as `like` does, under the same name."""
    if like is None or not isinstance(node, _Definition):
        return False
    is_same_kind = isinstance(node, ast.ClassDef) == isinstance(like, ast.ClassDef)
    return is_same_kind and node.name == like.name


def _runs(node: ast.stmt, names: set[str]) -> bool:
    used = (getattr(part, "id", None) for part in ast.walk(node))
    return not isinstance(node, _Function) and not names.isdisjoint(used)


def _parameters(function: _Function) -> list[ast.arg]:
    spec = function.args
    listed = (*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg)
    return [item for item in listed if item]


def _decorators(function: _Function) -> set[str]:
    return set(map(_last_name, function.decorator_list))


def _last_name(node: ast.expr) -> str:
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", "")


def _holds(outer: ast.stmt, inner: ast.stmt) -> bool:
    return outer.lineno <= inner.lineno <= _end(outer)


def _start(node: ast.stmt) -> int:
    return min(item.lineno for item in (node, *getattr(node, "decorator_list", ())))


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno
