"""A suite of Python tests: which tests its source has, and how to keep only some of them."""

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

from ...common.errors import InputError
from ...sandbox.project import Project
from ...sandbox.suite import GuestSuite, Runner, Suite
from . import syntax
from .project_tests import TestCutter, sources_of_tests
from .shared_state import replay_effects
from .syntax import Function, parse

_MAX_INHERITED_TESTS = 100_000
_MAX_NAME_CHARACTERS = 10_000_000


class PythonSuite(GuestSuite):
    """One file of tests for unittest or pytest, or of plain functions; or a project's own tests."""

    @classmethod
    def of_project(
        cls, project: Project, runner: Runner, provided: tuple[str, ...]
    ) -> "PythonSuite":
        """The suite of a project's `tests`."""
        texts = (f"# {path}\n{text}" for path, text in sources_of_tests(project).items())
        selected = tuple(project.tests)
        return cls(runner, "\n".join(texts), provided=provided, selected=selected, project=project)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Those that are selected, else all that the runner will find in the source."""
        if self.selected is not None:
            return self.selected
        return tuple(self.test_definitions(parse(self.source)))

    def only(self, names: Collection[str], reference: str = "") -> "PythonSuite":
        """The same suite with every other test cut out of its source.

        What the other tests did to shared objects still happens.
        """
        wanted = set(names)
        if self.project and self.project.tests:
            files = {name: file for name, file in self.project.tests.items() if name in wanted}
            project = TestCutter(self.project).keeping(files)
            return self.of_project(project, self.runner, self.provided)
        selected = tuple(name for name in self.names if name in wanted)
        tree = parse(self.source)
        tests = self.test_definitions(tree)
        kept = {function for name, function in tests.items() if name in wanted}
        cut = {function for function in self._test_like(tree) if function not in kept}
        read_before = syntax.read_names(tree)
        if not self._is_bigcodebench(tree):  # whose tests are written to stand alone
            in_order = list(dict.fromkeys(tests[name] for name in self._running_order(tests)))
            replay_effects(tree, in_order, kept, self._answer_names(tree), reference)
        _remove(tree, cut)
        if not self._is_bigcodebench(tree):
            _remove_tables(tree, read_before - syntax.read_names(tree))
        return replace(self, source=ast.unparse(tree), selected=selected)

    def texts(self, names: Sequence[str]) -> Iterator[str]:
        """The source of each test."""
        if project := self.project:
            cutter = TestCutter(project)
            return (f"# {name}\n{cutter.source_of(name, project.tests[name])}" for name in names)
        tests = self.test_definitions(parse(self.source))
        return (ast.unparse(tests[name]) if name in tests else name for name in names)

    def beside(self, other: Suite) -> "PythonSuite":
        """These tests for the answer to another suite: run in its project, if it has one."""
        if not other.project:
            return self
        return replace(self, project=TestCutter(other.project).keeping({}))

    def without_skipped(self) -> "PythonSuite":
        """Drop the tests that their author marked as skipped or as expected to fail."""
        if not any(word in self.source for word in syntax.NOT_MEANT_TO_PASS):
            return self
        tree = parse(self.source)
        marked = {item for item in self._test_like(tree) if _is_marked(item)}
        for owner in tree.body:
            if isinstance(owner, ast.ClassDef) and _is_marked(owner):
                marked.update(self._test_like(owner))
        if not marked:
            return self
        _remove(tree, marked)
        return replace(self, source=ast.unparse(tree))

    def test_definitions(self, tree: ast.Module) -> dict[str, Function]:
        """The tests that this suite's runner finds in the tree of its source, by name."""
        tests: dict[str, Function] = {}
        methods: dict[str, dict[str, Function]] = {}
        test_cases: set[str] = set()
        count = characters = 0  # inheritance multiplies them, so a small source can have billions
        for node in tree.body:
            if syntax.is_test(node) and self.runner != "unittest":
                tests[node.name] = node
            elif isinstance(node, ast.ClassDef) and self.runner != "functions":
                bases = [ast.unparse(base) for base in node.bases]
                if any(base.endswith("TestCase") or base in test_cases for base in bases):
                    test_cases.add(node.name)
                found: dict[str, Function] = {}
                for base in reversed(bases):
                    found |= methods.get(base, {})
                    count += len(methods.get(base, ()))
                    _check_size(count, characters)
                own = {item.name: item for item in node.body if syntax.is_test(item)}
                methods[node.name] = found | own
                characters += sum(len(node.name) + len(name) for name in methods[node.name])
                _check_size(count, characters)
        if self._is_bigcodebench(tree):
            classes = ["TestCases"]
        else:
            by_name = self.runner == "pytest"
            classes = [n for n in methods if n in test_cases or (by_name and n.startswith("Test"))]
        for name in classes:
            tests |= {f"{name}.{method}": test for method, test in methods[name].items()}
        return tests

    def _is_bigcodebench(self, tree: ast.Module) -> bool:
        """Its tests share a module with the answer, and only the class `TestCases` runs."""
        classes = (node.name for node in tree.body if isinstance(node, ast.ClassDef))
        return self.runner == "unittest" and not self.module and "TestCases" in classes

    def _running_order(self, tests: dict[str, Function]) -> list[str]:
        """unittest runs a class's methods by name; all else runs as it is written."""
        if self.runner != "unittest":
            return sorted(tests, key=lambda name: tests[name].lineno)
        classes = list(dict.fromkeys(name.partition(".")[0] for name in tests))
        return sorted(tests, key=lambda name: (classes.index(name.partition(".")[0]), name))

    def _answer_names(self, tree: ast.Module) -> set[str]:
        imports = (node for node in tree.body if isinstance(node, ast.ImportFrom))
        of_answer = (node for node in imports if node.module == self.module)
        return {self.module, *self.provided, *syntax.all_bound_names(of_answer)} - {""}

    def _test_like(self, owner: ast.Module | ast.ClassDef) -> Iterator[Function]:
        can_hold_tests = isinstance(owner, ast.ClassDef) or self.runner != "unittest"
        for node in owner.body:
            if isinstance(node, ast.ClassDef):
                yield from self._test_like(node)
            elif can_hold_tests and syntax.is_test(node):
                yield node


def _check_size(inherited_tests: int, characters: int) -> None:
    if inherited_tests > _MAX_INHERITED_TESTS or characters > _MAX_NAME_CHARACTERS:
        raise InputError(
            f"the test classes pass the limit of {_MAX_INHERITED_TESTS:,} inherited tests, "
            f"or of {_MAX_NAME_CHARACTERS:,} characters in the tests' names"
        )


def _remove(tree: ast.Module, tests: set[Function]) -> None:
    """Cut out these tests, and the top-level statements that call them or are checks themselves."""
    gone = {node.name for node in tree.body if isinstance(node, Function) and node in tests}
    tree.body = [node for node in tree.body if not _runs_tests(node, gone)]
    for owner in list(syntax.statements_in(tree)):
        if isinstance(owner, ast.Module | ast.ClassDef):
            owner.body = [node for node in owner.body if node not in tests] or [ast.Pass()]


def _remove_tables(tree: ast.Module, unread: set[str]) -> None:
    """Cut out the written-out data that only the removed tests read."""

    def is_table(node: ast.stmt) -> bool:
        names = syntax.bound_names(node) if isinstance(node, ast.Assign) else set()
        return bool(names) and names <= unread and not syntax.read_names(node)

    tree.body = [node for node in tree.body if not is_table(node)]


def _runs_tests(statement: ast.stmt, names: set[str]) -> bool:
    if isinstance(statement, syntax.Definition):
        return False
    is_assertion = isinstance(statement, ast.Expr) and syntax.is_check(statement)
    calls_one = not names.isdisjoint(syntax.read_names(statement))
    return is_assertion or calls_one or syntax.has_assert(statement)


def _is_marked(definition: syntax.Definition) -> bool:
    return bool(syntax.decorators_of(definition) & syntax.NOT_MEANT_TO_PASS)
