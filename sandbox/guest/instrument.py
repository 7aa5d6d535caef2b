"""Compiles tests so that every compared value passes the guards, and a bare `assert` says what it saw."""

import ast
import builtins
import reprlib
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
    bound = set(provided)
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.alias)):
            bound.add(getattr(node, "asname", None) or node.name)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
    rewriter = _Rewriter(_JUDGING_BUILTINS - bound, uses_mock="mock" in source)
    return compile(rewriter.visit(tree), TEST_FILE, "exec", dont_inherit=True)


class _Rewriter(ast.NodeTransformer):
    def __init__(self, pinned: Collection[str], uses_mock: bool) -> None:
        self._pinned, self._uses_mock = pinned, uses_mock
        self._slots = 0

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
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
        node.left, node.comparators = _checked(node.left), [_checked(item) for item in node.comparators]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if (getattr(node.func, "attr", None) or getattr(node.func, "id", "")).startswith(_COMPARING_CALLS):
            node.args = [_checked(argument) for argument in node.args]
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        test = node.test
        if not isinstance(test, ast.Compare) or len(test.ops) > 1:
            return self.generic_visit(node)
        slot, self._slots = self._slots, self._slots + 2
        test.left = _call(test, "check", self.visit(test.left), slot)
        test.comparators = [_call(test, "check", self.visit(test.comparators[0]), slot + 1)]
        node.msg = _call(node, "explain", slot, _SYMBOLS[type(test.ops[0])], *filter(None, [node.msg]))
        return node


def _hook(at: ast.AST, *attributes: str) -> ast.expr:
    node: ast.expr = ast.copy_location(ast.Name(HOOKS, ast.Load()), at)
    for attribute in attributes:
        node = ast.copy_location(ast.Attribute(node, attribute, ast.Load()), at)
    return node


def _call(at: ast.AST, hook: str, *arguments: ast.expr | int | str) -> ast.expr:
    nodes = [item if isinstance(item, ast.AST) else ast.copy_location(ast.Constant(item), at) for item in arguments]
    return ast.copy_location(ast.Call(_hook(at, hook), nodes, []), at)


def _checked(node: ast.expr) -> ast.expr:
    return node if isinstance(node, (ast.Constant, ast.Starred)) else _call(node, "check", node)
