"""One input with its expected result, and how to find those in a checking expression."""

import ast
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import islice

MAX_NODES = 5000  # of one expression; a larger value fits in no prompt or feedback
_IMPLIED = {"assertTrue": True, "assertFalse": False, "assertIsNone": None, "assertIsNotNone": True}
_KEEPS_VALUE = {"bool", "float", "frozenset", "int", "list", "round", "set", "sorted", "tuple"}


@dataclass(frozen=True)
class Example:
    """One thing that a test checks. Values are Python source, or a program's input and output."""

    function: str  # the name that is called; empty for standard input
    arguments: tuple[str, ...]
    expected: str  # empty where the test computes it, from a reference of its own
    constant: str = ""  # what to return in order to pass this check, where that can be told


@dataclass(frozen=True)
class CheckReader:
    """Finds the examples in a check whose variables have been replaced by their values."""

    solution_names: Collection[str]

    def read(
        self, check: ast.expr, earlier_call: ast.Call | None = None, truth: bool = True
    ) -> Iterator[Example]:
        """The examples in an expression that the test needs to be `truth`.

        A check that does not call the solution is taken to be about `earlier_call`, as when a list
        is sorted in place and compared afterwards.
        """
        match check:
            case ast.BoolOp(values=parts):
                for part in parts:
                    yield from self.read(part, earlier_call, truth)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                yield from self.read(operand, earlier_call, not truth)
            case ast.Call(args=[value, *_]) if callee(check) in _IMPLIED:
                implied = _IMPLIED[callee(check)]
                if implied is None:
                    yield from self._compared(value, ast.Constant(None), earlier_call)
                else:
                    yield from self.read(value, earlier_call, implied)
            case ast.Call(args=[value, kind, *_]) if callee(check).lower().endswith("isinstance"):
                if call := self.find_call(value):
                    empty = ast.Call(getattr(kind, "elts", [kind])[0], [], [])
                    yield from self.example(call, kind, empty if call is value else None)
            case ast.Compare(left=ast.Call(args=[ast.BinOp(left=left, op=ast.Sub(), right=right)])):
                yield from self._compared(left, right, earlier_call)  # abs(got - wanted) < 1e-6
            case ast.Compare(left=left, comparators=[right, *_]):
                yield from self._compared(left, right, earlier_call)
            case ast.Call(args=[left, right, *_]) if not self.is_call(check):
                yield from self._compared(left, right, earlier_call)  # assertEqual, isclose, ...
            case _:
                yield from self._compared(check, ast.Constant(truth), None)

    def is_call(self, node: ast.AST) -> bool:
        """Whether this calls the solution, or a method of something that the solution made."""
        return isinstance(node, ast.Call) and _root(node) in self.solution_names

    def find_call(self, expression: ast.AST) -> ast.Call | None:
        """The outermost call of the solution in an expression."""
        nodes = islice(ast.walk(expression), MAX_NODES)
        calls = (node for node in nodes if isinstance(node, ast.Call) and self.is_call(node))
        return next(calls, None)

    def example(
        self, call: ast.Call, expected: ast.expr | None, constant: ast.expr | None = None
    ) -> Iterator[Example]:
        """The example that these make up; nothing if the expected value is too large."""
        if expected and is_large(expected):
            return
        # In `f(x).get_title()` the input is x. In `Solution().f(x)` too.
        while not (call.args or call.keywords):
            inner = self.find_call(call.func)
            if inner is None or _root(inner)[:1].isupper():
                break
            call, constant = inner, None
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        yield Example(
            function=callee(call),
            arguments=tuple("..." if is_large(item) else _plain_source(item) for item in given),
            expected=_plain_source(expected) if expected else "",
            constant=ast.unparse(constant) if constant else "",
        )

    def _compared(
        self, left: ast.expr, right: ast.expr, earlier_call: ast.Call | None
    ) -> Iterator[Example]:
        left_call, right_call = self.find_call(left), self.find_call(right)
        if left_call and right_call:
            return
        result, expected = (right, left) if right_call else (left, right)
        if isinstance(expected, ast.Call) and callee(expected) == "approx" and expected.args:
            expected = expected.args[0]
        while isinstance(result, ast.Call) and callee(result) in _KEEPS_VALUE and result.args:
            if self.is_call(result):
                break
            result = result.args[0]
        if call := left_call or right_call or earlier_call:
            yield from self.example(call, expected, expected if result is call else None)


def callee(call: ast.Call) -> str:
    """The last name before a call's parentheses."""
    return getattr(call.func, "attr", None) or getattr(call.func, "id", "")


def is_large(expression: ast.AST) -> bool:
    """Whether it has over `MAX_NODES` nodes. Only that many are visited."""
    return next(islice(ast.walk(expression), MAX_NODES, None), None) is not None


def _root(node: ast.expr) -> str:
    """`Solution` for `Solution().f(x)`."""
    while isinstance(node, ast.Call | ast.Attribute):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def _plain_source(value: ast.expr) -> str:
    """A value's source without such wrappers as `np.array(...)`, which a prompt may leave out."""
    while isinstance(value, ast.Call) and len(value.args) == 1:
        value = value.args[0]
    return ast.unparse(value)
