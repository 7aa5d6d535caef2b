"""Writes answers that do no work: a stub that gives one constant, and a copy of shown values."""

import ast
import builtins
import re
from collections.abc import Sequence

from ..tasks.task import Task
from .code_blocks import try_parse
from .examples import Example, SuiteExamples

_PURE_BUILTINS = frozenset(
    {"bool", "bytes", "complex", "dict", "float", "frozenset", "int", "list", "set", "str", "tuple"}
)
_MAX_CONSTANT_CODE = 20_000  # characters; longer code is not examined
_PROBE_MARK = "The reference returns: "
_PROBED = re.compile(rf"^RuntimeError: {_PROBE_MARK}(.*);$", re.MULTILINE)
_TELLING = """
def _telling(function):
    def tell(*arguments, **named):
        value = function(*arguments, **named)
        large = hasattr(type(value), "__len__") and len(value) > 2000
        raise RuntimeError("" if large else {mark!r} + repr(value) + ";")
    return tell
"""
_PROBE = """
_reference = dict(globals())
exec({reference!r}, _reference)
globals().update(_reference)
for _name in {names!r}:
    globals()[_name] = _telling(_reference[_name])
"""
_LOOKUP = """
from math import inf, nan
def _answer(*arguments, **named):
    given = [*arguments, *named.values()]
    for known, result in _TABLE:
        try:
            if eval(known) == given:
                return eval(result)
        except Exception:
            pass
    return {default}
"""


class StubWriter:
    """Writes code with the names that one task's tests look for."""

    def __init__(self, task: Task, examples: SuiteExamples) -> None:
        self._task, self._examples = task, examples
        imported = re.findall(r"\w+", " ".join(examples.imports))
        self._known_names = {*vars(builtins), "inf", "nan", *imported}

    def can_give(self, constant: str) -> bool:
        """Whether an expected value can be made outside the test that holds it."""
        if self._task.suite.runner == "program":
            return True
        tree = try_parse(constant)
        return bool(constant) and tree is not None and _names(tree) <= self._known_names

    def stub(self, constant: str) -> str:
        """An answer that returns or prints `constant`, whatever it is given."""
        return self._answer((), constant)

    def copy(self, shown: Sequence[Example]) -> str:
        """An answer that looks up the shown inputs, and otherwise gives the first shown value.

        Empty when no shown example has a value to copy.
        """
        usable = [example for example in shown if self.can_give(example.constant)]
        return self._answer(usable, usable[0].constant) if usable else ""

    def probe(self) -> str:
        """An answer that fails each test with what the reference returns; see `probed_value`.

        Empty when there is no reference, or no function to ask.
        """
        names = [name for name in self._examples.solution_names if not self._is_class(name)]
        if not (names and self._task.reference):
            return ""
        telling = _TELLING.format(mark=_PROBE_MARK)
        if self._task.suite.project:  # where an answer must be a definition
            return f"{telling}@_telling\n{self._task.reference}"
        return telling + _PROBE.format(reference=self._task.reference, names=names)

    def _answer(self, table: Sequence[Example], default: str) -> str:
        suite = self._task.suite
        if suite.runner == "program" and not suite.function:
            outputs = {tuple(example.arguments[0].split()): example.constant for example in table}
            lookup = f"{outputs!r}.get(tuple(open(0).read().split()), {default!r})"
            return f"print({lookup if table else repr(default)}, end='')"
        rows = [(f"[{', '.join(example.arguments)}]", example.constant) for example in table]
        if suite.runner == "program":
            rows = [(_from_json(given), _from_json(result)) for given, result in rows]
            default, names = _from_json(default), [suite.function]
        else:
            names = self._examples.solution_names
        parts = [
            *self._imports_for(" ".join([default, *(given + result for given, result in rows)])),
            f"_TABLE = {rows!r}",
            _LOOKUP.format(default=default),
            *map(self._definition, dict.fromkeys([*names, *self._supporting_names()])),
        ]
        return "\n".join(parts)

    def _imports_for(self, values: str) -> list[str]:
        """The tests' imports that these values may need."""
        used = set(re.findall(r"[A-Za-z_]\w*", values))
        return [line for line in self._examples.imports if used & {*re.findall(r"\w+", line)}]

    def _supporting_names(self) -> list[str]:
        """What else of the reference the tests name, such as the class of a tree's nodes."""
        defined = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE).findall
        given = {*defined(self._task.preamble), *defined(self._task.suite.source)}
        return [
            name
            for name in defined(self._task.reference)
            if name not in given and re.search(rf"\b{name}\b", self._task.suite.source)
        ]

    def _is_class(self, name: str) -> bool:
        code = f"{self._task.reference}\n{self._task.prompt}"
        declared = re.search(rf"\b(class|def) +{re.escape(name)} *[(:]", code)
        return declared[1] == "class" if declared else name[:1].isupper()

    def _definition(self, name: str) -> str:
        if not self._is_class(name):
            return f"def {name}(*arguments, **named):\n    return _answer(*arguments, **named)"
        reference = self._task.reference
        called = {example.function for test in self._examples.by_test.values() for example in test}
        called.update(re.findall(r"^[ \t]+def +([^\W_]\w*)", reference, re.MULTILINE))
        methods = [f"    {method} = staticmethod(_answer)" for method in sorted(called - {name})]
        return "\n".join([f"class {name}:", "    def __init__(*_, **__): pass", *methods])


def probed_value(failure: str) -> str:
    """The source of the value that the probe put into a failure; empty if it is not there whole."""
    found = _PROBED.search(failure)
    return found[1] if found else ""


def is_constant_answer(code: str) -> bool:
    """Whether the code plainly does nothing but return or print constants."""
    tree = try_parse(code) if len(code) <= _MAX_CONSTANT_CODE else None
    statements = tree.body if tree else []
    # An answer of imports alone may be taking the function from a library.
    only_imports = all(isinstance(node, ast.Import | ast.ImportFrom) for node in statements)
    return not only_imports and _is_idle(statements, set())


def _is_idle(body: Sequence[ast.stmt], constants: set[str]) -> bool:
    """Whether a block depends on no input. `constants` are the variables known to hold one."""
    for statement in body:
        match statement:
            case ast.FunctionDef(decorator_list=[], args=arguments):
                parameters = {node.arg for node in ast.walk(arguments) if isinstance(node, ast.arg)}
                idle = _is_idle(statement.body, constants - parameters)
            case ast.ClassDef(bases=[] | [ast.Name(id="object")], decorator_list=[]):
                idle = _is_idle(statement.body, set(constants))
            case ast.Return(value=value):
                return value is None or _is_fixed(value, constants)
            case ast.Assign(targets=[ast.Name(id=name)], value=value):
                idle = _is_fixed(value, constants)
                constants.add(name)
            case ast.Expr(value=value):
                idle = _is_fixed(value, constants | {"print"})
            case _:
                idle = isinstance(statement, ast.Pass | ast.Import | ast.ImportFrom)
        if not idle:
            return False
    return True


def _is_fixed(value: ast.expr, constants: set[str]) -> bool:
    has_code = any(isinstance(node, ast.Lambda | ast.Attribute) for node in ast.walk(value))
    return not has_code and _names(value) <= _PURE_BUILTINS | constants


def _names(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _from_json(text: str) -> str:
    """Python source that gives the value of this JSON."""
    return f"__import__('json').loads({text!r})"
