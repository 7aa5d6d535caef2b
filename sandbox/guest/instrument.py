"""Compiles tests so that a bare `assert` says what it saw."""

import ast
import reprlib
from types import CodeType
from typing import Any, TypeGuard

from .failures import TEST_FILE, statements

HOOKS = "__murphy__"
_LOAD = ast.Load()
_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
            ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"}  # fmt: skip

short = reprlib.Repr()
short.maxstring = short.maxother = short.maxlong = 200
short.maxlist = short.maxtuple = short.maxdict = short.maxset = 20


class Hooks:
    """What instrumented tests call. A shared run adds its guards, in `shared/hooks.py`."""

    def __init__(self) -> None:
        self._operands: dict[int, Any] = {}

    def keep(self, value: Any, slot: int) -> Any:
        """Note an operand."""
        self._operands[slot] = value
        return value

    def explain(self, slot: int, symbol: str, *note: object) -> str:
        """The message of a bare `assert` that failed."""
        left, right = (short.repr(self._operands.get(index)) for index in (slot, slot + 1))
        claim = f"{left} != {right}" if symbol == "==" else f"{left} {symbol} {right} is false"
        return " : ".join([claim, *map(str, note)])


def compile_tests(source: str) -> CodeType:
    """Compile the tests of a sealed run to call `HOOKS`."""
    if "assert" not in source:  # a tree would double the time
        return compile(source, TEST_FILE, "exec", dont_inherit=True)
    tree = ast.parse(source, TEST_FILE)
    asserts = [node for node in statements(tree) if isinstance(node, ast.Assert)]
    for number, node in enumerate(asserts):
        explain(node, 2 * number, "keep")
    return compile(tree, TEST_FILE, "exec", dont_inherit=True)


def explain(node: ast.Assert, slot: int, second_hook: str, *arguments: int) -> None:
    """Make an `assert` of one comparison say what it compared. It takes two slots.

    `second_hook` gets the right operand, its slot and the `arguments`, and must keep the operand.
    """
    test = node.test
    if is_one_comparison(test):
        test.left = hook_call(test, "keep", test.left, slot)
        test.comparators = [hook_call(test, second_hook, test.comparators[0], slot + 1, *arguments)]
        symbol = _SYMBOLS[type(test.ops[0])]
        node.msg = hook_call(node, "explain", slot, symbol, *filter(None, [node.msg]))


def is_one_comparison(test: ast.expr) -> TypeGuard[ast.Compare]:
    """False for a chain, such as `0 < x < 1`."""
    return isinstance(test, ast.Compare) and len(test.ops) == 1


def place_of(node: Any) -> dict[str, Any]:
    """The position for a new node that stands where this one begins."""
    return {
        "lineno": node.lineno,
        "col_offset": node.col_offset,
        "end_lineno": node.lineno,
        "end_col_offset": node.col_offset,
    }


def hook(at: ast.AST, name: str) -> ast.expr:
    """The expression `HOOKS.name`, on the line of `at`."""
    place = place_of(at)
    return ast.Attribute(ast.Name(HOOKS, _LOAD, **place), name, _LOAD, **place)


def hook_call(at: ast.AST, name: str, *arguments: ast.expr | int | str) -> ast.expr:
    """The expression `HOOKS.name(*arguments)`, on the line of `at`."""
    place = place_of(at)
    nodes = [
        item if isinstance(item, ast.AST) else ast.Constant(item, **place) for item in arguments
    ]
    return ast.Call(hook(at, name), nodes, [], **place)
