"""What a model reads: its environment's prompt, and the earlier attempts that a view shows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..common.messages import BARE, Messages
from ..common.pieces import PieceError, PieceSpec, blaming, describe
from ..common.user_code import arguments_of, name_of
from ..environments.built_in import ENVIRONMENTS, TasksOwn
from ..environments.environment import Environment, Tool
from ..environments.trial import Trial
from ..environments.trl import TrlEnvironment
from ..tasks.task import Task
from .prompts import Templates, Turn, with_addition
from .retry_views import Dialogue, RetryView, checked_turns, short_digest, view_name


@dataclass(frozen=True)
class Prompts:
    """All that decides a prompt, besides the task."""

    environment: Environment = field(default_factory=TasksOwn)
    templates: Templates = field(default_factory=Templates)
    retry_view: RetryView = field(default_factory=Dialogue)
    tools: Sequence[Tool] = ()  # offered beside the environment's own

    def recorded(self) -> dict[str, Any]:
        """What an evaluation's settings say of these, so that a change to any is noticed."""
        return {
            "templates": self.templates.digest,
            "retry_view": view_name(self.retry_view),
            "environment": _environment_name(self.environment),
            "tools": tuple(f"{name_of(tool)} {short_digest(tool)}" for tool in self.tools),
        }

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
        parent: Trial | None = None,
    ) -> Iterator[Messages]:
        """The opening followed by these turns: in full, then ever shorter, for one that fits.

        `parent` is the attempt that is retried, of which its environment may remind the model.
        """
        environment, opening = self.environment.for_task(task), opening or self.opening(task)
        forms = self._templates(task).conversations(task, turns, opening, reflecting=reflecting)
        for messages in forms:
            with blaming("environment", environment):
                reminder = environment.remind(parent, messages) if parent and turns else ""
            yield with_addition(messages, reminder) if reminder else messages

    def for_teacher(self, task: Task, feedback: str, solution: str) -> Iterator[Messages]:
        """The opening with what SDPO's teacher is told: in full, and then shorter."""
        return self._templates(task).for_teacher(task, feedback, solution, self.opening(task))

    def _templates(self, task: Task) -> Templates:
        return self.templates.with_defaults(self.environment.for_task(task).wording)


def _environment_name(environment: Environment) -> str:
    """A built-in's name with the arguments that are not its defaults; else a class and its code."""
    if isinstance(environment, TrlEnvironment):
        return f"{name_of(environment.factory)} {short_digest(environment.factory)}"
    for name, built_in in ENVIRONMENTS.built_in.items():
        if type(environment) is built_in:
            given, defaults = arguments_of(environment), arguments_of(built_in())
            changed = {key: value for key, value in given.items() if value != defaults[key]}
            # The only tasks that plain `code` takes are those that name it themselves.
            return "auto" if name == "code" and not changed else str(PieceSpec(name, changed))
    return f"{describe(environment)} {short_digest(environment)}"


def _is_conversation(messages: object) -> bool:
    if not isinstance(messages, list | tuple) or not messages:
        return False
    have_roles = all(isinstance(message, dict) and "role" in message for message in messages)
    return have_roles and isinstance(messages[-1].get("content"), str)
