"""What goes into the sandbox, and what comes out."""

import resource
import warnings
from dataclasses import dataclass, field, replace

from ..common.errors import InputError
from .suite import Suite

MAX_OUTPUT = 8 << 20  # bytes that one case may print


@dataclass(frozen=True)
class Limits:
    """For one run, with all its child processes."""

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
    code: str
    suite: Suite
    timeout: float
    preamble: str = ""  # runs before the code; line numbers in messages do not count it
    imports: tuple[str, ...] = ()  # what the task imports, and so what is worth preloading
    seed: int = 0
    fetch: tuple[str, ...] = ()  # for `program`: files to bring back


@dataclass(frozen=True)
class Failure:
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
class Outcome:
    tests: dict[str, Failure | None] = field(
        default_factory=dict
    )  # those that finished; None is a pass
    planned: list[str] = field(
        default_factory=list
    )  # all that should have, in the order of running
    failure: Failure | None = None  # of the run as a whole
    outputs: dict[str, Output] = field(default_factory=dict)
    files: dict[str, str] = field(default_factory=dict)
    seconds: float = 0.0  # from fork to exit; never time in the queue
    charged_seconds: float = 0.0  # less the time spent waiting for a core
    disturbed: bool = False  # something outside the run may have caused its failure
