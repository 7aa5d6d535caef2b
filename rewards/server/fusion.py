"""SandboxFusion's `/run_code` for Python, which verl speaks. The code runs as plain Python."""

import base64
from typing import Literal

from pydantic import BaseModel, Field

from ...sandbox.exchange import MAX_FETCHED
from ...sandbox.job import MAX_OUTPUT, Job, Output, RunReport
from ...sandbox.suite import Case, ProgramSuite
from ...tasks.task import imports_of
from ..scorer import MAX_TIMEOUT
from .wire import Code

_CASE = "run"
_WORTH_PRELOADING = ("numpy", "pandas")


class RunCodeRequest(BaseModel):
    """A program to run. Other fields of the protocol, such as `memory_limit_MB`, are ignored."""

    code: Code
    language: Literal["python"]
    stdin: str | None = None
    run_timeout: float = Field(10, gt=0, le=MAX_TIMEOUT)
    files: dict[str, str | None] = Field(default_factory=dict, description="Path: base64 content.")
    fetch_files: list[str] = Field(default_factory=list, max_length=64, fail_fast=True)

    def job(self) -> Job:
        """A program suite of one case, whose output is returned and not judged."""
        files = {name: content for name, content in self.files.items() if content is not None}
        case = Case(_CASE, self.stdin or "", "")
        imports = [
            name for name in imports_of(self.code) if name.partition(".")[0] in _WORTH_PRELOADING
        ]
        return Job(
            code=self.code.encode(errors="replace").decode(),  # a lone surrogate does not compile
            suite=ProgramSuite(cases=(case,), files=files, plain=True),
            timeout=self.run_timeout,
            imports=tuple(imports),
            fetch=tuple(self.fetch_files),
        )


class RunResult(BaseModel):
    """How the program ended, and what it printed."""

    status: Literal["Finished", "Error", "TimeLimitExceeded"]
    execution_time: float
    return_code: int | None
    stdout: str
    stderr: str


class RunCodeResponse(BaseModel):
    """The answer to `POST /run_code`."""

    status: Literal["Success", "Failed", "SandboxError"]
    message: str = ""
    compile_result: None = None
    run_result: RunResult | None = None
    executor_pod_name: None = None
    files: dict[str, str] = Field(default_factory=dict)

    @classmethod
    def of(cls, report: RunReport) -> "RunCodeResponse":
        """Output that was cut short at a limit is a failure, never a silent success."""
        result = _result_of(report)
        sizes = [len(base64.b64decode(content)) for content in report.files.values()]
        if max([len(result.stdout.encode()), *sizes]) > MAX_OUTPUT:
            message = f"output exceeds the limit of {MAX_OUTPUT >> 20} MiB"
            return cls(status="Failed", message=message, run_result=result)
        if sum(sizes) > MAX_FETCHED:
            message = f"the files to fetch exceed the limit of {MAX_FETCHED >> 20} MiB in all"
            return cls(status="Failed", message=message, run_result=result)
        status = "Success" if result.return_code == 0 else "Failed"
        return cls(status=status, run_result=result, files=report.files)


def _result_of(report: RunReport) -> RunResult:
    failure = report.failure
    crash = Output(exit_code=1, stdout="", stderr=failure.message if failure else "", notes="")
    output = report.outputs.get(_CASE) or crash
    late = failure is not None and failure.reason == "timeout"
    return RunResult(
        status="TimeLimitExceeded" if late else "Finished",
        execution_time=report.seconds,
        return_code=None if late else output.exit_code,
        stdout=output.stdout,
        stderr=output.stderr,
    )
