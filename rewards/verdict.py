"""The judgement on one solution."""

from dataclasses import dataclass, field, replace
from typing import Literal

from ..sandbox.guest.failures import ADDRESS
from ..sandbox.guest.printing import MAX_PRINTED
from ..sandbox.job import Job, Judge, RunReport
from ..sandbox.runtime import Runtime

Status = Literal["pass", "fail", "timeout"]
_CUT_SHORT = "\n(It printed more.)"
# Where a run fails in several ways, the first of these is its reason.
_TELLING_FIRST = (
    "tampering",
    "timeout",
    "missing_library",
    "memory",
    "disk",
    "processes",
    "output",
    "exited",
)


@dataclass(frozen=True)
class Verdict:
    """How one solution did against one suite.

    Args:
        status: `pass` if every test passed, else `timeout` or `fail`.
        reason: One word for the result, such as `passed`, `wrong_answer` or `syntax_error`.
        passed: How many tests passed.
        total: How many there are.
        seconds: How long the run took, without its time in the queue.
        passing: The names of the tests that passed.
        failures: What went wrong, by the test's name.
        error: What went wrong outside any one test.
        missing_module: The module that could not be imported, if that is why it failed.
        settled: False when a busy machine may be to blame. Such a verdict is not cached.
        judge: The way in which it was reached.
        fail_fast: The suite was to stop at its first failure, so `passed` is a floor.
        handles: When sealed, the calls that gave an object that is not plain data.
        liberties: When shared, what the code did that is allowed only if the reference needs it.
        printed: Under `show_output`, what the code printed, by the test's name. Under `""` is what
            it printed before the tests.
    """

    status: Status
    reason: str
    passed: int
    total: int
    seconds: float = 0.0
    passing: tuple[str, ...] = ()
    failures: dict[str, str] = field(default_factory=dict)
    error: str = ""
    missing_module: str = ""
    settled: bool = True
    judge: Judge = "shared"
    fail_fast: bool = False
    handles: tuple[str, ...] = ()
    liberties: tuple[str, ...] = ()
    printed: dict[str, str] = field(default_factory=dict)

    @property
    def solved(self) -> bool:
        """Whether every test passed."""
        return self.status == "pass"

    @property
    def reward(self) -> float:
        """The fraction of the tests that passed."""
        return self.passed / self.total if self.total else float(self.solved)

    @property
    def summary(self) -> str:
        """The last line of the first problem."""
        problem = self.error or next(iter(self.failures.values()), "")
        lines = [line for line in problem.split("\n") if not line.startswith(("In the t", "Line "))]
        return next(iter(lines), "")[:200]

    def reason_given(self, truncated: bool) -> str:
        """An answer that the length limit cut off failed for that reason, not for its syntax."""
        is_unfinished = self.reason in ("no_code", "syntax_error")
        return "truncated" if truncated and is_unfinished else self.reason

    @classmethod
    def refusal(cls, reason: str, error: str, total: int = 0) -> "Verdict":
        """For an answer that is not run."""
        return cls("fail", reason, 0, total, error=error)

    @classmethod
    def unscorable(cls, job: Job, error: str) -> "Verdict":
        """For a job that could not be run, through no fault of the server's. It is not cached."""
        verdict = cls.refusal("unscorable", error, len(job.suite.names))
        return replace(verdict, settled=False, judge=job.effective_judge, fail_fast=job.fail_fast)

    @classmethod
    def of(cls, job: Job, report: RunReport, runtime: Runtime) -> "Verdict":
        """The verdict that a run's report amounts to."""
        total = len(report.planned)
        finished = {name: report.tests[name] for name in report.planned if name in report.tests}
        passing = tuple(name for name, failure in finished.items() if failure is None)
        failed = {name: failure for name, failure in finished.items() if failure}
        is_solved = total > 0 and len(passing) == total and not report.failure

        problems = [*filter(None, [report.failure]), *failed.values()]
        reasons = [problem.reason for problem in problems]
        reason = next((name for name in (*_TELLING_FIRST, *reasons) if name in reasons), "error")
        absent = (problem.module for problem in problems if problem.reason == "missing_library")
        missing_module = next(absent, "")
        if reason == "tampering":
            passing = ()
        elif reason == "missing_library" and _task_lacks(missing_module, job, runtime):
            reason = "environment"
        error = report.failure.message if report.failure else ""
        stopped_on_purpose = job.fail_fast and failed
        if len(finished) < total and not error and not stopped_on_purpose:
            error = f"{total - len(finished)} of the tests did not run."
        failing_status = "timeout" if reason == "timeout" else "fail"
        return cls(
            status="pass" if is_solved else failing_status,
            reason="passed" if is_solved else reason,
            # A run that did not pass never has the full reward.
            passed=total if is_solved else max(0, min(len(passing), total - 1)),
            total=total,
            seconds=report.seconds,
            passing=passing,
            failures={name: failure.message for name, failure in failed.items()},
            error=error if total else "There are no tests.",
            missing_module=missing_module,
            settled=is_solved or not report.disturbed,
            judge=job.effective_judge,
            fail_fast=job.fail_fast,
            handles=report.handles,
            liberties=report.liberties,
            printed={test: _tidied(text) for test, text in report.printed.items()},
        )


def _tidied(printed: str) -> str:
    """With a mark where it was cut, and without addresses, which differ from run to run."""
    if len(printed) > MAX_PRINTED:
        printed = printed[:MAX_PRINTED] + _CUT_SHORT
    return ADDRESS.sub("", printed)


def _task_lacks(module: str, job: Job, runtime: Runtime) -> bool:
    """Whether the task itself needs this absent module, so that no answer could pass."""
    needed = {name.partition(".")[0] for name in (*job.imports, *job.suite.libraries)}
    return module.partition(".")[0] in needed - runtime.installed - runtime.stdlib
