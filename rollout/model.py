"""What training and evaluation ask of a model, wherever it runs."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from ..common.errors import InputError
from ..common.messages import Messages
from ..models.chat_format import ReplyText, opens_fence
from ..models.tool_messages import Schema
from ..models.turn_reading import Said

DEFAULT_MAX_TOOL_CALLS = 16


@dataclass(frozen=True)
class Sampling:
    """How a model is sampled. The defaults are training's."""

    max_tokens: int
    temperature: float = 1.0  # 0 is greedy
    top_p: float = 1.0
    thinking: bool = False  # for an endpoint; a `ChatFormat` has its own
    response_prefix: str = ""  # begins every solution
    # The texts that end a solution under a benchmark's official protocol; None under our own.
    official_stops: tuple[str, ...] | None = None
    # Whether a first prompt that leaves less than `max_tokens` is answered in the room it leaves.
    answers_long_prompts: bool = False
    max_tool_calls: int = DEFAULT_MAX_TOOL_CALLS  # in one attempt, with those that fail

    def check_allows_tools(self) -> None:
        """Raise `InputError` if a model that is sampled so could never call a tool."""
        if self.official_stops is not None:
            raise InputError("a benchmark's official protocol has no tools; use --protocol murphy")
        if opens_fence(self.response_prefix):
            raise InputError(
                "a response_prefix that opens a code block leaves no room for tool calls, since "
                "the reply ends with the block; set response_prefix to ''"
            )


@dataclass(frozen=True)
class Reply(ReplyText):
    """What a model wrote: one turn, or all the turns of an attempt with tool results between them.

    `text` and `answer` are the last turn's. An endpoint gives no ids, log-probs or version.
    """

    prompt_tokens: int
    completion_tokens: int
    prompt_ids: list[int] = field(default_factory=list)
    completion_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)  # the sampler's, of `completion_ids`
    version: int | None = None  # of the sampler's weights, when the reply began
    mask: list[int] | None = None  # 0 at the tokens of tool results; None if there are none
    messages: Messages = field(default_factory=list)  # the assistant's and the tools', as in TRL
    result_tokens: int = 0  # those of `completion_tokens` that are tool results
    tool_calls: int = 0
    tool_errors: int = 0  # calls that were malformed or unknown, or that raised
    out_of_calls: bool = False  # it ended by calling a tool after `max_tool_calls` were made


class Exchange(ABC):
    """The turns of one attempt with tools, in the form that one kind of model needs."""

    sampling: Sampling
    reply: Reply  # all turns so far
    said: Said  # the last of them

    @abstractmethod
    async def take_first_turn(self, conversations: Iterable[Messages], seed: int) -> bool:
        """Answer the first conversation that fits the context. False if none does."""

    @abstractmethod
    async def take_next_turn(self, results: Messages, seed: int) -> bool:
        """Go on after the results of the last turn's calls. False if there is no room for them."""


class Model(ABC):
    """Answers conversations."""

    capacity: int  # conversations worth having in progress at once

    @abstractmethod
    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """Answer the first conversation that fits the context; None if none does."""

    async def solution(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """The same for a reply that is to hold a solution, which begins with `response_prefix`."""
        return await self.reply(conversations, seed)

    def exchange(self, schemas: Sequence[Schema]) -> Exchange:
        """A new attempt with these tools. Only its first turn begins with `response_prefix`."""
        raise InputError(f"{type(self).__name__} cannot call tools")


def begun_reply(prefix: str) -> Messages:
    """The last message of a conversation whose reply is to continue `prefix`, if there is one."""
    return [{"role": "assistant", "content": prefix}] if prefix else []
