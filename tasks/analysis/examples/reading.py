"""Follows each test from its first statement to its last, and collects the examples that it checks.

Variables are replaced by their values, loops over literal tables and `parametrize` are unrolled,
and the tests' own helpers are followed. Values that only running the test would give are left as
the expressions that make them. The work is bounded by the size of the source.
"""

import ast
import builtins
import contextlib
import json
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ....sandbox.project import Project
from ....sandbox.suite import Case, ProgramSuite, Suite
from ..project_tests import name_in_file, sources_of_tests
from ..python_suite import PythonSuite
from ..syntax import Function, Import, last_name, try_parse
from .pairs import TOO_LARGE, CheckReader, IOPair
from .values import Scope, bind, inline, rows_of

MAX_CASE_CHARACTERS = 10_000  # a longer input or output fits in no prompt or feedback
_MAX_HELPER_DEPTH = 3
_SPARE_STATEMENTS = 200  # that each test may follow, beyond its share of the source
_CHARACTERS_A_STATEMENT = 3  # a row of a table is short, and may take a few statements
_SET_UP = ("setUpClass", "setUp", "setup_class", "setup_method")


@dataclass(frozen=True)
class SuiteExamples:
    """What can be read from a suite's source or cases."""

    by_test: dict[str, tuple[IOPair, ...]]  # a test of which nothing could be read has none
    solution_names: tuple[str, ...] = ()  # the functions and classes under test
    imports: tuple[str, ...] = ()  # the tests' import statements, which expected values may need


def examples_of(suite: Suite) -> SuiteExamples:
    """Read a suite. This takes about as long as compiling it, so keep the result."""
    if isinstance(suite, ProgramSuite):
        return SuiteExamples({case.name: _of_case(suite, case) for case in suite.cases})
    if suite.project and suite.project.tests:
        return _of_project(suite.project, suite.provided)
    tree = try_parse(suite.code)  # it may have syntax that only the task's own Python knows
    if tree is None or not isinstance(suite, PythonSuite):
        return SuiteExamples(dict.fromkeys(suite.names, ()), suite.provided)
    names = _solution_names(suite, tree)
    share = len(suite.source) // max(1, len(suite.names))
    statements_each = _SPARE_STATEMENTS + share // _CHARACTERS_A_STATEMENT
    reader = _TestReader(tree, {*names, suite.module or "solution", "candidate"}, statements_each)
    imports = [
        ast.unparse(node)
        for node in tree.body
        if isinstance(node, Import) and not _imports_solution(node, suite)
    ]
    return SuiteExamples({name: reader.read(name) for name in suite.names}, names, tuple(imports))


def _of_project(project: Project, provided: tuple[str, ...]) -> SuiteExamples:
    """Each test file is read as a suite whose solution is the project's package."""
    by_test: dict[str, tuple[IOPair, ...]] = dict.fromkeys(project.tests, ())
    package = project.module.partition(".")[0]
    for path, source in sources_of_tests(project).items():
        names = {name_in_file(test, path): test for test in by_test if project.tests[test] == path}
        module = package if package.isidentifier() else ""
        read = examples_of(PythonSuite("pytest", source, module, tuple(names), provided=provided))
        for name, examples in read.by_test.items():
            by_test[names[name]] = tuple(item for item in examples if item.function in provided)
    return SuiteExamples(by_test, provided)


def _of_case(suite: ProgramSuite, case: Case) -> tuple[IOPair, ...]:
    given, expected = case.input, case.output
    if len(expected) > MAX_CASE_CHARACTERS:
        return ()
    arguments = (given if len(given) <= MAX_CASE_CHARACTERS else TOO_LARGE,)
    if suite.function:
        with contextlib.suppress(ValueError, RecursionError):  # too long, or too many digits
            expected = json.dumps(json.loads(expected), ensure_ascii=False)
            values = json.loads(arguments[0])
            arguments = tuple(json.dumps(value, ensure_ascii=False) for value in values)
    return (
        IOPair(suite.function, arguments, expected, constant=expected, exact=not suite.checker),
    )


def _imports_solution(node: Import, suite: PythonSuite) -> bool:
    if isinstance(node, ast.ImportFrom):
        return node.module in (suite.module, "__future__")
    return any(alias.name == suite.module for alias in node.names)


def _solution_names(suite: PythonSuite, tree: ast.Module) -> tuple[str, ...]:
    """The names that the task asks for, else those that the tests call and do not define."""
    if suite.provided:
        return tuple(dict.fromkeys(re.split(r"\W", name)[0] for name in suite.provided))
    called: dict[str, None] = {}
    defined = set(vars(builtins))
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name(id=name)):
                called[name] = None
            case ast.Call(func=ast.Attribute(value=ast.Name(id=suite.module), attr=name)):
                called[name] = None
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                defined.add(name)
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                defined.add(node.name)
            case ast.Import() | ast.ImportFrom() if not _imports_solution(node, suite):
                defined.update(alias.asname or alias.name for alias in node.names)
    return tuple(name for name in called if name not in defined)


class _TestReader:
    """Walks through one test after another, knowing the module's variables and helpers."""

    def __init__(self, tree: ast.Module, solution_names: set[str], statements_each: int) -> None:
        self._checks = CheckReader(solution_names)
        self._statements_each = self._statements_left = statements_each
        self._found: list[IOPair] = []
        self._last_call: ast.Call | None = None
        self._functions: dict[str, Function] = {}  # a method goes by `Class.method`
        self._class_scopes: dict[str, dict[str, ast.expr]] = {}
        self._globals: dict[str, ast.expr] = {}
        self._owner = ""  # the class of the test that is being read
        self._shared: set[str] = set()  # the variables that it has declared global
        self._opaque_helpers: dict[str, ast.Call] = {}  # each with its call of the solution
        for statement in tree.body:
            with contextlib.suppress(RecursionError):
                self._define(statement)

    def read(self, test: str) -> tuple[IOPair, ...]:
        """The examples of this test. Read the tests in order, since they may share variables."""
        self._found, self._last_call, self._statements_left = [], None, self._statements_each
        self._owner, self._shared = test.rpartition(".")[0], set()
        if function := self._functions.get(test):
            scope = ChainMap({}, self._class_scopes.get(self._owner, {}), self._globals)
            with contextlib.suppress(RecursionError):  # what was read until then stands
                for name in _SET_UP:
                    if set_up := self._functions.get(f"{self._owner}.{name}"):
                        self._follow(set_up.body, scope)
                for parameters in self._parametrized(function, scope):
                    self._follow(function.body, parameters)
        return tuple(dict.fromkeys(self._found))

    def _define(self, statement: ast.stmt) -> None:
        if isinstance(statement, Function):
            self._functions[statement.name] = statement
        elif isinstance(statement, ast.ClassDef):
            self._define_class(statement)
        elif isinstance(statement, ast.Assign):
            for target in statement.targets:
                self._set_global(target, inline(statement.value, self._globals))

    def _set_global(self, target: ast.expr, value: ast.expr) -> None:
        """A prompt that quotes a test knows a shared object by its name, so that is kept."""
        is_object = isinstance(value, ast.Call) and not self._checks.is_call(value)
        bind(target, target if is_object else value, self._globals)

    def _define_class(self, node: ast.ClassDef) -> None:
        members: dict[str, Function] = {}
        attributes: dict[str, ast.expr] = {}
        for base in map(ast.unparse, reversed(node.bases)):
            if base in self._class_scopes:
                attributes |= self._class_scopes[base]
                members |= {
                    function.name: function
                    for name, function in self._functions.items()
                    if name.startswith(f"{base}.")
                }
        for member in node.body:
            match member:
                case ast.FunctionDef() | ast.AsyncFunctionDef():
                    members[member.name] = member
                case ast.Assign(targets=[ast.Name(id=name)], value=value):
                    attributes[f"self.{name}"] = inline(value, self._globals)
        self._class_scopes[node.name] = attributes
        self._functions |= {f"{node.name}.{name}": member for name, member in members.items()}

    def _parametrized(self, function: Function, scope: Scope) -> Iterator[Scope]:
        """A scope for each set of parameters that pytest would call the test with."""
        scope = ChainMap({}, scope)
        for parameter in function.args.args:
            match self._functions.get(parameter.arg):  # a fixture
                case ast.FunctionDef(body=[*_, ast.Return(value=ast.expr() as value)]):
                    scope[parameter.arg] = inline(value, self._globals)
        tables = [
            decorator.args
            for decorator in function.decorator_list
            if isinstance(decorator, ast.Call) and last_name(decorator) == "parametrize"
        ]
        yield from self._combinations([table for table in tables if len(table) >= 2], scope)

    def _combinations(self, tables: Sequence[list[ast.expr]], scope: Scope) -> Iterator[Scope]:
        if not tables:
            yield scope
            return
        names, table = tables[0][:2]
        targets: list[ast.expr] = [
            ast.Name(name) for name in re.findall(r"\w+", ast.unparse(names))
        ]
        target = targets[0] if len(targets) == 1 else ast.Tuple(targets)
        for turn in self._turns(target, table, scope):
            yield from self._combinations(tables[1:], turn)

    def _turns(self, target: ast.expr, table: ast.expr, scope: Scope) -> Iterator[Scope]:
        """A scope for each turn of a loop; one, with the variables unknown, if the rows are."""
        for row in rows_of(inline(table, scope)) or [target]:
            if self._statements_left <= 0:
                return
            turn = ChainMap({}, scope)
            bind(target, row, turn)
            yield turn

    def _follow(self, body: Sequence[ast.stmt], scope: Scope, depth: int = 0) -> None:
        for statement in body:
            self._statements_left -= 1
            if self._statements_left < 0:
                return
            match statement:
                case (
                    ast.Assign(targets=[target, *_], value=value)
                    | ast.AnnAssign(target=target, value=ast.expr() as value)
                ):
                    if getattr(target, "id", None) in self._shared:
                        self._set_global(target, inline(value, scope))
                    else:
                        bind(target, inline(value, scope), scope)
                case ast.Global(names=names):
                    self._shared.update(names)
                case ast.Assert(test=check):
                    self._check(check, scope)
                case ast.Expr(value=ast.Call() as call):
                    self._call(call, scope, depth)
                case ast.For(target=target, iter=table):
                    for turn in self._turns(target, table, scope):
                        self._follow(statement.body, turn, depth)
                case ast.With(
                    items=[ast.withitem(context_expr=ast.Call(args=[_, *_]) as call), *_]
                ) if "raises" in last_name(call).lower():
                    self._last_call = None
                    self._follow(statement.body, scope, depth)
                    if self._last_call:
                        self._found += self._checks.raising(self._last_call, call)
                case ast.If() | ast.With() | ast.Try() | ast.While():
                    for block in ("body", "orelse", "finalbody"):
                        self._follow(getattr(statement, block, ()), scope, depth)

    def _check(self, check: ast.expr, scope: Scope) -> None:
        match check:
            case ast.Call(
                func=ast.Name(id="all"),
                args=[
                    ast.GeneratorExp(generators=[loop]) | ast.ListComp(generators=[loop]) as each
                ],
            ):
                for turn in self._turns(loop.target, loop.iter, scope):
                    self._statements_left -= 1
                    self._check(each.elt, turn)
            case _:
                self._found += self._checks.read(inline(check, scope), self._last_call)

    def _call(self, written: ast.Call, scope: Scope, depth: int) -> None:
        """A call that stands as a statement: of the solution, of a helper, or of an assertion."""
        call, name = inline(written, scope), last_name(written)
        if not isinstance(call, ast.Call):
            return
        is_method = isinstance(written.func, ast.Attribute)
        helper = self._functions.get(f"{self._owner}.{name}" if is_method else name)
        if self._checks.is_call(call):
            self._last_call = call
        elif helper and depth < _MAX_HELPER_DEPTH:
            self._call_helper(helper, call, is_method, scope, depth)
        elif name == "assertRaises" and len(call.args) >= 2:  # the function, and its arguments
            checked = ast.Call(call.args[1], call.args[2:], call.keywords)
            if self._checks.is_call(checked):
                self._found += self._checks.raising(checked, call)
        elif name.startswith("assert") and "Raises" not in name:
            self._found += self._checks.read(call, self._last_call)

    def _call_helper(
        self, helper: Function, call: ast.Call, is_method: bool, scope: Scope, depth: int
    ) -> None:
        """Follow a helper of the tests.

        One that calls the solution with `*arguments`, but has no check that can be read, is taken
        to pass its own arguments on and to compute the expected value.
        """
        if helper.name not in self._opaque_helpers:
            parameters = [parameter.arg for parameter in helper.args.args[is_method:]]
            given: Scope = dict(zip(parameters, call.args, strict=False))
            given.update({keyword.arg: keyword.value for keyword in call.keywords if keyword.arg})
            found_before = len(self._found)
            self._follow(helper.body, ChainMap(given, scope), depth + 1)
            inner = self._checks.find_call(helper) if len(self._found) == found_before else None
            if inner is None or not any(isinstance(item, ast.Starred) for item in inner.args):
                return
            self._opaque_helpers[helper.name] = inner
        passed_on = ast.Call(self._opaque_helpers[helper.name].func, call.args, call.keywords)
        self._found += self._checks.example(passed_on, expected=None)
