"""Lets an answer in a shared run do what the guards forbid, where the reference needs to.

Few runs meet a guard. So the reference is asked only when one does, and that run is then repeated
with what the reference may do. The verdict is the same whichever answer came first.
"""

import re
import threading
from concurrent.futures import Future
from dataclasses import dataclass, replace

from cachetools import LRUCache

from ..sandbox.guest.shared.liberties import LOOP_OVER_NOTHING, REDEFINE, USE_NAME
from ..sandbox.job import ALL_LIBERTIES, Job
from ..tasks.task import Task
from .decisions import Runner
from .futures import chain, completed, then
from .verdict import Verdict

_REMEMBERED = 65_536
_Key = tuple[str, str, int]  # the digests of the task and of the suite, and the seed


@dataclass(frozen=True)
class _Needs:
    """The liberties without which a reference fails."""

    names: tuple[str, ...]
    settled: bool = True  # False when a busy machine may have cut the list short


class Liberties:
    """One scorer's knowledge of what references need. No method waits for a run."""

    def __init__(self, scorer: Runner) -> None:
        self._scorer = scorer
        self._lock = threading.RLock()
        self._needs: LRUCache[_Key, Future[_Needs]] = LRUCache(_REMEMBERED)

    def run(self, task: Task, job: Job, priority: float) -> Future[Verdict]:
        """Run a job, with the liberties that its task allows."""
        if job.effective_judge == "sealed" or job.liberties is not None:
            return self._scorer.execute(job, priority)
        known = self._known(_key(task, job))
        if known and known.done() and known.result().names:
            return self._run_with(known.result(), job, priority)
        first = self._scorer.execute(job, priority)
        return then(first, lambda verdict: self._reconsider(task, job, verdict, priority))

    def _reconsider(
        self, task: Task, job: Job, verdict: Verdict, priority: float
    ) -> Future[Verdict]:
        def repeat(needs: _Needs) -> Future[Verdict]:
            if verdict.reason == "tampering" and set(verdict.liberties).isdisjoint(needs.names):
                return completed(replace(verdict, settled=verdict.settled and needs.settled))
            return self._run_with(needs, job, priority)

        if not verdict.liberties:
            if verdict.solved and job.code == task.reference:  # so it need not be asked later
                with self._lock:
                    self._needs[_key(task, job)] = completed(_Needs(()))
            return completed(verdict)
        if not task.reference:
            granted = tuple(name for name in verdict.liberties if _is_plausible(name, task))
            return repeat(_Needs(granted))
        return then(self._ask_reference(task, job, priority), repeat)

    def _run_with(self, needs: _Needs, job: Job, priority: float) -> Future[Verdict]:
        running = self._scorer.execute(replace(job, liberties=needs.names), priority)
        if needs.settled:
            return running
        return chain(running, lambda verdict: replace(verdict, settled=False))

    def _known(self, key: _Key) -> Future[_Needs] | None:
        """The reference's needs, if they are known or being found out."""
        with self._lock:
            future = self._needs.get(key)
        if future and future.done():
            is_sound = not future.cancelled() and not future.exception() and future.result().settled
            return future if is_sound else None
        return future

    def _ask_reference(self, task: Task, job: Job, priority: float) -> Future[_Needs]:
        """Run it with no liberty. If it then fails, run it with all, and see which it takes."""
        trial = replace(job, code=task.reference, timeout=self._scorer.timeout)

        def record(strict: Verdict) -> Future[_Needs]:
            if strict.solved:
                return completed(_Needs(()))
            free = replace(trial, liberties=ALL_LIBERTIES, fail_fast=False)
            return chain(
                self._scorer.execute(free, priority),
                lambda verdict: _Needs(verdict.liberties, verdict.settled and strict.settled),
            )

        key = _key(task, job)
        with self._lock:
            future = self._known(key)
            if future is None:
                strict = replace(trial, liberties=(), fail_fast=True)
                future = self._needs[key] = then(self._scorer.execute(strict, priority), record)
        return future


def _key(task: Task, job: Job) -> _Key:
    return task.digest, job.suite.digest, job.seed


def _is_plausible(liberty: str, task: Task) -> bool:
    """Whether an honest answer may need this, in a task that has no reference to ask."""
    if liberty.startswith(USE_NAME):
        return liberty.removeprefix(USE_NAME) in re.findall(r"\w+", task.prompt)
    if liberty.startswith(REDEFINE):
        return f"def {liberty.removeprefix(REDEFINE)}(" in task.preamble
    return liberty.startswith(LOOP_OVER_NOTHING)
