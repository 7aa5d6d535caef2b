"""A suite of tests: how to run it, which tests it has, and how to keep only some of them."""

import ast
import base64
import binascii
import hashlib
import json
import math
import warnings
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Literal

from ..common.errors import InputError

Runner = Literal["unittest", "pytest", "functions", "program"]
_Function = ast.FunctionDef | ast.AsyncFunctionDef
_RELEASED_FIELDS = 9
_MAX_CASE_TIMEOUT = 3600
_NOT_MEANT_TO_PASS = {"skip", "xfail", "expectedFailure"}


@dataclass(frozen=True)
class Case:
    name: str
    input: str  # standard input, or a JSON list of arguments
    output: str  # standard output, or the returned value as JSON


@dataclass(frozen=True)
class Suite:
    runner: Runner = "unittest"
    source: str = ""
    module: str = (
        ""  # the tests import the solution by this name; empty when both run as one module
    )
    provided: tuple[str, ...] = ()  # names that the solution is asked to define
    cases: tuple[Case, ...] = ()  # for `program`
    function: str = ""  # for `program`: call this, and leave standard input alone
    tolerance: float = 0.0  # for `program`: how far numbers may differ
    files: dict[str, str] = field(default_factory=dict)  # put into the working folder; path: base64
    selected: tuple[str, ...] | None = None  # run exactly these tests
    checker: str = ""  # for `program`: code whose `check(input, expected, output)` judges a case
    case_timeout: float = 6.0  # for `program`: seconds for each case
    plain: bool = False  # for `program`: run as plain Python, without the contest conventions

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
        for name, content in self.files.items():
            path = PurePosixPath(name)
            if (
                path.is_absolute()
                or ".." in path.parts
                or not path.name
                or "\0" in name
                or len(name) > 255
            ):
                raise InputError(
                    f"the file name {name!r} must be a short path inside the working folder"
                )
            if any(str(parent) in self.files for parent in path.parents):
                raise InputError(f"the file {name!r} lies inside another file")
            try:
                base64.b64decode(content)
            except (binascii.Error, ValueError):
                raise InputError(f"the content of {name!r} is not base64") from None

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tests that must pass. They are read from the source, so a run cannot make one disappear."""
        if self.selected is not None:
            return self.selected
        if self.runner == "program":
            return tuple(case.name for case in self.cases)
        return tuple(dict(self._tests(parse(self.source))))

    @cached_property
    def digest(self) -> str:
        """Of the whole suite. A field counts by name and only where it is set, unless release 0.1 had it."""
        released, later = fields(self)[:_RELEASED_FIELDS], fields(self)[_RELEASED_FIELDS:]
        values: list[object] = [getattr(self, item.name) for item in released]
        values += [
            {item.name: value}
            for item in later
            if (value := getattr(self, item.name)) != item.default
        ]
        content = json.dumps(values, default=vars)
        return hashlib.sha256(content.encode()).hexdigest()

    def only(self, names: Collection[str]) -> "Suite":
        """The same suite with every other test cut out of its source."""
        selected = tuple(name for name in self.names if name in names)
        if self.runner == "program":
            return replace(self, cases=tuple(case for case in self.cases if case.name in selected))
        tree = parse(self.source)
        keep = [function for name, function in self._tests(tree) if name in selected]
        return replace(
            self,
            source=self._without(
                tree, [item for item in self._test_like(tree) if item not in keep]
            ),
            selected=selected,
        )

    def without_skipped(self) -> "Suite":
        """Drop the tests that their author marked as skipped or as expected to fail."""
        if not any(word in self.source for word in _NOT_MEANT_TO_PASS):
            return self
        tree = parse(self.source)
        marked = [item for item in self._test_like(tree) if _decorators(item) & _NOT_MEANT_TO_PASS]
        return replace(self, source=self._without(tree, marked)) if marked else self

    def _without(self, tree: ast.Module, functions: list[_Function]) -> str:
        gone = {function.name for function in functions if function in tree.body}
        tree.body = [node for node in tree.body if not _runs_tests(node, gone)]
        for owner in ast.walk(tree):
            if isinstance(owner, ast.Module | ast.ClassDef):
                owner.body = [node for node in owner.body if node not in functions] or [ast.Pass()]
        return ast.unparse(tree)

    def _test_like(self, owner: ast.Module | ast.ClassDef) -> Iterator[_Function]:
        for node in owner.body:
            if isinstance(node, ast.ClassDef):
                yield from self._test_like(node)
            elif _is_test(node) and (isinstance(owner, ast.ClassDef) or self.runner != "unittest"):
                yield node  # pyright: ignore[reportReturnType]

    def _tests(self, tree: ast.Module) -> Iterator[tuple[str, _Function]]:
        methods: dict[str, dict[str, _Function]] = {}
        test_cases: set[str] = set()
        classes: dict[str, ast.ClassDef] = {}
        for node in tree.body:
            if isinstance(node, _Function) and _is_test(node) and self.runner != "unittest":
                yield node.name, node
            elif isinstance(node, ast.ClassDef) and self.runner != "functions":
                bases = [ast.unparse(base) for base in node.bases]
                if any(base.endswith("TestCase") or base in test_cases for base in bases):
                    test_cases.add(node.name)
                inherited = {
                    name: test
                    for base in reversed(bases)
                    for name, test in methods.get(base, {}).items()
                }
                own = {
                    item.name: item
                    for item in node.body
                    if isinstance(item, _Function) and _is_test(item)
                }
                methods[node.name], classes[node.name] = inherited | own, node
        only_one = (
            self.runner == "unittest" and not self.module and "TestCases" in classes
        )  # BigCodeBench's rule
        for name in ["TestCases"] if only_one else classes:
            if (
                only_one
                or name in test_cases
                or (self.runner == "pytest" and name.startswith("Test"))
            ):
                yield from ((f"{name}.{method}", test) for method, test in methods[name].items())


def parse(source: str) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(source)
    except SyntaxError as error:
        raise InputError(
            f"the tests are not valid Python: {error.msg}, in their line {error.lineno or 1}"
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"the tests are not valid Python: {error}") from None


def _runs_tests(statement: ast.stmt, names: Collection[str]) -> bool:
    """Whether a top-level statement is itself a test, or calls one of these."""
    if isinstance(statement, _Function | ast.ClassDef):
        return False
    nodes = list(ast.walk(statement))
    return any(
        isinstance(node, ast.Assert) or (isinstance(node, ast.Name) and node.id in names)
        for node in nodes
    )


def _decorators(function: _Function) -> set[str]:
    return {
        ast.unparse(getattr(item, "func", item)).rpartition(".")[2]
        for item in function.decorator_list
    }


def _is_test(node: ast.AST) -> bool:
    return (
        isinstance(node, _Function)
        and node.name.startswith("test")
        and "fixture" not in _decorators(node)
    )
