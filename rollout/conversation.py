"""What a model reads: its environment's prompt, and the earlier attempts that a view shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ..common.messages import BARE, Messages
from ..common.pieces import PieceError, blaming
from ..environments.built_in import TasksOwn
from ..environments.environment import Environment, Tool
from ..tasks.task import Task
from .prompts import Templates, Turn
from .retry_views import Dialogue, RetryView, checked_turns


@dataclass(frozen=True)
class Prompts:
    """All that decides a prompt, besides the task."""

    environment: Environment = field(default_factory=TasksOwn)
    templates: Templates = field(default_factory=Templates)
    retry_view: RetryView = field(default_factory=Dialogue)
    tools: Sequence[Tool] = ()  # offered beside the environment's own

    def opening(self, task: Task, observation: str = "") -> Messages:
        """The messages that ask for a first answer. `observation` is what `start` returned."""
        environment = self.environment.for_task(task)
        with blaming("environment", environment):
            prompt = environment.prompt(task)
        messages = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
        if not _is_conversation(messages):
            problem = f"gave the prompt {prompt!r:.80}; expected text, or a list of messages"
            raise PieceError.of("environment", environment, problem)
        *earlier, last = messages
        last = {**last, "content": last["content"] + observation}
        opening = self._templates(task).opening(task, [*earlier, last])
        is_bare = task.is_bare_text and len(opening) == 1 and not observation
        return [{**opening[0], BARE: True}] if is_bare else opening

    def shown(self, task: Task, history: Sequence[Turn]) -> list[Turn]:
        """What the view shows a retry of these failed attempts."""
        return checked_turns(self.retry_view, task, history)

    def conversations(
        self,
        task: Task,
        turns: Sequence[Turn] = (),
        opening: Messages | None = None,
        reflecting: bool = False,
    ) -> Iterator[Messages]:
        """The opening followed by these turns: in full, then ever shorter, for one that fits."""
        opening = opening or self.opening(task)
        return self._templates(task).conversations(task, turns, opening, reflecting=reflecting)

    def for_teacher(self, task: Task, feedback: str, solution: str) -> Iterator[Messages]:
        """The opening with what SDPO's teacher is told: in full, and then shorter."""
        return self._templates(task).for_teacher(task, feedback, solution, self.opening(task))

    def _templates(self, task: Task) -> Templates:
        return self.templates.with_defaults(self.environment.for_task(task).wording)


def _is_conversation(messages: object) -> bool:
    if not isinstance(messages, list | tuple) or not messages:
        return False
    have_roles = all(isinstance(message, dict) and "role" in message for message in messages)
    return have_roles and isinstance(messages[-1].get("content"), str)
