"""The model's part of an attempt: its turns, with the results of its tool calls between them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..common.calling import Caller
from ..common.errors import InputError
from ..common.messages import Messages
from .model import Model, Reply


async def take_turns(
    model: Model,
    conversations: Iterable[Messages],
    tools: Sequence[Callable[..., Any]],
    seed: int,
    call: Caller,
) -> Reply | None:
    """Answer the first conversation that fits the context; None if none does."""
    if tools:
        raise InputError("tools cannot be called yet")
    reply = await model.solution(conversations, seed)
    return reply and replace(reply, messages=[{"role": "assistant", "content": reply.text}])
