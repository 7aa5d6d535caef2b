"""Turns conversations into token ids, within the context, and sampled ids back into a reply."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..common.errors import InputError
from ..rewards.extraction import final_answer
from .prompts import Messages

_MARKER = "\U000f0000{}\U000f0001"  # private-use characters, around a special token's number
_MARKED = re.compile(_MARKER.format(r"(\d+)"))


@dataclass(frozen=True)
class Reply:
    text: str
    answer: str | None  # without the reasoning; None if that never closed
    truncated: bool
    prompt_tokens: int
    completion_tokens: int


class ChatFormat:
    def __init__(
        self, tokenizer: Any, stop_ids: Iterable[int], context_length: int, thinking: bool = False
    ) -> None:
        if not tokenizer.chat_template:
            raise InputError(
                f"{tokenizer.name_or_path} has no chat template; use the model's instruction-tuned version"
            )
        if thinking and "think" not in str(tokenizer.chat_template):
            raise InputError(
                f"`thinking` is on, but the chat template of {tokenizer.name_or_path} has no thinking mode"
            )
        self.tokenizer, self.context_length, self._thinking = tokenizer, context_length, thinking
        self.stop_ids = tuple(sorted(set(stop_ids)))
        self._specials = [
            token.content for token in tokenizer.added_tokens_decoder.values() if token.special
        ]
        self._special = re.compile(
            "|".join(map(re.escape, sorted(self._specials, key=len, reverse=True))) or "$^"
        )
        opening = self._render([{"role": "user", "content": "?"}])
        self._opens_reasoning = opening.rstrip().endswith("<think>")

    def encode(self, messages: Messages) -> list[int]:
        """Rendered whole, since templates rewrite earlier turns. Text that spells a special token stays text."""

        def mark(text: str) -> str:
            text = _MARKED.sub("", text.encode(errors="replace").decode())
            return self._special.sub(
                lambda match: _MARKER.format(self._specials.index(match[0])), text
            )

        rendered = self._render(
            [{**message, "content": mark(message["content"])} for message in messages]
        )
        ids = []
        for index, piece in enumerate(_MARKED.split(rendered)):
            text = self._specials[int(piece)] if index % 2 else piece
            ids += self.tokenizer(
                text, add_special_tokens=False, split_special_tokens=bool(index % 2), verbose=False
            ).input_ids
        return ids

    def fit(self, conversations: Iterable[Messages], reserve: int) -> list[int] | None:
        """The first conversation that leaves `reserve` tokens for the answer."""
        return next(
            (
                ids
                for ids in map(self.encode, conversations)
                if len(ids) + reserve <= self.context_length
            ),
            None,
        )

    def decode(self, prompt_ids: list[int], completion_ids: list[int]) -> Reply:
        truncated = not completion_ids or completion_ids[-1] not in self.stop_ids
        text = self.tokenizer.decode(
            completion_ids if truncated else completion_ids[:-1], clean_up_tokenization_spaces=False
        )
        answer = final_answer(text, in_reasoning=self._opens_reasoning)
        return Reply(text, answer, truncated, len(prompt_ids), len(completion_ids))

    def _render(self, messages: Messages) -> str:
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=self._thinking
        )
