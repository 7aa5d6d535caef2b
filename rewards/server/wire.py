"""What the reward server and its client send each other, and the limits on it."""

from dataclasses import fields
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from ...sandbox.job import Job
from ...sandbox.suite import Suite
from ..scorer import MAX_CODE_LENGTH, MAX_TIMEOUT, OFFICIAL_TIMEOUT
from ..verdict import Verdict

MAX_REQUEST_BYTES = 64 << 20
MAX_BATCH = 1024
TOKEN_VARIABLE = "MURPHY_TOKEN"


def _readable(suite: Suite) -> Suite:
    if len(suite.source) > 4 * MAX_CODE_LENGTH:
        raise ValueError(f"the tests are longer than {4 * MAX_CODE_LENGTH} characters")
    if not suite.names:
        raise ValueError("the suite has no tests")
    if suite.runner == "program" and suite.selected is not None:
        raise ValueError("`selected` does not apply to a program's cases")
    return suite


class Submission(BaseModel):
    """A solution with its tests. The server keeps no tasks, so every request carries them."""

    model_config = ConfigDict(extra="forbid")

    code: str = Field(max_length=MAX_CODE_LENGTH)
    suite: Annotated[Suite, AfterValidator(_readable)]
    timeout: float = Field(
        OFFICIAL_TIMEOUT,
        gt=0,
        le=MAX_TIMEOUT,
        description="Seconds; time in the queue is not counted.",
    )
    preamble: str = Field("", max_length=MAX_CODE_LENGTH, description="Put before the code.")
    imports: tuple[Annotated[str, Field(max_length=200)], ...] = Field(
        (), max_length=200, description="Modules that the task needs."
    )
    seed: int = Field(0, ge=0, lt=2**32)
    priority: float = Field(0, allow_inf_nan=False, description="Higher ones start first.")
    judge: Literal["sealed", "shared"] = Field(
        "shared", description="Whether the answer runs apart from the tests."
    )
    fail_fast: bool = Field(False, description="Stop at the first test that fails.")
    helpers: str = Field("", max_length=MAX_CODE_LENGTH)
    handles: tuple[Annotated[str, Field(max_length=200)], ...] | None = Field(None, max_length=1000)

    @classmethod
    def of(cls, job: Job, priority: float) -> "Submission":
        """The job as the client sends it. The server checks it, so this does not."""
        values = {name: value for name, value in vars(job).items() if name in cls.model_fields}
        return cls.model_construct(**values, priority=priority)

    def job(self) -> Job:
        """What the server runs."""
        names = {item.name for item in fields(Job)}
        return Job(**{name: value for name, value in self if name in names})


class ScoreRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    submissions: list[Submission] = Field(max_length=MAX_BATCH)


class ScoreResponse(BaseModel):
    verdicts: list[Verdict] = Field(description="In the order of the submissions.")
    rewards: list[float] = Field(description="The fraction of tests passed.")
    fingerprint: str = Field(description="Equal on replicas that give equal verdicts.")
    description: str
