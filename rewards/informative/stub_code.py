"""Writes answers that do no work: a stub that gives one constant, and a copy of shown values."""

import ast
import builtins
import re
from collections.abc import Collection, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from ...common.python_source import parse_expression
from ...sandbox.suite import ProgramSuite
from ...tasks.analysis.examples.pairs import RAISE, IOPair
from ...tasks.analysis.examples.reading import SuiteExamples
from ...tasks.analysis.syntax import try_parse
from ...tasks.task import Task
from .constants import passed_by_outputs
from .lookups import names_in

_PROBED = re.compile(r"^(?:RuntimeError: )?Probed (blank|value|call): (.*);$", re.MULTILINE)
_TELLING = """
def _blank(value):
    kind = type(value)
    if kind is tuple and len(value) < 10:
        return "(" + "".join(_blank(item) + ", " for item in value) + ")"
    if value is None:
        return "None"
    if kind.__name__ == "ndarray":
        return "__import__('numpy').array([])"
    if kind.__name__.startswith("Axes"):
        return "__import__('matplotlib.pyplot').pyplot.gca()"
    if kind.__module__ == "builtins":
        return repr(kind()) if kind in (bool, int, str, list) else kind.__name__ + "()"
    return "__import__(%r, fromlist='_').%s()" % (kind.__module__, kind.__name__)
def _short(value):
    is_large = isinstance(value, (str, bytes, list, tuple, set, dict)) and len(value) > 2000
    return "<too large>" if is_large else repr(value)
def _telling(function, name):
    def tell(*arguments, **named):
        call = [name, *map(_short, [*arguments, *named.values()])]
        value = function(*arguments, **named)
        told = (_blank(value), _short(value).replace("\\n", " "), call)
        raise RuntimeError("Probed blank: %s;\\nProbed value: %s;\\nProbed call: %r;" % told)
    return tell
"""
_PROBE = """
_reference = dict(globals())
exec({reference!r}, _reference)
globals().update(_reference)
for _name in {names!r}:
    globals()[_name] = _telling(_reference[_name], _name)
"""
_LOOKUP = f"""
from math import inf, nan
def {RAISE}(kind, *message):
    kind = kind[0] if isinstance(kind, tuple) else kind
    raise kind.__new__(kind, *message)
def _is_row(row, given):
    try:
        return row == repr(given) or repr(eval(row)) == repr(given) or bool(eval(row) == given)
    except Exception:
        return False
def _answer(name, arguments, named):
    own_first = sorted(_TABLE, key=lambda entry: entry[0] != name)
    for _, row, result in own_first:
        if _is_row(row, [*arguments, *named.values()]):
            return eval(result)
    return eval(_OWN_FALLBACKS.get(name, _FALLBACK))
"""


class Probed(NamedTuple):
    """What the reference returned to a test's first call, as source. Any part may be empty."""

    value: str = ""
    blank: str = ""  # an empty value of the same type, such as `[]`
    example: IOPair | None = None  # the call, with that value


class StubWriter:
    """Writes code with the names that one task's tests look for."""

    nothing = "None"  # the constant of a stub that does nothing
    has_loose_checks = True  # a test may pass with a value that no test expects

    def __init__(self, task: Task, examples: SuiteExamples) -> None:
        self._task, self._examples = task, examples
        given_imports = re.findall(r"^(?:import|from) .*", task.preamble, re.MULTILINE)
        imported = re.findall(r"\w+", " ".join([*examples.imports, *given_imports]))
        self._known_names = {*vars(builtins), "inf", "nan", RAISE, *imported}

    def can_give(self, constant: str) -> bool:
        """Whether an expected value can be made outside the test that holds it."""
        tree = try_parse(constant)
        return bool(constant) and tree is not None and names_in(tree) <= self._known_names

    def answer(
        self,
        fallback: str,
        table: Sequence[IOPair] = (),
        own_fallbacks: Mapping[str, str] = MappingProxyType({}),
    ) -> str:
        """An answer that looks its input up in `table`, or else gives the constant `fallback`.

        `own_fallbacks` has other constants for some functions or methods, by their names. One
        function may use another's rows, since several often compute the same.
        """
        rows = [(item.function, f"[{', '.join(item.arguments)}]", item.constant) for item in table]
        return self._lookup(self._names_to_define(), rows, fallback, own_fallbacks)

    def passed_without_a_run(self, shown: Collection[str]) -> dict[str, list[str]] | None:
        """The tests that each constant passes, if that can be told without running it."""
        return None

    def without_classes(self) -> str:
        """A stub in which classes give None too. Empty if the tests ask for no class."""
        definitions = [_function(name) for name in self._names_to_define() if self._is_class(name)]
        return "\n".join([self.answer(self.nothing), *definitions]) if definitions else ""

    def probe(self) -> str:
        """An answer that fails each test with what the reference returns; see `probed`.

        Empty when there is no reference, or no function to ask.
        """
        names = [name for name in self._examples.solution_names if not self._is_class(name)]
        if not (names and self._task.reference):
            return ""
        if self._task.suite.project:  # where an answer must be a definition
            return f"{_TELLING}@lambda own: _telling(own, own.__name__)\n{self._task.reference}"
        return _TELLING + _PROBE.format(reference=self._task.reference, names=names)

    def probed(self, failure: str) -> Probed:
        """What the probe put into a test's failure, as far as a stub can give it."""
        told = dict(_PROBED.findall(failure))
        value, blank = (told.get(part, "") for part in ("value", "blank"))
        result = Probed(
            value if self.can_give(value) else "", blank if self.can_give(blank) else ""
        )
        if not result.value:
            return result
        try:
            function, *arguments = map(
                str, ast.literal_eval(parse_expression(told.get("call", "")))
            )
        except (SyntaxError, ValueError, TypeError):  # the failure's message was cut short
            return result
        example = IOPair(function, tuple(arguments), value, constant=value, exact=False)
        return result._replace(example=example)

    def _lookup(
        self,
        names: Sequence[str],
        rows: list[tuple[str, str, str]],
        fallback: str,
        own_fallbacks: Mapping[str, str],
    ) -> str:
        values = [
            f"_TABLE = {rows!r}",
            f"_FALLBACK = {fallback!r}",
            f"_OWN_FALLBACKS = {dict(own_fallbacks)!r}",
        ]
        definitions = map(self._definition, dict.fromkeys(names))
        return "\n".join([*self._imports_for(" ".join(values)), *values, _LOOKUP, *definitions])

    def _imports_for(self, values: str) -> list[str]:
        """The tests' imports that these values may need."""
        used = set(re.findall(r"[A-Za-z_]\w*", values)) - {"from", "import", "as"}
        return [line for line in self._examples.imports if used & {*re.findall(r"\w+", line)}]

    def _names_to_define(self) -> list[str]:
        """Those under test, and what else of the reference the tests name, such as `TreeNode`."""
        tests = self._task.suite.code
        defined = re.compile(r"^(?:def|class) +(\w+)", re.MULTILINE).findall
        given = {*defined(self._task.preamble), *defined(tests)}
        own = (name for name in defined(self._task.reference) if name not in given)
        supporting = (name for name in own if re.search(rf"\b{name}\b", tests))
        return [*self._examples.solution_names, *supporting]

    def _is_class(self, name: str) -> bool:
        code = f"{self._task.reference}\n{self._task.prompt}"
        declared = re.search(rf"\b(class|def) +{re.escape(name)} *[(:]", code)
        return declared[1] == "class" if declared else name[:1].isupper()

    def _definition(self, name: str) -> str:
        if not self._is_class(name):
            return _function(name)
        reference = self._task.reference
        called = {example.function for test in self._examples.by_test.values() for example in test}
        called.update(re.findall(r"^[ \t]+def +([^\W_]\w*)", reference, re.MULTILINE))
        lines = [f"class {name}:", "    def __init__(*_, **__): pass"]
        for method in sorted(filter(str.isidentifier, called - {name})):
            lines += ["    @staticmethod", f"    {_function(method)}"]
        return "\n".join(lines)


class ProgramStubWriter(StubWriter):
    """Writes programs, and functions whose constants are JSON."""

    has_loose_checks = False

    def __init__(self, task: Task, examples: SuiteExamples, suite: ProgramSuite) -> None:
        super().__init__(task, examples)
        self._suite = suite
        self.nothing = "null" if suite.function else ""

    def can_give(self, constant: str) -> bool:
        """Any output can be given."""
        return True

    def answer(
        self,
        fallback: str,
        table: Sequence[IOPair] = (),
        own_fallbacks: Mapping[str, str] = MappingProxyType({}),
    ) -> str:
        """A function or a program that looks its input up in `table`, or else gives `fallback`."""
        if function := self._suite.function:
            rows = [
                (function, _from_json(f"[{', '.join(item.arguments)}]"), _from_json(item.constant))
                for item in table
            ]
            return self._lookup([function], rows, _from_json(fallback), own_fallbacks)
        outputs = {tuple(example.arguments[0].split()): example.constant for example in table}
        lookup = f"{outputs!r}.get(tuple(open(0).read().split()), {fallback!r})"
        return f"print({lookup if table else repr(fallback)}, end='')"

    def passed_without_a_run(self, shown: Collection[str]) -> dict[str, list[str]] | None:
        """The host compares the outputs, unless a checker does."""
        return None if self._suite.checker else passed_by_outputs(self._suite, shown)

    def without_classes(self) -> str:
        """Cases ask for no class."""
        return ""


def stub_writer(task: Task, examples: SuiteExamples) -> StubWriter:
    """The writer for the task's kind of suite."""
    if isinstance(task.suite, ProgramSuite):
        return ProgramStubWriter(task, examples, task.suite)
    return StubWriter(task, examples)


def _function(name: str) -> str:
    return f"def {name}(*arguments, **named): return _answer({name!r}, arguments, named)"


def _from_json(text: str) -> str:
    """Python source that gives the value of this JSON."""
    return f"__import__('json').loads({text!r})"
