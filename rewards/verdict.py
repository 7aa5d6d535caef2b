"""The judgement on one solution."""

from dataclasses import dataclass, field
from typing import Literal

from ..sandbox.environment import Environment
from ..sandbox.job import Job, Judge, Outcome

Status = Literal["pass", "fail", "timeout"]
_TELLING_FIRST = ("tampering", "missing_library", "memory", "disk", "processes", "output", "exited")


@dataclass(frozen=True)
class Verdict:
    status: Status
    reason: str
    passed: int
    total: int
    seconds: float = 0.0
    passing: tuple[str, ...] = ()
    failures: dict[str, str] = field(default_factory=dict)  # test name: what went wrong
    error: str = ""  # what went wrong outside any one test
    missing_module: str = ""
    settled: bool = True  # False when a busy machine may be to blame, so that it must not be cached
    judge: Judge = "shared"  # the way in which it was reached
    fail_fast: bool = False  # the suite was to stop at its first failure, so `passed` is a floor
    handles: tuple[str, ...] = ()  # see `Outcome.handles`

    @property
    def solved(self) -> bool:
        return self.status == "pass"

    @property
    def reward(self) -> float:
        return self.passed / self.total if self.total else float(self.solved)

    @property
    def summary(self) -> str:
        """The last line of the first problem."""
        problem = self.error or next(iter(self.failures.values()), "")
        lines = [line for line in problem.split("\n") if not line.startswith(("In the t", "Line "))]
        return next(iter(lines), "")[:200]

    def reason_given(self, truncated: bool) -> str:
        """An answer that the length limit cut off failed for that reason, not for its syntax."""
        return (
            "truncated" if truncated and self.reason in ("no_code", "syntax_error") else self.reason
        )

    @classmethod
    def refusal(cls, reason: str, error: str, total: int) -> "Verdict":
        """For an answer that is not run."""
        return cls("fail", reason, 0, total, error=error)

    @classmethod
    def of(cls, job: Job, outcome: Outcome, environment: Environment) -> "Verdict":
        total = len(outcome.planned)
        passing = tuple(name for name in outcome.planned if outcome.tests.get(name, True) is None)
        failed = {name: failure for name in outcome.planned if (failure := outcome.tests.get(name))}
        if total and len(passing) == total and not outcome.failure:
            return cls("pass", "passed", total, total, outcome.seconds, passing)
        problems = [*filter(None, [outcome.failure]), *failed.values()]
        reasons = [problem.reason for problem in problems]
        error = outcome.failure.message if outcome.failure else ""
        if "tampering" in reasons:
            reason, passing = "tampering", ()
        elif "timeout" in reasons:
            reason = "timeout"
        else:
            reason = next(
                (reason for reason in (*_TELLING_FIRST, *reasons) if reason in reasons), "error"
            )
        if unfinished := [name for name in outcome.planned if name not in outcome.tests]:
            error = error or f"{len(unfinished)} of the tests did not run."
        missing = next(
            (problem.module for problem in problems if problem.reason == "missing_library"), ""
        )
        package = missing.partition(".")[0]
        needed = {
            "pytest" if job.suite.runner == "pytest" else None,
            *(name.partition(".")[0] for name in job.imports),
        }
        if (
            reason == "missing_library"
            and package in needed - environment.installed - environment.stdlib
        ):
            reason = "environment"  # the task needs it, so no answer could pass
        return cls(
            "timeout" if reason == "timeout" else "fail",
            reason,
            max(
                0, min(len(passing), total - 1)
            ),  # a run that did not pass never has the full reward
            total,
            outcome.seconds,
            passing,
            {name: failure.message for name, failure in failed.items()},
            error if total else "There are no tests.",
            missing,
            not outcome.disturbed,
        )
