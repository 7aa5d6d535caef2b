"""The refinement loop: answer, get feedback from the tests that may be seen, and answer again.

The whole suite's verdict is only recorded. Unless the mode is `all`, nothing here reads it before the episode ends.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace

from ..common.hashing import stable_hash
from ..rewards.feedback import describe
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..rollout.chat_format import Reply
from ..rollout.prompts import Templates, Turn
from ..sandbox.suite import Suite
from ..tasks.task import Task
from .models import Model
from .records import Attempt, Episode, EvalSettings
from .self_tests import suite_from_reply

_SELF_TEST_SECONDS = 30.0


@dataclass(frozen=True)
class Refiner:
    model: Model
    scorer: BaseScorer
    protocol: EvalSettings
    seed: int = 0
    templates: Templates = field(default_factory=Templates)

    async def run(
        self, jobs: Iterable[tuple[Task, int]], on_done: Callable[[Episode], None]
    ) -> list[Episode]:
        """One episode for each task and repeat."""
        places = asyncio.Semaphore(self.model.capacity)

        async def one(task: Task, repeat: int) -> Episode:
            async with places:
                episode = await self.episode(task, repeat)
            on_done(episode)
            return episode

        return await asyncio.gather(*(one(task, repeat) for task, repeat in jobs))

    async def episode(self, task: Task, repeat: int) -> Episode:
        protocol, seed = self.protocol, stable_hash(self.seed, task.task_id, repeat)
        history: list[Turn] = []
        made: list[tuple[Attempt, Reply, Future[Verdict]]] = []
        guide = None
        for iteration in range(1, protocol.iterations + 1):
            reply = await self.model.reply(
                self.templates.conversations(task, history), stable_hash(seed, iteration)
            )
            if reply is None:
                break
            code, verdict = self.scorer.submit_reply(task, reply.answer, timeout=protocol.timeout)
            attempt = Attempt("fail", "context", 0, 0, response=reply.text, code=code)
            _charge(attempt, reply)
            made.append((attempt, reply, verdict))
            if iteration == protocol.iterations:
                break
            if iteration == 1:
                guide = await self._guiding_suite(task, attempt, seed)
            if guide is None and code:  # nothing may be seen, so nothing says that it is wrong
                break
            limit = (
                min(protocol.timeout, _SELF_TEST_SECONDS)
                if protocol.feedback == "self"
                else protocol.timeout
            )
            pending = self.scorer.submit_reply(
                task, reply.answer, timeout=limit, suite=guide or task.suite.only(())
            )[1]
            seen = await asyncio.wrap_future(verdict if protocol.feedback == "all" else pending)
            if seen.solved:
                break
            if protocol.feedback != "resample":
                attempt.feedback = describe(seen).text
                history.append(Turn(reply.answer or "", code, attempt.feedback))
                if protocol.reflect:
                    history[-1] = await self._reflect(
                        task, history, attempt, stable_hash(seed, iteration, "reflect")
                    )
        attempts = [
            self._judged(task, attempt, reply, await asyncio.wrap_future(verdict))
            for attempt, reply, verdict in made
        ]
        unanswered = Attempt(
            "fail",
            "context",
            0,
            len(task.suite.names),
            None if protocol.feedback == "all" else False,
        )
        return Episode(task.task_id, repeat, attempts or [unanswered], list(task.domains))

    async def _guiding_suite(self, task: Task, attempt: Attempt, seed: int) -> Suite | None:
        if self.protocol.feedback == "all":
            return task.suite
        if self.protocol.feedback != "self":
            return task.visible_suite if task.visible else None
        reply = await self.model.reply(
            [self.templates.asking_for_tests(task)], stable_hash(seed, "tests")
        )
        return suite_from_reply(task, _charge(attempt, reply))

    async def _reflect(self, task: Task, history: list[Turn], attempt: Attempt, seed: int) -> Turn:
        reply = await self.model.reply(
            self.templates.conversations(task, history, reflecting=True), seed
        )
        attempt.reflection = _charge(attempt, reply).strip()
        return replace(history[-1], reflection=attempt.reflection)

    def _judged(self, task: Task, attempt: Attempt, reply: Reply, verdict: Verdict) -> Attempt:
        hidden = set(task.suite.names) - set(
            () if self.protocol.feedback == "self" else task.visible
        )
        return replace(
            attempt,
            status=verdict.status,
            reason=verdict.reason_given(reply.truncated),
            passed=verdict.passed,
            total=verdict.total,
            hidden_solved=None
            if self.protocol.feedback == "all"
            else hidden <= set(verdict.passing),
        )


def _charge(attempt: Attempt, reply: Reply | None) -> str:
    """Count a reply's tokens towards the attempt, and return its answer."""
    if reply is None:
        return ""
    attempt.prompt_tokens += reply.prompt_tokens
    attempt.completion_tokens += reply.completion_tokens
    return reply.answer or ""
