"""What goes into the sandbox, and what comes out."""

import resource
import warnings
from dataclasses import dataclass, field, replace
from typing import Literal

from ..common.errors import InputError
from .guest.printing import MAX_PRINTED
from .suite import Suite

MAX_OUTPUT = 8 << 20  # bytes that one case may print
# `sealed` keeps the answer and its tests in two processes; `shared` runs both in one.
Judge = Literal["sealed", "shared"]
RECORD_HANDLES = ("*",)  # as `Job.handles`: allow every object, and list them in the report
ALL_LIBERTIES = ("*",)  # as `Job.liberties`: allow everything, and report what was needed
_PRINTED_TESTS = {"failed": 8, "passed": 3}  # how many of each keep what they printed


class JobError(InputError):
    """This one job cannot be run, being too large to send, say. Other jobs are not affected."""


@dataclass(frozen=True)
class Limits:
    """What one run may use, with all its child processes."""

    memory_mb: int = 2048
    processes: int = 256  # threads count too
    disk_mb: int = 512

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value < 1:
                raise InputError(f"the limit {name} must be at least 1, not {value}")

    def clamped(self) -> "Limits":
        """Lower what exceeds this process's hard limits, and say so."""
        limits = self
        for name, kind, unit in (
            ("memory_mb", resource.RLIMIT_DATA, 1 << 20),
            ("memory_mb", resource.RLIMIT_AS, 1 << 20),
            ("processes", resource.RLIMIT_NPROC, 1),
            ("disk_mb", resource.RLIMIT_FSIZE, 1 << 20),
        ):
            hard, wanted = resource.getrlimit(kind)[1], getattr(limits, name)
            if hard != resource.RLIM_INFINITY and wanted * unit > hard:
                limits = replace(limits, **{name: max(1, hard // unit)})
                warnings.warn(
                    f"{name} lowered from {wanted} to this host's hard limit, {hard // unit}",
                    stacklevel=2,
                )
        return limits


@dataclass(frozen=True)
class Job:
    """One piece of code, the suite to run it against, and how to run them."""

    code: str
    suite: Suite
    timeout: float
    preamble: str = ""  # runs before the code; line numbers in messages do not count it
    imports: tuple[str, ...] = ()  # what the task imports, and so what is worth preloading
    seed: int = 0
    fetch: tuple[str, ...] = ()  # files to bring back: a program's, or a project's trace
    judge: Judge = "shared"
    fail_fast: bool = False  # stop at the first test that fails
    helpers: str = ""  # for `sealed`: the prompt's own code, of which the judge keeps a copy
    # For `sealed`: the calls and attributes at which the reference gave an object that is not
    # plain data, as in `RunReport.handles`. None when there is no reference to go by.
    handles: tuple[str, ...] | None = None
    # For `shared`: what the answer may do although a guard forbids it, as in `RunReport.liberties`.
    # None when the reference has not been asked.
    liberties: tuple[str, ...] | None = None
    show_output: bool = False  # report what the code prints, so the suite must hold no hidden test

    def __post_init__(self) -> None:
        if self.suite.project and self.judge == "sealed":
            raise InputError(
                "a function of an imported project runs in its tests' process, and cannot be "
                "sealed; choose the judge `auto`"
            )

    @property
    def effective_judge(self) -> Judge:
        """A suite that the host judges is always sealed, whatever the job says."""
        return "sealed" if self.suite.judged_on_host else self.judge


@dataclass(frozen=True)
class Failure:
    """Why a test or a whole run failed, as a short reason and as text for feedback."""

    reason: str
    message: str
    module: str = ""  # the one that could not be imported


@dataclass(frozen=True)
class Output:
    """What a program did with one input."""

    exit_code: int
    stdout: str
    stderr: str
    notes: str  # JSON: the value that it returned, or how it failed


@dataclass
class RunReport:
    """All that one run reported."""

    # The tests that finished; None is a pass.
    tests: dict[str, Failure | None] = field(default_factory=dict)
    # All that should have finished, in the order of running.
    planned: list[str] = field(default_factory=list)
    failure: Failure | None = None  # of the run as a whole
    outputs: dict[str, Output] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0  # from fork to exit; never time in the queue
    charged_seconds: float = 0.0  # less the time spent waiting for a core
    disturbed: bool = False  # something outside the run may have caused its failure
    # For `sealed`: where the answer gave an object that is not plain data, such as "Stack()".
    handles: tuple[str, ...] = ()
    # For `shared`: what the answer did, or tried to, that a guard allows only if the reference
    # needs it, such as "replace time.sleep".
    liberties: tuple[str, ...] = ()
    # For `show_output`: the start of what the code printed, by test, and under "" as it was loaded.
    printed: dict[str, str] = field(default_factory=dict)

    def add_printed(self, test: str, text: str) -> None:
        """Keep more of a running test's output, up to one character past the limit."""
        has_room = test in self.printed or len(self.printed) < 2 * sum(_PRINTED_TESTS.values())
        if text and has_room:
            self.printed[test] = (self.printed.get(test, "") + text)[: MAX_PRINTED + 1]

    def end_test(self, test: str, failure: Failure | None) -> None:
        """Note a test's result. Only the first few that fail, or pass, keep their output."""
        self.tests[test] = failure
        if test in self.printed:
            ended = (self.tests[name] for name in self.printed if name in self.tests)
            alike = sum(bool(other) == bool(failure) for other in ended)
            if alike > _PRINTED_TESTS["failed" if failure else "passed"]:
                del self.printed[test]
