"""Compiles tests so that every compared value passes the guards, and a bare `assert` says what it saw."""

import ast
import builtins
import reprlib
import symtable
from collections.abc import Collection
from types import CodeType
from typing import Any

from .failures import TEST_FILE
from .guards import Anything, refuse_wildcards

HOOKS = "__murphy__"
# A solution shares the tests' globals, or is star-imported into them, and must not redefine what they judge by.
_JUDGING_BUILTINS = frozenset(
    {"abs", "all", "any", "bool", "dict", "float", "getattr", "hasattr", "int", "isinstance", "issubclass", "len",
     "list", "max", "min", "range", "repr", "round", "set", "sorted", "str", "sum", "tuple", "type", "zip",
     "enumerate", "AssertionError"}
)  # fmt: skip
_COMPARING_CALLS = ("assert", "isclose", "allclose", "array_equal")
_LEAVES = frozenset({ast.Constant, ast.Load, ast.Store, str, int, type(None)})
_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Is: "is",
            ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"}  # fmt: skip

short = reprlib.Repr()
short.maxstring = short.maxother = short.maxlong = 200
short.maxlist = short.maxtuple = short.maxdict = short.maxset = 20


class Hooks:
    """What instrumented tests call."""

    builtins = builtins
    ANY = Anything()

    def __init__(self) -> None:
        self._operands: dict[int, Any] = {}

    def check(self, value: Any, slot: int | None = None) -> Any:
        refuse_wildcards(value)
        if slot is not None:
            self._operands[slot] = value
        return value

    def explain(self, slot: int, symbol: str, *note: object) -> str:
        left, right = (short.repr(self._operands.get(index)) for index in (slot, slot + 1))
        claim = f"{left} != {right}" if symbol == "==" else f"{left} {symbol} {right} is false"
        return " : ".join([claim, *map(str, note)])


def compile_tests(source: str, provided: Collection[str]) -> CodeType:
    """`provided` names what the task asks the solution to define."""
    tree = ast.parse(source, TEST_FILE)
    bound, tables = set(provided), [symtable.symtable(source, TEST_FILE, "exec")]
    for table in tables:
        tables += table.get_children()
        symbols = map(table.lookup, _JUDGING_BUILTINS.intersection(table.get_identifiers()))
        bound.update(
            item.get_name()
            for item in symbols
            if item.is_assigned() or item.is_imported() or item.is_parameter()
        )
    rewriter = _Rewriter(_JUDGING_BUILTINS - bound, uses_mock="mock" in source)
    return compile(rewriter.visit(tree), TEST_FILE, "exec", dont_inherit=True)


class _Rewriter:
    """Like `ast.NodeTransformer`, which would take longer than most suites do."""

    def __init__(self, pinned: Collection[str], uses_mock: bool) -> None:
        self._pinned, self._uses_mock = pinned, uses_mock
        self._slots = 0

    def visit(self, node: Any) -> Any:
        if type(node) in _LEAVES:
            return node
        return _VISITORS.get(type(node), _Rewriter.generic_visit)(self, node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        for name in node._fields:
            child = getattr(node, name, None)
            if type(child) is list:
                child[:] = [item if type(item) in _LEAVES else self.visit(item) for item in child]
            elif type(child) not in _LEAVES:
                setattr(node, name, self.visit(child))
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        if node.id == "ANY" and self._uses_mock and isinstance(node.ctx, ast.Load):
            return _hook(node, "ANY")
        return _hook(node, "builtins", node.id) if node.id in self._pinned else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        if node.attr == "ANY" and ast.unparse(node.value).endswith("mock"):
            return _hook(node, "ANY")
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        node.left, node.comparators = (
            _checked(node.left),
            [_checked(item) for item in node.comparators],
        )
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if (getattr(node.func, "attr", None) or getattr(node.func, "id", "")).startswith(
            _COMPARING_CALLS
        ):
            node.args = [_checked(argument) for argument in node.args]
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        test = node.test
        if not isinstance(test, ast.Compare) or len(test.ops) > 1:
            return self.generic_visit(node)
        slot, self._slots = self._slots, self._slots + 2
        test.left = _call(test, "check", self.visit(test.left), slot)
        test.comparators = [_call(test, "check", self.visit(test.comparators[0]), slot + 1)]
        node.msg = _call(
            node, "explain", slot, _SYMBOLS[type(test.ops[0])], *filter(None, [node.msg])
        )
        return node


_VISITORS = {
    getattr(ast, name[6:]): method
    for name, method in vars(_Rewriter).items()
    if name.startswith("visit_")
}


def _place(at: Any) -> dict[str, Any]:
    return {
        "lineno": at.lineno,
        "col_offset": at.col_offset,
        "end_lineno": at.lineno,
        "end_col_offset": at.col_offset,
    }


def _hook(at: ast.AST, *attributes: str) -> ast.expr:
    place = _place(at)
    node: ast.expr = ast.Name(HOOKS, ast.Load(), **place)
    for attribute in attributes:
        node = ast.Attribute(node, attribute, ast.Load(), **place)
    return node


def _call(at: ast.AST, hook: str, *arguments: ast.expr | int | str) -> ast.expr:
    nodes = [
        item if isinstance(item, ast.AST) else ast.Constant(item, **_place(at))
        for item in arguments
    ]
    return ast.Call(_hook(at, hook), nodes, [], **_place(at))


def _checked(node: ast.expr) -> ast.expr:
    return node if isinstance(node, (ast.Constant, ast.Starred)) else _call(node, "check", node)
