"""Ends a reply at the first of several texts, as the benchmarks' own runners do."""

from collections.abc import Sequence
from dataclasses import replace

from ..models.chat_format import CLOSING_FENCE, opens_fence
from ..rewards.extraction import final_answer
from .model import Reply


def finished(reply: Reply, prefill: str, stops: Sequence[str]) -> Reply:
    """The whole reply: the prefill, and what was written after it until a stop.

    A code block that the stop left open is closed, so that a retry sees a whole message.
    """

    def whole(written: str) -> str:
        text = prefill + _until(written, stops)
        return text + CLOSING_FENCE if opens_fence(text) and not truncated else text

    truncated = reply.truncated and _until(reply.text, stops) == reply.text
    text = whole(reply.text)
    # Without a prefill, only the chat format knows whether the reply began inside its reasoning.
    answer = final_answer(text) if prefill else reply.answer and whole(reply.answer)
    return replace(reply, text=text, answer=answer, truncated=truncated)


def _until(text: str, stops: Sequence[str]) -> str:
    return text[: min((text.index(stop) for stop in stops if stop in text), default=None)]
