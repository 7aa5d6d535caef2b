"""The forms in which chat templates take tools, calls and results."""

import itertools
import json
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..common.messages import Message, Messages
from .tool_messages import Schema, with_json_arguments

# Gives a conversation its tools: the messages to render, and the template's variables.
Declaration = Callable[[Messages, Sequence[Schema]], tuple[Messages, dict[str, Any]]]
# Rewrites a message that has `tool_calls`.
CallForm = Callable[[Message], Message]

_OLMO_SYSTEM = "You are a helpful function-calling AI assistant."
_as_json = partial(json.dumps, ensure_ascii=False)


def _declared_in_variable(
    variable: str, messages: Messages, schemas: Sequence[Schema]
) -> tuple[Messages, dict[str, Any]]:
    return messages, {variable: list(schemas)}


def _declared_as_functions(
    messages: Messages, schemas: Sequence[Schema]
) -> tuple[Messages, dict[str, Any]]:
    """OLMo 3's first templates take them as text, in a field of the system message."""
    if messages[0]["role"] != "system":
        messages = [{"role": "system", "content": _OLMO_SYSTEM}, *messages]
    return [messages[0] | {"functions": _as_json(schemas)}, *messages[1:]], {}


def declared_as_text(messages: Messages, schemas: Sequence[Schema], example: str) -> Messages:
    """For a template without tools: the system message lists them, and shows a call."""
    listed = "\n".join(_as_json(schema["function"]) for schema in schemas)
    text = (
        f"You can call these tools:\n{listed}\n\n"
        f"To call one, write this with its name and arguments, and end your turn:\n{example}"
    )
    if messages[0]["role"] != "system":
        return [{"role": "system", "content": text}, *messages]
    return [messages[0] | {"content": f"{messages[0]['content']}\n\n{text}"}, *messages[1:]]


def _calls_as_python(message: Message) -> Message:
    """OLMo 3's first templates take them as text, in a field of their own."""
    lines = []
    for call in message["tool_calls"]:
        arguments = call["function"]["arguments"].items()
        listed = ", ".join(f"{key}={_as_json(value)}" for key, value in arguments)
        lines.append(f"{call['function']['name']}({listed})")
    return {"role": "assistant", "content": message["content"], "function_calls": "\n".join(lines)}


def calls_as_text(message: Message) -> Message:
    """For a template that writes no calls: they follow the message's words."""
    functions = (call["function"] for call in message["tool_calls"])
    calls = [f"<tool_call>\n{_as_json(function)}\n</tool_call>" for function in functions]
    return {"role": "assistant", "content": "\n".join(filter(None, [message["content"], *calls]))}


def with_results_from(role: str, messages: Messages) -> Messages:
    """The conversation with its results under this role, joined unless that is `tool`."""
    if role == "tool":
        return messages
    conversation = []
    for is_result, group in itertools.groupby(messages, lambda message: message["role"] == "tool"):
        if not is_result:
            conversation += group
            continue
        texts = [message["content"] for message in group]
        if role == "user":
            texts = [f"<tool_response>\n{text}\n</tool_response>" for text in texts]
        conversation.append({"role": role, "content": "\n".join(texts)})
    return conversation


def one_call_a_turn(messages: Messages) -> Messages:
    """A `paired` conversation in which each call has a turn of its own, before its result."""
    conversation, calls, words = [], {}, ""
    for message in messages:
        if "tool_calls" in message:
            calls, words = {call["id"]: call for call in message["tool_calls"]}, message["content"]
            continue
        if message["role"] == "tool":
            call = calls[message["tool_call_id"]]
            conversation.append({"role": "assistant", "content": words, "tool_calls": [call]})
            words = ""
        conversation.append(message)
    return conversation


# Each list begins with the usual form.
DECLARATIONS: list[Declaration] = [
    partial(_declared_in_variable, "tools"),
    partial(_declared_in_variable, "xml_tools"),  # SmolLM3
    _declared_as_functions,
]
CALL_FORMS: list[CallForm] = [dict, with_json_arguments, _calls_as_python]
RESULT_ROLES = ("tool", "environment")  # the second is OLMo 3's
