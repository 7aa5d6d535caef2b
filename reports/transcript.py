"""An attempt's turns, tool calls and results as plain text, for the viewer and the report."""

import json
from collections.abc import Iterator
from typing import Any, Literal, TypedDict

from ..common.messages import Message, Messages

_ERROR_OPENING = "{'error': "  # how the result of a failed call begins


class Passage(TypedDict):
    """One part of a transcript. Its text is not yet escaped for any output."""

    kind: Literal["reasoning", "words", "call", "result", "error"]
    title: str
    text: str


def transcript(messages: Messages) -> list[Passage]:
    """The passages of `Node.messages` or `Attempt.messages`, in their order."""
    passages: list[Passage] = []
    for message in messages:
        passages += [_result(message)] if message["role"] == "tool" else _turn(message)
    return passages


def _turn(message: Message) -> Iterator[Passage]:
    if reasoning := message.get("reasoning_content"):
        yield Passage(kind="reasoning", title="The model reasons", text=reasoning)
    if words := message.get("content"):
        yield Passage(kind="words", title="The model says", text=words)
    for call in message.get("tool_calls", ()):
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        lines = [_argument(key, value) for key, value in arguments.items()]
        yield Passage(kind="call", title=f"Call of {name}", text="\n".join(lines))


def _argument(key: str, value: Any) -> str:
    """Text of several lines, such as code, stands as it is. Any other value is JSON."""
    if isinstance(value, str) and "\n" in value:
        return f"{key}:\n{value}"
    return f"{key}: {json.dumps(value, ensure_ascii=False)}"


def _result(message: Message) -> Passage:
    name, text = message.get("name"), message["content"]
    if not name:
        return Passage(kind="error", title="A call that could not be read", text=text)
    if text.startswith(_ERROR_OPENING):
        return Passage(kind="error", title=f"Error from {name}", text=text)
    return Passage(kind="result", title=f"Result of {name}", text=text)
