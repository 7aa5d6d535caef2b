"""Turns conversations into token ids, within the context, and sampled ids back into a reply."""

import copy
import re
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..common.errors import InputError
from ..rewards.extraction import final_answer
from ..rewards.reasoning import opens_reasoning
from .prompts import Messages
from .samplers.base import Completion, Request, Sampler, StopText

_MARKER = "\U000f0000{}\U000f0001"  # private-use characters, around a special token's number
_QUESTION = [{"role": "user", "content": "?"}]
_MARKED = re.compile(_MARKER.format(r"(\d+)"))
CLOSING_FENCE = "\n```"
_FENCE_TOKENS = len(CLOSING_FENCE) + 1  # that a closing fence can be spread over, and one to spare


@dataclass(frozen=True)
class Reply:
    """What a model wrote, as text."""

    text: str
    answer: str | None  # without the reasoning; None if that never closed
    truncated: bool
    prompt_tokens: int
    completion_tokens: int


def opens_fence(prefix: str) -> bool:
    """Whether a reply that begins so is inside a code block."""
    return prefix.count("```") % 2 == 1


def read_prefix(text: str) -> str:
    """A prefix as the user typed it. Shells and plain YAML leave `\\n` as two characters."""
    return text if "\n" in text else text.replace("\\n", "\n")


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
        self._backticks: dict[int, bool] = {}
        self.prefix = ""  # begins every reply. It is part of the prompt, and so has no loss.
        self._opens_reasoning = opens_reasoning(self._render(_QUESTION))
        if self._opens_reasoning and not thinking:
            warnings.warn(
                f"`thinking` is off, but {name}'s chat template always thinks. Turn it on, and "
                "leave room in max_completion_length: a reply that ends while thinking scores 0",
                stacklevel=2,
            )

    def with_prefix(self, prefix: str) -> "ChatFormat":
        """The format in which each reply begins so. A fence that this opens ends it by closing."""
        if opens_fence(prefix) and (self._thinking or self._opens_reasoning):
            raise InputError(
                "a response_prefix that opens a code block leaves no room for thinking"
            )
        prefixed = copy.copy(self)
        prefixed.prefix = prefix
        return prefixed

    def encode(self, messages: Messages) -> list[int]:
        """The prompt for a reply to these messages, which continues a last one of the assistant's.

        It is rendered whole, since templates rewrite earlier turns. Text in a message that spells
        a special token stays text.
        """
        marked = [{**message, "content": self._mark(message["content"])} for message in messages]
        ids = []
        for index, piece in enumerate(_MARKED.split(self._render(marked) + self.prefix)):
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

    async def sample(self, sampler: Sampler, request: Request) -> Completion:
        """Sample a reply, and end it at the closing fence if the prefix opened one."""
        if not opens_fence(self.prefix):
            return await sampler.sample(request)
        stop = StopText(CLOSING_FENCE, self._closes_fence)
        completion = await sampler.sample(replace(request, stop_text=stop))
        ids, logprobs = completion.ids, completion.logprobs
        end = next((end for end in range(1, len(ids)) if self._closes_fence(ids[:end])), len(ids))
        return Completion(ids[:end], logprobs[:end])

    def decode(self, prompt_ids: list[int], completion_ids: list[int]) -> Reply:
        """A completion as text. Special tokens stay, since some models mark reasoning with them."""
        stopped = bool(completion_ids) and completion_ids[-1] in self.stop_ids
        closed = opens_fence(self.prefix) and self._closes_fence(completion_ids)
        text = self.prefix + self._text_of(completion_ids[:-1] if stopped else completion_ids)
        return Reply(
            text=text,
            answer=final_answer(text, in_reasoning=self._opens_reasoning),
            truncated=not (stopped or closed),
            prompt_tokens=len(prompt_ids),
            completion_tokens=len(completion_ids),
        )

    def completion_for(self, code: str) -> list[int]:
        """The tokens of a reply that gives this code in one block, and then ends."""
        block = f"{code.strip(chr(10))}{CLOSING_FENCE}"
        if not opens_fence(self.prefix):
            block = f"```python\n{block}"
        if self.prefix and not self.prefix.endswith("\n"):
            block = f"\n{block}"
        return [*self._tokenize(block, as_plain_text=True), self._end_of_reply()]

    def _end_of_reply(self) -> int:
        """Of the ids that end a reply, the one that the chat template writes."""
        dialogue = [*_QUESTION, {"role": "assistant", "content": _MARKER.format(0)}]
        after = self.tokenizer.apply_chat_template(dialogue, tokenize=False).rpartition(_MARKER[-1])
        written = self._tokenize(after[2], as_plain_text=False)
        return next(token for token in (*written, *self.stop_ids) if token in self.stop_ids)

    def _closes_fence(self, ids: Sequence[int]) -> bool:
        """Whether the last token completes a closing fence."""
        if not ids or not self._has_backtick(ids[-1]):
            return False
        before = self.prefix[-1] if len(ids) <= _FENCE_TOKENS else ""
        return CLOSING_FENCE in before + self._text_of(ids[-_FENCE_TOKENS:])

    def _has_backtick(self, token: int) -> bool:
        if token not in self._backticks:
            self._backticks[token] = "`" in self._text_of([token])
        return self._backticks[token]

    def _text_of(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def _mark(self, text: str) -> str:
        """Replace each spelled special token by a mark, so that the template's own stand out."""
        text = _MARKED.sub("", text.encode(errors="replace").decode())
        return self._special.sub(lambda found: _MARKER.format(self._specials.index(found[0])), text)

    def _tokenize(self, text: str, as_plain_text: bool) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": as_plain_text}
        return self.tokenizer(text, verbose=False, **options).input_ids

    def _render(self, messages: Messages) -> str:
        if messages[-1]["role"] == "assistant":  # a reply that is begun, as benchmarks prefill it
            end = _MARKER.format("")
            begun = [*messages[:-1], {**messages[-1], "content": messages[-1]["content"] + end}]
            return self.tokenizer.apply_chat_template(begun, tokenize=False).rpartition(end)[0]
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=self._thinking
        )
