"""The prompts that `murphy tasks show` prints. They come from real attempts with a set answer."""

import json
import re
from collections.abc import Iterable, Sequence

from ..common.messages import Messages
from ..environments.trial import Grading, Outcome
from ..evaluation.origin import Origin
from ..models.chat_format import ChatFormat
from ..models.tool_messages import Schema
from ..models.turn_reading import Said
from ..rewards.feedback import WRONG
from ..rollout.attempt import Attempter, Past, Played
from ..rollout.model import Exchange, Model, Reply, begun_reply
from ..rollout.sampled_model import solution_prompt
from ..rollout.toolbox import tool_schemas
from ..tasks.task import Task
from .eval_setup import TaskSet


class Rehearsal:
    """Attempts a task with one answer, in a model's place, and shows what it was asked."""

    def __init__(self, task_set: TaskSet, answer: str | None, origin: Origin) -> None:
        """Without an `answer`, it gives one that does nothing."""
        (self._task,), self._settings = task_set.tasks, task_set.settings
        runs_tests = task_set.prompts.environment.for_task(self._task).runs_tests
        self.answer = _as_code(answer, self._task) if runs_tests else answer or "I do not know."
        self._model = _SetAnswer(self.answer)
        self._attempter = Attempter(self._model, task_set.prompts)
        self._chat_format = self._format_of(origin) if origin.model else None

    async def prompt(self, grading: Grading, past: Past) -> str:
        """What an attempt reads: as messages, or as the model's own text if one is named."""
        async with self._attempter.attempt(self._task, grading, 0, past) as played:
            assert played, "a set answer fits any prompt"
            return self._rendered(played)

    async def failure(self, grading: Grading) -> tuple[Outcome | None, Past]:
        """What the model would see of its first answer's outcome, and a retry's past."""
        async with self._attempter.attempt(self._task, grading, 0, Past()) as played:
            assert played, "a set answer fits any prompt"
            seen = await (played.judge() if grading.all_visible else played.judge_visible())
            return seen, self._attempter.after(played, (seen and seen.feedback) or WRONG)

    def _rendered(self, played: Played) -> str:
        conversations, sampling = self._model.conversations, self._settings.sampling
        if self._chat_format:
            ids = solution_prompt(self._chat_format, sampling, conversations, played.tools)
            return (
                self._chat_format.tokenizer.decode(ids) if ids else "(It does not fit the context.)"
            )
        schemas = tool_schemas(played.tools)
        tools = [{"role": "tool", "content": json.dumps(one["function"])} for one in schemas]
        messages = [*tools, *conversations[0], *begun_reply(sampling.response_prefix)]
        return "\n".join(f"--- {one['role']} ---\n{one.get('content') or ''}" for one in messages)

    def _format_of(self, origin: Origin) -> ChatFormat:
        from ..models.loading import ModelFiles

        settings, revision = self._settings, origin.options.get("model_revision")
        facts = ModelFiles.find(origin.model, revision, weights=False).facts()
        return facts.chat_format(
            settings.max_completion_length, settings.thinking, settings.max_context_length
        )


class _SetAnswer(Model):
    """Gives one answer, and keeps what it was last asked."""

    capacity = 1

    def __init__(self, text: str) -> None:
        self.text = text
        self.conversations: list[Messages] = []

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply:
        self.conversations = list(conversations)
        messages = [{"role": "assistant", "content": self.text}]
        return Reply(self.text, self.text, False, 0, 0, messages=messages)

    def exchange(self, schemas: Sequence[Schema]) -> Exchange:
        return _WithoutCalls(self)


class _WithoutCalls(Exchange):
    """An attempt that is offered tools, and gives the set answer at once."""

    def __init__(self, model: _SetAnswer) -> None:
        self._model = model

    async def take_first_turn(self, conversations: Iterable[Messages], seed: int) -> bool:
        self.reply = await self._model.reply(conversations, seed)
        self.said = Said(self.reply.messages[0], self.reply.answer)
        return True

    async def take_next_turn(self, results: Messages, seed: int) -> bool:
        return False


def _as_code(answer: str | None, task: Task) -> str:
    """A reply with this code; by default, code that defines what is asked for and does nothing."""
    if answer is None:
        names = [re.findall(r"\w+", name)[-1] for name in task.suite.provided]
        functions = [f"def {name}(*args, **kwargs):\n    return None" for name in names]
        answer = "\n\n".join(functions) or "print()"
    return answer if "```" in answer else f"```python\n{answer.rstrip()}\n```"
