"""Replaces a test's variables by the expressions that they were given."""

import ast
import contextlib
import json
from collections.abc import MutableMapping
from typing import Any

from ..syntax import last_name

Scope = MutableMapping[str, ast.expr]  # `x` or `self.x`: its value, with nothing left to replace


def inline(expression: ast.expr, scope: Scope) -> ast.expr:
    """A copy of the expression with the known variables, items and `*arguments` filled in."""
    if isinstance(expression, ast.Constant):
        return expression
    if (name := _variable(expression)) in scope:
        return scope[name]
    if isinstance(expression, ast.Await):
        return inline(expression.value, scope)
    parts = {field: _inline_part(part, scope) for field, part in ast.iter_fields(expression)}
    filled = type(expression)(**parts)
    match filled:
        case ast.Subscript(
            value=ast.List(elts=items) | ast.Tuple(elts=items), slice=ast.Constant(value=int(index))
        ) if index < len(items):
            return items[index]
        case ast.Subscript(value=ast.Dict(keys=keys, values=values), slice=ast.Constant(value=key)):
            pairs = zip(keys, values, strict=True)
            return next(
                (value for own, value in pairs if getattr(own, "value", ...) == key), filled
            )
        case ast.Call(args=[ast.Starred(value=ast.List(elts=items) | ast.Tuple(elts=items))]):
            filled.args = items
        case ast.Call(
            args=[ast.Starred(value=ast.Call(args=[ast.Constant(value=str(text))]) as load)]
        ) if last_name(load) == "loads":
            with contextlib.suppress(ValueError, TypeError):
                filled.args = [ast.Constant(item) for item in json.loads(text)]
    return filled


def _inline_part(part: Any, scope: Scope) -> Any:
    if isinstance(part, list):
        return [_inline_part(item, scope) for item in part]
    if isinstance(part, ast.keyword):
        return ast.keyword(part.arg, inline(part.value, scope))
    return inline(part, scope) if isinstance(part, ast.expr) else part


def bind(target: ast.expr, value: ast.expr, scope: Scope) -> None:
    """Record the assignment `target = value`."""
    if isinstance(target, ast.Tuple | ast.List):
        items = value.elts if isinstance(value, ast.Tuple | ast.List) else []
        for index, part in enumerate(target.elts):
            known = len(items) == len(target.elts)
            bind(part, items[index] if known else ast.Subscript(value, ast.Constant(index)), scope)
    elif name := _variable(target):
        scope[name] = value


def rows_of(table: ast.expr) -> list[ast.expr]:
    """What a loop over this gives; nothing where only running it would tell."""
    match table:
        case ast.List(elts=rows) | ast.Tuple(elts=rows) | ast.Set(elts=rows):
            return [_without_marks(row) for row in rows]
        case ast.Call(func=ast.Name(id="zip"), args=columns):
            return [ast.Tuple(list(row)) for row in zip(*map(rows_of, columns), strict=False)]
        case ast.Call(func=ast.Name(id="enumerate"), args=[inner]):
            rows = enumerate(rows_of(inner))
            return [ast.Tuple([ast.Constant(index), row]) for index, row in rows]
        case ast.Call(func=ast.Attribute(value=ast.Dict(keys=keys, values=values), attr="items")):
            return [ast.Tuple([key, value]) for key, value in zip(keys, values, strict=True) if key]
    return []


def _without_marks(row: ast.expr) -> ast.expr:
    """The values of a `pytest.param(...)`."""
    if isinstance(row, ast.Call) and last_name(row) == "param":
        return row.args[0] if len(row.args) == 1 else ast.Tuple(row.args)
    return row


def _variable(node: ast.expr) -> str:
    """The key of a variable in a scope; empty for any other expression."""
    match node:
        case ast.Name(id=name):
            return name
        case ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
            return f"self.{name}"
    return ""
