"""The session of a shared run: loads the answer and its tests, with the guards between them."""

import contextlib
import importlib
import os
import re
import sys
from types import CodeType, FrameType, ModuleType
from typing import Any

from .. import loading
from ..channel import Channel
from ..failures import SOLUTION_FILE, TEST_FILE, Sources
from ..instrument import HOOKS
from ..printing import TOP_LEVEL, PrintedHere
from ..session import Session
from ..wildcards import Wildcards
from .auditing import Auditor
from .hooks import GuardedHooks
from .liberties import Liberties
from .names import JoinedNames, ModuleNames
from .origins import Origins
from .privacy import Privacy
from .rewriting import Rewriter

_WORD = re.compile(r"\w+")
_GLOBAL_STATEMENT = re.compile(r"\bglobal +\w+ *(?:[,;#]|$)", re.MULTILINE)
_PATCHES_MAIN = re.compile(r"""['"]__main__\.\w""")


class SharedSession(Session):
    """Runs the solution in the tests' own process, behind the guards."""

    def __init__(self, channel: Channel, sources: Sources | None = None) -> None:
        super().__init__(channel, sources)
        self.words = set(_WORD.findall(self.job["source"]))
        self.liberties = Liberties(channel)
        self.origins = Origins(lambda *line: self.sources.place(*line)[0] == SOLUTION_FILE)
        self.origins.given_files.update(map(os.path.abspath, self.job["files"]))
        self.privacy = Privacy(self.origins, self.liberties)
        self._wildcards = wildcards = Wildcards(self.is_asked_for, self.is_given, self.origins)
        self.auditor = Auditor(self.origins, self.liberties, wildcards)
        libraries = {name.partition(".")[0] for name in self.job["imports"]}
        self.hooks = GuardedHooks(self.origins, self.liberties, wildcards, libraries)
        self._rewriter = Rewriter(self.hooks.assertions)
        self.printed = PrintedHere(channel, self._prints_for_answer)
        self._answer: dict[str, Any] = {}
        self._tests: dict[str, Any] = {}

    def load(self) -> ModuleType:
        """Run the solution in a module of its own, and then the tests' top level in another."""
        job = self.job
        is_joined = not job["module"]
        given, solution = self._compile_apart()
        self._rewriter.follows_calls = is_joined and bool(_GLOBAL_STATEMENT.search(job["code"]))
        tests = self.compile_tests(self.sources.tests, TEST_FILE)
        loading.silence()
        home = loading.solution_module(job["module"], self.sources.solution)
        self._answer = vars(home)
        kind = JoinedNames if is_joined else ModuleNames
        names = kind(job, self.words, self.origins, self.liberties)
        exec(given, self._answer)
        names.answer, names.given = self._answer, dict(self._answer)
        self._import_libraries()
        self.arm(self.words.union(_WORD.findall(job["preamble"])))
        self.printed.begin(TOP_LEVEL)
        exec(solution, self._answer)
        self.printed.end()
        self.hooks.identity.verify()

        # Joined modules have one name, so that `patch(__name__ + ".x")` and loggers work.
        module = loading.new_module(home.__name__ if is_joined else "test_solution")
        self._tests = vars(module)
        if isinstance(names, JoinedNames):
            names.join(self._tests, [given, solution], self.privacy)
            if _PATCHES_MAIN.search(self.sources.tests):
                sys.modules["__main__"] = module
        self.hooks.names = names
        self.run_tests(tests, module, twin=home if is_joined else None)
        names.synchronise()
        self.printed.mute_replays(self._tests)
        return module

    def compile_tests(self, source: str, file: str) -> CodeType:
        """Compile a file of tests, and count its code as the tests' from here on."""
        self.origins.tests[file] = source
        return self._rewriter.compile(source, file)

    def arm(self, words: set[str]) -> None:
        """Raise the guards, before any of the answer runs. `words` name what the tests rely on."""
        self.origins.watch_mocks()
        relied_on = words | {self.job["runner"], *self.job["imports"]}
        self.hooks.identity.watch(relied_on, set(_WORD.findall(self.job["code"])))
        self.privacy.enforce()
        self.auditor.listen()

    def run_tests(self, code: CodeType, module: ModuleType, twin: ModuleType | None = None) -> None:
        """Run the top level of a file of tests, in a module that the answer cannot look into."""
        vars(module)[HOOKS] = self.hooks
        self.privacy.veil(module, twin)
        exec(code, vars(module))

    def objection(self, name: str, error: BaseException | None) -> BaseException | None:
        """A test that the framework calls a success must also have reached its assertions."""
        self.hooks.end_test()
        return self.hooks.assertions.objection(name) if error is None else error

    def is_asked_for(self, cls: type) -> bool:
        """Whether the tests take this class from the answer by its name."""
        name = cls.__name__
        if name not in self.words or self._answer.get(name) is not cls:
            return False
        if name in self._tests or not self.job["module"]:
            return self._tests.get(name) is cls
        # They may reach it as `solution.Name`, or import it inside a test.
        mention = rf"{self.job['module']}(\.| import .*\b){name}\b"
        return re.search(mention, self.sources.tests) is not None

    def is_given(self, code: CodeType) -> bool:
        """Whether the task gives this code, so that it is trusted as a library's is."""
        return self.origins.owner_of_code(code) == "tests"

    def _prints_for_answer(self, frame: FrameType | None) -> bool:
        """Whether the answer is nearer than the tests. The task's own code serves either."""
        if self._wildcards.is_probing:  # it is a guard that calls the answer, with made-up values
            return False
        while frame is not None:
            code, line = frame.f_code, frame.f_lineno
            is_given = code.co_filename == SOLUTION_FILE and line <= self.sources.preamble_lines
            if not is_given and (owner := self.origins.owner_of_code(code, line)):
                return owner == "answer"
            frame = frame.f_back
        return False

    def _compile_apart(self) -> tuple[CodeType, CodeType]:
        """The task's own code and the answer, so that it is known what the first one defines.

        An answer that cannot stand alone is compiled with that code before it, which runs twice.
        """
        preamble, code = self.job["preamble"], self.job["code"]
        given = compile("", SOLUTION_FILE, "exec")
        with contextlib.suppress(SyntaxError):
            given = compile(preamble, SOLUTION_FILE, "exec")
            if "__future__" not in self.sources.solution:
                return given, compile("\n" * preamble.count("\n") + code, SOLUTION_FILE, "exec")
        return given, self.sources.compile_solution()

    def _import_libraries(self) -> None:
        """Import what the tests will, so that the answer cannot get there first."""
        for name in self.job["imports"]:
            if name not in sys.modules and self.words.issuperset(name.split(".")):
                with contextlib.suppress(Exception):  # the tests will report it
                    importlib.import_module(name)
