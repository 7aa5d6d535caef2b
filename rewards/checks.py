"""Runs reference solutions to learn which tasks can be trusted here, and how long they take."""

import contextlib
import json
from collections.abc import Callable, Sequence
from concurrent.futures import Future, as_completed
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from ..common.cache import cache_folder
from ..common.files import write_json
from ..sandbox.job import Judge
from ..tasks.task import Task
from .judging import Judging
from .scorer import OFFICIAL_TIMEOUT, BaseScorer, make_job
from .verdict import Verdict

DEFAULT_REPEATS = 3
TIME_FLOOR = 4.0
TIME_FACTOR = 5.0
_EMPTY = -1  # stands among the repeats for the run of an empty solution
ENVIRONMENT_REMEDY = "Run `murphy env build bigcodebench`, or name an interpreter that has the libraries with --python."
_SLOW_WORDS = ("tensorflow", "keras", "librosa", "subprocess", "pairplot", "socket", "rsa")
PROBLEMS = {
    "missing_library": "it needs a library that the task environment lacks",
    "reference_fails": "its reference fails",
    "unstable": "its reference is unstable over repeats",
    "empty_passes": "an empty solution passes it",
    "unscorable": "it cannot be scored",
}


@dataclass(frozen=True)
class Check:
    problem: str = ""  # a key of PROBLEMS; empty when the task is usable
    detail: str = ""
    seconds: float | None = None  # the reference's slowest run; None when there is no reference
    repeats: int = 0  # 0: the reference ran once, and no empty solution did
    timeout: float = 0.0
    judge: Judge = "shared"  # the way in which the task is judged
    handles: tuple[str, ...] | None = None  # see `Job.handles`
    why_shared: str = ""  # why `auto` did not seal it

    def __post_init__(self) -> None:
        if self.handles is not None:  # JSON gives a list
            object.__setattr__(self, "handles", tuple(self.handles))

    @property
    def judging(self) -> Judging:
        """The task's decision, for `BaseScorer.pin`."""
        return Judging(self.judge, self.handles, self.why_shared)

    @property
    def explanation(self) -> str:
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
    try:
        return Check(**json.loads(_path(scorer, task).read_text()))
    except (OSError, ValueError, TypeError):
        return None


def priority_of(scorer: BaseScorer, task: Task) -> float:
    """Seconds that the suite is expected to take, so that slow ones can start first."""
    if (check := cached_check(scorer, task)) and check.seconds is not None:
        return check.seconds
    source = task.reference + task.suite.source
    return (
        source.count("sleep")
        + source.count("timeout") / 2
        + sum(word in source for word in _SLOW_WORDS)
    )


def check_tasks(
    scorer: BaseScorer,
    tasks: Sequence[Task],
    repeats: int = DEFAULT_REPEATS,
    *,
    refresh: bool = False,
    on_done: Callable[[], None] = lambda: None,
) -> dict[str, Check]:
    """Each repeat has its own seed, so a test that passes by luck shows as unstable."""
    checks: dict[str, Check] = {}
    pending: dict[Future[Verdict], tuple[Task, int]] = {}
    results: dict[str, dict[int, Verdict]] = {}

    unknown = []
    for task in tasks:
        known = None if refresh else cached_check(scorer, task)
        if known and known.repeats >= repeats and _holds_at(known, scorer.timeout):
            checks[task.task_id] = known
            on_done()
        else:
            unknown.append((priority_of(scorer, task), task))
    for priority, task in sorted(unknown, key=lambda item: -item[0]):
        results[task.task_id] = {}
        for repeat in _runs(task, repeats):
            job = make_job(
                task,
                "" if repeat == _EMPTY else task.reference,
                scorer.timeout,
                repeat=max(repeat, 0),
            )
            pending[scorer.execute(job, priority)] = task, repeat
    for future in as_completed(pending):
        task, repeat = pending[future]
        verdicts = results[task.task_id]
        verdicts[repeat] = future.result()
        if len(verdicts) == len(_runs(task, repeats)):
            check = checks[task.task_id] = replace(
                _judge(verdicts), repeats=repeats, timeout=scorer.timeout
            )
            if all(verdict.settled for verdict in verdicts.values()):
                with contextlib.suppress(OSError):  # the cache may be read-only
                    write_json(_path(scorer, task), asdict(check))
            on_done()
    return {task.task_id: checks[task.task_id] for task in tasks}


def _runs(task: Task, repeats: int) -> list[int]:
    if not task.reference:
        return [_EMPTY]
    return [*range(repeats), _EMPTY] if repeats else [0]


def _holds_at(check: Check, timeout: float) -> bool:
    """Whether a check made under another time limit says anything about this one."""
    return check.timeout == timeout or (check.seconds or 0) < min(check.timeout, timeout)


def _judge(verdicts: dict[int, Verdict]) -> Check:
    references = [verdict for repeat, verdict in sorted(verdicts.items()) if repeat != _EMPTY]
    failed = [verdict for verdict in references if not verdict.solved]
    seconds = max((verdict.seconds for verdict in references), default=None)
    if lacking := next(
        (verdict for verdict in verdicts.values() if verdict.reason == "environment"), None
    ):
        return Check("missing_library", lacking.missing_module, seconds)
    if failed and len(failed) == len(references):
        return Check("reference_fails", failed[0].summary, seconds)
    if failed:
        return Check(
            "unstable",
            f"{len(failed)} of {len(references)} runs failed; {failed[0].summary}",
            seconds,
        )
    return Check(
        "empty_passes" if _EMPTY in verdicts and verdicts[_EMPTY].solved else "", "", seconds
    )


def _path(scorer: BaseScorer, task: Task) -> Path:
    return cache_folder() / "checks" / scorer.fingerprint / f"{task.digest}.json"
