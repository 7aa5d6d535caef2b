"""The words of a conversation: the task, the earlier attempts and their feedback."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path

import jinja2
import jinja2.meta
from jinja2.sandbox import SandboxedEnvironment

from ..common.errors import InputError
from ..common.hashing import stable_hash
from ..common.messages import Message, Messages
from ..common.yaml_files import load_yaml
from ..rewards.feedback import shorten
from ..sandbox.suite import ProgramSuite
from ..tasks.task import Task

_TRIMMED_FEEDBACK = (600, 200)  # characters
_JINJA = SandboxedEnvironment(undefined=jinja2.StrictUndefined)
_RELEASED_TEMPLATES = 6  # later ones count in the digest only where they are changed
# The variable without which each template is almost surely a mistake.
_MUST_SHOW = {
    "task": "prompt",
    "feedback": "feedback",
    "reflect": "feedback",
    "write_tests": "prompt",
    "write_cases": "prompt",
    "hint": "feedback",
}


@dataclass(frozen=True)
class Turn:
    """A failed attempt as later ones see it.

    Attributes:
        answer: Its last turn, without the reasoning.
        code: What was judged.
        feedback: What it was told.
        shows_answer: If false, a retry is given the feedback alone.
        calls: Its tool calls and their results, as messages.
    """

    answer: str  # without its reasoning
    code: str
    feedback: str
    reflection: str = ""
    shows_answer: bool = True  # if not, its feedback joins the message before it, as a hint
    calls: tuple[Message, ...] = ()  # its tool calls and their results, which precede `answer`
    is_code: bool = True  # False where `code` is something else that it made, such as a number


@dataclass(frozen=True)
class Templates:
    """Jinja templates for each message.

    All see `prompt`. `feedback`, `reflect` and `hint` also see `feedback`, `code` and `reflection`.
    `teacher` follows the task in SDPO's teacher's prompt, and sees `feedback` and `solution`.
    """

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
        "{{ prompt }}\n\nDo not solve this yet. In one Python code block, write up to five "
        "`assert` statements that a correct solution must pass."
    )
    write_cases: str = (
        "{{ prompt }}\n\nDo not solve this yet. Write up to five test cases as one JSON list of "
        'objects with "input" (the standard input, or the list of arguments) and "output".'
    )
    hint: str = (
        "An earlier solution was wrong. {{ feedback }}\n\n"
        "{% if reflection %}Your notes on what went wrong:\n{{ reflection }}\n\n{% endif %}"
        "Write a new one."
    )
    teacher: str = (
        "{% if solution %}This solution is right:\n```python\n{{ solution }}\n```\n\n{% endif %}"
        "{% if feedback %}An earlier solution was wrong. {{ feedback }}\n\n{% endif %}"
        "Now write a right one."
    )

    @classmethod
    def load(cls, path: str | None) -> "Templates":
        """From a YAML file that gives any of the templates.

        One that leaves out the task or the feedback is refused, unless the file lists that
        variable under `omit`.
        """
        if path is None:
            return cls()
        known = [item.name for item in fields(cls)]
        given = load_yaml(Path(path))
        omitted = given.pop("omit", []) if isinstance(given, dict) else []
        omitted = omitted if isinstance(omitted, list) else [omitted]
        if not isinstance(given, dict) or not all(
            key in known and isinstance(text, str) for key, text in given.items()
        ):
            raise InputError(f"{path}: expected text under any of these keys: {', '.join(known)}")
        if not all(name in ("prompt", "feedback") for name in omitted):
            raise InputError(f"{path}: `omit` may list prompt and feedback, not {omitted}")
        templates = cls(**given)
        try:
            templates._check(omitted)
        except (InputError, jinja2.TemplateError) as error:
            raise InputError(f"{path}: {' '.join(str(error).split())}") from None
        return templates

    @property
    def digest(self) -> str:
        """`default`, or a hash of the user's own wording."""
        if self == Templates():
            return "default"
        texts = tuple(
            getattr(self, item.name)
            for index, item in enumerate(fields(self))
            if index < _RELEASED_TEMPLATES or getattr(self, item.name) != item.default
        )
        return f"{stable_hash(texts):016x}"

    def with_defaults(self, wording: Mapping[str, str]) -> "Templates":
        """These templates, with an environment's `wording` for those that the user has not set."""
        unset = {
            name: text
            for name, text in wording.items()
            if getattr(self, name) == getattr(Templates, name)
        }
        return replace(self, **unset) if unset else self

    def conversations(
        self,
        task: Task,
        history: Sequence[Turn] = (),
        opening: Messages | None = None,
        *,
        reflecting: bool = False,
    ) -> Iterator[Messages]:
        """The conversation from its fullest form to its shortest, to pick one that fits.

        Feedback and tool results are trimmed first, then old attempts go. The task always stays.
        """
        opening = opening or self.opening(task)
        for turns in _ever_shorter(history):
            yield self._conversation(task, opening, turns, reflecting)

    def opening(self, task: Task, messages: Messages | None = None) -> Messages:
        """The messages that ask for a first answer: the task's own, or these, in our words."""
        return self._opening(self.task, messages or task.messages)

    def asking_for_tests(self, task: Task) -> Messages:
        """The conversation in which a model writes tests for itself."""
        is_program = isinstance(task.suite, ProgramSuite)
        return self._opening(self.write_cases if is_program else self.write_tests, task.messages)

    def for_teacher(
        self, task: Task, feedback: str, solution: str, opening: Messages
    ) -> Iterator[Messages]:
        """The opening with what a teacher is told: all of it, and then less, for one that fits."""
        short = shorten(feedback, _TRIMMED_FEEDBACK[-1])
        for told, shown in ((feedback, solution), (short, solution), (short, "")):
            if told or shown:
                text = _render(self.teacher, task.prompt, feedback=told, solution=shown)
                yield with_addition(opening, text)

    def _check(self, omitted: Collection[str]) -> None:
        """Render each template once, and see that it shows what it is there for."""
        for name, template in vars(self).items():
            if name == "teacher":
                _render(template, "", feedback="", solution="")
            else:
                sees_turn = _MUST_SHOW.get(name) == "feedback"
                _render(template, "", **(vars(Turn("", "", "")) if sees_turn else {}))
        for name, variable in _MUST_SHOW.items():
            shown = _variables(getattr(self, name)) | _variables(self.system)
            if variable not in shown and variable not in omitted:
                raise InputError(
                    f"the template `{name}` leaves out {{{{ {variable} }}}}, so the model would "
                    f"never see it. Add it, with double braces, or write `omit: [{variable}]`."
                )

    def _opening(self, template: str, messages: Messages) -> Messages:
        """The template words the user's last message. Earlier ones stay as they are."""
        *earlier, last = messages
        request = last["content"]
        if last["role"] == "user":
            last = {**last, "content": _render(template, request)}
        messages = [*earlier, last]
        if self.system:
            system = _render(self.system, request)
            if messages[0]["role"] == "system":
                system += f"\n\n{messages.pop(0)['content']}"
            messages.insert(0, {"role": "system", "content": system})
        return messages

    def _conversation(
        self, task: Task, opening: Messages, history: Sequence[Turn], reflecting: bool
    ) -> Messages:
        messages = list(opening)
        for number, turn in enumerate(history, 1):
            template = self.feedback if turn.shows_answer else self.hint
            if reflecting and number == len(history):
                template = self.reflect
            text = _render(template, task.prompt, **vars(turn))
            if turn.shows_answer:
                answer = {"role": "assistant", "content": turn.answer.strip() or "(no answer)"}
                messages += [*turn.calls, answer, {"role": "user", "content": text}]
            else:  # chat templates want the roles to alternate
                messages = with_addition(messages, text)
        return messages


_compiled = cache(_JINJA.from_string)


def _render(template: str, prompt: str, **variables: object) -> str:
    return _compiled(template).render(prompt=prompt, **variables)


def _variables(template: str) -> set[str]:
    return jinja2.meta.find_undeclared_variables(_JINJA.parse(template))


def with_addition(messages: Messages, text: str) -> Messages:
    """A copy in which the last message goes on with this text."""
    *earlier, last = messages
    return [*earlier, {**last, "content": f"{last['content']}\n\n{text}"}]


def _ever_shorter(history: Sequence[Turn]) -> Iterator[Sequence[Turn]]:
    yield history
    if not history:
        return
    for limit in _TRIMMED_FEEDBACK:
        history = [_trimmed(turn, limit) for turn in history]
        yield history
    for start in range(1, len(history)):
        yield history[start:]
    last = history[-1]
    if last.calls:
        yield [replace(last, calls=())]
    if last.code and last.shows_answer:  # what it made, without the words around it
        answer = f"```python\n{last.code}\n```" if last.is_code else last.code
        yield [Turn(answer, last.code, last.feedback)]


def _trimmed(turn: Turn, limit: int) -> Turn:
    feedback, reflection = shorten(turn.feedback, limit), shorten(turn.reflection, limit)
    calls = tuple(
        {**message, "content": shorten(message["content"], limit)}
        if message["role"] == "tool"
        else message
        for message in turn.calls
    )
    return replace(turn, feedback=feedback, reflection=reflection, calls=calls)
