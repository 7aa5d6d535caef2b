"""Whether Python tests can be judged sealed, as far as their task's text can tell.

The rest of the decision is a run of the reference, which `BaseScorer.judging` makes. Nothing here
looks at an answer.
"""

import ast
import builtins
import itertools
import re
import sys
from collections.abc import Collection, Iterator
from dataclasses import replace

from ..task import Task, imports_of
from . import syntax
from .python_suite import PythonSuite

# Tests that use these may pass with a sealed reference, and yet fail another honest answer or let
# a wrong one through. Each use is known by modules, by fixtures, and by attributes.
_USES = {
    "mock": ("mock freezegun responses requests_mock", "monkeypatch mocker", "mock MonkeyPatch"),
    "seed a random generator": ("", "", "seed manual_seed setstate set_state"),
    "inspect the answer": ("inspect dis gc weakref tracemalloc importlib", "", ""),
    "watch warnings, logs or descriptors": (
        "",
        "caplog capfd capfdbinary capsysbinary recwarn",
        "assertLogs assertNoLogs assertWarns assertWarnsRegex catch_warnings deprecated_call warns",
    ),
    "use threads, processes or signals": (
        "asyncio concurrent multiprocessing signal socket subprocess threading",
        "",
        "",
    ),
    "use files or the environment": (
        "tempfile",
        "tmp_path tmp_path_factory tmpdir",
        "environ chdir stdin",
    ),
}
_MODULES, _FIXTURES, _ATTRIBUTES = (
    {word: use for use, words in _USES.items() for word in words[column].split()}
    for column in range(3)
)
# Without a reference to try, the tests may import only these, whose values are plain data.
_PLAIN_MODULES = """__future__ bisect cmath collections contextlib copy dataclasses datetime decimal
    fractions functools hashlib heapq io itertools json math numbers numpy operator pytest random re
    statistics string sys textwrap time timeit typing unicodedata unittest base64 zlib"""
# Other libraries have objects, such as data frames, that cannot cross to a sealed judge.
_SEALABLE_LIBRARIES = {*sys.stdlib_module_names, "numpy", "np", "pytest"}
_PLAIN_DUNDERS = ("__init__", "__name__", "__doc__", "__dict__", "__len__", "__iter__", "__next__")
_OF_SYS = ("stdout", "stderr", "__stdout__", "__stderr__", "maxsize", "float_info", "getsizeof")
_BUILTINS = frozenset(vars(builtins))
_LITERALS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict)


def why_shared(task: Task) -> str:
    """What in a task's text needs the answer in the tests' own process; empty if nothing does."""
    suite = task.suite
    if not isinstance(suite, PythonSuite):
        return ""
    if suite.project:
        return "a project's tests share a process with its code"
    if "task_func" in suite.provided and task.preamble and suite.runner == "unittest":
        return "BigCodeBench's tests are written for one process"
    files = [name for name in suite.files if name != "conftest.py"]
    if any(not task.reference or name.removesuffix(".py") in task.prompt for name in files):
        return "the answer may need the task's files"
    tree = syntax.parse(suite.source)
    nodes = list(ast.walk(tree))
    module = suite.module
    needs = itertools.chain(_known_uses(nodes, module), _needs(tree, nodes, task, module))
    if need := next(needs, None):
        return f"its tests {need}"
    doubts = itertools.chain(_doubts(nodes, task, module), _common_variables(nodes, task, module))
    if not task.reference and (doubt := next(doubts, None)):
        return f"it has no reference to try, and its tests {doubt}"
    return ""


def can_seal_without_prompt(task: Task, imports: Collection[str]) -> bool:
    """For a task of which only the tests and the `imports` are known, as in a request.

    What its other fields would tell is read from the tests.
    """
    suite = task.suite
    tree = syntax.parse(suite.code)
    from_answer = syntax.read_names(tree) - syntax.all_bound_names(tree.body)
    is_unittest = isinstance(suite, PythonSuite) and suite.runner == "unittest"
    is_bigcodebench = is_unittest and "task_func" in from_answer
    libraries = {name.partition(".")[0] for name in imports}
    if is_bigcodebench or libraries - _SEALABLE_LIBRARIES:
        return False
    provided = (*suite.provided, *from_answer.intersection(_renamed_functions(tree)))
    return not why_shared(replace(task, prompt="", suite=replace(suite, provided=provided)))


def helpers_of(task: Task) -> str:
    """Code beyond the preamble that a sealed task's tests use in place of the answer's.

    That is what the prompt gives, and what the tests count on the reference to import.
    """
    parts = [task.stub] if task.stub not in task.preamble and syntax.top_level(task.stub) else []
    asked = {re.split(r"\W", name)[0] for name in task.suite.provided}
    for node in syntax.top_level(task.reference) if asked else ():
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            text = ast.get_source_segment(task.reference, node) or ""
            is_given = text in task.prompt and text not in task.stub + task.preamble
            if is_given and node.name not in asked:
                parts.append(ast.unparse(node))
        elif isinstance(node, syntax.Import):
            names = syntax.bound_names(node)
            used = (re.search(rf"\b{name}\b", task.suite.code) for name in names - {"*"} - asked)
            if any(used) and getattr(node, "module", "") != "__future__":
                parts.append(ast.unparse(node))
    return "\n".join(parts)


def _renamed_functions(tree: ast.Module) -> Iterator[str]:
    """What the tests call by another name: `f` in `candidate = f`, or in HumanEval's `check(f)`."""
    nodes = list(syntax.walk(tree))
    calls = [node for node in nodes if isinstance(node, ast.Call)]
    called = {getattr(call.func, "id", None) for call in calls}
    functions = (node for node in nodes if isinstance(node, ast.FunctionDef))
    parameters = {function.name: syntax.parameters_of(function) for function in functions}
    bindings = [
        (getattr(node.targets[0], "id", ""), node.value)
        for node in nodes
        if isinstance(node, ast.Assign)
    ]
    for call in calls:
        bindings += zip(parameters.get(getattr(call.func, "id", ""), ()), call.args, strict=False)
    for name, value in bindings:
        if name in called and isinstance(value, ast.Name):
            yield value.id


def _imported(node: ast.AST) -> list[str]:
    """The dotted names that a statement imports."""
    if isinstance(node, ast.ImportFrom):
        return [f"{node.module}.{alias.name}" for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def _known_uses(nodes: list[ast.AST], solution_module: str) -> Iterator[str]:
    """Those of `_USES` that show in the tests."""
    for node in nodes:
        words = []
        if isinstance(node, ast.Attribute):
            words.append((node.attr, _ATTRIBUTES))
        elif isinstance(node, ast.arg):
            words.append((node.arg, _FIXTURES))
        for module, *inside in (name.split(".") for name in _imported(node)):
            if module != solution_module:
                words += [(module, _MODULES), *((name, _ATTRIBUTES) for name in inside)]
        yield from (f"{table[word]} (`{word}`)" for word, table in words if word in table)


def _needs(tree: ast.Module, nodes: list[ast.AST], task: Task, module: str) -> Iterator[str]:
    """Other ways in which tests reach into the answer's process."""
    modules = syntax.all_bound_names(node for node in nodes if isinstance(node, ast.Import))
    for node in nodes:
        if isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            if ast.unparse(node).partition(".")[0] in modules and node.attr not in _OF_SYS:
                yield f"replace `{ast.unparse(node)}`"
        elif _called(node) in ("globals", "open") and _called(node) not in task.suite.provided:
            yield f"call `{_called(node)}`"
        elif isinstance(node, ast.AsyncFunctionDef):
            yield "have coroutines"
    for node in tree.body if not module else ():
        name = node.name if isinstance(node, ast.ClassDef) else "Test"
        if not name.startswith("Test") and re.search(rf"\b{name}\b", task.prompt):
            yield f"define `{name}`, which the answer may use"


def _doubts(nodes: list[ast.AST], task: Task, module: str) -> Iterator[str]:
    """What may well work when sealed, but only a run of a reference could show it."""
    plain = {*_PLAIN_MODULES.split(), module}
    asks_for_class = "class" in task.prompt.lower() or not task.prompt
    own = {node.name for node in nodes if isinstance(node, ast.ClassDef)}
    instances = {
        target.id
        for node in nodes
        if isinstance(node, ast.Assign) and _called(node.value)[:1].isupper()
        for target in node.targets
        if isinstance(target, ast.Name)
    }
    for name in _libraries_left_to_answer(nodes, task):
        yield f"may get objects of `{name}`"
    for node in nodes:
        for name in _imported(node):
            if name.partition(".")[0] not in plain:
                yield f"import `{name}`"
        if isinstance(node, ast.Attribute):
            is_dunder = node.attr.startswith("__") and node.attr not in (*_PLAIN_DUNDERS, *_OF_SYS)
            is_of_sys = getattr(node.value, "id", "") == "sys" and node.attr not in _OF_SYS
            if is_dunder or is_of_sys:
                yield f"use `{node.attr}`"
        elif isinstance(node, ast.ClassDef):
            for base in (base.id for base in node.bases if isinstance(base, ast.Name)):
                if base not in own | _BUILTINS | {"TestCase"}:
                    yield f"derive a class from `{base}`"
        elif isinstance(node, ast.Call) and _called(node) in ("exec", "eval", "id", "setattr"):
            if _called(node) in ("exec", "eval") and len(node.args) > 1:
                continue  # it has a namespace of its own
            yield f"call `{_called(node)}`"
        elif operands := _compared(node):
            yield from _doubtful_comparison(node, operands, instances if asks_for_class else None)


def _libraries_left_to_answer(nodes: list[ast.AST], task: Task) -> list[str]:
    """Libraries that the prompt's code imports, or that the tests use unimported: `pd.Series`."""
    imported = {name.partition(".")[0] for name in imports_of(f"{task.preamble}\n{task.stub}")}
    bound = syntax.all_bound_names(node for node in nodes if isinstance(node, ast.Name))
    bound.update(getattr(node, field, "") for node in nodes for field in ("name", "asname", "arg"))
    owners = {getattr(node.value, "id", "") for node in nodes if isinstance(node, ast.Attribute)}
    own = {name.partition(".")[0] for name in (*bound, *task.suite.provided) if name}
    unimported = filter(str.islower, owners - own - _BUILTINS)
    return sorted({*imported, *unimported} - _SEALABLE_LIBRARIES)


def _common_variables(nodes: list[ast.AST], task: Task, module: str) -> Iterator[str]:
    """Globals that tests and answer may both use. The judge would have only a copy."""
    names = [node for node in nodes if isinstance(node, ast.Name)]
    assigned = {node.id for node in names if isinstance(node.ctx, ast.Store)}
    known = {*_BUILTINS, *assigned, *task.suite.provided, *re.findall(r"\w+", task.preamble)}
    for node in nodes:
        # Definitions, imports and parameters; then functions and objects, which get handles.
        known.update(getattr(node, field, "") for field in ("name", "asname", "arg"))
        known.add(_called(node))
        if isinstance(node, ast.Attribute):
            known.add(getattr(node.value, "id", ""))
    for node in names:
        if node.id not in known and node.id.islower():
            yield f"read the answer's `{node.id}`"
    for name in sorted(assigned) if not module else ():
        if len(name) > 1 and name.isupper() and re.search(rf"\b{name}\b", task.prompt):
            yield f"set `{name}`, which the answer may use"


def _compared(node: ast.AST) -> list[ast.expr]:
    """The operands of a comparison, whether it is an operator or one of unittest's methods."""
    if isinstance(node, ast.Compare):
        return [node.left, *node.comparators]
    is_method = re.fullmatch(r"assert(Not)?Equal|assertIs(Not)?", _called(node))
    return node.args[:2] if isinstance(node, ast.Call) and is_method else []


def _doubtful_comparison(
    node: ast.AST, operands: list[ast.expr], instances: set[str] | None
) -> Iterator[str]:
    """`instances` names the variables that hold the answer's objects; None if there are none."""
    operators = getattr(node, "ops", ())
    if any(isinstance(operator, ast.In | ast.NotIn) for operator in operators):
        return
    constants = [operand.value for operand in operands if isinstance(operand, ast.Constant)]
    has_builtin = any(getattr(operand, "id", "") in _BUILTINS for operand in operands)
    by_identity = _called(node).startswith("assertIs") or any(
        isinstance(operator, ast.Is | ast.IsNot) for operator in operators
    )
    if by_identity and not constants and not has_builtin:
        yield "compare identities"
    if any(_called(operand) == "type" for operand in operands) and not has_builtin:
        yield "compare classes"
    has_instance = instances is not None and any(
        _called(operand)[:1].isupper() or getattr(operand, "id", "") in instances
        for operand in operands
    )
    has_literal = any(isinstance(operand, _LITERALS) for operand in operands)
    if has_instance and has_literal and None not in constants:
        yield "compare an object with plain data"


def _called(node: ast.AST) -> str:
    """The name of the function or `self`'s method that a node calls; empty for any other node."""
    if not isinstance(node, ast.Call):
        return ""
    if isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", "") == "self":
        return node.func.attr
    return getattr(node.func, "id", "")
