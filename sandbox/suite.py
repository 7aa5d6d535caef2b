"""A suite of tests: how to run it, which tests it has, and how to keep only some of them."""

import ast
import base64
import binascii
import hashlib
import json
import math
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from ..common.errors import InputError
from . import syntax
from .project import Project
from .shared_state import replay_effects
from .stored_cases import Case
from .syntax import Function, parse

Runner = Literal["unittest", "pytest", "functions", "program"]
_RELEASED_FIELDS = 9
_MAX_CASE_TIMEOUT = 3600
_MAX_INHERITED_TESTS = 100_000
_MAX_NAME_CHARACTERS = 10_000_000


@dataclass(frozen=True)
class Suite:
    """The tests of one task: Python code, or the inputs and outputs of a program."""

    runner: Runner = "unittest"
    source: str = ""
    module: str = ""  # the tests import the solution by this name; empty when both share a module
    provided: tuple[str, ...] = ()  # names that the solution is asked to define
    cases: tuple[Case, ...] = ()  # for `program`
    function: str = ""  # for `program`: call this, and leave standard input alone
    tolerance: float = 0.0  # for `program`: how far numbers may differ
    files: dict[str, str] = field(default_factory=dict)  # put into the working folder; path: base64
    selected: tuple[str, ...] | None = None  # run exactly these tests
    checker: str = ""  # for `program`: code whose `check(input, expected, output)` judges a case
    case_timeout: float = 6.0  # for `program`: seconds for each case
    plain: bool = False  # for `program`: run as plain Python, without the contest conventions
    # Run in this project. If it has `tests`, they are run, and `source` only shows them.
    project: Project | None = None

    @classmethod
    def of_project(cls, project: Project, runner: Runner, provided: tuple[str, ...]) -> "Suite":
        """The suite of a project's `tests`."""
        texts = (f"# {path}\n{text}" for path, text in project.test_sources().items())
        selected = tuple(project.tests)
        return cls(runner, "\n".join(texts), provided=provided, selected=selected, project=project)

    def __post_init__(self) -> None:
        if self.module and not self.module.isidentifier():
            raise InputError(f"the solution's module name {self.module!r} is not a Python name")
        if not 0 < self.case_timeout <= _MAX_CASE_TIMEOUT:
            raise InputError(
                f"`case_timeout` must be above 0 and at most {_MAX_CASE_TIMEOUT} seconds, "
                f"not {self.case_timeout}"
            )
        if not 0 <= self.tolerance < math.inf:
            raise InputError(f"`tolerance` must be finite and at least 0, not {self.tolerance}")
        if self.project and self.runner == "program":
            raise InputError("a program's cases cannot run in a project")
        for name in self.files:
            self._check_file(name)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tests that must pass. They are read from the source, so no run can hide one."""
        if self.selected is not None:
            return self.selected
        if self.runner == "program":
            return tuple(case.name for case in self.cases)
        return tuple(self.test_definitions(parse(self.source)))

    @cached_property
    def digest(self) -> str:
        """Of the whole suite. A field that release 0.1 lacked counts only where it is set."""
        released, later = fields(self)[:_RELEASED_FIELDS], fields(self)[_RELEASED_FIELDS:]
        values: list[object] = [getattr(self, item.name) for item in released]
        values += [
            {item.name: value}
            for item in later
            if (value := getattr(self, item.name)) != item.default
        ]
        digest = hashlib.sha256()
        for piece in json.JSONEncoder(default=_as_dict).iterencode(values):  # a case at a time
            digest.update(piece.encode())
        return digest.hexdigest()

    def only(self, names: Collection[str], *, answer_has_state: bool = False) -> "Suite":
        """The same suite with every other test cut out of its source.

        What the other tests did to shared objects still happens. `answer_has_state` says that a
        right answer remembers its calls, where the tests alone would not show that.
        """
        wanted = set(names)
        selected = tuple(name for name in self.names if name in wanted)
        if self.runner == "program":
            return replace(self, cases=tuple(case for case in self.cases if case.name in wanted))
        if self.project and self.project.tests:
            return self.of_project(self.project.only(wanted), self.runner, self.provided)
        tree = parse(self.source)
        tests = self.test_definitions(tree)
        kept = {function for name, function in tests.items() if name in wanted}
        cut = {function for function in self._test_like(tree) if function not in kept}
        read_before = syntax.read_names(tree)
        if not self._is_bigcodebench(tree):  # whose tests are written to stand alone
            in_order = list(dict.fromkeys(tests[name] for name in self._running_order(tests)))
            replay_effects(tree, in_order, kept, self._answer_names(tree), answer_has_state)
        _remove(tree, cut)
        if not self._is_bigcodebench(tree):
            _remove_tables(tree, read_before - syntax.read_names(tree))
        return replace(self, source=ast.unparse(tree), selected=selected)

    def beside(self, other: "Suite") -> "Suite":
        """These tests for the answer to another suite: run in its project, if it has one."""
        return replace(self, project=other.project.only(())) if other.project else self

    def without_skipped(self) -> "Suite":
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
            if isinstance(node, Function) and syntax.is_test(node) and self.runner != "unittest":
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
                own = (
                    item
                    for item in node.body
                    if isinstance(item, Function) and syntax.is_test(item)
                )
                methods[node.name] = found | {item.name: item for item in own}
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
        for node in owner.body:
            if isinstance(node, ast.ClassDef):
                yield from self._test_like(node)
            elif isinstance(node, Function) and syntax.is_test(node):  # noqa: SIM102
                if isinstance(owner, ast.ClassDef) or self.runner != "unittest":
                    yield node

    def _check_file(self, name: str) -> None:
        path = PurePosixPath(name)
        escapes = path.is_absolute() or ".." in path.parts
        if escapes or not path.name or "\0" in name or len(name) > 255:
            raise InputError(
                f"the file name {name!r} must be a short path inside the working folder"
            )
        if any(str(parent) in self.files for parent in path.parents):
            raise InputError(f"the file {name!r} lies inside another file")
        try:
            base64.b64decode(self.files[name])
        except (binascii.Error, ValueError):
            raise InputError(f"the content of {name!r} is not base64") from None


NO_TESTS = Suite(selected=())  # of a task that is not judged by tests


def _check_size(inherited_tests: int, characters: int) -> None:
    if inherited_tests > _MAX_INHERITED_TESTS or characters > _MAX_NAME_CHARACTERS:
        raise InputError(
            f"the test classes pass the limit of {_MAX_INHERITED_TESTS:,} inherited tests, "
            f"or of {_MAX_NAME_CHARACTERS:,} characters in the tests' names"
        )


def _as_dict(value: Case | Project) -> dict[str, str]:
    if isinstance(value, Project):
        return {"digest": value.digest}
    return {"name": value.name, "input": value.input, "output": value.output}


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
        if not isinstance(node, ast.Assign) or not syntax.bound_names(node):
            return False
        return syntax.bound_names(node) <= unread and not syntax.read_names(node)

    tree.body = [node for node in tree.body if not is_table(node)]


def _runs_tests(statement: ast.stmt, names: set[str]) -> bool:
    if isinstance(statement, syntax.Definition):
        return False
    is_assertion = isinstance(statement, ast.Expr) and syntax.is_check(statement)
    calls_one = not names.isdisjoint(syntax.read_names(statement))
    return is_assertion or calls_one or syntax.has_assert(statement)


def _is_marked(definition: syntax.Definition) -> bool:
    return bool(syntax.decorators_of(definition) & syntax.NOT_MEANT_TO_PASS)
