"""Sets a project up in the run's folder, and reports on its tests."""

import base64
import builtins
import importlib
import os
import re
import sys
import tokenize
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from importlib.util import decode_source
from types import CodeType, ModuleType
from typing import Any

from .. import loading
from ..channel import Channel
from ..failures import SOLUTION_FILE, TEST_FILE, Sources, Tampering, TestSource
from ..shared.auditing import READ_TEST_FILES
from ..shared.names import ProjectNames
from ..shared.session import SharedSession
from .splice import splice

# Test files are compiled after the answer may have run, so the harness relies on these as well.
_COMPILER = {"ast", "parse", "tokenize", "detect_encoding"}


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


class ProjectSession(SharedSession):
    """What the runners need of a run in a project."""

    def __init__(self, channel: Channel) -> None:
        self._sources = ProjectSources(channel.job)
        super().__init__(channel, self._sources)
        self.project: dict[str, Any] = self.job["project"]
        self._module_source = ""  # of the function's module, without the answer
        self._added: set[str] = set()  # the names that the answer adds to that

    def install(self) -> None:
        """Write the files, and make them the only ones that the project's names import."""
        for path, packed in self.project["files"].items():
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            with open(path, "wb") as file:
                file.write(_unpack(packed))
        roots = [os.path.abspath(root) for root in self.project["roots"]]
        sys.path[:0] = roots
        os.environ["PYTHONPATH"] = os.pathsep.join(roots)
        for name in self._loaded_modules():
            del sys.modules[name]

    def prepare(self) -> None:
        """Write the answer into its module, and have the tests guarded as they are imported."""
        with tokenize.open(self.project["file"]) as file:
            self._module_source = file.read()
        spliced = splice(self._module_source, self.project["line"], self.job["code"])
        with open(file.name, "w", encoding=file.encoding, errors="backslashreplace") as changed:
            changed.write(spliced.source)
        self._sources.answer_lines, self._added = spliced.answer_lines, spliced.added
        self.hooks.names = ProjectNames(spliced.added, os.path.abspath(file.name), self.origins)
        self._take_over_tests()
        has_doctests = any(name.startswith("doctest.") for name in self.project["tests"])
        self.arm(self.words | _COMPILER | ({"doctest"} if has_doctests else set()))

    def load(self) -> ModuleType:
        """Tests that are not the project's own: they see all the names of the function's module."""
        loading.silence()
        tests = self.compile_tests(self.job["source"], TEST_FILE)
        names = vars(importlib.import_module(self.project["module"]))
        module = loading.new_module("test_solution")
        wanted = self.words & names.keys() - (self._added & vars(builtins).keys())
        vars(module).update({name: names[name] for name in wanted if not name.startswith("__")})
        self.run_tests(tests, module)
        self.printed.mute_replays(vars(module))
        return module

    def is_asked_for(self, cls: type) -> bool:
        """Whether the project defines this class, of which the answer may write a method."""
        definition = rf"\bclass {re.escape(cls.__name__)}\b"
        is_in_module = cls.__module__.endswith(self.project["module"].rpartition(".")[2])
        return is_in_module and re.search(definition, self._module_source) is not None

    def is_given(self, code: CodeType) -> bool:
        """Whether this is the project's own code, or its tests'."""
        is_projects = code.co_filename.startswith(self._sources.root)
        owner = self.origins.owner_of_code(code)
        return owner == "tests" or (is_projects and owner is None)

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
        self.calls_left.update(case.test for case in chosen)
        return set(chosen)

    def begin(self, case: Case) -> None:
        """Called before a case's set-up."""

    def finish(self, case: Case, error: BaseException | None) -> None:
        """Called after a case's clean-up."""
        self.end_call(case.test, error)
        if not self.calls_left.total():  # the framework's summary would only take time
            self.close()

    def fail_to_collect(self, where: str, error: BaseException) -> None:
        """Report that a file or a class could not be imported or set up."""
        self.abort(error)

    def _loaded_modules(self) -> list[str]:
        """The names of those modules that belong to the project's packages."""
        packages = tuple(f"{name}." for name in self.project["packages"])
        return [name for name in sys.modules if f"{name}.".startswith(packages)]

    def _take_over_tests(self) -> None:
        """Test files are compiled from the job. Those on the disk keep only their line ends."""
        root, files = self._sources.root, self.project["files"]
        paths = [path for path in self.project["test_files"] if path.endswith(".py")]
        tests = {root + path: _unpack(files[path]) for path in paths}
        self.origins.given_files.update(root + path for path in files)
        self.auditor.test_files = set(tests)
        if not self.liberties.has(READ_TEST_FILES):
            for path, content in tests.items():
                with open(path, "wb") as file:
                    file.write(b"\n" * (content.count(b"\n") + 1))
        plain = SourceFileLoader.exec_module

        def exec_module(loader: SourceFileLoader, module: ModuleType) -> None:
            path = loader.path
            if path in tests:
                if self.origins.owner_of_frame(sys._getframe(1)) == "answer":
                    self.liberties.demand(READ_TEST_FILES, "it imported a file of the tests")
                self.hooks.identity.verify()  # so that no spy stands in for the compiler
                source = decode_source(tests[path])
                self.sources.test_sources[path] = TestSource(source)
                self.run_tests(self.compile_tests(source, path), module)
                modules = self._loaded_modules()
                self.hooks.identity.watch_project(modules, self.words, self.job["provided"])
            elif path.startswith(root) and path.endswith("/conftest.py"):
                raise Tampering("a conftest.py was planted")
            else:
                plain(loader, module)

        SourceFileLoader.exec_module = exec_module  # pyright: ignore


def _unpack(packed: str) -> bytes:
    return zlib.decompress(base64.b64decode(packed))
