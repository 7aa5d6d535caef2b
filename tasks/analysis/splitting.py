"""Splits a script of checks into tests that keep its order and its state.

The n-th statement with an `assert` is `test_n`. Where it holds several checks, such as the rows of
a table, they are `test_n_1`, `test_n_2` and so on. Checks of other kinds, such as
`np.testing.assert_allclose(...)`, are `test_check_1`, ..., so that they move no assert's number.
"""

import ast
from collections.abc import Collection, Iterable
from typing import NamedTuple

from ...common.errors import InputError
from . import syntax
from .repeated_setup import repeat_setup, repeating_is_harmless
from .steps import (
    Script,
    Step,
    crossing_names,
    declare_globals,
    rename,
    repeat_imports,
    write_steps,
)
from .tables import Tables


class _Mark(NamedTuple):
    """How far a `_Splitter` had come."""

    steps: int
    functions: int
    setup: list[ast.stmt]


class _Splitter:
    """Collects the steps of the top level, and then those of `check`."""

    def __init__(self, tables: Tables, helpers: Collection[str]) -> None:
        self._tables, self._helpers = tables, helpers
        self.module_level: list[ast.stmt] = []
        self.shared: set[str] = set()  # the names that must be global
        self.steps: list[Step] = []
        self.setup: list[ast.stmt] = []  # since the last check
        self.asserts = self._other_checks = 0
        self.only_asserts = True  # each step so far ends in one statement with an `assert`

    def add(self, statements: Iterable[ast.stmt]) -> int:
        """Go on with these statements. Returns how many steps they made."""
        before = len(self.steps)
        for statement in statements:
            if syntax.is_assert_true(statement):
                continue  # it would be free credit
            parts = [part for item in syntax.unguarded([statement]) for part in self._parts(item)]
            names = iter(self._names(statement, sum(is_check for _, is_check in parts)))
            self.only_asserts &= [part for part, _ in parts] == [statement]
            for part, is_check in parts:
                self.setup.append(part)
                if is_check:
                    self.steps.append(Step(next(names), self.setup))
                    self.setup = []
        return len(self.steps) - before

    def end_top_level(self) -> None:
        """Settle what of the file stays outside the tests, and which variables are global."""
        if self.steps:
            self.module_level = _take_header(self.steps[0].body)
        else:
            self.module_level, self.setup = self.setup, []
        setup = [item for step in self.steps for item in step.body[:-1]]
        self.shared = syntax.all_bound_names([*setup, *self.setup])
        self.shared |= crossing_names(self.bodies_since(_Mark(0, 0, [])), self.module_level)

    def mark(self) -> _Mark:
        """The present place, to come back to."""
        return _Mark(len(self.steps), len(self._tables.functions), list(self.setup))

    def bodies_since(self, mark: _Mark) -> list[list[ast.stmt]]:
        """Every block of statements that was made after the mark."""
        made = (*self.steps[mark.steps :], *self._tables.functions[mark.functions :])
        return [*(item.body for item in made), self.setup]

    def call_whole(self, check: ast.FunctionDef, candidate: str, mark: _Mark) -> None:
        """Make one step of a `check` that cannot be split."""
        self.module_level.append(check)
        self.asserts += 1
        call = syntax.parse(f"check({candidate})").body
        self.steps.append(Step(f"test_{self.asserts}", [*mark.setup, *call]))
        self.setup = []

    def script(self, prefix: str) -> Script:
        """The finished code. If no step has an `assert`, they are numbered after `prefix`."""
        self.steps[-1].body += self.setup
        for number, step in enumerate(self.steps if not self.asserts else (), 1):
            step.name = f"{prefix}{number}"
        for block in (self.module_level, *(step.body for step in self.steps)):
            block[:] = [item for item in block if not self._tables.is_spent(item)]
        functions = self._tables.functions
        for function in functions:
            declare_globals(function.body, self.shared - set(syntax.parameters_of(function)))
        source = write_steps([*self.module_level, *functions], self.steps, self.shared)
        return Script(source, corrected=True, names=tuple(step.name for step in self.steps))

    def _parts(self, statement: ast.stmt) -> list[tuple[ast.stmt, bool]]:
        """The statements that run in this one's place, and whether each is a check."""
        if not syntax.is_check(statement, self._helpers):
            return [(statement, False)]
        if syntax.is_assert_true(statement) or _only_counts_failures(statement):
            return [(statement, False)]
        return [(part, True) for part in self._tables.unroll(statement) or [statement]]

    def _names(self, statement: ast.stmt, count: int) -> list[str]:
        if syntax.has_assert(statement) and not isinstance(statement, syntax.Definition):
            self.asserts += 1
            self.only_asserts &= count == 1
            name = f"test_{self.asserts}"
            return [name] if count == 1 else [f"{name}_{row}" for row in range(1, count + 1)]
        self.only_asserts &= not count
        first, self._other_checks = self._other_checks + 1, self._other_checks + count
        return [f"test_check_{number}" for number in range(first, first + count)]


def split_script(source: str, tree: ast.Module, provided: tuple[str, ...]) -> Script:
    """The tests of a file of bare checks, of a `check(candidate)` function, or of both."""
    check, candidate, top_level = _find_check(tree, provided)
    tables = Tables(source, tree, [top_level, check.body] if check else [top_level])
    splitter = _Splitter(tables, syntax.checking_helpers(tree))
    splitter.add(top_level)
    if check is None:
        if not splitter.steps:
            return Script("")
        imports = [item for item in top_level if isinstance(item, syntax.Import)]
        body = [item for item in top_level if not isinstance(item, syntax.Import)]
        if splitter.only_asserts and repeating_is_harmless(imports, body, provided):
            return Script(repeat_setup(imports, body))
        splitter.end_top_level()
        return splitter.script("test_")

    is_alone = not splitter.steps
    splitter.end_top_level()
    parameter = check.args.args[0].arg
    binding = syntax.parse(f"{parameter} = {candidate}").body if parameter != candidate else []
    body = [*binding, *check.body]
    start = splitter.mark()
    if _must_stay_whole(check) or not splitter.add(body):
        splitter.call_whole(check, candidate, start)
        return splitter.script("test_")
    if is_alone and binding and (candidate,) == provided[:1]:
        is_one_test = not splitter.asserts and len(splitter.steps) == 1 and not tables.functions
        if is_one_test or (
            splitter.only_asserts and repeating_is_harmless(top_level, body, provided)
        ):
            others = [item for item in tree.body if item is not check and not _is_call(item)]
            return Script(repeat_setup(others, body))
    if is_alone and binding:  # at the top, so that an answer without the function is told so
        splitter.module_level.append(splitter.steps[0].body.pop(0))
    splitter.shared |= _share_locals(splitter.bodies_since(start), parameter, tree)
    # Format 1 knows all of a `check` without asserts as test_1.
    return splitter.script("test_1_" if len(splitter.steps) > 1 else "test_")


def _share_locals(bodies: list[list[ast.stmt]], parameter: str, tree: ast.Module) -> set[str]:
    """The globals that stand for those variables of `check` that pass from test to test."""
    imported = repeat_imports(bodies)
    crossing = crossing_names(bodies) - imported - {parameter}
    taken = syntax.all_bound_names(tree.body) | syntax.read_names(tree) if crossing else set()
    return {parameter, *rename(bodies, crossing, taken)}


def _only_counts_failures(statement: ast.stmt) -> bool:
    """Whether a handler notes each failure in it, for a later check to look at."""
    inner = statement.body[-1] if isinstance(statement, ast.For) else statement
    if not isinstance(inner, ast.Try) or not syntax.swallows_failures(inner):
        return False
    before = statement.body[:-1] if isinstance(statement, ast.For) else []
    handling = [item for handler in inner.handlers for item in handler.body]
    others = [*before, *inner.orelse, *inner.finalbody]
    return not any(map(syntax.is_check, others)) and not all(map(syntax.is_idle, handling))


def _find_check(
    tree: ast.Module, provided: tuple[str, ...]
) -> tuple[ast.FunctionDef | None, str, list[ast.stmt]]:
    """`check(candidate)`, what it is called with, and the rest of the file.

    A `check` that the file calls in any other way than once, at its end, is a helper like others.
    """
    functions = (item for item in tree.body if isinstance(item, ast.FunctionDef))
    check = next((function for function in functions if function.name == "check"), None)
    if check is None or not check.args.args or len(check.args.args) - len(check.args.defaults) > 1:
        return None, "", tree.body
    others = [item for item in tree.body if item is not check]
    uses = [item for item in others if "check" in syntax.read_names(item)]
    if not uses:
        if not provided:
            raise InputError("tests of the form check(candidate) need an `entry_point`")
        return check, provided[0], others
    ending = syntax.unguarded(others[others.index(uses[0]) :])
    ending = [item for item in ending if not syntax.is_idle(item)]
    if len(ending) == 1 and _is_call(ending[0]):
        given = ending[0].value.args  # pyright: ignore[reportAttributeAccessIssue]
        if len(given) == 1 and isinstance(given[0], ast.Name | ast.Attribute):
            return check, ast.unparse(given[0]), [item for item in others if item is not uses[0]]
    return None, "", tree.body


def _is_call(statement: ast.stmt) -> bool:
    """Whether it is `check(...)`."""
    value = statement.value if isinstance(statement, ast.Expr) else None
    return isinstance(value, ast.Call) and getattr(value.func, "id", "") == "check"


def _must_stay_whole(check: ast.FunctionDef) -> bool:
    """Whether its body would mean something else outside one function."""
    own = syntax.own_statements(check)
    returns_early = any(isinstance(node, ast.Return) and node is not check.body[-1] for node in own)
    has_more_parameters = len(syntax.parameters_of(check)) > 1
    return returns_early or has_more_parameters or bool(syntax.declared_global(check))


def _take_header(body: list[ast.stmt]) -> list[ast.stmt]:
    """Remove the opening imports and definitions, with whatever stands between the imports."""
    imports = [index for index, item in enumerate(body) if isinstance(item, syntax.Import)]
    end = imports[-1] + 1 if imports else 0
    while isinstance(body[end], syntax.Definition):
        end += 1
    header, body[:end] = body[:end], []
    return header
