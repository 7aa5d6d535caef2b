"""Splits a script of checks, or a list of them, into tests that keep its order and its state.

The n-th statement with an `assert` is `test_n`. Where it holds several checks, such as the rows of
a table, they are `test_n_1`, `test_n_2` and so on. Checks of other kinds, such as
`np.testing.assert_allclose(...)`, are `test_check_1`, ..., so that they move no assert's number.
"""

import ast
from collections.abc import Collection, Iterable, Sequence

from ..common.errors import InputError
from ..sandbox import syntax
from .repeated_setup import repeat_setup, repeating_is_harmless
from .steps import (
    Script,
    Step,
    crossing_names,
    declare_globals,
    is_star_import,
    rename,
    repeat_imports,
    write_steps,
)
from .tables import Tables


class _Splitter:
    """Collects the steps of the top level, and then those of `check`."""

    def __init__(self, tables: Tables, helpers: Collection[str]) -> None:
        self._tables, self._helpers = tables, helpers
        self.steps: list[Step] = []
        self.setup: list[ast.stmt] = []  # since the last check
        self.asserts = self._other_checks = 0
        self.only_asserts = True  # each step so far ends in one statement with an `assert`

    def add(self, statements: Iterable[ast.stmt]) -> None:
        """Go on with these statements."""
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


def split_script(tree: ast.Module, provided: tuple[str, ...]) -> Script:
    """The tests of a file of bare checks, of a `check(candidate)` function, or of both."""
    check, candidate, top_level = _find_check(tree, provided)
    tables = Tables(tree, [top_level, check.body] if check else [top_level])
    splitter = _Splitter(tables, syntax.checking_helpers(tree))
    splitter.add(top_level)
    in_file, functions_in_file = len(splitter.steps), len(tables.functions)
    if check is None:
        imports = [item for item in top_level if isinstance(item, syntax.Import)]
        body = [item for item in top_level if not isinstance(item, syntax.Import)]
        if not in_file:
            return Script("")
        if splitter.only_asserts and repeating_is_harmless(imports, body, provided):
            return Script(repeat_setup(imports, body))

    if in_file:
        module_level = _take_header(splitter.steps[0].body)
    else:
        module_level, splitter.setup = splitter.setup, []
    setup = [item for step in splitter.steps for item in step.body[:-1]]
    shared = syntax.all_bound_names([*setup, *splitter.setup])
    shared |= crossing_names(_bodies(splitter.steps, tables.functions), module_level)

    if check is not None:
        parameter, after_last_check = check.args.args[0].arg, list(splitter.setup)
        binding = syntax.parse(f"{parameter} = {candidate}").body if parameter != candidate else []
        body = [*binding, *check.body]
        if not _must_stay_whole(check):
            splitter.add(body)
            is_whole = not splitter.asserts and len(splitter.steps) <= 1 and not tables.functions
            is_plain = binding and not in_file and (candidate,) == provided[:1]
            if is_plain and (
                is_whole
                or (splitter.only_asserts and repeating_is_harmless(top_level, body, provided))
            ):
                others = [item for item in tree.body if item is not check and not _is_call(item)]
                return Script(repeat_setup(others, body))
        if len(splitter.steps) == in_file:
            module_level.append(check)
            call = [*after_last_check, *syntax.parse(f"check({candidate})").body]
            splitter.asserts += 1
            splitter.steps.append(Step(f"test_{splitter.asserts}", call))
            splitter.setup = []
        else:
            bodies = _bodies(splitter.steps[in_file:], tables.functions[functions_in_file:])
            shared |= _share_locals([*bodies, splitter.setup], parameter, tree)

    steps = splitter.steps
    steps[-1].body += splitter.setup
    if not splitter.asserts:
        # Release 0.1 knew all of a `check` without asserts as test_1.
        prefix = "test_1_" if check and len(steps) > 1 else "test_"
        for number, step in enumerate(steps, 1):
            step.name = f"{prefix}{number}"
    for block in (module_level, *(step.body for step in steps)):
        block[:] = [item for item in block if not tables.is_spent(item)]
    for function in tables.functions:
        declare_globals(function.body, shared - set(syntax.parameters_of(function)))
    source = write_steps([*module_level, *tables.functions], steps, shared)
    return Script(source, corrected=True, names=tuple(step.name for step in steps))


def split_list(entries: Sequence[str], setup: str) -> Script:
    """One test for each entry of a list, as in MBPP. An entry that only sets up joins the next."""
    bodies = [syntax.parse(entry).body for entry in entries]
    if [] in bodies:
        raise InputError(f"test {bodies.index([]) + 1} is empty")
    statements = [item for body in bodies for item in body]
    corrected = any(syntax.is_main_guard(item) or is_star_import(item) for item in statements)
    bodies = [syntax.unguarded(body) for body in bodies]
    setup_statements = syntax.parse(setup).body
    variables = syntax.all_bound_names([*setup_statements, *statements])
    helpers = syntax.checking_helpers(ast.Module([*setup_statements, *statements], []))

    steps: list[Step] = []
    waiting: list[ast.stmt] = []
    for number, body in enumerate(bodies, 1):
        waiting += body
        if number == len(bodies) or not all(_sets_up(item, variables, helpers) for item in body):
            steps.append(Step(f"test_{number}", waiting))
            waiting = []
    shared = crossing_names(bodies, setup_statements)
    source = "\n\n".join([setup, write_steps([], steps, shared)]) if steps else setup
    return Script(source, corrected=corrected or bool(shared) or len(steps) < len(bodies))


def _bodies(steps: Sequence[Step], functions: Sequence[ast.FunctionDef]) -> list[list[ast.stmt]]:
    return [item.body for item in (*steps, *functions)]


def _share_locals(bodies: list[list[ast.stmt]], parameter: str, tree: ast.Module) -> set[str]:
    """The globals that stand for those variables of `check` that pass from test to test."""
    imported = repeat_imports(bodies)
    crossing = crossing_names(bodies) - imported - {parameter}
    taken = syntax.all_bound_names(tree.body) | syntax.read_names(tree) if crossing else set()
    return {parameter, *rename(bodies, crossing, taken)}


def _sets_up(statement: ast.stmt, variables: set[str], helpers: Collection[str]) -> bool:
    if syntax.is_check(statement, helpers):
        return False
    if isinstance(statement, ast.Expr):
        is_call = isinstance(statement.value, ast.Call)
        return is_call and bool(syntax.read_names(statement) & variables)
    return True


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
    own = (
        node
        for statement in check.body
        for node in syntax.statements_in(statement, enter_definitions=False)
    )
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
