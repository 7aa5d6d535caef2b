"""Decides once for each task whether it is sealed, by its text and by a run of its reference."""

import asyncio
import contextlib
import json
import threading
from collections import Counter
from concurrent.futures import Future
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol, TypeVar

from ..common.cache import cache_folder
from ..common.files import write_json
from ..common.hashing import stable_hash
from ..sandbox.job import RECORD_HANDLES, Job, JobError
from ..sandbox.suite import Suite
from ..tasks import analysis
from ..tasks.analysis.sealing import helpers_of, why_shared
from ..tasks.task import Task
from .futures import start
from .judging import Judging
from .verdict import Verdict

# Of the code that turns a run into a verdict, a decision or a check. The sandbox's own code is in
# the runtime's fingerprint. With both in their keys, caches never outlive a correction.
_OWN_RULES = ("checks.py", "decisions.py", "judging.py", "liberties.py", "verdict.py")
_RULES = [
    *map(Path(__file__).with_name, _OWN_RULES),
    *sorted(Path(analysis.__file__).parent.rglob("*.py")),
]
RULES_DIGEST = stable_hash([path.read_bytes().hex() for path in _RULES])
_READ_AT_ONCE = 20_000  # characters of tests; longer ones are parsed in a thread
_Learnt = TypeVar("_Learnt")


class Runner(Protocol):
    """What deciding needs of a scorer."""

    fingerprint: str
    timeout: float
    judge: str

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Run one job."""
        ...


def make_job(
    task: Task, code: str, timeout: float, suite: Suite | None = None, repeat: int = 0
) -> Job:
    """A shared job. The seed follows from the task, so that siblings meet the same luck."""
    return Job(
        code=code.encode(errors="replace").decode(),  # a lone surrogate cannot be compiled or sent
        suite=suite or task.suite,
        timeout=timeout,
        preamble=task.preamble,
        imports=task.imports,
        seed=stable_hash(task.task_id, repeat) % 2**32,
    )


def recall(kind: str, shape: type[_Learnt], scorer: Runner, task: Task) -> _Learnt | None:
    """What `remember` kept of a task, if it is there and whole. `shape` is a pydantic dataclass."""
    try:
        return shape(**json.loads(_cache_path(kind, scorer, task).read_bytes()))
    except (OSError, ValueError, TypeError):
        return None


def remember(kind: str, learnt: Any, scorer: Runner, task: Task) -> None:
    """Keep on disk something that was learnt of a task by running it with this scorer."""
    with contextlib.suppress(OSError):  # the cache may be read-only
        write_json(_cache_path(kind, scorer, task), asdict(learnt))


def _cache_path(kind: str, scorer: Runner, task: Task) -> Path:
    folder = f"{stable_hash(scorer.fingerprint, scorer.judge, RULES_DIGEST):016x}"
    return cache_folder() / kind / folder / f"{task.digest}.json"


class Decisions:
    """One scorer's decisions. Any thread may ask, and no public method waits for a run."""

    def __init__(self, scorer: Runner) -> None:
        self._scorer = scorer
        self._lock = threading.RLock()
        self._decided: dict[str, Future[Judging]] = {}
        self._helpers: dict[str, str] = {}
        self._trials: dict[str, Verdict] = {}
        self._changes: Counter[str] = Counter()

    def of(self, task: Task, priority: float, refresh: bool) -> Future[Judging]:
        """A task's decision, which is started if this is the first call for it."""
        with self._lock:
            future = self._decided.get(task.digest)
            if future is None or (future.done() and future.exception()):
                future = self._decided[task.digest] = start(self._decide(task, priority, refresh))
        return future

    def pin(self, task: Task, judging: Judging) -> None:
        """Take an earlier decision in place of making one."""
        with self._lock:
            former = self._decided.get(task.digest)
            if former and (not former.done() or former.exception() or former.result() != judging):
                self._changes[task.digest] += 1
            pinned = self._decided[task.digest] = Future()
            pinned.set_result(judging)

    def times_changed(self, task: Task) -> int:
        """How often a pin has overruled a task's decision, and so outdated its verdicts."""
        return self._changes[task.digest]

    def apply(self, task: Task, judging: Judging, job: Job) -> Job:
        """The job, to be judged as decided."""
        if judging.judge == "shared" or job.suite.judged_on_host:
            return job
        if task.digest not in self._helpers:
            self._helpers[task.digest] = helpers_of(task)
        helpers = self._helpers[task.digest]
        return replace(job, judge="sealed", helpers=helpers, handles=judging.handles)

    def trial_of(self, task: Task, job: Job) -> Verdict | None:
        """The verdict of the run that decided a task, if this job would repeat it. Given once."""
        is_ordinary = job.judge == "sealed" and not (job.fail_fast or job.show_output)
        if task.digest not in self._trials or not is_ordinary:
            return None
        trial = make_job(task, task.reference, self._scorer.timeout)
        is_same = (job.code, job.seed, job.timeout) == (trial.code, trial.seed, trial.timeout)
        return self._trials.pop(task.digest, None) if is_same and job.suite is task.suite else None

    async def _decide(self, task: Task, priority: float, refresh: bool) -> Judging:
        scorer = self._scorer
        if task.suite.judged_on_host:
            return Judging("sealed")
        if scorer.judge == "shared":
            return Judging("shared")
        if not refresh and (known := recall("judges", Judging, scorer, task)):
            return known
        if scorer.judge == "auto":
            is_long = len(task.suite.code) > _READ_AT_ONCE
            why = await asyncio.to_thread(why_shared, task) if is_long else why_shared(task)
            if why:
                return Judging("shared", why=why)
        return await self._try_reference(task, priority) if task.reference else Judging("sealed")

    async def _try_reference(self, task: Task, priority: float) -> Judging:
        is_forced = self._scorer.judge == "sealed"
        job = make_job(task, task.reference, self._scorer.timeout)
        trial = self.apply(task, Judging("sealed", RECORD_HANDLES), job)
        try:
            verdict = await asyncio.wrap_future(self._scorer.execute(trial, priority))
        except JobError as error:
            return Judging("sealed") if is_forced else Judging("shared", why=str(error))
        if verdict.solved:
            judging = Judging("sealed", verdict.handles)
            if not verdict.handles:  # then no rule was lifted for it, and it was an ordinary run
                self._trials[task.digest] = verdict
        elif is_forced:  # the reference did not get far enough to go by
            judging = Judging("sealed")
        elif verdict.settled:
            judging = Judging("shared", why=f"its reference fails when sealed: {verdict.summary}")
        else:
            judging = Judging("shared", why="the machine was too busy to try its reference sealed")
        if verdict.settled and verdict.status != "timeout":
            remember("judges", judging, self._scorer, task)
        return judging
