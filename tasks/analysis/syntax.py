"""Questions about test code that can be answered without running it: names, calls and checks."""

import ast
from collections.abc import Collection, Iterable, Iterator
from typing import TypeGuard

from ...common.errors import InputError
from ...common.python_source import parse_module

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
NOT_MEANT_TO_PASS = {"skip", "xfail", "expectedFailure"}
_PYTEST_CHECKS = ("raises", "warns", "fail")
_CATCH_ALL = {"AssertionError", "Exception", "BaseException"}


def parse(source: str) -> ast.Module:
    """The syntax tree of test code, or an `InputError` that says why there is none."""
    try:
        return parse_module(source)
    except SyntaxError as error:
        raise InputError(
            f"the tests are not valid Python: {error.msg}, in their line {error.lineno or 1}"
        ) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"the tests are not valid Python: {error}") from None


def try_parse(text: str) -> ast.Module | None:
    """The syntax tree, or None if the text is not Python."""
    try:
        return parse(text)
    except InputError:
        return None


def top_level(code: str) -> list[ast.stmt]:
    """The statements of this code. There are none if it is not Python."""
    tree = try_parse(code)
    return tree.body if tree else []


def function_of(name: str, body: list[ast.stmt], parameters: Iterable[str] = ()) -> ast.FunctionDef:
    """A new function definition."""
    function = parse_module(f"def {name}({', '.join(parameters)}): pass").body[0]
    assert isinstance(function, ast.FunctionDef)
    function.body = body or function.body
    return function


def children(node: ast.AST) -> list[ast.AST]:
    """Like `ast.iter_child_nodes`, less constants and contexts, which are most of a table."""
    if type(node) is ast.List:
        return [item for item in node.elts if type(item) is not ast.Constant]
    found = []
    for name in node._fields:
        value = getattr(node, name, None)
        for item in value if type(value) is list else (value,):
            if isinstance(item, ast.AST) and not isinstance(item, (ast.Constant, ast.expr_context)):
                found.append(item)
    return found


def walk(node: ast.AST) -> Iterator[ast.AST]:
    """The node and all below it but for constants, in no set order."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        pending += children(node)


def statements_in(node: ast.AST, *, enter_definitions: bool = True) -> Iterator[ast.AST]:
    """The node and the statements nested in it, in order. Far quicker than `walk`."""
    yield node
    if enter_definitions or not isinstance(node, Definition):
        for block in BLOCKS:
            for child in getattr(node, block, ()):
                yield from statements_in(child, enter_definitions=enter_definitions)


def own_statements(definition: Definition | ast.Module) -> Iterator[ast.AST]:
    """Those of its body, also under `if` and `try`, but not inside what it defines."""
    for statement in definition.body:
        yield from statements_in(statement, enter_definitions=False)


def bound_names(node: ast.AST) -> set[str]:
    """The names that a statement binds in its own scope."""
    if isinstance(node, Definition):
        return {node.name}
    if isinstance(node, ast.alias):
        return {node.asname or node.name.partition(".")[0]}
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Load) else {node.id}
    if isinstance(node, ast.Lambda | ast.comprehension):
        return set()
    return all_bound_names(children(node))


def read_names(node: ast.AST) -> set[str]:
    """The names that a node takes from the scope around it."""
    if isinstance(node, ast.Name):
        return set() if isinstance(node.ctx, ast.Store) else {node.id}
    names: set[str] = set().union(*map(read_names, children(node)))
    if isinstance(node, ast.AugAssign):
        return names | bound_names(node.target)
    if isinstance(node, Comprehension):
        targets = all_bound_names(loop.target for loop in node.generators)
        return names - targets | read_names(node.generators[0].iter)
    if isinstance(node, ast.Lambda):
        return names - set(parameters_of(node)) | read_names(node.args)
    if isinstance(node, Function):
        own = set(parameters_of(node)).union(*map(bound_names, node.body))
        return names - own | declared_global(node) | read_names(node.args)
    return names


def live_names(statements: Iterable[ast.AST]) -> set[str]:
    """The names that these statements may read before they have bound them."""
    live: set[str] = set()
    assigned: set[str] = set()
    for statement in statements:
        if isinstance(statement, Definition) or not hasattr(statement, "body"):
            live |= read_names(statement) - assigned
            assigned |= bound_names(statement)
            continue
        blocks = [getattr(statement, block, []) for block in BLOCKS]
        inner = {id(child) for block in blocks for child in block}
        header = [child for child in children(statement) if id(child) not in inner]
        introduced = all_bound_names(header)
        live |= set().union(*map(read_names, header)) - assigned
        live |= set().union(*map(live_names, blocks)) - introduced - assigned
    return live


def declared_global(node: ast.AST) -> set[str]:
    """The names in `global` and `nonlocal` statements anywhere below the node."""
    declarations = (
        item for item in statements_in(node) if isinstance(item, ast.Global | ast.Nonlocal)
    )
    return {name for declaration in declarations for name in declaration.names}


def parameters_of(function: Function | ast.Lambda) -> list[str]:
    """The names of all its parameters."""
    spec = function.args
    every = [*spec.posonlyargs, *spec.args, spec.vararg, *spec.kwonlyargs, spec.kwarg]
    return [parameter.arg for parameter in every if parameter]


def last_name(node: ast.AST) -> str:
    """`c` for `a.b.c` and for `a.b.c(...)`; empty for what has no name."""
    node = node.func if isinstance(node, ast.Call) else node
    return getattr(node, "attr", None) or getattr(node, "id", "")


def root_name(node: ast.AST) -> str:
    """`a` for `a.b[0].c(...)`; empty for what does not begin with a name."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript | ast.Starred):
        node = node.func if isinstance(node, ast.Call) else node.value
    return getattr(node, "id", "")


def decorators_of(definition: Definition) -> set[str]:
    """The last name of each decorator."""
    return set(map(last_name, definition.decorator_list))


def first_line(definition: Definition) -> int:
    """The line on which it begins, which is its first decorator's if it has any."""
    return min(node.lineno for node in (definition, *definition.decorator_list))


def is_test(node: ast.AST) -> TypeGuard[Function]:
    """Whether it is a function that a test framework would take for a test."""
    if not isinstance(node, Function):
        return False
    return node.name.startswith("test") and "fixture" not in decorators_of(node)


def is_immutable(node: ast.expr) -> bool:
    """Whether it is a number, text or the like, or arithmetic or a tuple of those."""
    kinds = ast.Constant | ast.Tuple | ast.UnaryOp | ast.BinOp | ast.unaryop | ast.operator
    return all(isinstance(item, kinds) for item in walk(node))


def is_main_guard(statement: ast.AST) -> TypeGuard[ast.If]:
    """Whether it is `if __name__ == "__main__":`."""
    if not isinstance(statement, ast.If) or not isinstance(statement.test, ast.Compare):
        return False
    return ast.unparse(statement.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def has_assert(statement: ast.AST) -> bool:
    """Whether an `assert` statement is anywhere in it."""
    return any(isinstance(node, ast.Assert) for node in statements_in(statement))


def is_check(statement: ast.AST, helpers: Collection[str] = ()) -> bool:
    """Whether running it judges something: by `assert`, `raise`, an assertion call, or a helper."""
    for node in statements_in(statement, enter_definitions=False):
        if isinstance(node, ast.Assert | ast.Raise):
            return True
        if isinstance(node, ast.With):
            calls = [item.context_expr for item in node.items]
        else:
            calls = [node.value] if isinstance(node, ast.Expr) else []
        for call in calls:
            if isinstance(call, ast.Call) and _is_checking_call(call, helpers, node is statement):
                return True
    return False


def checking_helpers(tree: ast.AST) -> set[str]:
    """The functions defined in the tree that check something, themselves or through others."""
    functions = [
        node
        for node in statements_in(tree)
        if isinstance(node, Function) and not node.name.startswith("test")
    ]
    helpers: set[str] = set()
    while found := {
        function.name
        for function in functions
        if function.name not in helpers and any(is_check(item, helpers) for item in function.body)
    }:
        helpers |= found
    return helpers


def unguarded(statements: Iterable[ast.stmt]) -> list[ast.stmt]:
    """The statements as a script runs them: each main guard gives way to its body."""
    return [part for item in statements for part in (item.body if is_main_guard(item) else [item])]


def is_assert_true(statement: ast.stmt) -> bool:
    """Whether it asserts a true constant, as HumanEval does between its groups of tests."""
    test = statement.test if isinstance(statement, ast.Assert) else None
    return isinstance(test, ast.Constant) and bool(test.value)


def all_bound_names(statements: Iterable[ast.AST]) -> set[str]:
    """The names that any of the statements binds."""
    return set().union(*map(bound_names, statements))


def is_idle(statement: ast.stmt) -> bool:
    """Whether it is `pass`, `continue`, a docstring or a `print`."""
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant) or root_name(statement.value) == "print"
    return isinstance(statement, ast.Pass | ast.Continue)


def is_constant(statement: ast.AST) -> bool:
    """Whether it is a docstring or `...`."""
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def is_placeholder(statement: ast.stmt) -> bool:
    """Whether it only stands in for a body: a constant, `pass`, or "not implemented"."""
    if isinstance(statement, ast.Raise):
        return last_name(statement.exc or statement) == "NotImplementedError"
    return is_constant(statement) or isinstance(statement, ast.Pass)


def swallows_failures(statement: ast.Try) -> bool:
    """Whether a failed `assert` in its body is caught, by a handler that checks nothing."""
    for handler in statement.handlers:
        kinds = getattr(handler.type, "elts", [handler.type] if handler.type else [])
        if not kinds or set(map(last_name, kinds)) & _CATCH_ALL:
            return not any(map(is_check, handler.body))
    return False


def _is_checking_call(call: ast.Call, helpers: Collection[str], unconditional: bool) -> bool:
    name, root = last_name(call), root_name(call)
    if name.startswith("assert") or (name in helpers and root in (name, "self")):
        return True
    if name in _PYTEST_CHECKS:
        return root in (name, "pytest", "self")
    return name == "exit" and root in (name, "sys") and not unconditional
