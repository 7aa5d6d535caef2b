"""Finds out, by rendering a sample, how a chat template declares tools, calls and results.

What a template cannot do goes through ordinary messages, so that every chat model can have tools.
"""

import contextlib
import json
import logging
import os
from collections.abc import Sequence
from typing import Any

from ..common.errors import InputError
from ..common.messages import Message, Messages
from .call_syntax import (
    COMMON_SYNTAX,
    FIRST_KEY,
    FIRST_VALUE,
    LAST_KEY,
    LAST_VALUE,
    MARK,
    NAME,
    CallSyntax,
    syntaxes_for,
)
from .chat_template import ChatTemplate, TemplateRefusal
from .tool_forms import (
    CALL_FORMS,
    DECLARATIONS,
    RESULT_ROLES,
    CallForm,
    Declaration,
    calls_as_text,
    declared_as_text,
    one_call_a_turn,
    with_results_from,
)
from .tool_messages import Schema, ToolCall, call_id, paired, tool_call
from .turn_reading import read_turn

logger = logging.getLogger(__name__)

_QUESTION = {"role": "user", "content": "SampleQuestion"}
_SYSTEM = {"role": "system", "content": "SampleSystem"}
_RESULT = "SampleResult"
_CALL = tool_call(NAME, {FIRST_KEY: FIRST_VALUE, LAST_KEY: LAST_VALUE})
_OTHER_CALL = tool_call(NAME, {FIRST_KEY: 'Say "a, b".', "sample_number": 7})
_PARAMETERS = {
    key: {"type": kind, "description": "A sample."}
    for key, kind in ((FIRST_KEY, "string"), (LAST_KEY, "string"), ("sample_number", "integer"))
}
_SCHEMA = {
    "type": "function",
    "function": {
        "name": NAME,
        "description": "SampleDescription",
        "parameters": {"type": "object", "properties": _PARAMETERS, "required": [FIRST_KEY]},
    },
}


class ToolTemplate:
    """A chat template with tools."""

    def __init__(self, template: ChatTemplate, response_template: Any = None) -> None:
        """`response_template` is the tokenizer's own, for transformers' parser, if it has one."""
        self._template = template
        self._declare = next(filter(self._declares, DECLARATIONS), None)
        self._result_role = "tool"
        self._takes_several_calls = True
        self.syntax: CallSyntax = COMMON_SYNTAX
        self._write_calls: CallForm = calls_as_text
        has_own_calls = self._find_own_calls(response_template)
        if not has_own_calls:
            self._use_common_syntax()
        # A server with a parser can do it all, if it is sent OpenAI's `tools`.
        self.is_standard = (
            has_own_calls and self._declare is DECLARATIONS[0] and self._result_role == "tool"
        )
        self._example, self.end_of_calls = self._written([tool_call("name", {"key": "value"})])
        if self._declare is None:
            logger.info(f"{template.name} is told of its tools, and how to call them, in a message")

    def adapted(
        self, messages: Messages, schemas: Sequence[Schema]
    ) -> tuple[Messages, dict[str, Any]]:
        """The messages in this template's form, and the variables that it needs with them."""
        messages = paired(messages)
        if not self._takes_several_calls:
            messages = one_call_a_turn(messages)
        messages = self._in_form(messages)
        if not schemas:
            return messages, {}
        if self._declare is None:
            return declared_as_text(messages, schemas, self._example), {}
        return self._declare(messages, schemas)

    def prompt(self, messages: Messages, schemas: Sequence[Schema]) -> str:
        """The text before a reply."""
        text = self._template.prompt(*self.adapted(messages, schemas))
        for schema in schemas:
            if (name := schema["function"]["name"]) not in text:
                raise InputError(
                    f"{self._template.name}'s chat template leaves the tool {name} out of this "
                    f"prompt: {json.dumps(messages)[:200]}"
                )
        return text

    def after_calls(self, results: Messages) -> str:
        """The text between a turn that ended with calls and the next: these results, and glue.

        Many templates rewrite a turn once another follows, so only what comes after it is taken.
        """
        calls = [tool_call(result["name"] or "unknown", {}) for result in results]
        calls[-1]["function"]["arguments"] = {LAST_KEY: LAST_VALUE}
        asking = self._asking(calls if self._takes_several_calls else calls[-1:])
        numbers = range(len(results)) if self._takes_several_calls else [0] * len(results)
        answers = [
            {**result, "name": call["function"]["name"], "tool_call_id": call_id(number)}
            for result, call, number in zip(results, calls, numbers, strict=True)
        ]
        alone = self._render(asking, opens_reply=False).partition(LAST_VALUE)[2]
        whole = self._render([*asking, *answers], opens_reply=True).partition(LAST_VALUE)[2]
        return whole.removeprefix(self._rest_of_turn(alone, whole))

    def _declares(self, declare: Declaration) -> bool:
        """Whether tools reach the prompt in this way, with a system message and without."""
        try:
            return all(
                "SampleDescription" in self._template.prompt(*declare(messages, [_SCHEMA]))
                for messages in ([_QUESTION], [_SYSTEM, _QUESTION])
            )
        except TemplateRefusal:
            return False

    def _find_own_calls(self, response_template: Any) -> bool:
        """Settle on the first form in which the template writes calls that can be read back."""
        for write_calls in CALL_FORMS:
            self._write_calls = write_calls
            with contextlib.suppress(TemplateRefusal):
                if self._find_result_role() and self._find_syntax(response_template):
                    return True
        return False

    def _use_common_syntax(self) -> None:
        """The template may still declare tools and show results, as SmolLM3's does."""
        self._write_calls, self.syntax = calls_as_text, COMMON_SYNTAX
        self._takes_several_calls = True
        prompt = self._declare and self._template.prompt(*self._declare([_QUESTION], [_SCHEMA]))
        teaches_it = bool(prompt) and "<tool_call>" in prompt and '"arguments"' in prompt
        if not teaches_it:
            self._declare = None
        if not (teaches_it and self._find_result_role()):
            self._result_role = "user"

    def _find_result_role(self) -> bool:
        """Settle on the first role under which a result reaches the prompt, after its call."""
        for role in RESULT_ROLES:
            self._result_role = role
            with contextlib.suppress(TemplateRefusal):
                if _RESULT in self._render(self._answered([_CALL]), True).partition(LAST_VALUE)[2]:
                    return True
        return False

    def _find_syntax(self, response_template: Any) -> bool:
        """Settle on the first syntax that reads back what the template writes."""
        samples = [[_CALL], [_OTHER_CALL, _CALL]]
        try:
            self._takes_several_calls = self._written(samples[-1])[0].count(NAME) >= 2
        except TemplateRefusal:
            self._takes_several_calls = False
        if not self._takes_several_calls:
            samples[-1] = [_OTHER_CALL]
        texts = [self._written(calls)[0] for calls in samples]
        for syntax in syntaxes_for(texts[0], response_template):
            turns = [read_turn(text, syntax, [_SCHEMA]) for text in texts]
            are_whole = not any(turn.malformed for turn in turns)
            if are_whole and [turn.message.get("tool_calls") for turn in turns] == samples:
                self.syntax = syntax
                return True
        return False

    def _written(self, calls: list[ToolCall]) -> tuple[str, str]:
        """What a model writes for these calls, and the mark with which it then ends its turn."""
        question = _QUESTION["content"]
        reply_start = self._render([_QUESTION], opens_reply=True).rpartition(question)[2]
        alone = self._render(self._asking(calls), opens_reply=False).rpartition(question)[2]
        text = _after_common_start(alone, reply_start)
        text = text.rpartition("</think>")[2]  # empty reasoning
        text, end, _ = self._split_at_end_of_turn(text)
        marks = MARK.findall(text)
        if not end and marks and text.endswith(marks[-1]) and marks[-1][1] != "/":
            text, end = text.removesuffix(marks[-1]), marks[-1]  # such as gpt-oss's `<|call|>`

        # OLMo 3 ends the last message with one mark, and one that results follow with another.
        _, is_found, after = self._render(self._answered(calls), True).partition(text.strip())
        if end and is_found and (mark := MARK.match(after.lstrip())):
            end = mark[0]
        return text.strip(), end

    def _rest_of_turn(self, alone: str, whole: str) -> str:
        """The start of `whole` that the model has written itself: up to the end of its turn.

        Both texts begin in the last call. `alone` ends with the turn, and `whole` goes on.
        """
        calls, end, _ = self._split_at_end_of_turn(alone)
        for choice in (calls + end, calls + self.end_of_calls):
            if whole.startswith(choice):
                return choice
        raise TemplateRefusal(
            f"{self._template.name}'s chat template ends a call in another way once its result "
            f"follows: {whole[:60]!r} in place of {alone[:60]!r}"
        )

    def _split_at_end_of_turn(self, text: str) -> tuple[str, str, str]:
        end = self._template.end_of_turn
        return text.partition(end) if end and end in text else (text.rstrip(), "", "")

    def _asking(self, calls: list[ToolCall]) -> Messages:
        """A question, and a turn with these calls."""
        calls = [{**call, "id": call_id(number)} for number, call in enumerate(calls)]
        return [_QUESTION, {"role": "assistant", "content": "", "tool_calls": calls}]

    def _answered(self, calls: list[ToolCall]) -> Messages:
        result: Message = {"role": "tool", "content": _RESULT}
        return paired([*self._asking(calls), *[result] * len(calls)])

    def _in_form(self, messages: Messages) -> Messages:
        written = [
            self._write_calls(message) if "tool_calls" in message else message
            for message in messages
        ]
        return with_results_from(self._result_role, written)

    def _render(self, messages: Messages, opens_reply: bool) -> str:
        """A sample conversation. Some templates show calls only if they are given tools."""
        messages, variables = self._in_form(messages), {}
        if self._declare:
            messages, variables = self._declare(messages, [_SCHEMA])
        return self._template.render(messages, opens_reply, variables)


def _after_common_start(text: str, other: str) -> str:
    """`text` without the start that `other` shares. `<think>` and `<tool_call>` share nothing."""
    start = len(os.path.commonprefix([text, other]))  # noqa: RUF071
    split = (mark.start() for mark in MARK.finditer(text) if mark.start() < start < mark.end())
    return text[next(split, start) :]
