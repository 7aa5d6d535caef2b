"""An attempt with tools as one growing list of tokens.

Sampled ids are never decoded and encoded again. The tokens of tool results are appended and masked.
"""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from ..common.messages import Messages
from ..models.chat_format import ChatFormat
from .model import Exchange, Reply, Sampling
from .toolbox import fitted_results

# Samples one turn. It takes a format, the ids to continue, a seed, and `max_tokens` and `scratch`.
SampleTurn = Callable[..., Awaitable[Reply]]


class SampledExchange(Exchange):
    """The turns of a sampled model."""

    def __init__(
        self,
        chat_format: ChatFormat,
        sampling: Sampling,
        find_prompt: Callable[[Iterable[Messages]], list[int] | None],
        sample_turn: SampleTurn,
    ) -> None:
        """`chat_format` has the tools, and the prefix of the first turn."""
        self.sampling = sampling
        self._format, self._find_prompt, self._sample_turn = chat_format, find_prompt, sample_turn
        self._scratch: dict[str, Any] = {}

    async def take_first_turn(self, conversations: Iterable[Messages], seed: int) -> bool:
        """Answer the first conversation that fits the context. False if none does."""
        prompt_ids = self._find_prompt(conversations)
        if prompt_ids is None:
            return False
        turn = await self._sample_turn(self._format, prompt_ids, seed, scratch=self._scratch)
        self.said = self._format.read_turn(turn.text)
        self.reply = replace(turn, answer=self.said.answer, messages=[self.said.message])
        return True

    async def take_next_turn(self, results: Messages, seed: int) -> bool:
        """Append the results and sample on. False if there is no room for them."""
        before = self.reply
        room_in_context = self._format.context_length - len(before.prompt_ids)
        room = min(self.sampling.max_tokens, room_in_context) - len(before.completion_ids)

        def ids_of(shown: Messages) -> list[int]:
            return self._format.encode_results(shown, before.completion_ids)

        shown = fitted_results(results, room, lambda shown: len(ids_of(shown)))
        if shown is None:
            return False
        result_ids = ids_of(shown)
        self._format = self._format.continuing(result_ids)
        turn = await self._sample_turn(
            self._format,
            before.prompt_ids + before.completion_ids + result_ids,
            seed,
            max_tokens=room - len(result_ids),
            scratch=self._scratch,
        )
        self.said = self._format.read_turn(turn.text)
        mask = before.mask or [1] * len(before.completion_ids)
        completion_ids = before.completion_ids + result_ids + turn.completion_ids
        self.reply = replace(
            before,
            text=turn.text,
            answer=self.said.answer,
            truncated=turn.truncated,
            completion_tokens=len(completion_ids),
            result_tokens=before.result_tokens + len(result_ids),
            completion_ids=completion_ids,
            logprobs=before.logprobs + [0.0] * len(result_ids) + turn.logprobs,
            mask=mask + [0] * len(result_ids) + [1] * len(turn.completion_ids),
            messages=[*before.messages, *shown, self.said.message],
        )
        return True
