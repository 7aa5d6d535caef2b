"""Lets an answer in a shared run do what the guards forbid, where the reference needs to.

Few runs meet a guard. So the reference is asked only when one does, and that run is then repeated
with what the reference may do. The verdict is the same whichever answer came first.
"""

import asyncio
import re
from dataclasses import dataclass, replace

from cachetools import LRUCache

from ..sandbox.guest.shared.liberties import LOOP_OVER_NOTHING, REDEFINE, USE_NAME
from ..sandbox.job import ALL_LIBERTIES, Job
from ..tasks.task import Task
from .decisions import Runner
from .verdict import Verdict

_REMEMBERED = 65_536
_Key = tuple[str, str, int]  # the digests of the task and of the suite, and the seed


@dataclass(frozen=True)
class _Needs:
    """The liberties without which a reference fails."""

    names: tuple[str, ...]
    settled: bool = True  # False when a busy machine may have cut the list short


class Liberties:
    """One scorer's knowledge of what references need. It belongs to one event loop."""

    def __init__(self, scorer: Runner) -> None:
        self._scorer = scorer
        self._known: LRUCache[_Key, _Needs] = LRUCache(_REMEMBERED)
        self._asking: dict[_Key, asyncio.Task[_Needs]] = {}

    async def run(self, task: Task, job: Job, priority: float) -> Verdict:
        """Run a job, with the liberties that its task allows."""
        if job.effective_judge == "sealed" or job.liberties is not None:
            return await self._execute(job, priority)
        needs = self._known.get(_key(task, job))
        if not (needs and needs.names):
            first = await self._execute(job, priority)
            if not first.liberties:
                if first.solved and job.code == task.reference:  # so it need not be asked later
                    self._known[_key(task, job)] = _Needs(())
                return first
            needs = await self._needs_of(task, job, first, priority)
            if first.reason == "tampering" and set(first.liberties).isdisjoint(needs.names):
                return replace(first, settled=first.settled and needs.settled)
        verdict = await self._execute(replace(job, liberties=needs.names), priority)
        return replace(verdict, settled=verdict.settled and needs.settled)

    async def _execute(self, job: Job, priority: float) -> Verdict:
        return await asyncio.wrap_future(self._scorer.execute(job, priority))

    async def _needs_of(self, task: Task, job: Job, first: Verdict, priority: float) -> _Needs:
        """What the task allows, once a first run has met a guard. Siblings share one question."""
        if not task.reference:
            return _Needs(tuple(name for name in first.liberties if _is_plausible(name, task)))
        key = _key(task, job)
        if key in self._known:
            return self._known[key]
        if key not in self._asking:
            self._asking[key] = asyncio.create_task(self._ask_reference(task, job, priority))
            self._asking[key].add_done_callback(lambda _: self._asking.pop(key))
        return await self._asking[key]

    async def _ask_reference(self, task: Task, job: Job, priority: float) -> _Needs:
        """Run it with no liberty. If it then fails, run it with all, and see which it takes."""
        trial = replace(job, code=task.reference, timeout=self._scorer.timeout)
        strict = await self._execute(replace(trial, liberties=(), fail_fast=True), priority)
        needs = _Needs(())
        if not strict.solved:
            free_trial = replace(trial, liberties=ALL_LIBERTIES, fail_fast=False)
            free = await self._execute(free_trial, priority)
            needs = _Needs(free.liberties, free.settled and strict.settled)
        if needs.settled:
            self._known[_key(task, job)] = needs
        return needs


def _key(task: Task, job: Job) -> _Key:
    return task.digest, job.suite.digest, job.seed


def _is_plausible(liberty: str, task: Task) -> bool:
    """Whether an honest answer may need this, in a task that has no reference to ask."""
    if liberty.startswith(USE_NAME):
        return liberty.removeprefix(USE_NAME) in re.findall(r"\w+", task.prompt)
    if liberty.startswith(REDEFINE):
        return f"def {liberty.removeprefix(REDEFINE)}(" in task.preamble
    return liberty.startswith(LOOP_OVER_NOTHING)
