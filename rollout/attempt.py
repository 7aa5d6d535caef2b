"""One attempt at a task. Training, evaluation, `solve` and `tasks show` all make it here.

An attempt is one or more turns of the model, with the results of its tool calls between them. Its
environment then judges it.
"""

import contextlib
import math
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from ..common.errors import MurphyError
from ..common.pieces import PieceError, blaming
from ..environments.environment import Environment, Tool
from ..environments.trial import Grading, Outcome, Trial
from ..tasks.task import Task
from .conversation import Prompts
from .model import Model, Reply
from .prompts import Turn
from .turns import take_turns

_Model = TypeVar("_Model", bound=Model, covariant=True)


@dataclass(frozen=True)
class Past:
    """The failed attempts that a retry comes after. A first answer has none."""

    parent: Trial | None = None  # the last of them
    history: tuple[Turn, ...] = ()  # all of them, oldest first
    shown: tuple[Turn, ...] = ()  # what the retry view makes of that


@dataclass(frozen=True)
class Played:
    """An attempt whose turns have been taken, and which can now be judged."""

    environment: Environment
    trial: Trial
    tools: Sequence[Tool]
    reply: Reply
    past: Past

    @property
    def tool_messages(self) -> tuple[dict[str, Any], ...]:
        """Its tool calls and their results: all that came before its final answer."""
        messages = self.reply.messages
        return tuple(messages if messages[-1]["role"] == "tool" else messages[:-1])

    async def judge(self) -> Outcome:
        """Its outcome in full."""
        return self._checked("judge", await _ask(self.environment, "judge", self.trial))

    async def judge_visible(self) -> Outcome | None:
        """Its outcome by what the model may see. None if nothing that it may see can tell."""
        outcome = await _ask(self.environment, "judge_visible", self.trial)
        return None if outcome is None else self._checked("judge_visible", outcome)

    def _checked(self, method: str, outcome: object) -> Outcome:
        """The outcome in plain values, or an error that names the environment."""
        if not isinstance(outcome, Outcome):
            problem = f"{outcome!r:.80}; expected an Outcome"
        elif outcome.solved not in (True, False):
            problem = f"solved={outcome.solved!r:.80}; expected True or False"
        elif not (outcome.reward is None or _is_finite(outcome.reward)):
            problem = f"reward={outcome.reward!r:.80}; expected a finite number"
        elif not isinstance(outcome.feedback, str):
            problem = f"feedback={outcome.feedback!r:.80}; expected text"
        else:
            reward = None if outcome.reward is None else float(outcome.reward)
            return replace(outcome, solved=bool(outcome.solved), reward=reward)
        raise _wrong_result(self.environment, method, self.trial, problem)


@dataclass(frozen=True)
class Attempter(Generic[_Model]):
    """Lets one model attempt tasks."""

    model: _Model
    prompts: Prompts = field(default_factory=Prompts)

    @contextlib.asynccontextmanager
    async def attempt(
        self, task: Task, grading: Grading, seed: int, past: Past
    ) -> AsyncIterator[Played | None]:
        """Make an attempt, and keep its environment open while the caller has it judged.

        Gives None if the prompt does not fit the context.
        """
        environment = self.prompts.environment.for_task(task)
        # A retry that is shown no earlier attempt is a first answer, and starts as one.
        trial = Trial(task, seed, grading, parent=past.parent if past.shown else None)
        try:
            observation = await _ask_for_text(environment, "start", trial)
            tools = [*self.prompts.tools, *await _ask_for_tools(environment, trial)]
            trial.prompt = self.prompts.opening(task, observation)
            shown = past.shown if trial.parent else ()
            conversations = self.prompts.conversations(
                task, shown, trial.prompt, parent=trial.parent
            )

            reply = await take_turns(self.model, conversations, tools, seed, trial.call)
            if reply is None:
                yield None
                return

            trial.messages, trial.completion_ids = reply.messages, reply.completion_ids
            trial.answer, trial.truncated = reply.answer, reply.truncated
            trial.made = await _ask_for_text(environment, "extract", trial)
            yield Played(environment, trial, tools, reply, past)
        finally:
            try:
                await _ask(environment, "finish", trial)
            finally:
                trial.call.close()

    def after(self, played: Played, feedback: str, reflection: str = "") -> Past:
        """The past of the retries of an attempt that failed with this feedback."""
        trial = played.trial
        turn = Turn(
            answer=trial.answer or "",
            code=trial.made,
            feedback=feedback,
            reflection=reflection,
            calls=played.tool_messages,
            is_code=played.environment.runs_tests,
        )
        history = (*played.past.history, turn)
        return Past(trial, history, tuple(self.prompts.shown(trial.task, history)))


async def _ask(environment: Environment, method: str, trial: Trial) -> Any:
    """Call one of the environment's methods. An exception in it names the piece and the line."""
    try:
        return await trial.call(getattr(environment, method), trial)
    except MurphyError:  # such as a reward server that has gone away
        raise
    except Exception:
        with blaming("environment", environment):
            raise


async def _ask_for_text(environment: Environment, method: str, trial: Trial) -> str:
    text = await _ask(environment, method, trial)
    if not isinstance(text, str | None):
        raise _wrong_result(environment, method, trial, f"{text!r:.80}; expected text or None")
    return text or ""


async def _ask_for_tools(environment: Environment, trial: Trial) -> Sequence[Tool]:
    tools = await _ask(environment, "tools", trial)
    if not isinstance(tools, list | tuple) or not all(map(callable, tools)):
        problem = f"{tools!r:.80}; expected a list of functions"
        raise _wrong_result(environment, "tools", trial, problem)
    return tools


def _wrong_result(environment: Environment, method: str, trial: Trial, what: str) -> PieceError:
    problem = f"returned from `{method}`, on {trial.task.task_id}: {what}"
    return PieceError.of("environment", environment, problem)


def _is_finite(value: Any) -> bool:
    return hasattr(value, "__float__") and math.isfinite(value)
