"""SandboxFusion's `/run_code` for Python, which verl speaks."""

import base64
from typing import Literal

from pydantic import BaseModel, Field

from ...sandbox.job import MAX_OUTPUT, Job, Outcome
from ...sandbox.suite import Case, Suite
from ...tasks.task import imports_of
from ..scorer import MAX_CODE_LENGTH, MAX_TIMEOUT


class RunCodeRequest(BaseModel):
    """Other fields of the protocol, such as `compile_timeout` and `memory_limit_MB`, are accepted and ignored."""

    code: str = Field(max_length=MAX_CODE_LENGTH)
    language: Literal["python"]
    stdin: str | None = None
    run_timeout: float = Field(10, gt=0, le=MAX_TIMEOUT)
    files: dict[str, str | None] = Field(default_factory=dict, description="Path: base64 content.")
    fetch_files: list[str] = Field(default_factory=list, max_length=64)

    def job(self) -> Job:
        files = {name: content for name, content in self.files.items() if content is not None}
        suite = Suite("program", cases=(Case("run", self.stdin or "", ""),), files=files)
        common = tuple(
            name for name in imports_of(self.code) if name.partition(".")[0] in ("numpy", "pandas")
        )
        return Job(
            self.code, suite, self.run_timeout, imports=common, fetch=tuple(self.fetch_files)
        )


class RunResult(BaseModel):
    status: Literal["Finished", "Error", "TimeLimitExceeded"]
    execution_time: float
    return_code: int | None
    stdout: str
    stderr: str


class RunCodeResponse(BaseModel):
    status: Literal["Success", "Failed", "SandboxError"]
    message: str = ""
    compile_result: None = None
    run_result: RunResult | None = None
    executor_pod_name: None = None
    files: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, outcome: Outcome) -> "RunCodeResponse":
        output, failure = outcome.outputs.get("run"), outcome.failure
        late = failure is not None and failure.reason == "timeout"
        result = RunResult(
            status="TimeLimitExceeded" if late else "Finished",
            execution_time=outcome.seconds,
            return_code=None if late else output.exit_code if output else 1,
            stdout=output.stdout if output else "",
            stderr=output.stderr if output else failure.message if failure else "",
        )
        sizes = [
            len(result.stdout),
            *(len(base64.b64decode(content)) for content in outcome.files.values()),
        ]
        if max(sizes) > MAX_OUTPUT:
            return cls(
                status="Failed",
                message=f"output exceeds the limit of {MAX_OUTPUT >> 20} MiB",
                run_result=result,
            )
        return cls(
            status="Success" if result.return_code == 0 else "Failed",
            run_result=result,
            files=outcome.files,
        )
