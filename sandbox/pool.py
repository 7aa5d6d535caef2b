"""The sandbox: a queue of jobs over a set of warm workers."""

import functools
import heapq
import itertools
import math
import os
import sys
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Self

from ..common.errors import InputError, SandboxError
from . import preload
from .cpus import cpu_allowance
from .isolation import choose_isolation, without_originals
from .job import Job, Limits, RunReport
from .runtime import Runtime
from .worker import Confinement, Worker

_RUNS_PER_CORE = 8  # a sleeping run lends its core to the next job, up to this many runs in all
_RUNS_PER_WORKER = 16  # a worker forks one run at a time, so a large machine needs several alike
_MAX_IDLE_WORKERS = 14
# Jobs that import a library outside the profiles, before it is worth preloading.
_OWN_WORKER_AFTER = 6
_MAX_DEMANDS = 4096  # sets of libraries whose jobs are counted
_ATTEMPTS = 5  # at a job whose worker keeps dying
_DISTURBED_RUNS = 3
_MAX_PROJECTS = 64  # whose confinements are remembered
# What a worker preloads, what it may see, and its number among those alike.
_Key = tuple[tuple[str, ...], Confinement, int]


class Sandbox:
    """Runs jobs in confined processes, some at a time and the most urgent first. Thread-safe.

    `workers` is the number of runs that compute at once. `hide` names files that runs must never
    read.
    """

    def __init__(
        self,
        python: str | os.PathLike[str] = sys.executable,
        workers: int | None = None,
        isolation: str = "auto",
        limits: Limits | None = None,
        hide: Sequence[str | os.PathLike[str]] = (),
    ) -> None:
        if workers is not None and workers < 1:
            raise InputError(f"workers must be at least 1, not {workers}")
        self.runtime = Runtime.inspect(python)
        self.limits = (limits or Limits()).clamped()
        self.cores = workers or cpu_allowance()
        self._confinement, self.isolation = choose_isolation(
            self.runtime, isolation, self.limits, hide
        )
        self._project_confinement = functools.lru_cache(_MAX_PROJECTS)(
            functools.partial(without_originals, self._confinement)
        )
        self._lock = threading.Condition()
        self._queue: list[tuple[float, int, Future[RunReport]]] = []
        # Beside the queue, so that a cancelled job is freed before its turn comes.
        self._waiting: dict[Future[RunReport], Job] = {}
        self._order = itertools.count()
        self._workers: OrderedDict[_Key, Worker] = OrderedDict()
        self._demand: OrderedDict[tuple[str, ...], float] = OrderedDict()
        self._active = self._awake = 0
        self._fork_storm = 0.0
        self._closed = False
        self._close_workers = weakref.finalize(self, _close_all, self._workers)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def submit(self, job: Job, priority: float = 0.0) -> Future[RunReport]:
        """Higher priorities start first, and an infinite one at once.

        The future fails with SandboxError when no verdict can be reached. Cancelling it ends the
        job, also one that is running.
        """
        future: Future[RunReport] = Future()
        future.add_done_callback(self._forget)
        with self._lock:
            if self._closed:
                raise SandboxError("the sandbox is closed")
            heapq.heappush(self._queue, (-priority, next(self._order), future))
            self._waiting[future] = job
            self._dispatch()
        return future

    def close(self) -> None:
        """Cancel the jobs that wait, and kill those that run."""
        with self._lock:
            self._closed = True
            waiting, self._queue = self._queue, []
        for *_, future in waiting:
            future.cancel()
        self._close_workers()
        with self._lock:
            self._lock.wait_for(lambda: not self._active, timeout=30)

    def _forget(self, future: Future[RunReport]) -> None:
        with self._lock:
            self._waiting.pop(future, None)

    def _dispatch(self) -> None:
        """Start jobs while there is room. The caller holds the lock."""
        while self._queue:
            room = self._awake < self.cores and self._active < self.cores * _RUNS_PER_CORE
            is_urgent = self._queue[0][0] == -math.inf
            if not room and not is_urgent:
                return
            *_, future = heapq.heappop(self._queue)
            if job := self._waiting.pop(future, None):
                self._active, self._awake = self._active + 1, self._awake + 1
                threading.Thread(target=self._serve, args=(job, future), daemon=True).start()

    def _serve(self, job: Job, future: Future[RunReport]) -> None:
        """One job's thread."""
        sleeping = False

        def on_sleep(asleep: bool) -> None:
            nonlocal sleeping
            with self._lock:
                self._awake += sleeping - asleep
                sleeping = asleep
                self._dispatch()

        try:
            result = self._run_until_sure(job, on_sleep, future.cancelled)
        except BaseException as error:
            result = error
        on_sleep(True)
        with self._lock:
            self._active -= 1
            self._dispatch()
            self._lock.notify_all()
        # Only now, because a future that is marked as running can no longer be cancelled.
        if not future.set_running_or_notify_cancel():
            return
        if isinstance(result, BaseException):
            future.set_exception(result)
        else:
            future.set_result(result)

    def _run_until_sure(
        self, job: Job, on_sleep: Callable[[bool], None], is_cancelled: Callable[[], bool]
    ) -> RunReport:
        """Run again after a worker's death, or if something outside may have caused a failure."""
        deaths = doubts = 0
        while True:
            on_sleep(False)
            key, worker = self._borrow(job)
            started = time.monotonic()
            try:
                worker.start()
                if worker.threads > 1 and self._demote(key[0]):
                    continue
                report = worker.run(job, on_sleep, is_cancelled)
            except SandboxError as error:
                self._demote(key[0])
                self._discard(key, worker)
                deaths += 1
                if self._closed:
                    raise SandboxError("the sandbox is closed") from None
                if deaths == _ATTEMPTS:
                    raise SandboxError(f"no verdict after {deaths} attempts: {error}") from None
                continue
            finally:
                with self._lock:
                    worker.users -= 1
            self._note_fork_storm(report, started)
            doubts += 1
            if not report.disturbed or doubts == _DISTURBED_RUNS:
                return report

    def _note_fork_storm(self, report: RunReport, started: float) -> None:
        """Outside namespaces, runs share a user's process count, so a storm fails other runs."""
        if self._confinement.level == "namespaces":
            return
        if report.failure and report.failure.reason == "processes":
            self._fork_storm = time.monotonic()
        elif failures := [failure for failure in report.tests.values() if failure]:
            could_not_fork = any(failure.reason == "processes" for failure in failures)
            report.disturbed |= started < self._fork_storm or could_not_fork

    def _borrow(self, job: Job) -> tuple[_Key, Worker]:
        """The worker for a job, counted as in use. It may not have started yet."""
        modules, extras = preload.choose((*job.imports, *job.suite.libraries), self.runtime)
        confinement = self._confinement
        if project := job.suite.project:
            confinement = self._project_confinement(project.packages, project.originals)
        with self._lock:
            if self._closed:
                raise SandboxError("the sandbox is closed")
            if extras and self._count_demand(modules + extras) > _OWN_WORKER_AFTER:
                modules += extras
            key = self._key_with_room(modules, confinement)
            worker = self._workers.pop(key, None) or Worker(confinement, modules)
            self._workers[key] = worker  # at the end, as the most recently used
            worker.users += 1
            idle = [key for key, other in self._workers.items() if not other.users]
            surplus = [self._workers.pop(key) for key in idle[:-_MAX_IDLE_WORKERS]]
        for other in surplus:
            other.close()
        return key, worker

    def _count_demand(self, modules: tuple[str, ...]) -> float:
        demand = self._demand[modules] = self._demand.pop(modules, 0) + 1
        if len(self._demand) > _MAX_DEMANDS:
            self._demand.popitem(last=False)
        return demand

    def _key_with_room(self, modules: tuple[str, ...], confinement: Confinement) -> _Key:
        keys = ((modules, confinement, number) for number in itertools.count())
        full = {key for key, worker in self._workers.items() if worker.users >= _RUNS_PER_WORKER}
        return next(key for key in keys if key not in full)

    def _demote(self, modules: tuple[str, ...]) -> bool:
        """Stop preloading a task's own libraries, which start threads or broke the worker."""
        with self._lock:
            if modules in self._demand:
                self._demand[modules] = -math.inf
            return modules in self._demand

    def _discard(self, key: _Key, worker: Worker) -> None:
        with self._lock:
            if self._workers.get(key) is worker:
                del self._workers[key]
        worker.close()


def _close_all(workers: dict[_Key, Worker]) -> None:
    closing = list(workers.values())
    for worker in closing:  # so that they all end at the same time
        worker.hang_up()
    for worker in closing:
        worker.close()
