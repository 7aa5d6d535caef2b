"""Finds out, by trying it, how a chat template wants its messages and how its thinking is set.

Templates differ in ways that nothing declares, and many drop what they do not understand.
"""

import datetime
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..common.errors import InputError
from ..common.messages import Messages
from ..rewards.reasoning import always_reasons, opens_reasoning
from .tool_forms import RESULT_ROLES

# Of the messages, whether to open a reply after them, and the template's variables. It raises
# `TemplateRefusal` if the template does.
Render = Callable[[list[dict[str, Any]], bool, Mapping[str, Any]], str]

# What templates are told of today's date. Llama 3's assume this one where they have no clock.
PINNED_DATE = datetime.datetime(2024, 7, 26, tzinfo=datetime.UTC)
_DATES = {"date_string": f"{PINNED_DATE:%d %b %Y}", "current_date": f"{PINNED_DATE:%Y-%m-%d}"}

# The variables that switch thinking, each with its value for on and for off.
_SWITCHES = (
    ("enable_thinking", True, False),
    ("thinking", True, False),
    ("think", True, False),
    ("enable_reasoning", True, False),
    ("reasoning", True, False),
    ("thinking_mode", "thinking", "chat"),
    ("thinking_mode", "enabled", "disabled"),
    ("thinking_budget", -1, 0),
    ("reasoning_effort", "high", "none"),
    ("reasoning_effort", "high", "no_think"),
)
_QUESTION, _REASONING, _ANSWER, _RETRY = (f"Sample{word}" for word in ("Q", "T", "A", "R"))
_ASKING = [{"role": "user", "content": _QUESTION}]
_MARK = re.compile(r"\s*(?:<[^<>\s]+>|\[[^\[\]\s]+\])")
_WRAPPERS = ("</answer>", "</response>")  # reasoning may speak of these, and code may hold them
_ROLES = ("system", "user", "assistant")
# Whose content is given as a list of parts, and whether the system's text joins the user's.
_Form = tuple[tuple[str, ...], bool]
_FORMS = [(roles, folds) for roles in ((), _ROLES, ("user",)) for folds in (False, True)]


class TemplateRefusal(InputError):
    """A chat template raised an error."""


class NoThinkingMode(InputError):
    """`thinking` is on, but the prompt is the same as without it."""


class ChatTemplate:
    """A model's chat template, here or on a server, in one thinking mode."""

    def __init__(self, name: str, render: Render, thinking: bool = False) -> None:
        self.name, self._render = name, render
        self._forms: dict[tuple[str, ...], _Form] = {}
        self.variables: dict[str, Any] = {"enable_thinking": thinking, **_DATES}
        switch = self._find_switch()
        if switch:
            variable, on, off = switch
            self.variables[variable] = on if thinking else off
        self.sample_prompt = self.prompt(_ASKING)
        reply_start = self.sample_prompt.rpartition(_QUESTION)[2]
        self.opens_reasoning = opens_reasoning(reply_start)
        self.end_of_turn = self._find_end_of_turn()
        if thinking and not (switch or always_reasons(reply_start)):
            raise NoThinkingMode(
                f"{name}'s chat template has no thinking mode that `thinking` could turn on. Turn "
                "it off; a model that thinks unasked will still do so"
            )

    @classmethod
    def of(cls, tokenizer: Any, thinking: bool = False) -> "ChatTemplate":
        """The template of a transformers tokenizer."""
        name = tokenizer.name_or_path
        if not tokenizer.chat_template:
            raise InputError(f"{name} has no chat template; use its instruction-tuned version")

        def render(messages: list[Any], opens_reply: bool, variables: Mapping[str, Any]) -> str:
            options = {"add_generation_prompt": opens_reply, "strftime_now": PINNED_DATE.strftime}
            try:
                return tokenizer.apply_chat_template(
                    messages, tokenize=False, **options, **variables
                )
            except Exception as error:  # a template can raise whatever Python can
                raise TemplateRefusal(f"{name}'s chat template fails: {error}") from None

        return cls(name, render, thinking)

    def prompt(self, messages: Messages, variables: Mapping[str, Any] | None = None) -> str:
        """The text before a reply. A last message of the assistant's is a reply that is begun."""
        if messages[-1]["role"] != "assistant":
            return self.render(messages, True, variables)
        begun = [*messages[:-1], {**messages[-1], "content": messages[-1]["content"] + _ANSWER}]
        return self.render(begun, False, variables).rpartition(_ANSWER)[0]

    def render(
        self, messages: Messages, opens_reply: bool, variables: Mapping[str, Any] | None = None
    ) -> str:
        """The text of a conversation. `variables` are given to the template besides its own."""
        return self._render(
            self.adapted(messages), opens_reply, {**self.variables, **(variables or {})}
        )

    def adapted(self, messages: Messages) -> list[dict[str, Any]]:
        """The messages in a form of which this template loses nothing."""
        roles = _roles_without_tools(messages)
        if roles not in self._forms:
            self._forms[roles] = self._find_form(roles)
        return _in_form(messages, self._forms[roles])

    def _find_end_of_turn(self) -> str:
        """The mark that follows an answer, such as `<|im_end|>`; else the words that do.

        A mark that also ends reasoning, as Inkling's `<|end_message|>`, is not it.
        """
        answer = {"role": "assistant", "content": _ANSWER}
        thought = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), _REASONING)
        try:
            question, reply = self.adapted([*_ASKING, answer])
            after = self._render([question, reply], False, self.variables).rpartition(_ANSWER)[2]
            if not after.strip():  # GLM's reply ends where the user's next turn begins
                longer = self.prompt([*_ASKING, answer, {"role": "user", "content": _RETRY}])
                after = longer.partition(_ANSWER)[2].partition(_RETRY)[0]
        except TemplateRefusal:  # it takes no replies, which matters only once there is a retry
            return ""
        reasoned = self._try([question, reply | thought], False, self.variables) or ""
        after_reasoning = reasoned.partition(_REASONING)[2].partition(_ANSWER)[0]
        marks = [mark for mark in _MARK.findall(after) if mark.strip() not in _WRAPPERS]
        if marks:
            return next((mark for mark in marks if mark.strip() not in after_reasoning), "")
        return after.rstrip()

    def _find_switch(self) -> tuple[str, Any, Any] | None:
        """The first of the known switches that changes the prompt."""
        messages = self.adapted(_ASKING)

        def prompt_with(variable: str, value: Any) -> str | None:
            return self._try(messages, True, self.variables | {variable: value})

        for variable, on, off in _SWITCHES:
            when_on, when_off = prompt_with(variable, on), prompt_with(variable, off)
            if when_on is None or when_off is None or when_on == when_off:
                continue
            # gpt-oss's template takes any word for an effort, but the model knows no "none".
            takes_any = variable == "reasoning_effort" and prompt_with(variable, "any") is not None
            if not takes_any:
                return variable, on, off
        return None

    def _find_form(self, roles: tuple[str, ...]) -> _Form:
        """The first form in which every message of such a conversation reaches the prompt."""
        texts = [f"Sample{number}Text" for number in range(len(roles))]
        messages = [
            {"role": role, "content": text} for role, text in zip(roles, texts, strict=True)
        ]
        causes = []
        for form in _FORMS:
            try:
                text = self._render(
                    _in_form(messages, form), roles[-1] != "assistant", self.variables
                )
            except TemplateRefusal as refusal:
                causes.append(str(refusal))
                continue
            lost = [message["role"] for message in messages if message["content"] not in text]
            prints_the_list = "'type': 'text'" in text
            if not lost and not prints_the_list:
                return form
            causes.append(f"{self.name}'s chat template loses the {(lost or roles)[0]}'s message")
        raise TemplateRefusal(f"{causes[0]} (in a conversation of: {', '.join(roles)})")

    def _try(
        self, messages: list[dict[str, Any]], opens_reply: bool, variables: Mapping[str, Any]
    ) -> str | None:
        try:
            return self._render(messages, opens_reply, variables)
        except TemplateRefusal:
            return None


def usual_variables(thinking: bool) -> dict[str, Any]:
    """For a template that cannot be tried: the two commonest switches, and the date."""
    return {"enable_thinking": thinking, "thinking": thinking, **_DATES}


def _roles_without_tools(messages: Messages) -> tuple[str, ...]:
    """Tool calls and their results are left out, since `ToolTemplate` has put them in form."""
    roles: list[str] = []
    for message in messages:
        if message["role"] not in RESULT_ROLES:
            roles.append(message["role"])
        elif roles[-1:] == ["assistant"]:
            roles.pop()
    return tuple(roles)


def _in_form(messages: Messages, form: _Form) -> list[dict[str, Any]]:
    roles_with_parts, folds_system = form
    return [
        {**message, "content": [{"type": "text", "text": message["content"]}]}
        if message["role"] in roles_with_parts
        else message
        for message in (_without_system(messages) if folds_system else messages)
    ]


def _without_system(messages: Messages) -> Iterator[dict[str, str]]:
    """The system's text begins the user's next message."""
    waiting: list[str] = []
    for message in messages:
        if message["role"] == "system":
            waiting.append(message["content"])
        elif message["role"] == "user":
            yield {**message, "content": "\n\n".join([*waiting, message["content"]])}
            waiting = []
        else:
            yield message
