"""Runs reference solutions to learn which tasks can be trusted here, and how long they take."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace

from pydantic.dataclasses import dataclass

from ..sandbox.job import Job, Judge
from ..tasks.task import Task
from .decisions import make_job, recall, remember
from .futures import as_completed, start
from .judging import Judging
from .scorer import OFFICIAL_TIMEOUT, BaseScorer
from .verdict import Verdict

DEFAULT_REPEATS = 3
TIME_FLOOR = 4.0
TIME_FACTOR = 5.0
_EMPTY = -1  # stands among the repeats for the run of an empty solution
RUNTIME_REMEDY = (
    "Run `murphy env build bigcodebench`, "
    "or name an interpreter that has the libraries with --python."
)
_SLOW_WORDS = ("tensorflow", "keras", "librosa", "subprocess", "pairplot", "socket", "rsa")
PROBLEMS = {
    "missing_library": "it needs a library that the runtime lacks",
    "reference_fails": "its reference fails",
    "unstable": "its reference is unstable over repeats",
    "empty_passes": "an empty solution passes it",
    "unscorable": "it cannot be scored",
}


@dataclass(frozen=True, config={"extra": "forbid"})
class Check:
    """Whether a task can be trusted here, how it is judged, and how long it takes."""

    problem: str = ""  # a key of PROBLEMS; empty when the task is usable
    detail: str = ""
    seconds: float | None = None  # the reference's slowest run; None when there is no reference
    repeats: int = 0  # 0: the reference ran once, and no empty solution did
    timeout: float = 0.0
    judge: Judge = "shared"  # the way in which the task is judged
    handles: tuple[str, ...] | None = None  # see `Job.handles`
    why_shared: str = ""  # why `auto` did not seal it

    @property
    def judging(self) -> Judging:
        """The task's decision, for `BaseScorer.pin`."""
        return Judging(self.judge, self.handles, self.why_shared)

    @property
    def explanation(self) -> str:
        """The problem in words; empty if there is none."""
        return ": ".join(filter(None, (PROBLEMS.get(self.problem), self.detail)))

    def time_limit(
        self,
        floor: float = TIME_FLOOR,
        factor: float = TIME_FACTOR,
        ceiling: float = OFFICIAL_TIMEOUT,
    ) -> float:
        """For training, where an endless loop should cost seconds."""
        if self.seconds is None:
            return min(ceiling, floor * factor)
        return min(ceiling, max(floor, factor * self.seconds))


def cached_check(scorer: BaseScorer, task: Task) -> Check | None:
    """The task's last check with a scorer like this one, if there was any."""
    return recall("checks", Check, scorer, task)


def priority_of(scorer: BaseScorer, task: Task) -> float:
    """Seconds that the suite is expected to take, so that slow ones can start first."""
    if (check := cached_check(scorer, task)) and check.seconds is not None:
        return check.seconds
    source = task.reference + task.suite.code
    waits = source.count("sleep") + source.count("timeout") / 2
    return waits + sum(word in source for word in _SLOW_WORDS)


def check_tasks(
    scorer: BaseScorer,
    tasks: Sequence[Task],
    repeats: int = DEFAULT_REPEATS,
    *,
    refresh: bool = False,
    on_done: Callable[[], None] = lambda: None,
) -> dict[str, Check]:
    """Each task's check, by its id. It decides how each is judged too.

    Each repeat has its own seed, so a test that passes by luck shows as unstable.
    """
    priorities = {task.task_id: priority_of(scorer, task) for task in tasks}
    pending = {
        start(_check(scorer, task, repeats, refresh, priorities[task.task_id])): task.task_id
        for task in sorted(tasks, key=lambda task: -priorities[task.task_id])
    }
    checks = {}
    for future in as_completed(pending):
        checks[pending[future]] = future.result()
        on_done()
    return {task.task_id: checks[task.task_id] for task in tasks}


async def _check(
    scorer: BaseScorer, task: Task, repeats: int, refresh: bool, priority: float
) -> Check:
    judging = await asyncio.wrap_future(scorer.judging(task, priority, refresh))
    known = None if refresh else cached_check(scorer, task)
    if known and known.judging == judging and _holds(known, repeats, scorer.timeout):
        return known
    numbers = _runs(task, repeats)
    runs = [scorer.run(task, _job(task, repeat, scorer.timeout), priority) for repeat in numbers]
    verdicts = await asyncio.gather(*map(asyncio.wrap_future, runs))
    check = replace(
        _check_of(dict(zip(numbers, verdicts, strict=True))),
        repeats=repeats,
        timeout=scorer.timeout,
        judge=judging.judge,
        handles=judging.handles,
        why_shared=judging.why,
    )
    if all(verdict.settled for verdict in verdicts):
        remember("checks", check, scorer, task)
    return check


def _job(task: Task, repeat: int, timeout: float) -> Job:
    if repeat == _EMPTY:  # one failure shows that it does not pass
        return replace(make_job(task, "", timeout), fail_fast=task.suite.judged_on_host)
    return make_job(task, task.reference, timeout, repeat=repeat)


def _runs(task: Task, repeats: int) -> list[int]:
    if not task.reference:
        return [_EMPTY]
    return [*range(repeats), _EMPTY] if repeats else [0]


def _holds(check: Check, repeats: int, timeout: float) -> bool:
    """Whether a check made with other settings says all that these would."""
    is_in_time = check.timeout == timeout or (check.seconds or 0) < min(check.timeout, timeout)
    return is_in_time and check.repeats >= repeats


def _check_of(verdicts: dict[int, Verdict]) -> Check:
    """What the runs, by their repeat, say of the task."""
    references = [verdict for repeat, verdict in sorted(verdicts.items()) if repeat != _EMPTY]
    failed = [verdict for verdict in references if not verdict.solved]
    seconds = max((verdict.seconds for verdict in references), default=None)
    by_reason = {verdict.reason: verdict for verdict in verdicts.values()}
    if "unscorable" in by_reason:
        return Check("unscorable", by_reason["unscorable"].error)
    if "environment" in by_reason:
        return Check("missing_library", by_reason["environment"].missing_module, seconds)
    if failed and len(failed) == len(references):
        return Check("reference_fails", failed[0].summary, seconds)
    if failed:
        detail = f"{len(failed)} of {len(references)} runs failed; {failed[0].summary}"
        return Check("unstable", detail, seconds)
    if _EMPTY in verdicts and verdicts[_EMPTY].solved:
        return Check("empty_passes", seconds=seconds)
    return Check(seconds=seconds)
