"""Scores solutions: callers use `BaseScorer`, and `Scorer` is the one that runs them here."""

import asyncio
import logging
import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Self

from cachetools import LRUCache

from ..common.cache import cache_folder
from ..common.errors import InputError
from ..common.hashing import stable_hash
from ..sandbox.job import Job, JobError, Limits
from ..sandbox.pool import Sandbox
from ..sandbox.suite import Suite
from ..tasks.loading import DATA
from ..tasks.task import Task
from .decisions import RULES_DIGEST, Decisions, make_job
from .extraction import extract_code, final_answer
from .futures import chain, start
from .judging import JUDGES, Judging
from .liberties import Liberties
from .runtimes import default_python
from .verdict import Verdict

logger = logging.getLogger(__name__)

OFFICIAL_TIMEOUT = 241.0
MAX_TIMEOUT = 3600.0
MAX_CODE_LENGTH = 1 << 20
_REMEMBERED = 4096


def refusal_of_reply(reply: str | None) -> Verdict:
    """Why a reply without code fails. None is reasoning that never closed."""
    if reply is None or final_answer(reply) is None:
        return Verdict.refusal("truncated", "The reply ended before it gave an answer.")
    return Verdict.refusal("no_code", "The reply holds no Python code block.")


class BaseScorer(ABC):
    """Turns answers into verdicts. A subclass says where jobs run."""

    # Of the runtime, isolation and limits: equal fingerprints give a job equal verdicts.
    fingerprint: str
    description: str

    def __init__(self, timeout: float = OFFICIAL_TIMEOUT, judge: str = "auto") -> None:
        if not 0 < timeout <= MAX_TIMEOUT:
            raise InputError(
                f"timeout must be above 0 and at most {MAX_TIMEOUT:.0f} seconds, not {timeout}"
            )
        if judge not in JUDGES:
            raise InputError(f"judge must be one of {', '.join(JUDGES)}, not {judge!r}")
        self.timeout = timeout
        self.judge = judge
        self._lock = threading.RLock()
        self._recent: LRUCache[int, Future[Verdict]] = LRUCache(_REMEMBERED)
        self._decisions = Decisions(self)
        self._liberties = Liberties(self)
        self._unscorable: set[str] = set()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Run a job, whether or not one like it has run before.

        The future fails with JobError if only this job is at fault, else with SandboxError.
        """

    @abstractmethod
    def close(self) -> None:
        """Stop all runs, and free what the scorer holds."""

    def judging(self, task: Task, priority: float = 0.0, refresh: bool = False) -> Future[Judging]:
        """How a task is judged. It is decided once; `refresh` ignores only the cache on disk."""
        return self._decisions.of(task, priority, refresh)

    def pin(self, task: Task, judging: Judging) -> None:
        """Judge a task as it was decided earlier, by another rank or before a resume."""
        self._decisions.pin(task, judging)

    def run(self, task: Task, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Run a job in the way decided for its task. A fault of the job's own is `unscorable`."""
        return start(self._run(task, job, priority))

    def submit(
        self,
        task: Task,
        code: str,
        *,
        timeout: float | None = None,
        suite: Suite | None = None,
        priority: float = 0.0,
        fail_fast: bool = False,
        show_output: bool = False,
    ) -> Future[Verdict]:
        """Start scoring, against `suite` in place of the task's own if one is given.

        Identical code runs once. With `fail_fast` the suite stops at its first failure, so the
        verdict says only whether the task is solved. With `show_output` it has what the code
        `printed` in these tests.
        """
        suite = suite or task.suite
        if len(code) > MAX_CODE_LENGTH:
            error = f"The code is longer than {MAX_CODE_LENGTH} characters."
            return self.refuse(task, Verdict.refusal("error", error), suite, fail_fast)
        job = make_job(task, code, timeout or self.timeout, suite)
        job = replace(job, fail_fast=fail_fast, show_output=show_output)
        pins = self._decisions.times_changed(task)
        key = stable_hash(
            task.digest, pins, suite.digest, job.code, job.timeout, fail_fast, show_output
        )
        with self._lock:
            future = self._recent[key] = self._recent.get(key) or self.run(task, job, priority)
        future.add_done_callback(lambda _: self._forget_if_unsure(key, future))
        return chain(future)  # each caller's own, so that it can serve as a key

    def submit_reply(
        self,
        task: Task,
        reply: str | None,
        *,
        timeout: float | None = None,
        suite: Suite | None = None,
        priority: float = 0.0,
        fail_fast: bool = False,
    ) -> tuple[str, Future[Verdict]]:
        """Extract a raw reply's code and start scoring it. None is reasoning that never closed."""
        if code := extract_code(reply or "", task.suite.provided):
            return code, self.submit(
                task, code, timeout=timeout, suite=suite, priority=priority, fail_fast=fail_fast
            )
        return "", self.refuse(task, refusal_of_reply(reply), suite or task.suite, fail_fast)

    def score(self, task: Task, code: str) -> Verdict:
        """The verdict on one solution. It waits for the run."""
        return self.submit(task, code).result()

    def score_all(self, samples: Iterable[tuple[Task, str]]) -> list[Verdict]:
        """The verdicts on many solutions, in their order. They run side by side."""
        futures = [self.submit(task, code) for task, code in samples]
        return [future.result() for future in futures]

    def refuse(
        self, task: Task, verdict: Verdict, suite: Suite, fail_fast: bool
    ) -> Future[Verdict]:
        """A verdict without a run, which is marked as its siblings are."""
        verdict = replace(verdict, total=len(suite.names))
        return chain(
            self.judging(task),
            lambda judging: replace(verdict, judge=judging.judge, fail_fast=fail_fast),
        )

    async def _run(self, task: Task, job: Job, priority: float) -> Verdict:
        judging = await asyncio.wrap_future(self.judging(task, priority))
        job = self._decisions.apply(task, judging, job)
        try:
            trial = self._decisions.trial_of(task, job)
            return trial or await self._liberties.run(task, job, priority)
        except JobError as error:
            if task.task_id not in self._unscorable:
                self._unscorable.add(task.task_id)
                logger.warning("An answer to %s cannot be scored: %s", task.task_id, error)
            return Verdict.unscorable(job, str(error))

    def _forget_if_unsure(self, key: int, future: Future[Verdict]) -> None:
        verdict = None if future.exception() else future.result()
        if verdict is None or verdict.status == "timeout" or not verdict.settled:
            with self._lock:
                self._recent.pop(key, None)


class Scorer(BaseScorer):
    """Scores in a sandbox on this machine.

    Args:
        python: The interpreter that runs the tests. By default it is the runtime that
            `murphy env build` made, or else this one.
        workers: How many answers run at once. By default the machine decides.
        timeout: Seconds that one answer's tests may run.
        isolation: The sandbox's level. `auto` takes the strongest that works here.
        limits: The memory, processes and disk that a run may use.
        hide: Further files and folders that no answer may read, such as the tasks' own.
        judge: `auto`, `sealed` or `shared`.

    Example:
        ```python
        task = load_tasks("starter:test")[0]
        with Scorer() as scorer:
            verdict = scorer.score(task, task.reference)
        print(verdict.solved, verdict.passed, verdict.total)
        ```
    """

    def __init__(
        self,
        python: str | os.PathLike[str] | None = None,
        workers: int | None = None,
        timeout: float = OFFICIAL_TIMEOUT,
        isolation: str = "auto",
        limits: Limits | None = None,
        hide: Sequence[str | os.PathLike[str]] = (),
        judge: str = "auto",
    ) -> None:
        super().__init__(timeout, judge)
        secrets = [DATA, cache_folder() / "tasks", *filter(None, hide)]
        self.sandbox = sandbox = Sandbox(
            python=python or default_python(),
            workers=workers,
            isolation=isolation,
            limits=limits,
            hide=secrets,
        )
        runtime = sandbox.runtime
        identity = (runtime.fingerprint, sandbox.isolation, sandbox.limits, RULES_DIGEST)
        self.fingerprint = f"{stable_hash(*identity):016x}"
        self.description = (
            f"Python {runtime.version} at {runtime.python}, isolation: {sandbox.isolation}"
        )

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Queue the job in the sandbox. Cancelling the future ends its run."""
        return chain(
            self.sandbox.submit(job, priority),
            lambda report: Verdict.of(job, report, self.sandbox.runtime),
            cancellable=True,
        )

    def close(self) -> None:
        """End the workers. Unfinished futures fail with SandboxError."""
        self.sandbox.close()
