"""Reads one turn of a model that has tools: its reasoning, its words and its calls."""

import contextlib
import itertools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ..common.messages import Message
from ..rewards.reasoning import final_answer
from .call_syntax import MARK, RECIPIENT, CallSyntax
from .tool_messages import Schema, ToolCall, parameters_of, types_of

_MOST_OPENINGS = 64  # inside reasoning; after that many, the turn has no calls
_CHANNEL = r"<\|channel\|>\w+"
_AROUND_REASONING = re.compile(
    rf"\A\s*(?:{_CHANNEL})?(?:{MARK.pattern})|(?:<\|end\|>.*|{MARK.pattern})\Z", re.DOTALL
)


@dataclass(frozen=True)
class Said:
    """One turn."""

    message: Message  # as TRL gives it: `content`, and any `reasoning_content` and `tool_calls`
    answer: str | None  # without reasoning and calls; None if the reasoning never closed
    malformed: Sequence[str] = ()  # what is wrong with each call that could not be read

    @property
    def has_calls(self) -> bool:
        """Whether it waits for results."""
        return bool(self.message.get("tool_calls") or self.malformed)


def read_turn(
    text: str, syntax: CallSyntax | None, schemas: Sequence[Schema], in_reasoning: bool = False
) -> Said:
    """A call inside reasoning is only a thought. `in_reasoning`: the prompt opened that."""
    start = _start_of_calls(text, syntax, in_reasoning) if syntax else len(text)
    before = text[:start].replace("\r\n", "\n")
    words = final_answer(before, in_reasoning=in_reasoning)
    reasoning = before[: before.rfind(words)] if words else before
    reasoning = _AROUND_REASONING.sub("", reasoning.strip()).strip()
    message: Message = {"role": "assistant", "content": words or ""}
    if words != before:
        message["content"] = message["content"].lstrip()
    if reasoning:
        message["reasoning_content"] = reasoning
    if syntax is None or start == len(text):
        return Said(message, words)

    found = syntax.read(message["content"] + text[start:])
    message["content"] = found.prose.rstrip()
    if found.calls:
        message["tool_calls"] = [typed(call, schemas) for call in found.calls]
    return Said(message, message["content"], found.malformed)


def typed(call: ToolCall, schemas: Sequence[Schema]) -> ToolCall:
    """The call with `"7"` as `7` where the tool wants no text. Between tags, all is text."""
    function = call["function"]
    parameters, arguments = parameters_of(function["name"], schemas), dict(function["arguments"])
    for key, value in arguments.items():
        types = types_of(parameters.get(key, {}))
        if isinstance(value, str) and types and "string" not in types:
            arguments[key] = _value_of(value)
    return {**call, "function": {**function, "arguments": arguments}}


def _value_of(text: str) -> Any:
    pythons = {"True": True, "False": False, "None": None}
    with contextlib.suppress(ValueError, RecursionError):
        return json.loads(text, parse_constant=str)
    return pythons.get(text.strip(), text)


def _start_of_calls(text: str, syntax: CallSyntax, in_reasoning: bool) -> int:
    """Where the first call after the reasoning begins; the end if there is none."""
    for opening in itertools.islice(syntax.opening.finditer(text), _MOST_OPENINGS):
        is_own_message = opening[0] == RECIPIENT
        before = text[: opening.start()]
        if is_own_message or final_answer(before, in_reasoning=in_reasoning) is not None:
            return opening.start()
    return len(text)
