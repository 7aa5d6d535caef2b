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
from ..common.messages import BARE, Message, Messages
from ..rewards.code_blocks import ends_in_string
from ..rewards.extraction import final_answer
from ..rewards.reasoning import opens_reasoning
from .call_syntax import MARK
from .chat_template import ChatTemplate
from .tool_messages import Schema, has_tool_messages
from .tool_template import ToolTemplate
from .turn_reading import Said, read_turn

_MARKER = "\U000f0000{}\U000f0001"  # private-use characters, around a special token's number
_MARKED = re.compile(_MARKER.format(r"(\d*)"))
_BREAK = _MARKER.format("")  # the text on its two sides is tokenized apart
CLOSING_FENCE = "\n```"
_MAX_FENCES = 16  # inside strings; after that many, only the end of its turn ends a reply
_CACHED_PROMPTS = 256
_REPLY_START = 64  # tokens at the end of a prompt in which it may open the reasoning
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
        self._added_ids = tokenizer.get_added_vocab()
        self._specials = [token.content for token in added if token.special]
        longest_first = sorted(self._specials, key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, longest_first)) or "$^")
        # Marks such as `</tool_response>` often have a token that is not declared special.
        marks = [token.content for token in added if MARK.fullmatch(token.content)]
        self._added_mark = re.compile("|".join(map(re.escape, marks)) or "$^")
        self._tool_template = functools.cache(
            lambda: ToolTemplate(template, getattr(tokenizer, "response_template", None))
        )
        self._schemas: Sequence[Schema] = ()
        self._in_reasoning = template.opens_reasoning  # where a reply begins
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

    def with_tools(self, schemas: Sequence[Schema]) -> "ChatFormat":
        """The format whose prompts declare these tools, and whose replies also end after calls."""
        with_tools = copy.copy(self)
        with_tools._schemas = schemas
        end = self._added_ids.get(self._tool_template().end_of_calls) if schemas else None
        if end is not None:
            with_tools.stop_ids = tuple(sorted({*self.stop_ids, end}))
        return with_tools

    def continuing(self, result_ids: list[int]) -> "ChatFormat":
        """The format of the turn after these tool results, which has no prefix."""
        later = self.with_prefix("")
        later._in_reasoning = opens_reasoning(self._decode(result_ids[-_REPLY_START:]))
        return later

    def encode(self, messages: Messages) -> list[int]:
        """The prompt for a reply to these messages, which continues a last one of the assistant's.

        It is rendered whole, since templates rewrite earlier turns. Text in a message that spells
        a special token stays text. Siblings get one and the same list, which must not be changed.
        """
        return self._encoded(json.dumps([messages, self._schemas]), self.prefix)

    def _encode(self, conversation_json: str, prefix: str) -> list[int]:
        messages, schemas = json.loads(conversation_json)
        marked = list(map(self._marked_message, messages))
        if schemas or has_tool_messages(messages):
            text = self._tool_template().prompt(marked, _map_texts(self._mark, schemas))
        elif messages[0].get(BARE):
            return self._encode_bare(messages, prefix)
        else:
            text = self._template.prompt(marked)
        return self._tokenize_marked(text + prefix, is_first=True)

    def _encode_bare(self, messages: Messages, prefix: str) -> list[int]:
        """A text that the model continues, with no template. Earlier attempts follow it as text."""
        first, *later = messages
        ids = self.tokenizer(first["content"], verbose=False).input_ids  # as TRL does
        rest = "\n\n".join(message["content"] for message in later)
        if later and later[-1]["role"] != "assistant":
            rest += "\n\n"
        return ids + self._tokenize_onward(rest + prefix, as_plain_text=True)

    def encode_results(self, results: Messages, sampled_ids: Sequence[int]) -> list[int]:
        """The tokens between a turn that ended with calls and the next: the results, and glue.

        Whichever stop token ended `sampled_ids` stands for the one that the template would write.
        """
        tools = self._tool_template()
        text = tools.after_calls(list(map(self._marked_message, results)))
        if sampled_ids and not tools.end_of_calls:
            # GLM's turn ends with the token that begins the next message.
            is_stop_id = sampled_ids[-1] in self.stop_ids
            written = self._decode(sampled_ids[-1:]) if is_stop_id else self._end_text
            text = text.removeprefix(written)
        return self._tokenize_marked(text, is_first=False)

    def read_turn(self, text: str) -> Said:
        """A reply's text as a message, with its tool calls."""
        return read_turn(text, self._tool_template().syntax, self._schemas, self._in_reasoning)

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
        answer = final_answer(text, in_reasoning=self._in_reasoning)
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

    def _marked_message(self, message: Message) -> Message:
        """Results and arguments cannot forge the marks around them either, special or not."""
        marked = _map_texts(self._mark, message)
        if calls := marked.pop("tool_calls", None):  # a data set gives every message the key
            marked["tool_calls"] = _map_texts(self._break_marks, calls)
        return _map_texts(self._break_marks, marked) if message["role"] == "tool" else marked

    def _break_marks(self, text: str) -> str:
        return self._added_mark.sub(lambda found: found[0][0] + _BREAK + found[0][1:], text)

    def _tokenize_marked(self, text: str, is_first: bool) -> list[int]:
        """The tokens of a rendered text, in which each mark stands for plain text."""
        ids = []
        for index, piece in enumerate(_MARKED.split(text)):
            is_mark = index % 2 == 1
            if is_mark and piece:
                piece = self._specials[int(piece)]
            tokenize = self._tokenize if is_first and not index else self._tokenize_onward
            ids += tokenize(piece, as_plain_text=is_mark)
        return ids

    def _mark(self, text: str) -> str:
        """Replace each spelled special token by a mark, so that the template's own stand out."""
        text = _MARKED.sub("\ufffd", text.encode(errors="replace").decode())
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


def _map_texts(change: Callable[[str], str], value: Any) -> Any:
    """JSON with each text in it changed."""
    if isinstance(value, dict):
        return {change(key): _map_texts(change, item) for key, item in value.items()}
    if isinstance(value, list):
        return [_map_texts(change, item) for item in value]
    return change(value) if isinstance(value, str) else value
