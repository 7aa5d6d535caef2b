"""Compiles the tests of a shared run, so that their calls and comparisons pass through the hooks.

os.path.exists(f(1))    HOOKS.method(os.path, "exists")(HOOKS.function(f)(1))
assert x in y and z     HOOKS.keep(x, 0) in HOOKS.check(y, 1, False) and z
"""

import ast
from types import CodeType
from typing import Any

from ..instrument import explain, hook, hook_call, is_one_comparison, place_of
from ..wildcards import QUESTIONS
from .assertions import Assertions, Function, dotted_name

_COMPARING_CALLS = ("assert", "isclose", "allclose", "array_equal")
PATH_QUESTIONS = ("exists", "isfile", "isdir")
_INSPECTING_CALLS = ("len", "isinstance", *PATH_QUESTIONS)
# A comparison in the arguments of these is taken for true or false.
_TRUTH_CALLS = ("assertTrue", "assertFalse", "assert_", "all", "any", "bool", "sum")
_LEAVES = frozenset({ast.Constant, ast.Load, ast.Store, str, int, type(None)})


class Rewriter:
    """Like `ast.NodeTransformer`, which would take longer than most suites do.

    One rewriter compiles all the files of a run.
    """

    def __init__(self, assertions: Assertions | None = None) -> None:
        self._assertions = assertions
        self.follows_calls = False  # whether to tell the hooks when each call returns, too
        self._uses_mock = False
        self._slots = 0
        self._class_name = ""
        self._truths: set[ast.AST] = set()  # the expressions that are taken for true or false

    def compile(self, source: str, file: str) -> CodeType:
        """The code of one file of tests. It needs `HOOKS` among its globals."""
        self._uses_mock = "mock" in source
        tree = self.generic_visit(ast.parse(source, file))
        self._truths.clear()
        return compile(tree, file, "exec", dont_inherit=True)

    def visit(self, node: Any) -> Any:
        """The node that takes this one's place."""
        if type(node) in _LEAVES:
            return node
        return _VISITORS.get(type(node), Rewriter.generic_visit)(self, node)

    def generic_visit(self, node: Any) -> Any:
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

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        """Remember whose methods follow."""
        outer, self._class_name = self._class_name, node.name
        self.generic_visit(node)
        self._class_name = outer
        return node

    def visit_FunctionDef(self, node: Function) -> ast.AST:
        """Mark a test's assertions."""
        if self._assertions and node.name.startswith("test"):
            self._assertions.mark(node, self._class_name, _mark)
        return self.generic_visit(node)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.AST:
        """Let the hooks undo what `import *` brings from the answer unasked."""
        if node.names[0].name != "*":
            return node
        guard = ast.withitem(hook_call(node, "importing_all", node.module or ""))
        return ast.With([guard], [node], **place_of(node))

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Swap `ANY` for ours."""
        is_any = node.id == "ANY" and self._uses_mock and isinstance(node.ctx, ast.Load)
        return hook(node, "ANY") if is_any else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Swap `mock.ANY` for ours."""
        if node.attr == "ANY" and dotted_name(node.value).endswith("mock"):
            return hook(node, "ANY")
        node.value = self.visit(node.value)
        return node

    def visit_If(self, node: ast.If | ast.IfExp | ast.While) -> ast.AST:
        """Its condition is taken for true or false."""
        self._note_truth(node.test)
        return self.generic_visit(node)

    visit_IfExp = visit_While = visit_If

    def visit_Assert(self, node: ast.Assert) -> ast.AST:
        """Guard what is asserted, and explain a single comparison."""
        self._note_truth(node.test)
        if not is_one_comparison(node.test):
            self.generic_visit(node)
            node.test = hook_call(node.test, "look", node.test)
            return node
        self.generic_visit(node.test)
        explain(node, self._take_slots(2), "check", True, _compares_values(node.test))
        return node

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        """Guard each pair of neighbouring operands."""
        self.generic_visit(node)
        if not _compares_values(node):
            return node
        first = self._take_slots(len(node.comparators) + 1)
        last = first + len(node.comparators)
        node.left = hook_call(node.left, "keep", node.left, first)
        if node not in self._truths and is_one_comparison(node):
            node.comparators = [hook_call(node, "keep", node.comparators[0], last)]
            return hook_call(node, "compared", node, first)
        node.comparators = [
            hook_call(operand, "check", operand, slot, slot < last)
            for slot, operand in enumerate(node.comparators, first + 1)
        ]
        return node

    def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
        """Guard the operands of a distance, as in `abs(f(x) - 3.14) < 1e-6`."""
        self.generic_visit(node)
        if isinstance(node.op, ast.Sub | ast.Div):
            first = self._take_slots(2)
            node.left = hook_call(node.left, "keep", node.left, first)
            keep = compares = False  # the operands are only looked at
            node.right = hook_call(node.right, "check", node.right, first + 1, keep, compares)
        return node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Have the hooks fetch what is called. The call itself stays in the tests' frame."""
        function = node.func
        if hasattr(node, "is_hook"):
            return node
        name = getattr(function, "attr", None) or getattr(function, "id", "")
        if name in _TRUTH_CALLS and node.args:
            self._note_truth(node.args[0])
        self.generic_visit(node)
        compares = name.startswith(_COMPARING_CALLS)
        # A private name is spelt otherwise inside a class, so only the compiler can look it up.
        if isinstance(function, ast.Attribute) and not name.startswith("__"):
            asks = name in QUESTIONS or name in PATH_QUESTIONS
            kind = "comparing_method" if compares or asks else "method"
            node.func = hook_call(node, kind, function.value, name)
        elif compares or name in _INSPECTING_CALLS:
            node.func = hook_call(node, "comparing_function", node.func, name)
        else:
            node.func = hook_call(node, "function", node.func)
        return hook_call(node, "returned", node) if self.follows_calls else node

    def _note_truth(self, node: ast.expr) -> None:
        self._truths.add(node)
        if isinstance(node, ast.BoolOp):
            for value in node.values:
                self._note_truth(value)
        elif isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
            self._note_truth(node.operand)
        elif isinstance(node, ast.GeneratorExp | ast.ListComp):
            self._note_truth(node.elt)

    def _take_slots(self, count: int) -> int:
        self._slots += count
        return self._slots - count


_VISITORS = {
    getattr(ast, name.removeprefix("visit_")): method
    for name, method in vars(Rewriter).items()
    if name.startswith("visit_")
}


def _compares_values(node: ast.Compare) -> bool:
    """False for `is`, in which an object has no say."""
    return not all(isinstance(operator, ast.Is | ast.IsNot) for operator in node.ops)


def _mark(at: ast.AST, number: int) -> ast.stmt:
    call = hook_call(at, "reached", number)
    vars(call)["is_hook"] = True
    return ast.Expr(call, **place_of(at))
