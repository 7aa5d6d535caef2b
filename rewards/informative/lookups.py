"""Recognises code that works nothing out: it gives a constant, or looks its input up in a table.

This goes by the code's shape, so it knows only plain ones. The stubs of stubs.py do not depend on
it: they find by running what any such answer can pass.
"""

import ast
from collections.abc import Sequence

from ...tasks.analysis.syntax import try_parse

_MAX_CODE = 20_000  # characters; longer code is not examined
_MAKE_VALUES = frozenset(
    {"bool", "bytes", "complex", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"}
)
_KEEP_INPUT = frozenset({"input", "list", "open", "repr", "str", "tuple"})
_READ_INPUT = frozenset({"read", "readline", "split", "stdin", "strip"})
_TABLE_ROW = ast.Constant(None)  # stands for a variable of a loop over a table
_Fixed = dict[str, ast.expr]  # the variables that do not depend on the input, with their values


def table_rows(code: str) -> int | None:
    """How many inputs the code looks for: 0 for a constant, and None if it works anything out.

    `return {1: "a", 2: "b"}.get(n, "c")` has two rows, as has the same written with `if`.
    """
    tree = try_parse(code) if len(code) <= _MAX_CODE else None
    statements = tree.body if tree else []
    # An answer of imports alone may be taking the function from a library.
    if all(isinstance(node, ast.Import | ast.ImportFrom) for node in statements):
        return None
    reader = _TableReader()
    try:
        reader.read_block(statements, {})
    except (_DoesWork, RecursionError):
        return None
    return len(reader.rows)


def is_constant_answer(code: str) -> bool:
    """Whether the code plainly does nothing but return, print or raise constants."""
    return table_rows(code) == 0


class _DoesWork(Exception):
    """The code holds something that no table needs."""


class _TableReader:
    """Collects the values with which the input is compared."""

    def __init__(self) -> None:
        self.rows: set[str] = set()

    def read_block(self, body: Sequence[ast.stmt], fixed: _Fixed) -> None:
        """Read statements up to the first that leaves the block."""
        for statement in body:
            self._read_statement(statement, fixed)
            if isinstance(statement, ast.Return | ast.Raise):
                return

    def _read_statement(self, statement: ast.stmt, fixed: _Fixed) -> None:
        match statement:
            case ast.FunctionDef(decorator_list=[], args=arguments):
                parameters = {node.arg for node in ast.walk(arguments) if isinstance(node, ast.arg)}
                outer = {name: value for name, value in fixed.items() if name not in parameters}
                self.read_block(statement.body, outer)
            case ast.ClassDef(bases=[] | [ast.Name(id="object")], decorator_list=[]):
                self.read_block(statement.body, dict(fixed))
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if _is_fixed(value, fixed):
                fixed[name] = value
            case ast.Assign(targets=[ast.Name(id=name)], value=value) if _is_input(value):
                fixed.pop(name, None)
            case ast.If(test=test, body=body, orelse=otherwise):
                self.rows.update(_rows_of_condition(test, fixed))
                self.read_block(body, fixed)
                self.read_block(otherwise, fixed)
            case ast.For(target=target, iter=table, body=body, orelse=[]):
                self.rows.update(_rows_of_table(table, fixed))
                self.read_block(body, fixed | dict.fromkeys(names_in(target), _TABLE_ROW))
            case (
                ast.Expr(value=ast.Call(func=ast.Name(id="print"), args=results))
                | ast.Raise(exc=ast.Call(func=ast.Name(), args=results))
            ):
                for result in results:
                    self._read_result(result, fixed)
            case ast.Return(value=ast.expr() as result):
                self._read_result(result, fixed)
            case ast.Expr(value=value) if _is_fixed(value, fixed) or _is_input(value):
                pass
            case ast.Return() | ast.Raise(exc=ast.Name()) | ast.Pass():
                pass
            case ast.Import() | ast.ImportFrom():
                pass
            case _:
                raise _DoesWork

    def _read_result(self, result: ast.expr, fixed: _Fixed) -> None:
        if _is_fixed(result, fixed):
            return
        match result:
            case ast.IfExp(test=test, body=chosen, orelse=otherwise):
                self.rows.update(_rows_of_condition(test, fixed))
                self._read_result(chosen, fixed)
                self._read_result(otherwise, fixed)
            case ast.Subscript(value=table, slice=key) if _is_input(key):
                self.rows.update(_rows_of_table(table, fixed))
            case ast.Call(func=ast.Attribute(value=table, attr="get"), args=[key, *fallbacks]) if (
                _is_input(key)
            ):
                self.rows.update(_rows_of_table(table, fixed))
                for fallback in fallbacks:
                    self._read_result(fallback, fixed)
            case _:
                self.rows.update(_rows_of_condition(result, fixed))


def _rows_of_condition(test: ast.expr, fixed: _Fixed) -> list[str]:
    """The values that a condition such as `a == 1 and b == 2` or `n in (3, 4)` looks for."""
    match test:
        case ast.BoolOp(op=operator, values=parts):
            rows = [row for part in parts for row in _rows_of_condition(part, fixed)]
            is_one_row = isinstance(operator, ast.And) and len(rows) == len(parts)
            return [" and ".join(rows)] if is_one_row else rows
        case ast.Compare(left=key, ops=[ast.In() | ast.NotIn()], comparators=[table]):
            if _is_input(key):
                return _rows_of_table(table, fixed)
        case ast.Compare(left=left, ops=[ast.Eq() | ast.NotEq()], comparators=[right]):
            key, value = (right, left) if _is_fixed(left, fixed) else (left, right)
            if _is_input(key) and _is_fixed(value, fixed):
                is_counted = _resolved(value, fixed) is _TABLE_ROW
                return [] if is_counted else [ast.dump(value)]
    raise _DoesWork


def _rows_of_table(table: ast.expr, fixed: _Fixed) -> list[str]:
    match _resolved(table, fixed):
        case ast.Call(func=ast.Attribute(value=mapping, attr="items")):
            return _rows_of_table(mapping, fixed)
        case (
            ast.Dict(keys=rows) | ast.List(elts=rows) | ast.Tuple(elts=rows) | ast.Set(elts=rows)
        ) if _is_fixed(table, fixed):
            return [ast.dump(row) for row in rows if row]
    raise _DoesWork


def _resolved(value: ast.expr, fixed: _Fixed) -> ast.expr:
    return fixed.get(value.id, value) if isinstance(value, ast.Name) else value


def _is_fixed(value: ast.expr, fixed: _Fixed) -> bool:
    has_code = any(isinstance(node, ast.Lambda | ast.Attribute) for node in ast.walk(value))
    return not has_code and names_in(value) <= _MAKE_VALUES.union(fixed)


def _is_input(value: ast.expr) -> bool:
    """Whether this is the input as it came, such as `(a, b)`, `repr(xs)` or `sys.stdin.read()`."""
    match value:
        case ast.Name() | ast.Constant():
            return True
        case ast.Tuple(elts=parts) | ast.List(elts=parts):
            return all(map(_is_input, parts))
        case ast.Call(func=ast.Name(id=name), args=parts):
            return name in _KEEP_INPUT and all(map(_is_input, parts))
        case ast.Call(func=ast.Attribute() as method, args=[]):
            return _is_input(method)
        case ast.Attribute(value=owner, attr=name):
            return name in _READ_INPUT and _is_input(owner)
    return False


def names_in(tree: ast.AST) -> set[str]:
    """The variables that this code names."""
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
