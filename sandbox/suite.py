"""The kinds of suite that the sandbox can run. It is told their tests, and reads no source."""

import base64
import hashlib
import json
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any, ClassVar, Literal

from ..common.errors import InputError
from .project import Project
from .stored_cases import Case

Runner = Literal["unittest", "pytest", "functions"]
CHECKER_SECONDS = 20.0  # for each case
_MAX_CASE_TIMEOUT = 3600
# Stored runs know a suite by a digest that begins with these, also where its kind lacks one.
_ALWAYS_IN_DIGEST = {
    "runner": "unittest",
    "source": "",
    "module": "",
    "provided": (),
    "cases": (),
    "function": "",
    "tolerance": 0.0,
    "files": {},
    "selected": None,
}


@dataclass(frozen=True, kw_only=True)
class Suite:
    """The tests of one task. Each kind is a subclass; this class itself has no tests."""

    provided: tuple[str, ...] = ()  # names that the solution is asked to define
    files: dict[str, str] = field(default_factory=dict)  # put into the working folder; path: base64
    project: Project | None = None  # run in a copy of this

    # The host compares the results, so nothing that is expected enters the answer's process.
    judged_on_host: ClassVar[bool] = False

    def __post_init__(self) -> None:
        for name in self.files:
            self._check_file(name)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The tests that must pass. They are known before a run, so no run can hide one."""
        return ()

    @property
    def code(self) -> str:
        """All the Python that comes with the tests."""
        return ""

    @property
    def libraries(self) -> tuple[str, ...]:
        """What running it takes, besides what the task imports."""
        return ()

    @property
    def local_modules(self) -> set[str]:
        """What can be imported from the working folder."""
        return {name.partition("/")[0].removesuffix(".py") for name in self.files}

    @cached_property
    def digest(self) -> str:
        """Of the whole suite. A field that format 1 lacked counts only where it is set."""
        values = [getattr(self, name, absent) for name, absent in _ALWAYS_IN_DIGEST.items()]
        for item in fields(self):
            value = getattr(self, item.name)
            if item.name not in _ALWAYS_IN_DIGEST and value != item.default:
                values.append({item.name: value})
        digest = hashlib.sha256()
        for piece in json.JSONEncoder(default=_as_dict).iterencode(values):  # a case at a time
            digest.update(piece.encode())
        return digest.hexdigest()

    def only(self, names: Collection[str], reference: str = "") -> "Suite":
        """The same suite without a trace of any other test. `reference` is a right answer."""
        return self

    def texts(self, names: Sequence[str]) -> Iterator[str]:
        """Each of these tests, for a person to read."""
        return iter(names)

    def longest_run(self, timeout: float) -> float:
        """Seconds that a job with this time limit may be charged at most."""
        return timeout

    def for_guest(self) -> dict[str, Any]:
        """What a run is told of it."""
        project = self.project and self.project.for_run()
        return {"provided": self.provided, "files": self.files, "project": project}

    def _check_file(self, name: str) -> None:
        path = PurePosixPath(name)
        escapes = path.is_absolute() or ".." in path.parts
        if escapes or not path.name or "\0" in name or len(name) > 255:
            raise InputError(
                f"the file name {name!r} must be a short path inside the working folder"
            )
        if any(str(parent) in self.files for parent in path.parents):
            raise InputError(f"the file {name!r} lies inside another file")
        try:
            base64.b64decode(self.files[name])
        except ValueError:
            raise InputError(f"the content of {name!r} is not base64") from None


@dataclass(frozen=True)
class GuestSuite(Suite):
    """Python tests, which the guest runs and judges. It has those that are `selected`.

    If its project has `tests`, they are run, and `source` only shows them. Tasks have a subclass,
    `PythonSuite`, which finds the tests in their source.
    """

    runner: Runner = "unittest"
    source: str = ""
    module: str = ""  # the tests import the solution by this name; empty when both share a module
    selected: tuple[str, ...] | None = None  # run exactly these tests

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.module and not self.module.isidentifier():
            raise InputError(f"the solution's module name {self.module!r} is not a Python name")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Those that are selected."""
        return self.selected or ()

    @property
    def code(self) -> str:
        """The tests' source."""
        return self.source

    @property
    def libraries(self) -> tuple[str, ...]:
        """pytest, if that is the runner."""
        return ("pytest",) if self.runner == "pytest" else ()

    @property
    def local_modules(self) -> set[str]:
        """The solution is among them."""
        return super().local_modules | {self.module}

    def for_guest(self) -> dict[str, Any]:
        """All of it."""
        own = {"runner": self.runner, "source": self.source, "module": self.module}
        return super().for_guest() | own | {"names": self.names, "exact": self.selected is not None}


@dataclass(frozen=True, kw_only=True)
class ProgramSuite(Suite):
    """Inputs for a program or a function, with the outputs that the host expects."""

    cases: tuple[Case, ...] = ()
    function: str = ""  # call this, and leave standard input alone
    tolerance: float = 0.0  # how far numbers may differ
    checker: str = ""  # code whose `check(input, expected, output)` judges a case
    case_timeout: float = 6.0  # seconds for each case
    plain: bool = False  # run as plain Python, without the contest conventions

    runner: ClassVar[str] = "program"
    judged_on_host = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.case_timeout <= _MAX_CASE_TIMEOUT:
            raise InputError(
                f"`case_timeout` must be above 0 and at most {_MAX_CASE_TIMEOUT} seconds, "
                f"not {self.case_timeout}"
            )
        if not 0 <= self.tolerance < math.inf:
            raise InputError(f"`tolerance` must be finite and at least 0, not {self.tolerance}")
        if self.project:
            raise InputError("a program's cases cannot run in a project")

    @cached_property
    def names(self) -> tuple[str, ...]:
        """Those of its cases."""
        return tuple(case.name for case in self.cases)

    @property
    def code(self) -> str:
        """The checker."""
        return self.checker

    def only(self, names: Collection[str], reference: str = "") -> "ProgramSuite":
        """The same suite with only these cases."""
        wanted = set(names)
        return replace(self, cases=tuple(case for case in self.cases if case.name in wanted))

    def texts(self, names: Sequence[str]) -> Iterator[str]:
        """Each case's input and output."""
        cases = {case.name: case for case in self.cases}
        for name in names:
            yield f"{name}\ninput:\n{cases[name].input}\noutput:\n{cases[name].output}"

    def longest_run(self, timeout: float) -> float:
        """Each case has a time limit of its own, and so has the checker."""
        each = min(timeout, self.case_timeout) + (CHECKER_SECONDS if self.checker else 0)
        return timeout if self.plain else max(timeout, each * len(self.cases))

    def for_guest(self) -> dict[str, Any]:
        """How to run the answer, and nothing that judges it."""
        own = {"runner": self.runner, "source": "", "function": self.function, "plain": self.plain}
        return super().for_guest() | own


NO_TESTS = Suite()  # of a task that is not judged by tests


def _as_dict(value: Case | Project) -> dict[str, str]:
    if isinstance(value, Project):
        return {"digest": value.digest}
    return {"name": value.name, "input": value.input, "output": value.output}
