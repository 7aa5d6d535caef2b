"""Keeps what hidden tests do to the state that they share with visible ones, and little else.

After `assert cache.get("a") == 1` is cut out, `cache.get("a")` must still run, or a later test
would see another cache. Such effects are replayed in silence, without the expected values. A call
of a helper that both acts and checks is kept whole. Tests that share nothing leave no trace.
"""

import ast
import builtins
import re
from collections.abc import Collection, Iterator, Sequence

from ...common.python_source import parse_module
from ...sandbox.guest.printing import REPLAY_PREFIX
from . import syntax
from .syntax import Function

_ANSWER = "<answer>"  # stands for what the answer keeps between calls
_COMPARING = ("assert", "isclose", "allclose", "array_equal", "approx", "abs", "round", "print")
_MUTATORS = {"append", "add", "pop", "update", "extend", "remove", "insert", "setdefault", "clear"}
_MEMO = re.compile(r"memo|cache|^_?dp$", re.IGNORECASE)  # state that changes no result
_READ_ONLY = {"items", "keys", "values", "get", "copy", "index", "count"}
_READING_BUILTINS = {"len", "zip", "enumerate", "sorted", "sum", "min", "max", "list", "set"}


def replay_effects(
    tree: ast.Module,
    tests: Sequence[Function],
    kept: Collection[Function],
    answer_names: Collection[str],
    reference: str,
) -> None:
    """Make each of `kept` begin with the effects that it needs of the tests cut out before it.

    `tests` are all the tests of `tree`, in the order in which they run. `reference` may show
    that a right answer remembers its calls, where the tests alone would not.
    """
    last = max((index for index, test in enumerate(tests) if test in kept), default=0)
    if all(test in kept for test in tests[:last]):
        return
    state = _State(tree, tests, answer_names, _has_state(reference))
    needed: set[str] = set()
    follower = tests[last]
    helpers: list[ast.FunctionDef] = []
    calls: dict[Function, list[ast.stmt]] = {}
    for number, test in reversed(list(enumerate(tests[: last + 1], 1))):
        if test in kept:
            needed |= state.mentions(test) & state.shared
            needed -= state.overwritten_by(test)
            follower = test
        elif effects := state.effects_of(test, needed):
            helper = _silent_function(f"{REPLAY_PREFIX}{number}", effects, test)
            parameters = syntax.parameters_of(helper)
            can_call = set(parameters) <= set(syntax.parameters_of(follower))
            if can_call and "parametrize" not in syntax.decorators_of(follower):
                helpers.append(helper)
                call = parse_module(f"{helper.name}({', '.join(parameters)})").body
                calls.setdefault(follower, []).extend(call)
    for test, statements in calls.items():
        test.body[:0] = reversed(statements)
    every_test = set(tests)
    holders = (not every_test.isdisjoint([item, *getattr(item, "body", ())]) for item in tree.body)
    first_test = next(index for index, holds_one in enumerate(holders) if holds_one)
    tree.body[first_test:first_test] = reversed(helpers)


def _has_state(code: str) -> bool:
    """Whether a function of this code changes a global, so that one call bears on the next."""
    if (tree := syntax.try_parse(code)) is None:
        return False
    definitions = [item for item in tree.body if isinstance(item, syntax.Definition)]
    changed: set[str] = set()
    for definition in definitions:
        written = set()
        for node in syntax.walk(definition):
            if isinstance(node, ast.Global):
                changed.update(node.names)
            elif syntax.last_name(node) in _MUTATORS or (
                isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store)
            ):
                written.add(syntax.root_name(node))
        changed |= written & syntax.read_names(definition)
    variables = syntax.all_bound_names(
        item for item in tree.body if not isinstance(item, syntax.Import)
    )
    return any(not _MEMO.search(name) for name in changed & variables)


def _silent_function(name: str, effects: list[ast.stmt], test: Function) -> ast.FunctionDef:
    """A function that has these effects of a test, and hides any error, which could quote it."""
    silenced = parse_module("try: pass\nexcept BaseException: pass").body[0]
    assert isinstance(silenced, ast.Try)
    silenced.body = effects
    declarations = [item for item in test.body if isinstance(item, ast.Global)]
    used = set().union(*map(syntax.read_names, effects))
    parameters = [item for item in syntax.parameters_of(test) if item in used]
    return syntax.function_of(name, [*declarations, silenced], parameters)


class _State:
    """What outlives one test. An attribute of a test class is written `.name`."""

    def __init__(
        self,
        tree: ast.Module,
        tests: Sequence[Function],
        answer_names: Collection[str],
        answer_has_state: bool,
    ) -> None:
        statements = list(syntax.statements_in(tree))
        assignments = [item for item in statements if isinstance(item, ast.Assign)]
        test_set = set(tests)
        self._owners = {"self", "cls"} | {
            item.name for item in tree.body if isinstance(item, ast.ClassDef)
        }
        self._helpers = {
            item.name: item
            for item in statements
            if isinstance(item, syntax.Definition)
            and item not in test_set
            and test_set.isdisjoint(item.body)
        }
        self._checking = syntax.checking_helpers(tree)
        imports = [item for item in statements if isinstance(item, syntax.Import)]
        self._modules = {"open"}.union(*map(syntax.bound_names, imports)) - set(answer_names)

        self._answer = self._find_answer_names(tree, assignments, answer_names)
        self._answer_has_state = answer_has_state or self._tests_imply_state(tests)
        self._reach: dict[str, set[str]] = {}
        self.shared = self._find_shared(tree, assignments)
        self._mutable = self._find_mutable(tree, assignments)
        # After `b = a`, `b = Box(a)` or `b.add(a)`, what changes one may change the other.
        self._linked = {name: {name} for name in self._mutable}
        for statement in statements if len(self.shared) > 1 else ():
            if isinstance(statement, ast.Assign | ast.Expr):
                names = self.mentions(statement) & self._mutable
                targets = self._targets(statement) & self.shared
                if names or targets & self._mutable:
                    self._link(names | targets)

    def mentions(self, node: ast.AST) -> set[str]:
        """The names that running the node may touch, also through helpers."""
        direct = syntax.read_names(node) | self._attributes(node)
        names = set(direct)
        for name in direct:
            helper = self._helpers.get(name.removeprefix("."))
            if helper and helper is not node:
                if name not in self._reach:
                    self._reach[name] = set()  # ends a recursion
                    self._reach[name] = self.mentions(helper)
                names |= self._reach[name]
        if self._answer_has_state and not names.isdisjoint(self._answer):
            names.add(_ANSWER)
        if isinstance(node, Function):
            names.update(syntax.parameters_of(node))  # fixtures
        return names

    def overwritten_by(self, test: Function) -> set[str]:
        """Shared names that the test binds before it reads them."""
        through_helpers = (self._reach.get(name, ()) for name in syntax.read_names(test))
        live = syntax.live_names(test.body).union(*through_helpers)
        return syntax.declared_global(test) - live

    def effects_of(self, test: Function, needed: set[str]) -> list[ast.stmt]:
        """The part of a hidden test on which `needed` depends. Adds what that part needs."""
        if test.decorator_list or isinstance(test, ast.AsyncFunctionDef):
            return []
        own = syntax.all_bound_names(test.body) - syntax.declared_global(test)
        outer_needs = needed & own  # the test's own variables only share these names
        needed -= own
        aliases: set[str] = set()  # its own variables that may lead to what is needed
        for statement in test.body:
            names = self.mentions(statement) | self._targets(statement)
            if names & aliases or self._linked_to(names, needed):
                aliases |= names & own
        effects: list[ast.stmt] = []
        for statement in reversed(test.body):
            names = self.mentions(statement)
            watched = self._linked_to(names, needed) | needed & own | aliases
            binds = self._targets(statement) & needed
            if not (binds or watched & names or self._acts_outside(statement)):
                continue
            reduced = self._without_checks(statement, watched)
            if isinstance(statement, ast.Assign):
                needed -= syntax.bound_names(statement)
            for item in reduced:
                needed |= self.mentions(item) & (self.shared | own)
            effects[:0] = reduced
        needed -= own
        needed |= outer_needs
        return effects

    def _link(self, names: set[str]) -> None:
        groups = [self._linked.setdefault(name, {name}) for name in names]
        largest = max(groups, key=len)
        for group in groups:
            if group is not largest:
                largest |= group
                self._linked.update(dict.fromkeys(group, largest))

    def _linked_to(self, names: set[str], needed: set[str]) -> set[str]:
        """Those of the names whose object may be, or lead to, one that is needed."""
        groups = ((name, self._linked.get(name, set())) for name in names)
        return {name for name, group in groups if not group.isdisjoint(needed)}

    def _without_checks(self, statement: ast.AST, watched: set[str]) -> list[ast.stmt]:
        if isinstance(statement, ast.Raise | ast.Global):
            return []
        if isinstance(statement, ast.Assert):
            return list(self._acting_calls(statement.test, watched))
        if isinstance(statement, ast.Expr) and syntax.is_check(statement, self._checking):
            return list(self._acting_calls(statement.value, watched))
        if isinstance(statement, ast.If) and isinstance(statement.body[0], ast.Raise):
            return [*self._acting_calls(statement.test, watched), *statement.orelse]
        if not isinstance(statement, syntax.Definition):
            for block in syntax.BLOCKS:
                if items := getattr(statement, block, None):
                    parts = [part for item in items for part in self._without_checks(item, watched)]
                    setattr(statement, block, parts or [ast.Pass()])
        return [statement]  # pyright: ignore[reportReturnType]  # or a handler, within a `try`

    def _acting_calls(self, node: ast.AST, watched: set[str]) -> Iterator[ast.stmt]:
        """The outermost calls in an expression that may change what is watched."""
        if isinstance(node, ast.Call):
            name = syntax.last_name(node)
            handed_over = {item.id for item in node.args if isinstance(item, ast.Name)}
            acts_itself = watched & (self.mentions(node.func) | handed_over)
            compares = name.startswith(_COMPARING) or (name in self._checking and not acts_itself)
        else:
            compares = not isinstance(node, syntax.Comprehension | ast.NamedExpr)
        if compares:
            for child in syntax.children(node):
                yield from self._acting_calls(child, watched)
        elif isinstance(node, ast.NamedExpr) or watched & self.mentions(node):
            yield ast.Expr(node)  # pyright: ignore[reportArgumentType]

    def _acts_outside(self, statement: ast.stmt) -> bool:
        """Set-up such as `random.seed(1)`, `os.environ[...] = ...` or writing a file."""
        if isinstance(statement, ast.With):
            subjects = [item.context_expr for item in statement.items]
        elif isinstance(statement, ast.Assign):
            subjects = [item for item in statement.targets if not isinstance(item, ast.Name)]
        else:
            subjects = [statement.value] if isinstance(statement, ast.Expr) else []
        return (
            any(syntax.root_name(subject) in self._modules for subject in subjects)
            and not syntax.is_check(statement, self._checking)
            and syntax.read_names(statement).isdisjoint(self._answer)
        )

    def _attributes(self, node: ast.AST) -> set[str]:
        return {
            f".{item.attr}"
            for item in syntax.walk(node)
            if isinstance(item, ast.Attribute) and getattr(item.value, "id", "") in self._owners
        }

    def _targets(self, statement: ast.stmt) -> set[str]:
        targets = getattr(statement, "targets", ())
        return syntax.bound_names(statement).union(*map(self._attributes, targets))

    def _find_answer_names(
        self, tree: ast.Module, assignments: list[ast.Assign], given: Collection[str]
    ) -> set[str]:
        defined = syntax.declared_global(tree).union(*map(syntax.bound_names, tree.body))
        names = syntax.read_names(tree) - defined - set(dir(builtins)) | set(given)
        for assignment in assignments:  # such as `candidate = Solution().solve`
            is_alias = isinstance(assignment.value, ast.Name | ast.Attribute)
            if is_alias and syntax.root_name(assignment.value) in names:
                names |= syntax.bound_names(assignment)
        return names

    def _tests_imply_state(self, tests: Sequence[Function]) -> bool:
        """A result thrown away, a call without arguments, or one call with two expected results."""
        expected: dict[str, str] = {}
        for statement in (item for test in tests for item in test.body):
            subject = getattr(statement, "test", None) or getattr(statement, "value", None)
            call = subject.left if isinstance(subject, ast.Compare) else subject
            if not isinstance(call, ast.Call) or syntax.root_name(call) not in self._answer:
                continue
            if syntax.last_name(call)[:1].isupper() or len(syntax.read_names(call)) > 1:
                continue  # it makes an object, or works on one
            if isinstance(call.func, ast.Attribute) and not isinstance(call.func.value, ast.Name):
                continue
            if isinstance(statement, ast.Expr) or not (call.args or call.keywords):
                return True
            if isinstance(subject, ast.Compare) and isinstance(subject.ops[0], ast.Eq | ast.Is):
                result = ast.unparse(subject.comparators[0])
                if expected.setdefault(ast.unparse(call), result) != result:
                    return True
        return False

    def _find_shared(self, tree: ast.Module, assignments: list[ast.Assign]) -> set[str]:
        names = {_ANSWER} | syntax.declared_global(tree)
        for item in tree.body:
            if isinstance(item, ast.ClassDef):
                fields = (field for field in item.body if not isinstance(field, Function))
                names |= {f".{name}" for field in fields for name in syntax.bound_names(field)}
            elif isinstance(item, Function):
                marks = " ".join(map(ast.unparse, item.decorator_list))
                if "scope=" in marks and "scope='function'" not in marks:
                    names.add(item.name)
            elif not isinstance(item, syntax.Import):
                names |= syntax.bound_names(item)
        for target in (target for item in assignments for target in item.targets):
            if syntax.root_name(target) != "self":
                names |= self._attributes(target)
        return names

    def _find_mutable(self, tree: ast.Module, assignments: list[ast.Assign]) -> set[str]:
        """Shared names whose object may change. A table that is only looked into cannot."""
        handled = self._handled_names(tree)
        fixed: dict[str, bool] = {}
        for assignment in assignments:
            value = assignment.value
            is_table = not any(isinstance(item, ast.Call | ast.Name) for item in syntax.walk(value))
            for name in self._targets(assignment):
                is_fixed = syntax.is_immutable(value) or name in self._answer
                is_fixed = is_fixed or (is_table and name not in handled and name[0] != ".")
                fixed[name] = fixed.get(name, True) and is_fixed
        changed_by_helpers = set().union(*map(syntax.declared_global, self._helpers.values()))
        return {name for name in self.shared if not fixed.get(name)} | changed_by_helpers

    def _handled_names(self, tree: ast.Module) -> set[str]:
        """Names that are passed on, written into or asked to change."""
        handled: list[ast.AST] = []
        for node in syntax.walk(tree):
            if isinstance(node, ast.Call) and syntax.last_name(node) not in _READING_BUILTINS:
                handled += [*node.args, *(keyword.value for keyword in node.keywords)]
                handled += [node.func] if syntax.last_name(node) not in _READ_ONLY else []
            elif isinstance(node, ast.Subscript) and not isinstance(node.ctx, ast.Load):
                handled.append(node)
            elif isinstance(node, ast.Assign | ast.AugAssign):
                handled.append(node.value if isinstance(node, ast.Assign) else node.target)
        return set(map(syntax.root_name, handled))
