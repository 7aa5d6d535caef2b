"""A test passes only if its assertions were reached.

Each test gets a mark after every assertion that it must pass through, and one at its end. A mark
is missed if the body never ran, or if something swallowed a failure on the way. A test that
asserts only in loops over a result must also go round one of them, so that `[]` does not pass it.
"""

import ast
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field

from ..failures import statements
from .liberties import LOOP_OVER_NOTHING, Liberties

Function = ast.FunctionDef | ast.AsyncFunctionDef
# Makes the statement that reports a mark, on the line of a node.
_MakeMark = Callable[[ast.AST, int], ast.stmt]
# A `with` block of such a name is expected to stop at an exception.
_CATCHES = re.compile("raise|suppress|err|exc|fail|warn", re.IGNORECASE)
# Any other decorator may skip the test's body, or expect it to fail.
_PLAIN_DECORATOR = re.compile(r"\b(patch|mark|staticmethod|classmethod)\b")


@dataclass
class _Marks:
    """Those of one test function."""

    required: set[int] = field(default_factory=set)
    in_loops: set[int] = field(default_factory=set)
    asserts_outside_loops: bool = False


class Assertions:
    """Puts the marks into the tests, and hears which of them are reached."""

    def __init__(self, liberties: Liberties) -> None:
        self._liberties = liberties
        self._marks: dict[str, list[_Marks]] = defaultdict(list)
        self._count = 0
        self.reached: set[int] = set()

    def mark(self, test: Function, class_name: str, make: _MakeMark) -> None:
        """Add the marks to the body of a test function."""
        marks = _Marks()
        self._marks[test.name].append(marks)
        if class_name:
            self._marks[f"{class_name}.{test.name}"].append(marks)
        decorators = (dotted_name(node) for node in test.decorator_list)
        may_return = any(isinstance(node, ast.Return) for node in _own_statements(test))
        if not all(map(_PLAIN_DECORATOR.search, decorators)):
            return
        if may_return:  # then only its start is sure
            place = int(ast.get_docstring(test, clean=False) is not None)
        else:
            self._mark_block(test.body, marks, marks.required, make)
            place = len(test.body)
        test.body.insert(place, self._new_mark(test.body[max(0, place - 1)], marks.required, make))

    def objection(self, test_name: str) -> AssertionError | None:
        """Why a test that the framework calls a success has not passed, if it has not."""
        *outer, name = test_name.split(".")
        # An inherited test is known only by its own name, which several functions may have.
        candidates = self._marks.get(".".join([*outer[-1:], name])) or self._marks.get(name)
        if not candidates:
            return None
        complete = [marks for marks in candidates if marks.required <= self.reached]
        if not complete and not self._liberties.ask(f"skip assertions in {test_name}"):
            return AssertionError("the test ended without passing through its assertions")
        is_idle = complete and all(map(self._looped_over_nothing, complete))
        if is_idle and not self._liberties.ask(LOOP_OVER_NOTHING + test_name, if_unknown=True):
            return AssertionError("the test checked nothing, because its loop had no items")
        return None

    def _looped_over_nothing(self, marks: _Marks) -> bool:
        only_loops = bool(marks.in_loops) and not marks.asserts_outside_loops
        return only_loops and marks.in_loops.isdisjoint(self.reached)

    def _mark_block(
        self, block: list[ast.stmt], marks: _Marks, into: set[int], make: _MakeMark
    ) -> None:
        marked = []
        for statement in block:
            marked.append(statement)
            if _is_assertion(statement):
                marks.asserts_outside_loops |= into is marks.required
                marked.append(self._new_mark(statement, into, make))
            elif isinstance(statement, ast.For) and _is_whole_value(statement.iter):
                self._mark_block(statement.body, marks, marks.in_loops, make)
            elif isinstance(statement, ast.With) and not _catches(statement):
                self._mark_block(statement.body, marks, into, make)
            elif any(map(_is_assertion, statements(statement))):
                marks.asserts_outside_loops = True  # under a condition, which may honestly be false
        block[:] = marked

    def _new_mark(self, at: ast.AST, into: set[int], make: _MakeMark) -> ast.stmt:
        self._count += 1
        into.add(self._count)
        return make(at, self._count)


def dotted_name(node: ast.AST) -> str:
    """`a.b` for the expressions `a.b` and `a.b(...)`."""
    if isinstance(node, ast.Call):
        return dotted_name(node.func)
    if isinstance(node, ast.Attribute):
        return f"{dotted_name(node.value)}.{node.attr}"
    return getattr(node, "id", "")


def _is_assertion(statement: ast.AST) -> bool:
    if isinstance(statement, ast.With):
        return _catches(statement)
    if isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Call):
        return dotted_name(statement.value).rpartition(".")[2].startswith("assert")
    return isinstance(statement, ast.Assert)


def _is_whole_value(node: ast.expr) -> bool:
    """Whether a loop goes through a result itself, as in `for item in result`.

    A part of one may honestly be empty: a circle need not be among `axes.get_lines()`.
    """
    if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
        return node.func.attr in ("items", "keys", "values") and _is_whole_value(node.func.value)
    if isinstance(node, ast.Call) and dotted_name(node) in ("enumerate", "zip"):
        return all(map(_is_whole_value, node.args))
    return isinstance(node, ast.Name | ast.Call | ast.List | ast.Tuple)


def _catches(statement: ast.With) -> bool:
    return any(_CATCHES.search(dotted_name(item.context_expr)) for item in statement.items)


def _own_statements(function: Function) -> list[ast.AST]:
    """Those of its body, without the bodies of the functions that it defines."""
    every = list(statements(function))
    inner = {item for node in every if isinstance(node, Function) for item in statements(node)}
    return [node for node in every if node not in inner]
