"""Finds tests that could never fail, and tests that would not run.

Either kind pays a reward that nobody meant. Only what the syntax proves is reported.
"""

import ast
from collections import Counter
from collections.abc import Iterator

from ...sandbox.suite import Suite
from . import syntax
from .python_suite import PythonSuite

_ALWAYS_TRUE = ast.Lambda | ast.GeneratorExp
_HOOKS = ("setup", "teardown", "asyncsetup", "asyncteardown", "runtest", "pytest_", "__")


def find_flaw(suite: Suite) -> str:
    """The first flaw of a suite, with the test's name. Empty if it has none."""
    if not isinstance(suite, PythonSuite):
        return ""
    tree = syntax.parse(suite.source)
    tests = suite.test_definitions(tree)
    helpers = syntax.checking_helpers(tree)
    for name, test in tests.items():
        if cause := _why_it_cannot_fail(test, helpers):
            return f"{name} could never fail: {cause}"
        if cause := _why_its_body_is_not_run(name, test, tree):
            return f"{name} would not run: {cause}"
        # Where a lone assert is all there is, `murphy check` finds that an empty answer passes.
        last_condition = getattr(test.body[-1], "test", None)
        is_lone_assert = len(tests) == 1 and isinstance(last_condition, ast.Compare)
        if not (is_lone_assert or any(map(_may_raise, test.body))):
            return f"{name} could never fail: it runs none of the answer's code"
    return next(_left_out(tree, set(tests.values()), helpers), "")


def _why_it_cannot_fail(test: syntax.Function, helpers: set[str]) -> str:
    checks = any(syntax.is_check(item, helpers) for item in test.body)
    for statement in test.body:
        value = statement.value if isinstance(statement, ast.Expr | ast.Return) else None
        is_bare_verdict = isinstance(statement, ast.Expr) and _is_verdict(value)
        printed = value.args if isinstance(value, ast.Call) and syntax.is_idle(statement) else []
        if is_bare_verdict or (not checks and any(map(_is_verdict, [value, *printed]))):
            return f"`{_excerpt(statement)}` lacks an `assert`"
    for node in syntax.own_statements(test):
        if isinstance(node, ast.Assert) and _is_always_true(node.test):
            return f"`{_excerpt(node)}` is always true"
        if isinstance(node, ast.For) and getattr(node.iter, "elts", None) == []:
            return "it loops over an empty table"
        if isinstance(node, ast.Try) and syntax.swallows_failures(node):
            handling = [item for handler in node.handlers for item in handler.body]
            if any(map(syntax.has_assert, node.body)) and all(map(syntax.is_idle, handling)):
                return "its `except` catches the failure of its `assert`"
    return ""


def _is_verdict(node: ast.expr | None) -> bool:
    """Whether it is a comparison or the like, which tests nothing until it is asserted."""
    if isinstance(node, ast.Tuple):  # f(1) == 2, "message"
        return any(map(_is_verdict, node.elts))
    if isinstance(node, ast.BoolOp):
        return all(map(_is_verdict, node.values))
    if isinstance(node, ast.Call):
        return syntax.last_name(node) in ("isclose", "allclose", "array_equal", "isinstance")
    return isinstance(node, ast.Compare) or isinstance(getattr(node, "op", None), ast.Not)


def _is_always_true(node: ast.expr) -> bool:
    """Apart from a constant, which authors write on purpose to mark a place."""
    if isinstance(node, ast.BoolOp) and isinstance(node.op, ast.Or):
        constants = (item.value for item in node.values if isinstance(item, ast.Constant))
        return any(constants) or any(map(_is_always_true, node.values))
    items = node.elts if isinstance(node, ast.Tuple | ast.List | ast.Set) else []
    return isinstance(node, _ALWAYS_TRUE) or any(not isinstance(i, ast.Starred) for i in items)


def _may_raise(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Assert) and isinstance(statement.test, ast.Constant):
        return not statement.test.value
    if isinstance(statement, syntax.Definition | ast.Global):
        return False
    if isinstance(statement, ast.Expr) and syntax.root_name(statement.value) == "self":
        call = statement.value
        if isinstance(call, ast.Call) and syntax.last_name(call).startswith("assert"):
            arguments = [*call.args, *(keyword.value for keyword in call.keywords)]
            return not arguments or any(map(syntax.read_names, arguments))
    is_import = isinstance(statement, syntax.Import)
    return is_import or bool(syntax.read_names(statement) - {"print"})


def _why_its_body_is_not_run(name: str, test: syntax.Function, tree: ast.Module) -> str:
    own = syntax.own_statements(test)
    if any(isinstance(getattr(node, "value", None), ast.Yield | ast.YieldFrom) for node in own):
        return "it yields, so calling it runs nothing"
    owner = None
    if "." in name:
        classes = {item.name: item for item in tree.body if isinstance(item, ast.ClassDef)}
        owner = classes.get(name.partition(".")[0])
    if isinstance(test, ast.AsyncFunctionDef) and not test.decorator_list:
        source = ast.unparse(tree)
        if not any(word in source for word in ("AsyncioTestCase", "mark.asyncio", "mark.anyio")):
            return "it is async; call asyncio.run in a plain test, or use IsolatedAsyncioTestCase"
    if owner and not owner.bases and "__init__" in syntax.all_bound_names(owner.body):
        return "pytest leaves out a class that has an __init__"
    return ""


def _left_out(tree: ast.Module, tests: set[syntax.Function], helpers: set[str]) -> Iterator[str]:
    """Checks in the file that belong to no test that runs."""
    for statement in tree.body:
        if syntax.is_main_guard(statement):
            checks = (item for item in statement.body if syntax.is_check(item, helpers - {"main"}))
            if check := next(checks, None):
                yield f"`{_excerpt(check)}` would not run: it is under `if __name__ == '__main__'`"
        elif isinstance(statement, ast.Expr) and _is_verdict(statement.value):
            yield f"`{_excerpt(statement)}` could never fail: it lacks an `assert`"

    suspects = [
        (owner, item)
        for owner in syntax.statements_in(tree)
        for block in syntax.BLOCKS
        for item in getattr(owner, block, ())
        if isinstance(item, syntax.Function)
        and item not in tests
        and _is_meant_as_test(item, helpers)
    ]
    if not suspects:
        return
    mentions = Counter(map(syntax.last_name, syntax.walk(tree)))
    names = {test.name for test in tests}
    for owner, function in suspects:
        is_method = isinstance(owner, ast.ClassDef)
        name = f"{owner.name}.{function.name}" if is_method else function.name
        siblings = [item for item in getattr(owner, "body", ()) if item in tests]
        if any(item.name == function.name for item in siblings):
            yield f"{name} is defined twice, so the first would not run"
        elif is_method and function.name.startswith("test"):
            is_nested_suite = owner not in tree.body and owner.name.startswith("Test")
            is_inherited = mentions[owner.name] and function.name in names
            if not (is_nested_suite or is_inherited or siblings or mentions[function.name]):
                yield f"{name} would not run: its class is no TestCase and is not named Test..."
        elif not mentions[function.name]:
            yield f"{name} would not run: nothing calls it, and it is not collected as a test"


def _is_meant_as_test(function: syntax.Function, helpers: set[str]) -> bool:
    if "fixture" in syntax.decorators_of(function) or function.name.lower().startswith(_HOOKS):
        return False
    if function.name.startswith("test"):
        return any(syntax.is_check(item, helpers) for item in function.body)
    parameters = [name for name in syntax.parameters_of(function) if name != "self"]
    takes_nothing = not parameters or (function.name, len(parameters)) == ("check", 1)
    asserts = any(
        syntax.has_assert(item) or (isinstance(item, ast.Expr) and syntax.is_check(item, helpers))
        for item in function.body
    )
    is_fakes_method = "self" in syntax.parameters_of(function) and not any(
        syntax.last_name(node).startswith("assert") for node in syntax.walk(function)
    )
    return takes_nothing and asserts and not function.decorator_list and not is_fakes_method


def _excerpt(statement: ast.stmt) -> str:
    text = ast.unparse(statement).partition("\n")[0]
    return text if len(text) <= 80 else f"{text[:77]}..."
