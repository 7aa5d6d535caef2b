"""An attempt with tools as one growing list of messages, which a server renders at each turn."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ..common.messages import Messages
from ..models.call_syntax import UNREADABLE, CallSyntax, checked_call
from ..models.tool_messages import Schema
from ..models.turn_reading import Said, read_turn, typed
from .model import Exchange, Reply, Sampling
from .toolbox import fitted_results

# A server tells the length of a result only after it has read it.
_BYTES_A_TOKEN = 3
_GLUE_TOKENS = 10  # around each result


@dataclass(frozen=True)
class ServedTurn:
    """A server's answer."""

    reply: Reply
    calls: list[dict[str, Any]]  # those that the server has parsed, in OpenAI's shape
    syntax: CallSyntax | None  # of those that it has left in the text, if we know its template
    in_reasoning: bool  # its text begins inside reasoning


# Takes the messages, the tools, a seed, a prefix and the most tokens. None if they do not fit.
TakeTurn = Callable[[Messages, Sequence[Schema], int, str, int], Awaitable[ServedTurn | None]]


class EndpointExchange(Exchange):
    """The turns of a model behind an endpoint."""

    def __init__(self, sampling: Sampling, schemas: Sequence[Schema], take_turn: TakeTurn) -> None:
        self.sampling, self._schemas, self._take_turn = sampling, schemas, take_turn
        self._prompt: Messages = []

    async def take_first_turn(self, conversations: Iterable[Messages], seed: int) -> bool:
        """Answer the first conversation that fits the context. False if none does."""
        prefix, max_tokens = self.sampling.response_prefix, self.sampling.max_tokens
        for messages in conversations:
            if turn := await self._take_turn(messages, self._schemas, seed, prefix, max_tokens):
                self._prompt, self.said = messages, self._read(turn)
                self.reply = replace(
                    turn.reply, answer=self.said.answer, messages=[self.said.message]
                )
                return True
        return False

    async def take_next_turn(self, results: Messages, seed: int) -> bool:
        """Send the conversation with the results. False if there is no room for them."""
        before = self.reply
        room = self.sampling.max_tokens - before.completion_tokens
        shown = fitted_results(results, room, _estimated_tokens)
        if shown is None:
            return False
        messages, result_tokens = [*before.messages, *shown], _estimated_tokens(shown)
        conversation = [*self._prompt, *messages]
        turn = await self._take_turn(conversation, self._schemas, seed, "", room - result_tokens)
        if turn is None:
            return False
        if turn.reply.prompt_tokens:  # the server has counted them now
            earlier_tokens = before.prompt_tokens + before.completion_tokens
            result_tokens = max(turn.reply.prompt_tokens - earlier_tokens, 0)
        self.said = self._read(turn)
        self.reply = replace(
            turn.reply,
            answer=self.said.answer,
            prompt_tokens=before.prompt_tokens,
            completion_tokens=(
                before.completion_tokens + result_tokens + turn.reply.completion_tokens
            ),
            result_tokens=before.result_tokens + result_tokens,
            messages=[*messages, self.said.message],
        )
        return True

    def _read(self, turn: ServedTurn) -> Said:
        """The calls in the text, and then those that the server has taken out of it."""
        said = read_turn(turn.reply.text, turn.syntax, self._schemas, turn.in_reasoning)
        calls, malformed = list(said.message.get("tool_calls", [])), list(said.malformed)
        for served in turn.calls:
            try:
                calls.append(served | typed(checked_call(served), self._schemas))
            except UNREADABLE as error:
                malformed.append(str(error))
        message = said.message | {"tool_calls": calls} if calls else said.message
        return Said(message, said.answer, malformed)


def _estimated_tokens(results: Messages) -> int:
    sizes = (len(result["content"].encode()) for result in results)
    return sum(size // _BYTES_A_TOKEN + _GLUE_TOKENS for size in sizes)
