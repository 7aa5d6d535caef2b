"""Tool calls and their results as messages: in TRL's shape, and in the stricter one of OpenAI."""

import contextlib
import itertools
import json
from collections.abc import Sequence
from typing import Any

from ..common.messages import Message, Messages

Schema = dict[str, Any]  # a tool's, as `{"type": "function", "function": {"name": ...}}`
ToolCall = dict[str, Any]

_NO_ANSWER = "(no answer)"


def tool_call(name: str, arguments: Any) -> ToolCall:
    """An item of a message's `tool_calls`."""
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def call_id(number: int) -> str:
    """Mistral's templates want nine letters or digits."""
    return f"call{number:05}"


def has_tool_messages(messages: Messages) -> bool:
    """Whether a conversation holds a tool call or a result."""
    return any(message["role"] == "tool" or message.get("tool_calls") for message in messages)


def paired(messages: Messages) -> Messages:
    """The conversation with an id on each call, and exactly one result after it.

    A call that got no result is left out. A result that answers no call, as the error of a
    malformed one, joins the result before it, or else comes from the user. Reasoning stays only
    after the user's last message.
    """
    questions = [place for place, message in enumerate(messages) if message["role"] == "user"]
    new_ids = map(call_id, itertools.count())
    conversation: Messages = []
    waiting: list[ToolCall] = []  # the calls of the last reply that have no result yet
    for place, message in enumerate(messages):
        message = {**message, "content": message.get("content") or ""}
        calls = message.pop("tool_calls", None) or []
        if place < max(questions, default=0):
            message.pop("reasoning_content", None)
        if message["role"] == "tool":
            _add_result(conversation, message, waiting)
            continue
        answered = calls[: _results_after(messages, place)]
        waiting = [_with_id(call, next(new_ids)) for call in answered]
        if waiting:
            message["tool_calls"] = list(waiting)
        elif calls and not message["content"]:
            message["content"] = _NO_ANSWER
        conversation.append(message)
    return conversation


def with_json_arguments(message: Message) -> Message:
    """The message with each call's arguments as JSON text, which OpenAI's API wants."""
    if not message.get("tool_calls"):
        return message
    calls = []
    for call in message["tool_calls"]:
        arguments = call["function"]["arguments"]
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        calls.append({**call, "function": {**call["function"], "arguments": arguments}})
    return {**message, "tool_calls": calls}


def parameters_of(name: str, schemas: Sequence[Schema]) -> dict[str, Any]:
    """The JSON schema of each parameter of this tool; nothing if there is no such tool."""
    functions = {schema["function"]["name"]: schema["function"] for schema in schemas}
    return functions.get(name, {}).get("parameters", {}).get("properties", {})


def types_of(parameter: dict[str, Any]) -> list[str]:
    """The JSON types that a parameter takes. Empty if it takes any."""
    named = parameter.get("type", [])
    types = [named] if isinstance(named, str) else list(named)
    for choice in parameter.get("anyOf", []):
        types += types_of(choice)
    return [*types, "null"] if types and parameter.get("nullable") else types


def _results_after(messages: Messages, place: int) -> int:
    later = messages[place + 1 :]
    return len(list(itertools.takewhile(lambda message: message["role"] == "tool", later)))


def _with_id(call: ToolCall, new_id: str) -> ToolCall:
    function = call.get("function") or call
    arguments = function.get("arguments") or {}
    if isinstance(arguments, str):  # a data set in OpenAI's shape
        with contextlib.suppress(ValueError):
            arguments = json.loads(arguments)
    extras = call if "function" in call else {}  # some servers want their own fields back
    return {**extras, **tool_call(function["name"], arguments), "id": call.get("id") or new_id}


def _add_result(conversation: Messages, result: Message, waiting: list[ToolCall]) -> None:
    """Append a result, and take the call that it answers off `waiting`."""
    if waiting:
        named = (call for call in waiting if call["id"] == result.get("tool_call_id"))
        call = next(named, waiting[0])
        waiting.remove(call)
        conversation.append(result | {"name": call["function"]["name"], "tool_call_id": call["id"]})
    elif conversation and conversation[-1]["role"] in ("tool", "user"):
        conversation[-1]["content"] += f"\n\n{result['content']}"
    else:
        conversation.append({"role": "user", "content": result["content"]})
