"""Sets a project up in the run's folder, and reports on its tests."""

import base64
import builtins
import importlib
import os
import sys
import tokenize
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import Any

from .. import loading
from ..channel import Channel
from ..failures import SOLUTION_FILE, Sources, Tampering, TestSource
from ..guards import Framework
from ..instrument import HOOKS, Hooks, compile_project_tests, compile_tests
from ..session import SharedSession
from ..wildcards import Wildcards
from .splice import splice


@dataclass(frozen=True)
class Case:
    """One call of a test. A test has one for each set of its parameters, and needs all to pass."""

    test: str
    file: str
    id: str


def name_of(file: str, *names: str) -> str:
    """A test's name, from its file and its classes' and its own: `tests.test_a.Case.test_x`."""
    return ".".join([file.removesuffix(".py").replace("/", "."), *names])


class ProjectSources(Sources):
    """Quotes the answer and the tests, but no other line of the project: one may be held out."""

    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self.root = os.path.join(os.getcwd(), "")
        self._file = self.root + job["project"]["file"]
        self.answer_lines: dict[int, int] = {}

    def place(self, file: str, line: int) -> tuple[str, int]:
        """The answer's lines are known by their numbers in the answer."""
        if file == self._file and line in self.answer_lines:
            return SOLUTION_FILE, self.answer_lines[line]
        return file, line

    def is_solutions(self, code: CodeType) -> bool:
        """Whether the answer wrote this code."""
        return self.place(code.co_filename, code.co_firstlineno)[0] == SOLUTION_FILE

    def is_projects(self, code: CodeType) -> bool:
        """Whether this is the project's own code, or its tests'."""
        return code.co_filename.startswith(self.root) and not self.is_solutions(code)


class ProjectSession(SharedSession):
    """What the runners need of a run in a project."""

    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self.project: dict[str, Any] = self.job["project"]
        self._sources = self.sources = ProjectSources(self.job)
        self._remaining: Counter[str] = Counter()
        self._errors: dict[str, BaseException] = {}
        self._install()

    def prepare(self) -> None:
        """Write the answer into its module, and have the tests guarded as they are imported."""
        with tokenize.open(self.project["file"]) as file:
            spliced = splice(file.read(), self.project["line"], self.job["code"])
        with open(file.name, "w", encoding=file.encoding, errors="backslashreplace") as changed:
            changed.write(spliced.source)
        self._sources.answer_lines = spliced.answer_lines
        wildcards = Wildcards(self.job["source"], is_given=self._sources.is_projects)
        setattr(builtins, HOOKS, Hooks(wildcards))
        self._instrument_tests()
        if self.job["runner"] == "pytest":
            importlib.import_module("pytest")  # so that it is among what the guard watches
        self._framework = Framework(self._sources.is_solutions)

    def load(self) -> ModuleType:
        """Tests that are not the project's own: they see all the names of the function's module."""
        sys.stdout = sys.stderr = loading.Sink()
        names = vars(importlib.import_module(self.project["module"]))
        module = loading.new_module("test_solution")
        vars(module).update({name: names[name] for name in names if not name.startswith("__")})
        exec(compile_tests(self.job["source"], names), vars(module))
        return module

    def files_to_run(self) -> list[str]:
        """The files to collect tests from. An empty list leaves the search to the framework."""
        return list(dict.fromkeys(self.project["tests"].values()))

    def pytest_options(self) -> list[str]:
        """The project's own."""
        return self.project["options"]

    def choose(self, cases: Iterable[Case]) -> set[Case]:
        """Those of the collected cases that are to run."""
        left_out = set(self.project["left_out"])
        chosen = [case for case in cases if self.wanted(case.test) and case.id not in left_out]
        self._remaining.update(case.test for case in chosen)
        return set(chosen)

    def begin(self, case: Case) -> None:
        """Called before a case's set-up."""

    def finish(self, case: Case, error: BaseException | None, test: object = None) -> None:
        """Report a test after its last case; under `fail_fast`, after one that failed."""
        if error is not None:
            self._errors.setdefault(case.test, error)
        self._remaining[case.test] -= 1
        is_hopeless = error is not None and self.job["fail_fast"]
        if is_hopeless or not self._remaining[case.test]:
            self.report(case.test, self._errors.pop(case.test, None), test)
        if not self._remaining.total():  # the framework's summary would only take time
            self.close()

    def fail_to_collect(self, where: str, error: BaseException) -> None:
        """Report that a file or a class could not be imported or set up."""
        self.abort(error)

    def _install(self) -> None:
        """Write the files, and make them the only ones that the project's names import."""
        for path, packed in self.project["files"].items():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "wb") as file:
                file.write(_unpack(packed))
        roots = [os.path.abspath(root) for root in self.project["roots"]]
        sys.path[:0] = roots
        os.environ["PYTHONPATH"] = os.pathsep.join(roots)
        packages = tuple(f"{name}." for name in self.project["packages"])
        for name in [name for name in sys.modules if f"{name}.".startswith(packages)]:
            del sys.modules[name]

    def _instrument_tests(self) -> None:
        """Test files are compiled from the job, whatever an answer has written in their place."""
        root, files = self._sources.root, self.project["files"]
        tests = {root + path: files[path] for path in self.project["test_files"]}
        plain = SourceFileLoader.get_code

        def get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
            path = loader.path
            if path in tests:
                source = decode_source(_unpack(tests[path]))
                self.sources.test_sources[path] = TestSource(source)
                return compile_project_tests(source, path, number=len(self.sources.test_sources))
            if path.startswith(root) and path.endswith("/conftest.py"):
                raise Tampering("a conftest.py was planted")
            return plain(loader, name)

        SourceFileLoader.get_code = get_code  # pyright: ignore


def _unpack(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))
