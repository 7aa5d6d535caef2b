"""The refinement loop: answer, get feedback from the tests that may be seen, and answer again.

The whole suite's verdict is only recorded. Unless the feedback mode is `all`, nothing here reads
it before the episode ends.
"""

import asyncio
import contextlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from ..common.hashing import stable_hash
from ..environments.code import Code
from ..environments.needs import objection_to
from ..environments.trial import Grading, Outcome
from ..rewards.feedback import WRONG
from ..rewards.scorer import BaseScorer
from ..rollout.attempt import Attempter, Past, Played
from ..rollout.model import Model, Reply
from ..rollout.recording import record
from ..rollout.rewarding import Rewarder
from ..rollout.tree import Node
from ..sandbox.suite import Suite
from ..tasks.task import Task
from .difficulty import difficulty_of
from .records import Attempt, Episode, EvalSettings
from .self_tests import suite_from_reply

_SELF_TEST_SECONDS = 30.0
_FROM_NODE = (
    *("status", "reason", "passed", "total", "judge", "response", "code", "repeated"),
    *("messages", "tool_calls", "tool_errors"),
)


@dataclass(frozen=True)
class Refiner:
    """Runs episodes."""

    attempter: Attempter[Model]
    scorer: BaseScorer
    settings: EvalSettings
    seed: int = 0
    rewarder: Rewarder = field(default_factory=Rewarder)  # for attempts that no tests judge
    on_attempt: Callable[[Attempt, Outcome], None] | None = None  # told of each, once it is judged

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
        places = asyncio.Semaphore(
            max(1, 2 * self.attempter.model.capacity // self.settings.repeats)
        )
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
        is_usable = not objection_to(self.attempter.prompts.environment, task)
        seed = stable_hash(self.seed, task.task_id, repeat)
        attempts = await _Refinement(self, task, seed).run() if is_usable else []
        if not attempts:
            reason, tests = "context" if is_usable else "unscorable", len(task.suite.names)
            hidden_solved = False if tests and self.settings.feedback != "all" else None
            attempts = [Attempt("fail", reason, 0, tests, hidden_solved)]
        return Episode(
            task.task_id, repeat, attempts, list(task.domains), task.prompt, difficulty_of(task)
        )


class _Refinement:
    """One episode while it runs."""

    def __init__(self, refiner: Refiner, task: Task, seed: int) -> None:
        self._refiner, self._task, self._seed = refiner, task, seed
        self._attempter, self._settings = refiner.attempter, refiner.settings
        self._grading = Grading(
            refiner.scorer,
            self._settings.timeout,
            self._settings.feedback_budget,
            all_visible=self._settings.feedback == "all",
        )
        self._own_tests: Suite | None = None  # that the model wrote, under `feedback: self`

    async def run(self) -> list[Attempt]:
        attempts: list[Attempt] = []
        judgings: list[asyncio.Task[Outcome]] = []
        past: Past | None = Past()
        # The whole suite may take long, so the next attempt does not wait for it.
        async with contextlib.AsyncExitStack() as still_open:
            while past is not None:
                iteration = len(attempts) + 1
                seed = stable_hash(self._seed, iteration)
                attempting = self._attempter.attempt(self._task, self._grading, seed, past)
                this_attempt = await still_open.enter_async_context(contextlib.AsyncExitStack())
                played = await this_attempt.enter_async_context(attempting)
                if played is None:
                    break
                attempt = Attempt("fail", "", 0, 0)
                _charge(attempt, played.reply)
                attempts.append(attempt)
                judging = asyncio.create_task(self._judge(played, attempt))
                judgings.append(judging)
                still_open.callback(judging.cancel)  # if the episode ends with an error
                is_quick = not played.environment.runs_tests
                if is_quick or self._refiner.on_attempt:
                    await judging
                past = await self._after(played, attempt, judging, iteration)
                if is_quick:
                    await this_attempt.aclose()
            await asyncio.gather(*judgings)
        return attempts

    async def _judge(self, played: Played, attempt: Attempt) -> Outcome:
        """Judge in full, and write that into the attempt."""
        outcome, node = await played.judge(), Node("0")
        record(node, played, outcome)
        if not played.environment.runs_tests:
            await self._refiner.rewarder.assign(self._task, [(node, played.trial, outcome)])
            attempt.reward = None if node.missing else node.reward
        for name in _FROM_NODE:
            setattr(attempt, name, getattr(node, name))
        mode = self._settings.feedback
        if outcome.verdict and mode != "all":
            visible = () if mode == "self" else self._task.visible
            hidden = set(self._task.suite.names) - set(visible)
            attempt.hidden_solved = hidden <= set(outcome.verdict.passing)
        if self._refiner.on_attempt:
            self._refiner.on_attempt(attempt, outcome)
        return replace(outcome, solved=node.solved)  # reward functions may have decided that

    async def _after(
        self, played: Played, attempt: Attempt, judging: asyncio.Task[Outcome], iteration: int
    ) -> Past | None:
        """What the next attempt comes after. None if there is to be none."""
        settings = self._settings
        if iteration == settings.iterations:
            return None
        if settings.feedback == "all":
            seen = await judging
        elif settings.feedback == "self":
            seen = await self._judge_by_own_tests(played, attempt, is_first=iteration == 1)
        else:
            seen = await played.judge_visible()
        if seen is None or seen.solved:  # nothing that may be seen says that it is wrong
            return None

        feedback = seen.feedback or WRONG
        past = self._attempter.after(played, feedback)
        if settings.retry_view == "blind":
            return replace(past, shown=())
        attempt.feedback = feedback
        if not settings.reflect:
            return past
        # To reflect, the model sees its attempts, whatever the view.
        conversations = self._attempter.prompts.conversations(
            self._task, past.history, played.trial.prompt, reflecting=True, parent=past.parent
        )
        seed = stable_hash(self._seed, iteration, "reflect")
        reply = await self._attempter.model.reply(conversations, seed)
        attempt.reflection = _charge(attempt, reply).strip()
        return self._attempter.after(played, feedback, attempt.reflection)

    async def _judge_by_own_tests(
        self, played: Played, attempt: Attempt, is_first: bool
    ) -> Outcome | None:
        """After its first answer, the model writes the tests that guide its retries."""
        task, code = self._task, played.environment
        assert isinstance(code, Code), "`check_environment` refuses any other"
        if is_first:
            asking = [self._attempter.prompts.templates.asking_for_tests(task)]
            reply = await self._attempter.model.reply(asking, stable_hash(self._seed, "tests"))
            self._own_tests = suite_from_reply(task, _charge(attempt, reply))
        if self._own_tests is None:
            made = played.trial.made
            return None if made else Outcome(False, feedback=code.refusal(played.trial).error)
        timeout = min(self._settings.timeout, _SELF_TEST_SECONDS)
        trial = replace(played.trial, grading=replace(self._grading, timeout=timeout))
        verdict = await code.run_tests(trial, self._own_tests)
        return Outcome(verdict.solved, feedback=code.feedback(trial, verdict))


def _charge(attempt: Attempt, reply: Reply | None) -> str:
    """Count a reply's tokens towards the attempt, and return its answer."""
    if reply is None:
        return ""
    attempt.prompt_tokens += reply.prompt_tokens + reply.result_tokens  # the model read those
    attempt.completion_tokens += reply.completion_tokens - reply.result_tokens
    return reply.answer or ""
