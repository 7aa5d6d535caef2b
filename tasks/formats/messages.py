"""Reads a prompt that is given as chat messages."""

from typing import Any

from ...common.errors import InputError
from .. import fields

_ROLES = {
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("assistant", "model", "gpt", "ai", "bot"), "assistant"),
}
_Turn = tuple[str, str]  # a role and its text


def is_message_list(value: Any) -> bool:
    """Whether a cell holds a list of {role, content}."""
    value = fields.nested(value)
    is_list = isinstance(value, list) and bool(value)
    return is_list and all(isinstance(item, dict) and "role" in item for item in value)


def read_prompt(value: Any, system: str = "") -> tuple[str, tuple[_Turn, ...]]:
    """A task's `prompt` and `earlier_messages`, from text or messages.

    The assistant's last are a reference answer, and are left out.
    """
    messages = fields.nested(value)
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    if not isinstance(messages, list) or not all(isinstance(item, dict) for item in messages):
        raise InputError("the prompt must be text, or a list of {role, content}")
    turns = _turns([{"role": "system", "content": system}, *messages])
    if turns and turns[-1][0] == "assistant":
        turns.pop()
    text = "\n\n".join(text for role, text in turns if role != "assistant")
    if not text.strip():
        raise InputError("the prompt's messages are empty")
    # A system message after the user's last joins that.
    asking = [index for index, (role, _) in enumerate(turns) if role == "user"]
    return text, tuple(turns[: asking[-1]]) if asking else ()


def _turns(messages: list[dict[str, Any]]) -> list[_Turn]:
    """Each role and text. Neighbours of one role are joined, since templates want them to vary."""
    turns: list[_Turn] = []
    for message in messages:
        role = _ROLES.get(str(message.get("role")).strip().lower(), "user")
        content = message.get("content") or ""
        parts = content if isinstance(content, list) else [content]
        texts = [str(part.get("text", "") if isinstance(part, dict) else part) for part in parts]
        text = "\n\n".join(filter(None, texts))
        if text and turns and turns[-1][0] == role:
            turns[-1] = (role, f"{turns[-1][1]}\n\n{text}")
        elif text:
            turns.append((role, text))
    return turns
