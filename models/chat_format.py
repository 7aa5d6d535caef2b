"""Turns conversations into token ids, within the context, and sampled ids back into a reply."""

import copy
import functools
import itertools
import json
import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.errors import InputError
from ..common.messages import Messages
from ..rewards.code_blocks import ends_in_string
from ..rewards.extraction import final_answer
from .chat_template import ChatTemplate

_MARKER = "\U000f0000{}\U000f0001"  # private-use characters, around a special token's number
_MARKED = re.compile(_MARKER.format(r"(\d+)"))
CLOSING_FENCE = "\n```"
_MAX_FENCES = 16  # inside strings; after that many, only the end of its turn ends a reply
_CACHED_PROMPTS = 256
_LEAD = "a\n"  # stands for the text before some tokens, where they are not the first


@dataclass(frozen=True)
class StopText:
    """Text that ends a completion. A sampler that ignores it only wastes time: the rest is cut."""

    text: str
    is_reached: Callable[[Sequence[int]], bool]  # whether the last of these ids completes it


@dataclass(frozen=True)
class ReplyText:
    """What a model wrote, as text."""

    text: str
    answer: str | None  # without the reasoning; None if that never closed
    truncated: bool


def opens_fence(prefix: str) -> bool:
    """Whether a reply that begins so is inside a code block."""
    return prefix.count("```") % 2 == 1


def closing_fence_at(prefix: str, text: str) -> int | None:
    """Where `text` closes the fence that `prefix` opened. A fence inside a string does not."""
    opened = prefix.rpartition("```")[2]
    code = opened + text
    for fence in itertools.islice(re.finditer(CLOSING_FENCE, code), _MAX_FENCES):
        if not ends_in_string(code[: fence.start()]):
            return fence.end() - len(opened)
    return None


def read_prefix(text: str) -> str:
    """A prefix as the user typed it. Shells and plain YAML leave `\\n` as two characters."""
    return text if "\n" in text else text.replace("\\n", "\n")


class ChatFormat:
    """A model's chat template and tokenizer, with the ids that end a reply and its context."""

    def __init__(
        self, tokenizer: Any, stop_ids: Iterable[int], context_length: int, thinking: bool = False
    ) -> None:
        self._template = template = ChatTemplate.of(tokenizer, thinking)
        self.tokenizer, self.context_length, self._thinking = tokenizer, context_length, thinking
        self._end_id = end_of_turn_id(tokenizer, template)
        # Where the vocabulary has no token for the end of a turn, its text ends a reply.
        self._end_text = template.end_of_turn if self._end_id is None else ""
        self.stop_ids = tuple(sorted(i for i in {*stop_ids, self._end_id} if i is not None))
        self._lead_ids = self._tokenize(_LEAD, as_plain_text=True)
        self._lead_text = self._decode(self._lead_ids)
        # SentencePiece puts a space before any text that it is given.
        self._adds_space = self._text_of(self._lead_ids) != _LEAD
        added = tokenizer.added_tokens_decoder.values()
        self._specials = [token.content for token in added if token.special]
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "$^")
        self._token_text = functools.cache(lambda token: self._text_of([token]))
        self._encoded = functools.lru_cache(_CACHED_PROMPTS)(self._encode)
        self.prefix = ""  # begins every reply. It is part of the prompt, and so has no loss.
        if template.opens_reasoning and not thinking:
            name = tokenizer.name_or_path
            warnings.warn(
                f"`thinking` is off, but {name}'s chat template always thinks. Turn it on, and "
                "leave room in max_completion_length: a reply that ends while thinking scores 0",
                stacklevel=2,
            )

    def with_prefix(self, prefix: str) -> "ChatFormat":
        """The format in which each reply begins so. A fence that this opens ends it by closing."""
        if opens_fence(prefix) and (self._thinking or self._template.opens_reasoning):
            raise InputError(
                "a response_prefix that opens a code block leaves no room for thinking"
            )
        prefixed = copy.copy(self)
        prefixed.prefix = prefix
        return prefixed

    def encode(self, messages: Messages) -> list[int]:
        """The prompt for a reply to these messages, which continues a last one of the assistant's.

        It is rendered whole, since templates rewrite earlier turns. Text in a message that spells
        a special token stays text. Siblings get one and the same list, which must not be changed.
        """
        return self._encoded(json.dumps(messages), self.prefix)

    def _encode(self, messages_json: str, prefix: str) -> list[int]:
        messages = json.loads(messages_json)
        marked = [{**message, "content": self._mark(message["content"])} for message in messages]
        ids = []
        for index, piece in enumerate(_MARKED.split(self._template.prompt(marked) + prefix)):
            is_mark = index % 2 == 1
            text = self._specials[int(piece)] if is_mark else piece
            tokenize = self._tokenize_onward if index else self._tokenize
            ids += tokenize(text, as_plain_text=is_mark)
        return ids

    def fit(self, conversations: Iterable[Messages], reserve: int) -> list[int] | None:
        """The prompt of the first conversation that leaves `reserve` tokens for the answer."""
        for ids in map(self.encode, conversations):
            if len(ids) + reserve <= self.context_length:
                return ids
        return None

    def stop_text(self, texts: Sequence[str] = ()) -> StopText | None:
        """What ends a reply besides the stop ids: this format's own texts, and these.

        vLLM hears of the first only, and what it writes after another is cut.
        """
        is_fenced = opens_fence(self.prefix)
        texts = [text for text in (self._end_text, *texts) if text]
        if not (is_fenced or texts):
            return None

        def is_reached(ids: Sequence[int]) -> bool:
            return (is_fenced and self._closes_fence(ids)) or self.ends_with(ids, *texts)

        return StopText(CLOSING_FENCE if is_fenced else texts[0], is_reached)

    def ends_with(self, ids: Sequence[int], *texts: str) -> bool:
        """Whether the last tokens of a reply hold one of these texts."""
        if not texts:
            return False
        window = max(len(text.encode()) for text in texts) + 1  # a token holds at least one byte
        before = self.prefix[-1:] if len(ids) <= window else ""
        tail = before + self._text_of(ids[-window:])
        return any(text in tail for text in texts)

    def decode(self, completion_ids: list[int], is_begun: bool = False) -> ReplyText:
        """A completion as text. Special tokens stay, since some models mark reasoning with them.

        `is_begun` says that the prompt ends inside the reply, also without a prefix.
        """
        stopped = bool(completion_ids) and completion_ids[-1] in self.stop_ids
        stop = self.stop_text()
        ended = stopped or (stop is not None and stop.is_reached(completion_ids))
        written = completion_ids[:-1] if stopped else completion_ids
        text = self._text_of(written) if self.prefix or is_begun else self._decode(written)
        if self._end_text:
            text = text.partition(self._end_text)[0]
        text = self.prefix + text
        answer = final_answer(text, in_reasoning=self._template.opens_reasoning)
        return ReplyText(text, answer, truncated=not ended)

    def completion_for(self, code: str) -> list[int]:
        """The tokens of a reply that gives this code in one block, and then ends."""
        block = f"{code.strip(chr(10))}{CLOSING_FENCE}"
        if not opens_fence(self.prefix):
            block = f"```python\n{block}"
        if self.prefix and not self.prefix.endswith("\n"):
            block = f"\n{block}"
        if self._end_text:
            block += self._end_text
        tokenize = self._tokenize_onward if self.prefix else self._tokenize
        end = self.stop_ids[0] if self._end_id is None else self._end_id
        return [*tokenize(block, as_plain_text=True), *([] if self._end_text else [end])]

    def _closes_fence(self, ids: Sequence[int]) -> bool:
        """Whether the last token completes a closing fence."""
        if not ids or "`" not in self._token_text(ids[-1]):
            return False
        if not self.ends_with(ids, CLOSING_FENCE):
            return False
        return closing_fence_at(self.prefix, self._text_of(ids)) is not None

    def _text_of(self, ids: Sequence[int]) -> str:
        """The text of tokens that follow others. Alone, SentencePiece drops their first space."""
        return self._decode([*self._lead_ids, *ids])[len(self._lead_text) :]

    def _decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), clean_up_tokenization_spaces=False)

    def _mark(self, text: str) -> str:
        """Replace each spelled special token by a mark, so that the template's own stand out."""
        text = _MARKED.sub("", text.encode(errors="replace").decode())
        return self._special.sub(lambda found: _MARKER.format(self._specials.index(found[0])), text)

    def _tokenize(self, text: str, as_plain_text: bool) -> list[int]:
        options = {"add_special_tokens": False, "split_special_tokens": as_plain_text}
        return self.tokenizer(text, verbose=False, **options).input_ids

    def _tokenize_onward(self, text: str, as_plain_text: bool) -> list[int]:
        """The tokens of a text that follows other text."""
        if self._adds_space:
            ids, skipped = self._tokenize(_LEAD + text, as_plain_text), len(self._lead_ids)
            if ids[:skipped] == self._lead_ids:
                return ids[skipped:]
        return self._tokenize(text, as_plain_text)


def end_of_turn_id(tokenizer: Any, template: ChatTemplate) -> int | None:
    """The token with which the template ends a reply. None if it writes several, or nothing."""
    return tokenizer.get_added_vocab().get(template.end_of_turn.strip())
