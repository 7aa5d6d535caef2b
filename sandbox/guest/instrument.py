"""Compiles tests so that compared values pass the guards, and a bare `assert` says what it saw."""

import ast
import builtins
import reprlib
import symtable
from collections.abc import Collection
from types import CodeType
from typing import Any, TypeGuard

from .failures import TEST_FILE, statements
from .wildcards import Anything, Wildcards

HOOKS = "__murphy__"
# A solution shares the tests' globals, or is star-imported into them, and must not redefine these.
_JUDGING_BUILTINS = frozenset(
    {"abs", "all", "any", "bool", "dict", "float", "getattr", "hasattr", "int", "isinstance",
     "issubclass", "len", "list", "max", "min", "range", "repr", "round", "set", "sorted", "str",
     "sum", "tuple", "type", "zip", "enumerate", "AssertionError"}
)  # fmt: skip
_SLOTS_A_FILE = 10**7
_COMPARING_CALLS = ("assert", "isclose", "allclose", "array_equal")
_LEAVES = frozenset({ast.Constant, ast.Load, ast.Store, str, int, type(None)})
_SYMBOLS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=",
            ast.Is: "is", ast.IsNot: "is not", ast.In: "in", ast.NotIn: "not in"}  # fmt: skip

short = reprlib.Repr()
short.maxstring = short.maxother = short.maxlong = 200
short.maxlist = short.maxtuple = short.maxdict = short.maxset = 20


class Hooks:
    """What instrumented tests call. A sealed run has no `wildcards` to guard against."""

    builtins = builtins
    ANY = Anything()

    def __init__(self, wildcards: Wildcards | None = None) -> None:
        self._wildcards = wildcards
        self._operands: dict[int, Any] = {}

    def keep(self, value: Any, slot: int) -> Any:
        """Note an operand, for the guard on the next one and for `explain`."""
        self._operands[slot] = value
        return value

    def check(self, value: Any, slot: int, keep: bool) -> Any:
        """Guard an operand together with the one before it. Only `keep` leaves both noted."""
        before = self._operands.get(slot - 1) if keep else self._operands.pop(slot - 1, None)
        if self._wildcards:
            self._wildcards.refuse(before, value)
        return self.keep(value, slot) if keep else value

    def check_all(self, *values: Any) -> tuple[Any, ...]:
        """Guard the arguments of a call that compares them."""
        if self._wildcards:
            self._wildcards.refuse(*values)
        return values

    def explain(self, slot: int, symbol: str, *note: object) -> str:
        """The message of a bare `assert` that failed."""
        left, right = (short.repr(self._operands.get(index)) for index in (slot, slot + 1))
        claim = f"{left} != {right}" if symbol == "==" else f"{left} {symbol} {right} is false"
        return " : ".join([claim, *map(str, note)])


def compile_tests(source: str, provided: Collection[str], guarded: bool = True) -> CodeType:
    """Compile tests to call `HOOKS`. `provided` names what the solution is asked to define."""
    if not guarded and "assert" not in source:  # a tree would double the time
        return compile(source, TEST_FILE, "exec", dont_inherit=True)
    tree = ast.parse(source, TEST_FILE)
    if guarded:
        pinned = _JUDGING_BUILTINS - _bound_names(source) - set(provided)
        _Rewriter(pinned, uses_mock="mock" in source).visit(tree)
    else:
        asserts = [node for node in statements(tree) if isinstance(node, ast.Assert)]
        for number, node in enumerate(asserts):
            _explain(node, slot=2 * number)
    return compile(tree, TEST_FILE, "exec", dont_inherit=True)


def compile_project_tests(source: str, path: str, number: int) -> CodeType:
    """Likewise for a project's n-th test file. No solution shares its names, so none is pinned."""
    tree = ast.parse(source, path)
    _Rewriter((), uses_mock="mock" in source, first_slot=number * _SLOTS_A_FILE).visit(tree)
    return compile(tree, path, "exec", dont_inherit=True)


def _bound_names(source: str) -> set[str]:
    """The judging builtins to which the tests themselves give another meaning, in any scope."""
    bound, tables = set(), [symtable.symtable(source, TEST_FILE, "exec")]
    for table in tables:
        tables += table.get_children()
        symbols = map(table.lookup, _JUDGING_BUILTINS.intersection(table.get_identifiers()))
        bound.update(
            item.get_name()
            for item in symbols
            if item.is_assigned() or item.is_imported() or item.is_parameter()
        )
    return bound


def _explain(node: ast.Assert, slot: int) -> None:
    """Make an `assert` of one comparison say what it compared. It takes two slots."""
    test = node.test
    if _is_one_comparison(test):
        test.left = _call(test, "keep", test.left, slot)
        test.comparators = [_call(test, "check", test.comparators[0], slot + 1, True)]
        symbol = _SYMBOLS[type(test.ops[0])]
        node.msg = _call(node, "explain", slot, symbol, *filter(None, [node.msg]))


def _is_one_comparison(test: ast.expr) -> TypeGuard[ast.Compare]:
    return isinstance(test, ast.Compare) and len(test.ops) == 1


class _Rewriter:
    """Like `ast.NodeTransformer`, which would take longer than most suites do."""

    def __init__(self, pinned: Collection[str], uses_mock: bool, first_slot: int = 0) -> None:
        self._pinned, self._uses_mock = pinned, uses_mock
        self._slots = first_slot

    def visit(self, node: Any) -> Any:
        """The node that takes this one's place."""
        if type(node) in _LEAVES:
            return node
        return _VISITORS.get(type(node), _Rewriter.generic_visit)(self, node)

    def generic_visit(self, node: ast.AST) -> ast.AST:
        """Rewrite a node's children."""
        for name in node._fields:
            child = getattr(node, name, None)
            if type(child) is list:
                child[:] = [item if type(item) in _LEAVES else self.visit(item) for item in child]
            elif type(child) not in _LEAVES:
                setattr(node, name, self.visit(child))
        return node

    def visit_match_case(self, node: ast.match_case) -> ast.AST:
        """Leave the pattern alone: a name in it cannot become an expression."""
        node.body = [self.visit(statement) for statement in node.body]
        return node

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Pin the judging builtins, and swap `ANY` for ours."""
        if node.id == "ANY" and self._uses_mock and isinstance(node.ctx, ast.Load):
            return _hook(node, "ANY")
        return _hook(node, "builtins", node.id) if node.id in self._pinned else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Swap `mock.ANY` for ours."""
        if node.attr == "ANY" and ast.unparse(node.value).endswith("mock"):
            return _hook(node, "ANY")
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Guard each pair of neighbouring operands."""
        self.generic_visit(node)
        first = self._take_slots(len(node.comparators) + 1)
        last = first + len(node.comparators)
        node.left = _call(node.left, "keep", node.left, first)
        node.comparators = [
            _call(operand, "check", operand, slot, slot < last)
            for slot, operand in enumerate(node.comparators, first + 1)
        ]
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Guard the arguments of `assertEqual`, `isclose` and the like."""
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name.startswith(_COMPARING_CALLS) and node.args:
            checked = _call(node, "check_all", *node.args)
            node.args = [ast.Starred(checked, ast.Load(), **_place(node))]
        return node

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        """Guard and explain a single comparison."""
        if not _is_one_comparison(node.test):
            return self.generic_visit(node)
        self.generic_visit(node.test)
        _explain(node, self._take_slots(2))
        return node

    def _take_slots(self, count: int) -> int:
        self._slots += count
        return self._slots - count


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
    """The expression `HOOKS.a.b`, on the line of `at`."""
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
