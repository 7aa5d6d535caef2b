"""What the reward server and its client send each other."""

import json
from dataclasses import fields
from functools import cached_property
from typing import Annotated, Any, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, model_validator

from ...sandbox.job import Job, JobError, Judge
from ...sandbox.project import Project
from ...sandbox.suite import Case, ProgramSuite, Runner, Suite
from ...tasks.analysis.python_suite import PythonSuite
from ...tasks.task import Task
from ..scorer import MAX_CODE_LENGTH, MAX_TIMEOUT, OFFICIAL_TIMEOUT
from ..verdict import Verdict
from .limits import MAX_JSON_KEYS, MAX_REQUEST_BYTES, MAX_TEST_TOKENS, has_too_many_tokens

MAX_BATCH = 1024
TOKEN_VARIABLE = "MURPHY_TOKEN"
PROTOCOL = 3  # the version of these messages; a client refuses a server with a lower one
_TOO_LARGE = f"the task's tests exceed the reward server's limit of {MAX_REQUEST_BYTES >> 20} MiB"


def _at_most(limit: int) -> AfterValidator:
    """Like `max_length`, which would also refuse text with a lone surrogate."""

    def check(text: str) -> str:
        if len(text) > limit:
            raise ValueError(f"it is longer than {limit} characters")
        return text

    return AfterValidator(check)


Code = Annotated[str, _at_most(MAX_CODE_LENGTH)]
_Name = Annotated[str, _at_most(200)]
_Item = TypeVar("_Item")
# A list that is read up to its first error: an error for each item could fill the memory.
_List = Annotated[tuple[_Item, ...], Field(fail_fast=True)]


class _ProjectLists(BaseModel):
    """A project's lists, which are checked here before the project is."""

    roots: _List[str] = ()
    packages: _List[_Name] = Field((), max_length=MAX_JSON_KEYS)
    test_files: _List[str] = ()
    options: _List[str] = ()
    libraries: _List[str] = ()
    left_out: _List[str] = ()
    originals: _List[str] = Field((), max_length=8)


def _check_project_lists(project: Any) -> Any:
    if isinstance(project, dict):
        _ProjectLists(**project)
    return project


class SuiteFields(BaseModel, extra="forbid"):
    """The fields of every kind of suite. `runner` says which kind, and so which of them count."""

    runner: Runner | Literal["program"] = "unittest"
    source: Annotated[str, _at_most(4 * MAX_CODE_LENGTH)] = ""
    module: str = ""
    provided: _List[str] = ()
    cases: _List[Case] = ()
    function: str = ""
    tolerance: float = 0.0
    files: dict[str, str] = {}
    selected: _List[str] | None = None
    checker: Code = ""
    case_timeout: float = ProgramSuite.case_timeout
    plain: bool = False
    project: Annotated[Project | None, BeforeValidator(_check_project_lists)] = None


class Submission(BaseModel, extra="forbid"):
    """A solution with its tests. The server keeps no tasks, so every request carries them."""

    code: Code
    suite: SuiteFields
    timeout: float = Field(
        OFFICIAL_TIMEOUT,
        gt=0,
        le=MAX_TIMEOUT,
        description="Seconds; time in the queue is not counted.",
    )
    preamble: Code = Field("", description="Put before the code.")
    imports: _List[_Name] = Field((), max_length=200, description="Modules that the task needs.")
    seed: int = Field(0, ge=0, lt=2**32)
    priority: float = Field(0, allow_inf_nan=False, description="Higher ones start first.")
    judge: Judge | Literal["auto"] | None = Field(
        None, description="Unset, it is the server's `--judge`, which is auto by default."
    )
    fail_fast: bool = Field(False, description="Stop at the first test that fails.")
    show_output: bool = Field(False, description="Put what the code prints into the verdict.")
    helpers: Code = Field("", description="For sealed: the prompt's code, which the judge keeps.")
    handles: _List[_Name] | None = Field(
        None, max_length=1000, description="For sealed: the `handles` of the reference's verdict."
    )
    liberties: _List[_Name] | None = Field(
        None, max_length=1000, description="For shared: the `liberties` that the reference needs."
    )
    names: _List[str] | None = Field(
        None, description="The tests in the suite's source. They save the server parsing it."
    )

    @cached_property
    def tests(self) -> Suite:
        """`suite`, as an object of its kind."""
        given = self.suite
        kind = ProgramSuite if given.runner == ProgramSuite.runner else PythonSuite
        suite = kind(**{item.name: getattr(given, item.name) for item in fields(kind)})
        if kind is ProgramSuite and (given.selected, self.names) != (None, None):
            raise ValueError("`selected` and `names` do not apply to a program's cases")
        if self.names is not None:
            vars(suite)["names"] = self.names  # where the property keeps what it would have parsed
        elif given.selected is None and has_too_many_tokens(given.source):
            raise ValueError(
                f"the tests have more than {MAX_TEST_TOKENS:,} tokens; send their `names` too"
            )
        return suite

    @model_validator(mode="after")
    def _check_suite(self) -> "Submission":
        try:
            if not self.tests.names:
                raise ValueError("the suite has no tests")
        except RecursionError:
            raise ValueError("the tests are nested too deeply") from None
        return self

    def job(self, judge: Judge) -> Job:
        """What the server runs, once the judge has been chosen."""
        names = {item.name for item in fields(Job)}
        values = {name: value for name, value in self if name in names}
        return Job(**values | {"suite": self.tests, "judge": judge})

    def task(self) -> Task:
        """As much of its task as a submission tells. It has no reference."""
        return Task("request", self.helpers, self.tests, stub=self.helpers, preamble=self.preamble)


class ScoreRequest(BaseModel, extra="forbid"):
    """The body of `POST /score`. With no submissions, it asks only who the server is."""

    submissions: list[Submission] = Field(max_length=MAX_BATCH, fail_fast=True)


class ScoreResponse(BaseModel):
    """The answer to `POST /score`."""

    verdicts: list[Verdict] = Field(description="In the order of the submissions.")
    rewards: list[float] = Field(description="The fraction of tests passed.")
    fingerprint: str = Field(description="Equal on replicas that give equal verdicts.")
    description: str
    protocol: int = Field(1, description="Which fields the server knows.")


def encode_request(job: Job, priority: float) -> bytes:
    """The body that has one job scored. Raises JobError as soon as it is known to be too large."""
    suite = _set_fields(job.suite)
    if isinstance(job.suite, ProgramSuite):
        suite |= {"runner": job.suite.runner, "cases": _read_cases(job.suite)}
    if job.suite.project:
        suite["project"] = _set_fields(job.suite.project)
    submission = _set_fields(job) | {"suite": suite, "priority": priority, "judge": job.judge}
    if isinstance(job.suite, PythonSuite) and job.suite.selected is None:
        submission["names"] = job.suite.names
    submission["liberties"] = job.liberties  # even None, which says that we will settle them
    # As ASCII, in which a lone surrogate is an escape like any other.
    body = json.dumps({"submissions": [submission]}, separators=(",", ":")).encode()
    if len(body) > MAX_REQUEST_BYTES:
        raise JobError(_TOO_LARGE)
    return body


def _set_fields(value: Job | Suite | Project) -> dict[str, Any]:
    """The fields that are not at their defaults."""
    return {
        item.name: getattr(value, item.name)
        for item in fields(value)
        if getattr(value, item.name) != item.default
    }


def _read_cases(suite: ProgramSuite) -> list[dict[str, str]]:
    """Large cases live on disk, so no more of them is read than could be sent."""
    cases, size = [], 0
    for case in suite.cases:
        cases.append({"name": case.name, "input": case.input, "output": case.output})
        size += sum(map(len, cases[-1].values()))
        if size > MAX_REQUEST_BYTES:
            raise JobError(_TOO_LARGE)
    return cases
