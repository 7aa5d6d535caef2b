"""The words of a conversation: the task, the earlier attempts and their feedback."""

from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields
from functools import cache
from pathlib import Path

import jinja2
import yaml
from jinja2.sandbox import SandboxedEnvironment

from ..common.errors import InputError
from ..common.files import read_text
from ..common.hashing import stable_hash
from ..rewards.feedback import shorten
from ..tasks.task import Task

Messages = list[dict[str, str]]
_TRIMMED_FEEDBACK = (600, 200)  # characters
_JINJA = SandboxedEnvironment(undefined=jinja2.StrictUndefined)


@dataclass(frozen=True)
class Turn:
    """A failed attempt as later ones see it."""

    answer: str  # without its reasoning
    code: str
    feedback: str
    reflection: str = ""


@dataclass(frozen=True)
class Templates:
    """Jinja templates. All see `prompt`; `feedback` and `reflect` also see `feedback`, `code` and `reflection`."""

    system: str = ""  # empty: the chat template's own
    task: str = "{{ prompt }}\n\nAnswer with the complete solution in one Python code block."
    feedback: str = (
        "Your solution is not right yet. {{ feedback }}\n\n"
        "{% if reflection %}Your notes on what went wrong:\n{{ reflection }}\n\n{% endif %}"
        "Fix it, and answer with the complete solution in one Python code block."
    )
    reflect: str = (
        "Your solution is not right yet. {{ feedback }}\n\n"
        "In a few sentences and without code, explain what went wrong and what to change."
    )
    write_tests: str = (
        "{{ prompt }}\n\nDo not solve this yet. In one Python code block, write up to five `assert` statements "
        "that a correct solution must pass."
    )
    write_cases: str = (
        "{{ prompt }}\n\nDo not solve this yet. Write up to five test cases as one JSON list of objects with "
        '"input" (the standard input, or the list of arguments) and "output".'
    )

    @classmethod
    def load(cls, path: str | None) -> "Templates":
        """From a YAML file that gives any of the templates."""
        if path is None:
            return cls()
        known = [item.name for item in fields(cls)]
        try:
            given = yaml.safe_load(read_text(Path(path)))
            if not isinstance(given, dict) or not all(
                key in known and isinstance(text, str) for key, text in given.items()
            ):
                raise InputError(
                    f"{path}: expected text under any of these keys: {', '.join(known)}"
                )
            templates = cls(**given)
            for name in known:
                _render(
                    getattr(templates, name),
                    "",
                    Turn("", "", "") if name in ("feedback", "reflect") else None,
                )
        except (yaml.YAMLError, jinja2.TemplateError) as error:
            raise InputError(f"{path}: {' '.join(str(error).split())}") from None
        return templates

    @property
    def digest(self) -> str:
        return "default" if self == Templates() else f"{stable_hash(astuple(self)):016x}"

    def conversations(
        self, task: Task, history: Sequence[Turn] = (), *, reflecting: bool = False
    ) -> Iterator[Messages]:
        """From the fullest to the shortest: feedback is trimmed first, then old attempts go. The task always stays."""
        yield self._conversation(task, history, reflecting)
        for limit in _TRIMMED_FEEDBACK if history else ():
            history = [
                Turn(
                    turn.answer,
                    turn.code,
                    shorten(turn.feedback, limit),
                    shorten(turn.reflection, limit),
                )
                for turn in history
            ]
            yield self._conversation(task, history, reflecting)
        for start in range(1, len(history)):
            yield self._conversation(task, history[start:], reflecting)
        if history and (last := history[-1]).code:
            yield self._conversation(
                task, [Turn(f"```python\n{last.code}\n```", last.code, last.feedback)], reflecting
            )

    def asking_for_tests(self, task: Task) -> Messages:
        return self._opening(
            self.write_cases if task.suite.runner == "program" else self.write_tests, task
        )

    def _opening(self, template: str, task: Task) -> Messages:
        system = (
            [{"role": "system", "content": _render(self.system, task.prompt)}]
            if self.system
            else []
        )
        return [*system, {"role": "user", "content": _render(template, task.prompt)}]

    def _conversation(self, task: Task, history: Sequence[Turn], reflecting: bool) -> Messages:
        messages = self._opening(self.task, task)
        for number, turn in enumerate(history, 1):
            template = self.reflect if reflecting and number == len(history) else self.feedback
            messages.append({"role": "assistant", "content": turn.answer.strip() or "(no answer)"})
            messages.append({"role": "user", "content": _render(template, task.prompt, turn)})
        return messages


_compiled = cache(_JINJA.from_string)


def _render(template: str, prompt: str, turn: Turn | None = None) -> str:
    return _compiled(template).render(prompt=prompt, **(vars(turn) if turn else {}))
