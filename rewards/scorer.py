"""Scores solutions: callers use `BaseScorer`, and `Scorer` is the one that runs them here."""

import logging
import os
import threading
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import CancelledError, Future
from dataclasses import replace
from typing import Self, TypeVar

from ..common.cache import cache_folder
from ..common.errors import InputError, SandboxError
from ..common.hashing import stable_hash
from ..sandbox.job import Job, Limits
from ..sandbox.pool import Sandbox
from ..sandbox.suite import Suite
from ..tasks.loading import DATA
from ..tasks.task import Task
from .environments import default_python
from .extraction import extract_code, final_answer
from .judging import JUDGES, Judging
from .verdict import Verdict

logger = logging.getLogger(__name__)

OFFICIAL_TIMEOUT = 241.0
MAX_TIMEOUT = 3600.0
MAX_CODE_LENGTH = 1 << 20
_REMEMBERED = 4096
_A = TypeVar("_A")
_B = TypeVar("_B")


class BaseScorer(ABC):
    """Turns answers into verdicts. A subclass says where jobs run."""

    # Of the environment, isolation and limits: equal fingerprints give a job equal verdicts.
    fingerprint: str
    description: str
    can_seal = True  # False for a reward server of release 0.1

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
        self._recent: OrderedDict[int, Future[Verdict]] = OrderedDict()
        self._judgings: dict[str, Future[Judging]] = {}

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

    def judging(self, task: Task, priority: float = 0.0) -> Future[Judging]:
        """How this task is judged. It is decided once, and never by an answer."""
        return completed(
            self._judgings[task.digest].result() if task.digest in self._judgings else Judging()
        )

    def pin(self, task: Task, judging: Judging) -> None:
        """Judge a task as it was decided earlier, by another rank or before a resume."""
        with self._lock:
            self._judgings[task.digest] = completed(judging)

    def submit(
        self,
        task: Task,
        code: str,
        *,
        timeout: float | None = None,
        suite: Suite | None = None,
        priority: float = 0.0,
        fail_fast: bool = False,
    ) -> Future[Verdict]:
        """Start scoring, against `suite` in place of the task's own if one is given."""
        suite = suite or task.suite
        if len(code) > MAX_CODE_LENGTH:
            error = f"The code is longer than {MAX_CODE_LENGTH} characters."
            return completed(Verdict.refusal("error", error, len(suite.names)))
        job = replace(make_job(task, code, timeout or self.timeout, suite), fail_fast=fail_fast)
        key = stable_hash(
            task.task_id, suite.digest, task.preamble, job.code, job.timeout, fail_fast
        )
        with self._lock:
            future = self._recent.pop(key, None) or self.execute(job, priority)
            self._recent[key] = future
            if len(self._recent) > _REMEMBERED:
                self._recent.popitem(last=False)
        future.add_done_callback(lambda _: self._forget_if_unsure(key, future))
        return chain(future, lambda verdict: verdict)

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
        total = len((suite or task.suite).names)
        if reply is None or final_answer(reply) is None:
            return "", completed(
                Verdict.refusal("truncated", "The reply ended before it gave an answer.", total)
            )
        if not (code := extract_code(reply, task.suite.provided)):
            return "", completed(
                Verdict.refusal("no_code", "The reply holds no Python code block.", total)
            )
        return code, self.submit(
            task, code, timeout=timeout, suite=suite, priority=priority, fail_fast=fail_fast
        )

    def score(self, task: Task, code: str) -> Verdict:
        return self.submit(task, code).result()

    def score_all(self, samples: Iterable[tuple[Task, str]]) -> list[Verdict]:
        return [future.result() for future in [self.submit(task, code) for task, code in samples]]

    def _forget_if_unsure(self, key: int, future: Future[Verdict]) -> None:
        if (
            future.cancelled()
            or future.exception()
            or future.result().status == "timeout"
            or not future.result().settled
        ):
            with self._lock:
                self._recent.pop(key, None)


class Scorer(BaseScorer):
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
        """`python` defaults to the environment that `murphy env build` made, else to this interpreter."""
        super().__init__(timeout, judge)
        secrets = [DATA, cache_folder() / "tasks", *filter(None, hide)]
        self.sandbox = Sandbox(python or default_python(), workers, isolation, limits, secrets)
        environment = self.sandbox.environment
        self.fingerprint = f"{stable_hash(environment.fingerprint, self.sandbox.isolation, self.sandbox.limits):016x}"
        self.description = f"Python {environment.version} at {environment.python}, isolation: {self.sandbox.isolation}"

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        return chain(
            self.sandbox.submit(job, priority),
            lambda outcome: Verdict.of(job, outcome, self.sandbox.environment),
        )

    def close(self) -> None:
        self.sandbox.close()


def make_job(
    task: Task, code: str, timeout: float, suite: Suite | None = None, repeat: int = 0
) -> Job:
    """The seed follows from the task, so that siblings meet the same luck."""
    code = code.encode(errors="replace").decode()  # a lone surrogate cannot be compiled or sent
    seed = stable_hash(task.task_id, repeat) % 2**32
    return Job(code, suite or task.suite, timeout, task.preamble, task.imports, seed)


def chain(source: Future[_A], convert: Callable[[_A], _B]) -> Future[_B]:
    """A future of the converted result. It cannot be cancelled, because others may wait on the same source."""
    target: Future[_B] = Future()
    target.set_running_or_notify_cancel()

    def finish(done: Future[_A]) -> None:
        try:
            target.set_result(convert(done.result()))
        except CancelledError:
            target.set_exception(SandboxError("the scorer was closed"))
        except BaseException as error:
            target.set_exception(error)

    source.add_done_callback(finish)
    return target


def completed(verdict: _A) -> Future[_A]:
    future: Future[_A] = Future()
    future.set_result(verdict)
    return future
