"""Turns an exception into a reason and a short account: the failing statement, and the frames."""

import ast
import contextlib
import errno
import functools
import os
import re
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any, NoReturn

__tracebackhide__ = True  # or pytest would read this file for each failure
SOLUTION_FILE = "solution.py"
TEST_FILE = "tests.py"
_MAX_MESSAGE = 2000
_MAX_FRAMES = 6
_CONTINUED = ("(", "[", "{", ",", "\\")
_TEMPORARY = re.compile(r"<scratch>/(?:tmp\w{8}|pytest-of-\w+/pytest-\d+)|\btmp[a-z0-9_]{8}\b")
_LIBRARY = re.compile(
    f"(?:{re.escape(sys.prefix)}|{re.escape(sys.base_prefix)})/lib/python[\\d.]+/(?:site-packages/)?"
)
ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+| id='\d+'|(?<=<)0x[0-9a-f]+")


class Tampering(BaseException):
    """The solution tried to forge a pass. Not an Exception, which `assertRaises` might swallow."""


def raise_from_afar(error: BaseException, places: Any) -> NoReturn:
    """Raise an exception of a sealed answer's. `_places` reads its frames there from this one."""
    raise error


def places_in_solution(error: BaseException) -> list[tuple[int, str]]:
    """The lines and functions of the solution that an exception passed through."""
    return [(line, function) for file, line, function in _places(error) if file == SOLUTION_FILE]


def _places(error: BaseException) -> list[tuple[str, int, str]]:
    """An exception's frames, outermost first, without repeats."""
    places = []
    trace = error.__traceback__
    while trace:
        code = trace.tb_frame.f_code
        if code is raise_from_afar.__code__:
            with contextlib.suppress(TypeError, ValueError):  # the answer may have sent anything
                afar = trace.tb_frame.f_locals["places"]
                places += [(SOLUTION_FILE, int(line), str(name)[:200]) for line, name in afar]
        else:
            places.append((code.co_filename, trace.tb_lineno or 1, code.co_name))
        trace = trace.tb_next
    return list(dict.fromkeys(places))


class Sources:
    """A job's solution and tests, from which the account of a failure quotes."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.solution: str = job["preamble"] + job["code"]
        self.tests: str = job["source"]
        self.test_sources = {TEST_FILE: TestSource(self.tests)}
        self._scratch = os.environ["HOME"]
        self.preamble_lines: int = job["preamble"].count("\n")

    def compile_solution(self) -> CodeType:
        """The preamble and the code as one module. The code may open with `from __future__`."""
        if not self.preamble_lines or "__future__" not in self.solution:
            return compile(self.solution, SOLUTION_FILE, "exec", dont_inherit=True)
        tree = ast.parse(self.solution, SOLUTION_FILE)
        given = [node for node in tree.body if node.lineno <= self.preamble_lines]
        futures = [*_leading_futures(given), *_leading_futures(tree.body[len(given) :])]
        tree.body = [*futures, *(node for node in tree.body if node not in futures)]
        return compile(tree, SOLUTION_FILE, "exec", dont_inherit=True)

    def describe(self, error: BaseException) -> dict[str, str]:
        """The fields of a failure, as the host takes them."""
        lines = self._frames(error)
        if isinstance(error, SyntaxError) and error.filename == SOLUTION_FILE:
            lines.append(self._solution_line(error.lineno or 1, "<module>"))
            text = str(error.msg)
        else:
            text = _text(error, self._scratch)
        lines.append(f"{type(error).__name__}: {text}" if text else type(error).__name__)
        module = error.name or "" if isinstance(error, ModuleNotFoundError) else ""
        return {"reason": _reason(error), "message": "\n".join(lines), "module": str(module)}

    def place(self, file: str, line: int) -> tuple[str, int]:
        """The file and the line by which a frame is known."""
        return file, line

    def _frames(self, error: BaseException) -> list[str]:
        """A line for the outermost frame, and for each of the innermost few that are quoted."""
        frames = ((*self.place(file, line), function) for file, line, function in _places(error))
        places = [frame for frame in frames if frame[0] in (SOLUTION_FILE, *self.test_sources)]
        return [
            self._solution_line(line, function)
            if file == SOLUTION_FILE
            else f"In the test: {self.test_sources[file].statement(line)}"
            for file, line, function in places[:1] + places[1:][1 - _MAX_FRAMES :]
        ]

    def _solution_line(self, number: int, function: str) -> str:
        text = "".join(self.solution.split("\n")[number - 1 : number]).strip()[:200]
        if number <= self.preamble_lines:
            return f"In the task's own code: {text}"
        return f"Line {number - self.preamble_lines}, in {function}: {text}"


class TestSource:
    """The text of a file of tests."""

    def __init__(self, text: str) -> None:
        self._text = text

    def statement(self, number: int) -> str:
        """The whole statement, where it spans several lines."""
        lines = self._text.split("\n")
        first = last = number
        line, before = lines[number - 1].strip(), lines[number - 2].rstrip()
        is_continued = line.endswith(_CONTINUED) or before.endswith(_CONTINUED)
        if is_continued or line.count("(") != line.count(")"):
            around = ((start, end) for start, end in self._spans if start <= number <= end)
            first, last = next(around, (first, last))
        return " ".join(line.strip() for line in lines[first - 1 : last])[:600]

    @functools.cached_property
    def _spans(self) -> list[tuple[int, int]]:
        simple = (ast.Assert, ast.Assign, ast.Expr, ast.Return)
        nodes = [node for node in statements(ast.parse(self._text)) if isinstance(node, simple)]
        return [(node.lineno, node.end_lineno or node.lineno) for node in nodes]


def _leading_futures(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The `from __future__` imports that stand where Python allows them in a file."""
    for index, node in enumerate(body):
        is_docstring = index == 0 and isinstance(node, ast.Expr)
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            yield node
        elif not is_docstring:
            return


def statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, without the expressions, which are most of a tree."""
    for field in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, field, ()):
            yield child
            yield from statements(child)


def _text(error: BaseException, scratch: str) -> str:
    """The message, without the paths and addresses that differ between machines and runs."""
    try:
        text = str(error)[:_MAX_MESSAGE]
    except BaseException:
        return "(the message cannot be printed)"
    if scratch.endswith("/judge"):  # outside namespaces, a sealed answer's folder is beside it
        text = text.replace(scratch.removesuffix("judge") + "answer", scratch)
    text = text.replace(f"{scratch}/run/", "").replace(f"{scratch}/run", ".")
    text = _TEMPORARY.sub("<temp>", text.replace(f"{scratch}/", "<scratch>/"))
    return ADDRESS.sub("", _LIBRARY.sub("<library>/", text))


def _reason(error: BaseException) -> str:
    """The one word for a failure, by which failures are counted."""
    if isinstance(error, Tampering):
        return "tampering"
    if isinstance(error, AssertionError) or type(error).__name__ == "Failed":
        return "wrong_answer"
    if isinstance(error, SyntaxError) and error.filename == SOLUTION_FILE:
        return "syntax_error"
    if isinstance(error, ModuleNotFoundError):
        return "missing_library"
    if isinstance(error, MemoryError):
        return "memory"
    if isinstance(error, SystemExit):
        return "exited"
    if isinstance(error, OSError):
        limits = {
            errno.ENOSPC: "disk",
            errno.EFBIG: "disk",
            errno.EAGAIN: "processes",
            errno.ENOMEM: "memory",
        }
        return limits.get(error.errno, "error") if isinstance(error.errno, int) else "error"
    return "error"
