"""The session of a sealed run: the tests' module, with handles in place of the solution.

A name that the tests use and do not define comes from the prompt's own code if that has it, and
else from the answer. A builtin's name comes from the answer only if the task asks for it.
"""

import ast
import builtins
import contextlib
import hashlib
import re
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NoReturn

from .. import loading
from ..channel import Channel
from ..failures import SOLUTION_FILE
from ..instrument import HOOKS, Hooks, compile_tests
from ..printing import TOP_LEVEL, PrintedApart
from ..session import Session
from . import raising
from .judge import Judge
from .policy import Policy

_WORD = re.compile(r"\w+")
_TOP_LEVEL_IMPORT = re.compile(r"^(?:from [\w.]+ )?import [\w., *]+$", re.MULTILINE)
_GLOBAL = re.compile(r"^ +global (.+)$", re.MULTILINE)
_BUILTINS = frozenset(vars(builtins))


class SealedSession(Session):
    """Runs the tests in this process, and the solution at the other end of a link."""

    def __init__(self, channel: Channel, link: int, pipe: int) -> None:
        """`pipe` brings what the answer prints, if the job asks for that."""
        super().__init__(channel)
        self._policy = Policy(self.job["handles"])
        self._judge = Judge(link, self._policy, self._end_with)
        self._judge.tests_expect_stop = "StopIteration" in self.sources.tests
        self._asked = loading.asked_names(self.job)
        self.printed = printed = PrintedApart(channel)
        if printed.is_wanted:
            printed.pipe, self._judge.link.meanwhile = pipe, printed.listen
        self._judge.link.receive()  # until it says so, a dead answer is our fault and no verdict

    def load(self) -> ModuleType:
        """Have the answer run the solution, and run the tests' top level."""
        job = self.job
        loading.silence()
        helpers, used = self._run_helpers()
        self.printed.begin(TOP_LEVEL)
        self._start_solution(helpers)
        try:
            tests = compile_tests(self.sources.tests)
        finally:  # the solution's own error comes first
            defined, public = self._solution_names()
        self.printed.end()
        used |= set(loading.names_in(tests))
        tested = {name.partition(".")[0] for name in job["names"]}
        theirs = (defined & used) - tested - helpers.keys() - self._never_the_answers()
        for name in theirs - self._asked:
            if library := loading.module_used_as(name, self.sources.tests):
                helpers[name] = library
        missing = sorted(name for name in theirs - helpers.keys() if not name.startswith("__"))
        fetched = self._judge.fetch(missing)
        helpers.update(fetched)
        if job["module"]:
            module = loading.new_module("test_solution")
            starred = public | (helpers.keys() - fetched.keys())
            self._stand_in(helpers, defined, starred & (used - tested), vars(module))
        else:
            module = sys.modules[helpers["__name__"]]
        vars(module)[HOOKS] = Hooks()
        exec(tests, vars(module))
        self.printed.mute_replays(vars(module))
        return module

    def objection(self, name: str, error: BaseException | None) -> BaseException | None:
        """A test that passed has not, if it misused an object on the way."""
        objection, self._judge.objection = self._judge.objection, None
        return objection if error is None else error

    def close(self) -> NoReturn:
        """Report where the reference gave objects, if this run was to find that out."""
        if self._policy.is_recording:
            self.channel.send("handles", names=sorted(self._policy.recorded))
        super().close()

    def _end_with(self, error: BaseException) -> NoReturn:
        self.abort(error)
        self.close()

    def _run_helpers(self) -> tuple[dict[str, Any], set[str]]:
        """The namespace of the prompt's code, less the answer's part, and the names it uses."""
        namespace = vars(loading.solution_module(self.job["module"], source=None))
        used: set[str] = set()
        left_to_answer = set(self._asked)
        for source, file in ((self.job["preamble"], SOLUTION_FILE), (self.job["helpers"], "given")):
            if source:
                tree = _parse_unfinished(source)
                left_to_answer.update(_unwritten(tree))
                code = compile(tree, file, "exec", dont_inherit=True)
                used.update(loading.names_in(code))
                exec(code, namespace)
        for name in left_to_answer:
            namespace.pop(name, None)
        return namespace, used

    def _never_the_answers(self) -> set[str]:
        """Builtins, and the tests' shared state, which a failed test may have left unset."""
        declared = " ".join(_GLOBAL.findall(self.sources.tests))
        return {*_BUILTINS, *_WORD.findall(declared)} - self._asked

    def _start_solution(self, helpers: dict[str, Any]) -> None:
        job, tests = self.job, self.sources.tests
        classes = {
            name: value
            for name, value in helpers.items()
            if isinstance(value, type) and not raising.is_library(value)
        }
        self._judge.share_classes(classes)
        seed = job["seed"]
        if "random" in tests:  # or the answer could draw the tests' numbers for itself
            seed = int.from_bytes(hashlib.sha256(f"{seed} {tests}".encode()).digest()[:4], "big")
        imports = () if job["module"] else _imports_mentioned(tests, job["code"])
        keywords = {name: job[name] for name in ("preamble", "code", "module", "show_output")}
        keywords.update(seed=seed, given=tuple(classes), imports=tuple(imports))
        self._judge.send_request("load", 0, (), keywords)

    def _solution_names(self) -> tuple[set[str], set[str]]:
        reply = self._judge.await_reply()
        if type(reply) is not tuple or tuple(map(type, reply)) != (str, str):
            self._judge.broken(ValueError("its names are malformed"))
        return set(reply[0].split()), set(reply[1].split())

    def _stand_in(
        self, module: dict[str, Any], defined: set[str], starred: set[str], tests: dict[str, Any]
    ) -> None:
        """Make `module` serve the tests' imports of the solution."""

        def look_up(name: str) -> Any:
            if name == "__all__":  # `import *` must not replace what the tests already have
                names = (name for name in starred if name in module and name[0] != "_")
                return sorted(name for name in names if name in self._asked or name not in tests)
            if name in defined and name[:2] != "__":
                return self._judge.fetch([name])[name]
            raise AttributeError(f"module {module['__name__']!r} has no attribute {name!r}")

        module["__getattr__"] = look_up


def _imports_mentioned(tests: str, code: str) -> Iterator[str]:
    """Those of the tests' top-level imports that the code may be counting on."""
    if "import " in tests:
        words = {"*", *_WORD.findall(code)} - {"as"}
        for statement in _TOP_LEVEL_IMPORT.findall(tests):
            if words.intersection(re.split(r"[ ,.]", statement.rpartition("import ")[2])):
                yield statement


def _parse_unfinished(source: str) -> ast.Module:
    """A prompt's code may stop at the line that opens a function."""
    with contextlib.suppress(SyntaxError):
        return ast.parse(source, SOLUTION_FILE)
    last_line = source.rstrip().rpartition("\n")[2]
    indent = last_line[: len(last_line) - len(last_line.lstrip())]
    return ast.parse(f"{source}\n{indent}    pass\n", SOLUTION_FILE)


def _unwritten(tree: ast.Module) -> Iterator[str]:
    """The functions that the prompt only declares, and the classes with such a method."""
    for node in tree.body:
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
            functions = node.body if isinstance(node, ast.ClassDef) else [node]
            if any(map(_is_declaration, functions)):
                yield node.name


def _is_declaration(node: ast.stmt) -> bool:
    return isinstance(node, ast.FunctionDef) and all(
        isinstance(line, ast.Pass)
        or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        or (isinstance(line, ast.Raise) and "NotImplemented" in ast.unparse(line))
        for line in node.body
    )
