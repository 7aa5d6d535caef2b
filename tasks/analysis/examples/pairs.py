"""One input with its expected result, and how to find those in a checking expression."""

import ast
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice

from ..syntax import last_name

TOO_LARGE = "<too large>"  # stands for an input that is not kept
RAISE = "_raise"  # `_raise(ValueError)` is the constant of a check that expects that exception
_MAX_NODES = 5000  # of one expression; a larger value fits in no prompt or feedback
_IMPLIED = {"assertTrue": True, "assertFalse": False, "assertIsNone": None, "assertIsNotNone": True}
_is_loose = re.compile(r"assert(CountEqual|Not|IsNot|In$|Greater|Less|Regex)").match
_KEEPS_VALUE = {"bool", "float", "frozenset", "int", "list", "round", "set", "sorted", "tuple"}


@dataclass(frozen=True)
class IOPair:
    """One thing that a test checks. Values are Python source, or a program's input and output."""

    function: str  # the name that is called; empty for standard input
    arguments: tuple[str, ...]
    expected: str  # empty where the test computes it, from a reference of its own
    constant: str = ""  # what to return in order to pass this check, where that can be told
    exact: bool = True  # False where other results pass too, such as the same in another order


@dataclass(frozen=True)
class CheckReader:
    """Finds the examples in a check whose variables have been replaced by their values."""

    solution_names: Collection[str]

    def read(
        self, check: ast.expr, earlier_call: ast.Call | None = None, truth: bool = True
    ) -> Iterator[IOPair]:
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
            case ast.Call(args=[value, *_]) if last_name(check) in _IMPLIED:
                implied = _IMPLIED[last_name(check)]
                if implied is None:
                    yield from self._compared(value, ast.Constant(None), earlier_call)
                else:
                    yield from self.read(value, earlier_call, implied)
            case ast.Call(args=[value, kind, *_]) if (
                last_name(check).lower().endswith("isinstance")
            ):
                if call := self.find_call(value):
                    empty = ast.Call(getattr(kind, "elts", [kind])[0], [], [])
                    constant = empty if call is value else None
                    yield from self.example(call, kind, constant, exact=False)
            case ast.Compare(left=ast.Call(args=[ast.BinOp(left=left, op=ast.Sub(), right=right)])):
                yield from self._compared(left, right, earlier_call)  # abs(got - wanted) < 1e-6
            case ast.Compare(left=left, ops=[operator, *_], comparators=[right, *_]):
                exact = truth and isinstance(operator, ast.Eq | ast.Is)
                yield from self._compared(left, right, earlier_call, exact)
            case ast.Call(args=[left, right, *_]) if not self.is_call(check):
                exact = not _is_loose(last_name(check))
                yield from self._compared(left, right, earlier_call, exact)  # as by assertEqual
            case _:
                yield from self._compared(check, ast.Constant(truth), None)

    def is_call(self, node: ast.AST) -> bool:
        """Whether this calls the solution, or a method of something that the solution made."""
        return isinstance(node, ast.Call) and _root(node) in self.solution_names

    def find_call(self, expression: ast.AST) -> ast.Call | None:
        """The outermost call of the solution in an expression."""
        nodes = islice(ast.walk(expression), _MAX_NODES)
        calls = (node for node in nodes if isinstance(node, ast.Call) and self.is_call(node))
        return next(calls, None)

    def example(
        self,
        call: ast.Call,
        expected: ast.expr | None,
        constant: ast.expr | None = None,
        exact: bool = True,
    ) -> Iterator[IOPair]:
        """The example that these make up; nothing if the expected value is too large."""
        if expected and _source(expected) == TOO_LARGE:
            return
        # In `f(x).get_title()` the input is x. In `Solution().f(x)` too.
        while not (call.args or call.keywords):
            inner = self.find_call(call.func)
            if inner is None or _root(inner)[:1].isupper():
                break
            call, constant = inner, None
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        yield IOPair(
            function=last_name(call),
            arguments=tuple(_source(_unwrapped(item)) for item in given),
            expected=_source(_unwrapped(expected)) if expected else "",
            constant=_source(constant) if constant else "",
            exact=exact,
        )

    def raising(self, call: ast.Call, check: ast.Call) -> Iterator[IOPair]:
        """The example of a call for which a check such as `pytest.raises(KeyError)` is made."""
        error, *others = check.args
        messages = others[:1] if "Regex" in last_name(check) else []
        messages += [keyword.value for keyword in check.keywords if keyword.arg == "match"]
        yield from self.example(call, error, ast.Call(ast.Name(RAISE), [error, *messages], []))

    def _compared(
        self, left: ast.expr, right: ast.expr, earlier_call: ast.Call | None, exact: bool = True
    ) -> Iterator[IOPair]:
        left_call, right_call = self.find_call(left), self.find_call(right)
        if left_call and right_call:
            return
        result, expected = (right, left) if right_call else (left, right)
        if isinstance(expected, ast.Call) and last_name(expected) == "approx" and expected.args:
            expected = expected.args[0]
        while isinstance(result, ast.Call) and last_name(result) in _KEEPS_VALUE and result.args:
            if self.is_call(result):
                break
            result, exact = result.args[0], False
        if call := left_call or right_call or earlier_call:
            is_whole = result is call  # and not some part or property of the result
            constant = expected if is_whole else None
            yield from self.example(call, expected, constant, exact=exact or not is_whole)


def _root(node: ast.expr) -> str:
    """`Solution` for `Solution().f(x)`. Unlike `root_name`, it ends at an item: `f(x)[0].g()`."""
    while isinstance(node, ast.Call | ast.Attribute):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def _unwrapped(value: ast.expr) -> ast.expr:
    """A value without such wrappers as `np.array(...)`, which a prompt may leave out."""
    while isinstance(value, ast.Call) and len(value.args) == 1:
        value = value.args[0]
    return value


@lru_cache(32)  # a variable's value is the same node in each check that uses it
def _source(value: ast.expr) -> str:
    """The source of a value, or `TOO_LARGE`. No more than `_MAX_NODES` nodes are visited."""
    is_large = any(islice(ast.walk(value), _MAX_NODES, None))
    return TOO_LARGE if is_large else ast.unparse(value)
