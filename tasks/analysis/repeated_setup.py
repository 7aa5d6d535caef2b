"""The simplest split of a script: each assert is a test that repeats all the set-up before it.

Runs of format 1 split every script so. It is kept wherever it means the same as the script, since
stored runs know their tasks by a digest of the result.
"""

import ast
import builtins
from collections.abc import Collection, Sequence

from . import syntax

_MAX_REPEATED_STATEMENTS = 2000
_MAX_REPEATED_CHARACTERS = 1 << 20


def repeat_setup(module_level: Sequence[ast.stmt], body: Sequence[ast.stmt]) -> str:
    """The source of a module with one test for each statement of `body` that has an `assert`."""
    tests: list[list[ast.stmt]] = []
    setup: list[ast.stmt] = []
    since_last: list[ast.stmt] = []
    for statement in body:
        if syntax.is_assert_true(statement):
            continue  # it would be free credit
        if _is_test(statement):
            tests.append([*setup, statement])
            since_last = []
        else:
            setup.append(statement)
            since_last.append(statement)
    if tests:
        tests[-1] += since_last
    functions = (
        syntax.function_of(f"test_{number}", test)
        for number, test in enumerate(tests or [setup], 1)
    )
    return "\n\n".join(map(ast.unparse, [*module_level, *functions]))


def repeating_is_harmless(
    module_level: Sequence[ast.stmt], body: Sequence[ast.stmt], provided: Collection[str]
) -> bool:
    """Whether no test can tell that the tests before it did not run, and the result is small."""
    body = [item for item in body if not syntax.is_assert_true(item)]
    tests = [item for item in body if _is_test(item)]
    if any(map(syntax.declared_global, body)):
        return False
    if len(tests) < 2:
        return True
    live = set().union(*(syntax.live_names([item]) for item in body))
    if live & syntax.all_bound_names(tests[:-1]):
        return False
    repeated = [item for item in body[: body.index(tests[-2])] if not _is_test(item)]
    if (len(repeated) - 1) * len(tests) > _MAX_REPEATED_STATEMENTS:
        return False
    if sum(len(ast.unparse(item)) for item in repeated) * len(tests) > _MAX_REPEATED_CHARACTERS:
        return False

    # Only the answer's absence from the set-up shows that running it again changes nothing.
    known = set(dir(builtins)) - {"open", *provided}
    for item in (*module_level, *repeated):
        if isinstance(item, syntax.Import) and "solution" not in ast.unparse(item):
            known |= syntax.bound_names(item) - {"os", "random", *provided}
    mutable: set[str] = set()
    for item in repeated:
        if isinstance(item, ast.Assign) and syntax.read_names(item) <= known:
            known |= syntax.bound_names(item)
            mutable |= set() if syntax.is_immutable(item.value) else syntax.bound_names(item)
        elif not _does_nothing_yet(item):
            return False
    return all(_count_users(name, body, repeated) < 2 for name in mutable)


def _is_test(statement: ast.stmt) -> bool:
    return not isinstance(statement, syntax.Definition) and syntax.has_assert(statement)


def _does_nothing_yet(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.ClassDef):
        return all(map(_does_nothing_yet, statement.body))
    if isinstance(statement, ast.FunctionDef):
        defaults = filter(None, [*statement.args.defaults, *statement.args.kw_defaults])
        return all(map(syntax.is_immutable, defaults))
    if isinstance(statement, ast.Assign):  # such as `candidate = add`
        calls = any(isinstance(node, ast.Call) for node in syntax.walk(statement))
        return isinstance(statement.value, ast.Name | ast.Attribute) and not calls
    if isinstance(statement, ast.Expr):
        return syntax.read_names(statement) <= {"print"}
    return isinstance(statement, syntax.Import | ast.Pass)


def _count_users(name: str, body: Sequence[ast.stmt], repeated: Sequence[ast.stmt]) -> int:
    """How many tests reach this variable, themselves or through set-up."""
    reaching, users, used = {name}, 0, False
    for item in body:
        if reaching & syntax.read_names(item):
            reaching |= syntax.bound_names(item)
            used |= item not in repeated
        if _is_test(item):
            users, used = users + used, False
    return users + used
