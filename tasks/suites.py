"""Builds a suite from test code as data sets and users write it."""

import ast
from collections.abc import Collection
from dataclasses import replace

from ..common.errors import InputError
from ..sandbox.suite import Suite, parse

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def suite_from_code(
    source: str, provided: tuple[str, ...] = (), module: str = "solution", *, star: bool = False
) -> Suite:
    """Tell unittest, pytest, a `check(candidate)` function and bare asserts apart.

    `star` puts `from solution import *` before the tests, as KodCode does.
    """
    tree = parse(source)
    imported = {name for node in ast.walk(tree) for name in _imported(node)}
    as_pytest = Suite("pytest", source, module, provided)
    home = module if star or module in imported else ""
    if not as_pytest.names:
        suite = Suite("functions", _split(tree, provided), home, provided)
        if not suite.names:
            raise InputError(
                "no tests found: expected unittest classes, test_ functions, check(candidate) or asserts"
            )
        return suite
    as_unittest = Suite("unittest", source, home, provided)
    if (
        not star
        and "pytest" not in imported
        and all("." in name for name in as_pytest.names)
        and as_unittest.names
    ):
        classes = {name.partition(".")[0] for name in set(as_pytest.names) - set(as_unittest.names)}
        if not classes or (not home and as_unittest.names[0].startswith("TestCases.")):
            return as_unittest.without_skipped()
    if (star or not home) and "__future__" not in imported:
        as_pytest = replace(as_pytest, source=f"from {module} import *\n{source}")
    elif star or not home:
        tree.body.insert(
            sum("__future__" in _imported(node) for node in tree.body),
            parse(f"from {module} import *").body[0],
        )
        as_pytest = replace(as_pytest, source=ast.unparse(tree))
    plain = "pytest" not in imported and all(map(_needs_no_framework, tree.body))
    return replace(as_pytest, runner="functions") if plain else as_pytest.without_skipped()


def suite_from_asserts(asserts: list[str], setup: str, provided: tuple[str, ...]) -> Suite:
    tests = [_test_function(number, parse(text).body) for number, text in enumerate(asserts, 1)]
    return Suite("functions", "\n\n".join([setup, *tests]), provided=provided)


def defined_names(code: str) -> tuple[str, ...]:
    try:
        return tuple(node.name for node in parse(code).body if isinstance(node, _DEFINITIONS))
    except InputError:
        return ()


def signatures(code: str, names: Collection[str]) -> list[str]:
    """The lines that declare these functions and classes, with the classes' methods and no bodies."""

    def lines(node: ast.stmt) -> list[str]:
        if isinstance(node, ast.ClassDef):
            methods = [f"    {line}" for member in node.body for line in lines(member)]
            return [f"class {node.name}:", *(methods or ["    ..."])]
        return (
            [f"def {node.name}({ast.unparse(node.args)}): ..."]
            if isinstance(node, ast.FunctionDef)
            else []
        )

    return [
        line
        for node in parse(code).body
        if getattr(node, "name", None) in names
        for line in lines(node)
    ]


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [node.module or ""] if isinstance(node, ast.ImportFrom) else []


def _needs_no_framework(statement: ast.stmt) -> bool:
    """pytest takes longer to start than most suites take to run, so plain functions are simply called."""
    if isinstance(statement, ast.FunctionDef) and statement.name.startswith("test"):
        generator = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in ast.walk(statement))
        return not (ast.unparse(statement.args) or statement.decorator_list or generator)
    if isinstance(statement, ast.FunctionDef):
        return not statement.name.lower().startswith(("setup", "teardown"))
    return isinstance(statement, ast.Import | ast.ImportFrom) or (
        isinstance(statement, ast.Assign | ast.Expr)
        and "test" not in ast.unparse(statement).partition("(")[0]
    )


def _split(tree: ast.Module, provided: tuple[str, ...]) -> str:
    """One test for each top-level assert of `check`, or of the file. Each repeats the set-up that came before it."""
    check = next(
        (node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "check"),
        None,
    )
    if check is None or any(map(_asserts, tree.body)):
        shared = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
        body, setup = [node for node in tree.body if node not in shared], []
    elif provided and check.args.args:
        shared = [
            node
            for node in tree.body
            if node is not check and not ast.unparse(node).startswith("check(")
        ]
        body, setup = check.body, parse(f"{check.args.args[0].arg} = {provided[0]}").body
    else:
        raise InputError("tests of the form check(candidate) need an `entry_point`")
    tests: list[list[ast.stmt]] = []
    since_last: list[ast.stmt] = []
    for statement in body:
        if (
            isinstance(statement, ast.Assert)
            and isinstance(statement.test, ast.Constant)
            and statement.test.value
        ):
            continue  # `assert True` would be free credit
        if _asserts(statement):
            tests.append([*setup, statement])
            since_last = []
        else:
            setup.append(statement)
            since_last.append(statement)
    if tests:
        tests[-1] += since_last
    elif check is not None:  # it checks through helpers, and stays whole
        tests.append(setup)
    return "\n\n".join(
        [*map(ast.unparse, shared), *(_test_function(*item) for item in enumerate(tests, 1))]
    )


def _asserts(statement: ast.stmt) -> bool:
    return not isinstance(statement, _DEFINITIONS) and any(
        isinstance(node, ast.Assert) for node in ast.walk(statement)
    )


def _test_function(number: int, body: list[ast.stmt]) -> str:
    if not body:
        raise InputError(f"test {number} is empty")
    function = parse(f"def test_{number}(): pass").body[0]
    function.body = body  # pyright: ignore[reportAttributeAccessIssue]
    return ast.unparse(function)
