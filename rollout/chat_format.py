"""Turns conversations into token ids, within the context, and sampled ids back into a reply."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..common.errors import InputError
from ..rewards.extraction import final_answer
from ..rewards.reasoning import opens_reasoning
from .prompts import Messages

_MARKER = "\U000f0000{}\U000f0001"  # private-use characters, around a special token's number
_MARKED = re.compile(_MARKER.format(r"(\d+)"))


@dataclass(frozen=True)
class Reply:
    """What a model wrote, as text."""

    text: str
    answer: str | None  # without the reasoning; None if that never closed
    truncated: bool
    prompt_tokens: int
    completion_tokens: int


class ChatFormat:
    """A model's chat template and tokenizer, with the ids that end a reply and its context."""

    def __init__(
        self, tokenizer: Any, stop_ids: Iterable[int], context_length: int, thinking: bool = False
    ) -> None:
        name = tokenizer.name_or_path
        if not tokenizer.chat_template:
            raise InputError(f"{name} has no chat template; use its instruction-tuned version")
        if thinking and "think" not in str(tokenizer.chat_template).lower():
            raise InputError(f"`thinking` is on, but {name}'s chat template has no thinking mode")
        self.tokenizer, self.context_length, self._thinking = tokenizer, context_length, thinking
        self.stop_ids = tuple(sorted(set(stop_ids)))
        added = tokenizer.added_tokens_decoder.values()
        self._specials = [token.content for token in added if token.special]
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "$^")
        self._opens_reasoning = opens_reasoning(self._render([{"role": "user", "content": "?"}]))

    def encode(self, messages: Messages) -> list[int]:
        """The prompt for a reply to these messages.

        It is rendered whole, since templates rewrite earlier turns. Text in a message that spells
        a special token stays text.
        """
        marked = [{**message, "content": self._mark(message["content"])} for message in messages]
        ids = []
        for index, piece in enumerate(_MARKED.split(self._render(marked))):
            is_mark = index % 2 == 1
            text = self._specials[int(piece)] if is_mark else piece
            ids += self._tokenize(text, as_plain_text=is_mark)
        return ids

    def fit(self, conversations: Iterable[Messages], reserve: int) -> list[int] | None:
        """The prompt of the first conversation that leaves `reserve` tokens for the answer."""
        for ids in map(self.encode, conversations):
            if len(ids) + reserve <= self.context_length:
                return ids
        return None

    def decode(self, prompt_ids: list[int], completion_ids: list[int]) -> Reply:
        """A completion as text. Special tokens stay, since some models mark reasoning with them."""
        truncated = not completion_ids or completion_ids[-1] not in self.stop_ids
        written = completion_ids if truncated else completion_ids[:-1]
        text = self.tokenizer.decode(written, clean_up_tokenization_spaces=False)
        answer = final_answer(text, in_reasoning=self._opens_reasoning)
        return Reply(text, answer, truncated, len(prompt_ids), len(completion_ids))

    def _mark(self, text: str) -> str:
        """Replace each spelled special token by a mark, so that the template's own stand out."""
        text = _MARKED.sub("", text.encode(errors="replace").decode())
        return self._special.sub(lambda found: _MARKER.format(self._specials.index(found[0])), text)

    def _tokenize(self, text: str, as_plain_text: bool) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": as_plain_text}
        return self.tokenizer(text, verbose=False, **options).input_ids

    def _render(self, messages: Messages) -> str:
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=self._thinking
        )
