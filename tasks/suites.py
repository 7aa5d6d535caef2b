"""Builds a suite from test code as data sets and users write it."""

import ast
from collections.abc import Collection
from dataclasses import replace
from typing import NamedTuple

from ..common.errors import InputError
from .analysis import syntax
from .analysis.assert_lists import split_list
from .analysis.python_suite import PythonSuite
from .analysis.splitting import split_script
from .analysis.syntax import parse


class Reading(NamedTuple):
    """A suite, and whether format 1 made another of the same code."""

    suite: PythonSuite
    corrected: bool = False


def read_code(
    source: str, provided: tuple[str, ...] = (), module: str = "solution", *, star: bool = False
) -> Reading:
    """Tell unittest, pytest, a `check(candidate)` function and bare asserts apart.

    `star` puts `from solution import *` before the tests, as KodCode does.
    """
    tree = parse(source)
    if any(map(_starts_unittest, tree.body)):  # it would end the process before any test counts
        tree.body = [node for node in tree.body if not _starts_unittest(node)]
        return Reading(read_code(ast.unparse(tree), provided, module, star=star).suite, True)
    imported = {name for node in syntax.statements_in(tree) for name in _imported(node)}
    home = module if star or module in imported else ""
    as_pytest = PythonSuite("pytest", source, module, provided=provided)
    names = set(as_pytest.test_definitions(tree))
    if not names:
        script = split_script(source, tree, provided)
        if not script.source:
            raise InputError(
                "no tests found: expected unittest classes, test_ functions, check(candidate) "
                "or asserts"
            )
        suite = PythonSuite(
            "functions", script.source, home, provided=provided, selected=script.names
        )
        return Reading(suite, script.corrected)

    # Format 1 took any class `TestCases` for unittest's.
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    corrected = any(node.name == "TestCases" and not node.bases for node in classes)
    if not (star or corrected or "pytest" in imported) and all("." in name for name in names):
        as_unittest = PythonSuite("unittest", source, home, provided=provided)
        found = set(as_unittest.test_definitions(tree))
        if found == names:
            return _without_skipped(as_unittest, tree)
        # In one module with the answer, only `TestCases` would run, as in BigCodeBench.
        corrected = not home and any(name.startswith("TestCases.") for name in found)
        if set(replace(as_unittest, module=module).test_definitions(tree)) == names:
            source = _importing_answer(source, tree, module, provided)
            suite = replace(as_unittest, source=source, module=module)
            return Reading(suite.without_skipped(), corrected=True)
    if star or not home:
        private = provided if corrected else ()
        as_pytest = replace(as_pytest, source=_importing_answer(source, tree, module, private))
    if "pytest" not in imported and all(map(_needs_no_framework, tree.body)):
        return Reading(replace(as_pytest, runner="functions"))
    suite, drops_more = _without_skipped(as_pytest, tree)
    return Reading(suite, corrected or drops_more)


def read_asserts(asserts: list[str], setup: str, provided: tuple[str, ...]) -> Reading:
    """A suite with one test for each of the asserts, which run in order after `setup`."""
    script = split_list(asserts, setup)
    return Reading(PythonSuite("functions", script.source, provided=provided), script.corrected)


def defined_names(code: str) -> tuple[str, ...]:
    """The functions and classes at the top level of the code. None if it is not Python."""
    statements = syntax.top_level(code)
    return tuple(node.name for node in statements if isinstance(node, syntax.Definition))


def signatures(code: str, names: Collection[str]) -> list[str]:
    """The lines that declare these functions, and these classes with their methods."""

    def lines(node: ast.stmt) -> list[str]:
        if isinstance(node, ast.ClassDef):
            methods = [f"    {line}" for member in node.body for line in lines(member)]
            return [f"class {node.name}:", *(methods or ["    ..."])]
        if isinstance(node, ast.FunctionDef):
            return [f"def {node.name}({ast.unparse(node.args)}): ..."]
        return []

    wanted = (node for node in parse(code).body if getattr(node, "name", None) in names)
    return [line for node in wanted for line in lines(node)]


def _without_skipped(suite: PythonSuite, tree: ast.Module) -> Reading:
    classes = (node for node in tree.body if isinstance(node, ast.ClassDef))
    skips_a_class = any(syntax.decorators_of(node) & syntax.NOT_MEANT_TO_PASS for node in classes)
    return Reading(suite.without_skipped(), corrected=skips_a_class)


def _importing_answer(source: str, tree: ast.Module, module: str, provided: Collection[str]) -> str:
    """The tests, with all the answer's names. A star leaves out those with an underscore."""
    private = [name for name in provided if name.startswith("_") and name.isidentifier()]
    imports = "\n".join(f"from {module} import {name}" for name in ("*", *private))
    futures = sum("__future__" in _imported(node) for node in tree.body)
    if not futures:
        return f"{imports}\n{source}"
    after = futures + (ast.get_docstring(tree) is not None)
    return ast.unparse(
        ast.Module([*tree.body[:after], *parse(imports).body, *tree.body[after:]], [])
    )


def _starts_unittest(statement: ast.stmt) -> bool:
    if not isinstance(statement, ast.Expr) or syntax.last_name(statement.value) != "main":
        return False
    code = ast.unparse(statement)
    return code.startswith("unittest.main(") and "exit=False" not in code


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [node.module or ""] if isinstance(node, ast.ImportFrom) else []


def _needs_no_framework(statement: ast.stmt) -> bool:
    """pytest takes longer to start than most suites take to run, so plain functions are called."""
    if isinstance(statement, ast.FunctionDef) and statement.name.startswith("test"):
        yields = any(isinstance(node, ast.Yield | ast.YieldFrom) for node in syntax.walk(statement))
        return not (ast.unparse(statement.args) or statement.decorator_list or yields)
    if isinstance(statement, ast.FunctionDef):
        return not statement.name.lower().startswith(("setup", "teardown"))
    if isinstance(statement, ast.Assign | ast.Expr):
        return "test" not in ast.unparse(statement).partition("(")[0]
    return isinstance(statement, syntax.Import)
