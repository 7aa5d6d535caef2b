"""The options that say where and how tests are run, for training and for every command."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from ..common.options import Condition, option
from ..sandbox.job import Limits
from ..tasks.task import Task
from .scorer import MAX_TIMEOUT, OFFICIAL_TIMEOUT, BaseScorer, Scorer
from .server.client import RemoteScorer

_HERE = Condition(
    "a local sandbox, so no `reward_urls`",
    lambda args: not getattr(args, "reward_urls", None),
)


@dataclass
class SandboxOptions:
    """How tests are run on this machine."""

    judge: Literal["auto", "sealed", "shared"] = option(
        "auto", "Whether an answer runs apart from its tests. `auto` decides for each task."
    )
    python: str | None = option(
        None,
        "The runtime. Default: the built one, else this Python.",
        _HERE,
        may_change=True,
    )
    workers: PositiveInt | None = option(
        None, "Runs at once. Default: the cores, or a rank's share.", _HERE, may_change=True
    )
    isolation: Literal["auto", "namespaces", "landlock", "none"] = option(
        "auto", "`auto` takes the strongest that works, and never `none`.", _HERE, may_change=True
    )
    memory_mb: PositiveInt = option(Limits.memory_mb, "A run's memory.", _HERE)
    processes: PositiveInt = option(Limits.processes, "Its processes and threads.", _HERE)
    disk_mb: PositiveInt = option(Limits.disk_mb, "Its scratch space.", _HERE)


@dataclass
class ScorerOptions(SandboxOptions):
    """Where and how tests are run."""

    reward_urls: list[str] = option([], "Score on these reward servers.", may_change=True)
    timeout: Annotated[float, Field(gt=0, le=MAX_TIMEOUT)] = option(
        OFFICIAL_TIMEOUT, "Seconds that a suite may take at most."
    )


def limits_of(args: SandboxOptions) -> Limits:
    """What one run may use."""
    return Limits(memory_mb=args.memory_mb, processes=args.processes, disk_mb=args.disk_mb)


def local_scorer(
    args: SandboxOptions, tasks: Sequence[Task] = (), timeout: float = OFFICIAL_TIMEOUT
) -> Scorer:
    """A scorer on this machine, whose runs cannot read the files that the tasks came from."""
    return Scorer(
        python=args.python,
        workers=args.workers,
        timeout=timeout,
        isolation=args.isolation,
        limits=limits_of(args),
        hide=sorted({task.origin for task in tasks}),
        judge=args.judge,
    )


def open_scorer(args: ScorerOptions, tasks: Sequence[Task]) -> BaseScorer:
    """A client of the reward servers if any are named, and else a local scorer."""
    if args.reward_urls:
        return RemoteScorer(args.reward_urls, timeout=args.timeout, judge=args.judge)
    return local_scorer(args, tasks, args.timeout)
