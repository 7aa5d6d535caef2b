"""The refinement loop: answer, get feedback from the tests that may be seen, and answer again.

The whole suite's verdict is only recorded. Unless the feedback mode is `all`, nothing here reads
it before the episode ends.
"""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cached_property

from ..common.hashing import stable_hash
from ..common.pieces import PieceSpec
from ..rewards.feedback import describe
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..rollout.model import Model, Reply
from ..rollout.prompts import Templates, Turn
from ..rollout.repeats import is_repeat
from ..rollout.retry_views import RETRY_VIEWS, RetryView, checked_turns
from ..sandbox.suite import Suite
from ..tasks.task import Task
from .difficulty import difficulty_of
from .records import Attempt, Episode, EvalSettings
from .self_tests import suite_from_reply

_SELF_TEST_SECONDS = 30.0


@dataclass(frozen=True)
class _Answer:
    """An attempt whose verdict on the whole suite may still be on its way."""

    attempt: Attempt
    reply: Reply
    verdict: Future[Verdict]


@dataclass(frozen=True)
class Refiner:
    """Runs episodes. Without a `retry_view`, it takes the built-in one that the settings name."""

    model: Model
    scorer: BaseScorer
    protocol: EvalSettings
    seed: int = 0
    templates: Templates = field(default_factory=Templates)
    retry_view: RetryView | None = None
    on_attempt: Callable[[Attempt, Verdict], None] | None = None  # told of each, once it is judged

    async def run(
        self, jobs: Iterable[tuple[Task, int]], on_done: Callable[[Episode], None]
    ) -> list[Episode]:
        """One episode for each task and repeat, in their order.

        A task's repeats start together, so that the sampler computes what they share only once.
        """
        jobs = list(jobs)
        by_task: dict[str, list[int]] = {}
        for number, (task, _) in enumerate(jobs):
            by_task.setdefault(task.task_id, []).append(number)
        # Twice the capacity keeps the batch full while some episodes wait for verdicts.
        places = asyncio.Semaphore(max(1, 2 * self.model.capacity // self.protocol.repeats))
        episodes: dict[int, Episode] = {}

        async def one(number: int) -> None:
            episodes[number] = await self.episode(*jobs[number])
            on_done(episodes[number])

        async def together(numbers: list[int]) -> None:
            async with places:
                await asyncio.gather(*map(one, numbers))

        await asyncio.gather(*map(together, by_task.values()))
        return [episodes[number] for number in range(len(jobs))]

    async def episode(self, task: Task, repeat: int) -> Episode:
        """Attempts at one task, until one passes the tests that it may see."""
        answers = await self._answers(task, stable_hash(self.seed, task.task_id, repeat))
        attempts = [await self._with_verdict(task, answer) for answer in answers]
        if not attempts:  # the task overruns the context
            hidden_solved = None if self.protocol.feedback == "all" else False
            attempts = [Attempt("fail", "context", 0, len(task.suite.names), hidden_solved)]
        return Episode(
            task.task_id, repeat, attempts, list(task.domains), task.prompt, difficulty_of(task)
        )

    @cached_property
    def _view(self) -> RetryView:
        return self.retry_view or RETRY_VIEWS.build(PieceSpec(self.protocol.retry_view))

    async def _answers(self, task: Task, seed: int) -> list[_Answer]:
        settings = self.protocol
        history: list[Turn] = []
        answers: list[_Answer] = []
        guide = None
        for iteration in range(1, settings.iterations + 1):
            answer = await self._answer(task, history, stable_hash(seed, iteration))
            if answer is None:
                break
            attempt = answer.attempt
            attempt.repeated = is_repeat(attempt.code, (item.attempt.code for item in answers))
            answers.append(answer)
            if self.on_attempt:
                self.on_attempt(await self._with_verdict(task, answer), answer.verdict.result())
            if iteration == settings.iterations:
                break
            if iteration == 1:
                guide = await self._guiding_suite(task, attempt, seed)
            if guide is None and attempt.code:  # nothing may be seen, so nothing says it is wrong
                break
            seen = await self._guiding_verdict(task, answer, guide)
            if seen.solved:
                break
            if settings.retry_view != "blind":
                attempt.feedback = describe(seen, settings.feedback_budget)
                history.append(Turn(answer.reply.answer or "", attempt.code, attempt.feedback))
            if settings.reflect:
                await self._reflect(task, history, attempt, stable_hash(seed, iteration, "reflect"))
        return answers

    async def _answer(self, task: Task, history: list[Turn], seed: int) -> _Answer | None:
        turns = checked_turns(self._view, task, history)
        reply = await self.model.solution(self.templates.conversations(task, turns), seed)
        if reply is None:
            return None
        code, verdict = self.scorer.submit_reply(task, reply.answer, timeout=self.protocol.timeout)
        attempt = Attempt("fail", "context", 0, 0, response=reply.text, code=code)
        _charge(attempt, reply)
        return _Answer(attempt, reply, verdict)

    async def _guiding_suite(self, task: Task, attempt: Attempt, seed: int) -> Suite | None:
        """The tests that decide whether to try again; None if there are none."""
        if self.protocol.feedback == "all":
            return task.suite
        if self.protocol.feedback != "self":
            return task.visible_suite if task.visible else None
        asking = [self.templates.asking_for_tests(task)]
        reply = await self.model.reply(asking, stable_hash(seed, "tests"))
        return suite_from_reply(task, _charge(attempt, reply))

    async def _guiding_verdict(self, task: Task, answer: _Answer, guide: Suite | None) -> Verdict:
        settings = self.protocol
        if settings.feedback == "all":
            return await asyncio.wrap_future(answer.verdict)
        timeout = settings.timeout
        if settings.feedback == "self":
            timeout = min(timeout, _SELF_TEST_SECONDS)
        suite = guide or task.suite.only(())
        _, pending = self.scorer.submit_reply(
            task, answer.reply.answer, timeout=timeout, suite=suite
        )
        return await asyncio.wrap_future(pending)

    async def _reflect(self, task: Task, history: list[Turn], attempt: Attempt, seed: int) -> None:
        """Add the model's own notes to the last turn. It sees its attempts, whatever the view."""
        conversations = self.templates.conversations(task, history, reflecting=True)
        reply = await self.model.reply(conversations, seed)
        attempt.reflection = _charge(attempt, reply).strip()
        history[-1] = replace(history[-1], reflection=attempt.reflection)

    async def _with_verdict(self, task: Task, answer: _Answer) -> Attempt:
        verdict, mode = await asyncio.wrap_future(answer.verdict), self.protocol.feedback
        hidden = set(task.suite.names) - set(() if mode == "self" else task.visible)
        return replace(
            answer.attempt,
            status=verdict.status,
            reason=verdict.reason_given(answer.reply.truncated),
            passed=verdict.passed,
            total=verdict.total,
            hidden_solved=None if mode == "all" else hidden <= set(verdict.passing),
            judge=verdict.judge,
        )


def _charge(attempt: Attempt, reply: Reply | None) -> str:
    """Count a reply's tokens towards the attempt, and return its answer."""
    if reply is None:
        return ""
    attempt.prompt_tokens += reply.prompt_tokens
    attempt.completion_tokens += reply.completion_tokens
    return reply.answer or ""
