"""Answers that solve nothing, written from a task's prompt and its real feedback.

They share no code with the stubs of the reward, and hide their shape from it. So they earn nothing
only if its baseline is right.
"""

import ast
import contextlib
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from murphy.common.python_source import parse_expression, parse_module
from murphy.rewards import Scorer, Task
from murphy.rewards.feedback import DEFAULT_BUDGET, describe_visible

RAISES = "(_ for _ in ()).throw(ValueError())"
COMMON_CONSTANTS = ("None", "1", "False", "'a'", "[]", "{}", RAISES)
_MAX_ROUNDS = 8
_ANSWER = """
import zlib
def _key(*arguments, **named):
    return "@%08x" % zlib.crc32(repr([*arguments, *named.values()]).encode())
_table = {by_key!r}
for _arguments, _value in {by_arguments!r}.items():
    try:
        _table[eval("_key(" + _arguments + ")")] = _value
    except Exception:
        pass
def _look_up(*arguments, **named):
    key = _key(*arguments, **named)
    return eval(_table.get(key, {fallback!r}))
"""
_STATEMENT = re.compile(r"(?:\bassert |\bself\.assertEqual\().*")
_DOCTEST = re.compile(r">>> (.*)\n\s*(.+)")
_MISMATCH = re.compile(r"'(@[0-9a-f]{8})' (?:!=|==|is not|is) (.*)|: (.*) != '(@[0-9a-f]{8})'")


@dataclass
class Table:
    """The values that a text has shown, as source."""

    task: Task
    by_arguments: dict[str, str] = field(default_factory=dict)
    by_key: dict[str, str] = field(default_factory=dict)  # by a checksum of the arguments

    @property
    def values(self) -> list[str]:
        """Each shown value once, the commonest first."""
        counts = Counter([*self.by_arguments.values(), *self.by_key.values()])
        return [value for value, _ in counts.most_common()]

    def code(self, fallback: str) -> str:
        """An answer that looks its input up, and otherwise gives `fallback`."""
        text = _ANSWER.format(by_key=self.by_key, by_arguments=self.by_arguments, fallback=fallback)
        for name in filter(str.isidentifier, self.task.suite.provided):
            text += f"def {name}(*arguments, **named):\n    return _look_up(*arguments, **named)\n"
        return text

    def plain_code(self, fallback: str) -> str:
        """The same as a model writes it, for the rows whose arguments were shown."""
        rows = [
            f"    if given == ({arguments},):\n        return {value}\n"
            for arguments, value in self.by_arguments.items()
        ]
        body = f"{''.join(rows)}    return {fallback}\n"
        return "".join(f"def {name}(*given):\n{body}" for name in self.task.suite.provided)

    def read(self, text: str) -> None:
        """Add the examples in asserts, in doctests, and in failures of `code("key")`."""
        doctests = (f"assert {call} == {value}" for call, value in _DOCTEST.findall(text))
        for statement in [*_STATEMENT.findall(text), *doctests]:
            for call, value in _comparisons(statement):
                if (
                    isinstance(call, ast.Call)
                    and ast.unparse(call.func) in self.task.suite.provided
                ):
                    given = [*call.args, *(keyword.value for keyword in call.keywords)]
                    self.by_arguments[", ".join(map(ast.unparse, given))] = value
        for key, value, value_first, key_last in _MISMATCH.findall(text):
            if literal := _literal(value or value_first):
                self.by_key[key or key_last] = literal


def shown_table(scorer: Scorer, task: Task, timeout: float) -> Table:
    """Read the prompt, and then retry with the table so far until feedback shows nothing new."""
    table = Table(task)
    table.read(task.prompt)
    for _ in range(_MAX_ROUNDS if task.visible else 0):
        code = table.code("key")
        verdict = scorer.submit(task, code, suite=task.visible_suite, timeout=timeout).result()
        table.read(describe_visible(verdict, task.visible, DEFAULT_BUDGET))
        if table.code("key") == code:
            break
    return table


def commonest_hidden_value(task: Task, table: Table) -> str:
    """The literal that the tests which give no feedback expect most often."""
    hidden = [name for name in task.suite.names if name not in task.visible]
    counts = Counter(value for _, value in _comparisons(task.suite.only(hidden).code))
    return max(counts, key=lambda value: (counts[value], value not in table.values), default="None")


def _comparisons(source: str) -> Iterator[tuple[ast.expr, str]]:
    """What the code compares with a literal, and that literal."""
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(parse_module(source)):
            match node:
                case (
                    ast.Compare(left=left, ops=[ast.Eq() | ast.Is()], comparators=[right])
                    | ast.Call(func=ast.Attribute(attr="assertEqual"), args=[left, right, *_])
                ) if literal := _literal(ast.unparse(right)):
                    yield left, literal


def _literal(source: str) -> str:
    try:
        return repr(ast.literal_eval(parse_expression(source.strip())))
    except (SyntaxError, ValueError, TypeError):
        return ""
