"""A model whose prompts we tokenize ourselves, and whose tokens a sampler draws."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..common.hashing import stable_hash
from ..common.messages import Messages
from ..models.chat_format import ChatFormat
from ..models.tool_messages import Schema
from .model import Exchange, Model, Reply, Sampling, begun_reply
from .sampled_exchange import SampledExchange
from .samplers.base import Completion, Request, Sampler
from .stopping import finished
from .toolbox import Tool, tool_schemas


class SampledModel(Model):
    """Builds every request to a sampler, in training and in evaluation."""

    def __init__(self, sampler: Sampler, chat_format: ChatFormat, sampling: Sampling) -> None:
        """The response prefix is that of `sampling`, whichever `chat_format` has."""
        self.sampler, self.sampling, self.capacity = sampler, sampling, sampler.capacity
        self._plain = chat_format.with_prefix("")

    def with_sampling(self, sampling: Sampling) -> "SampledModel":
        """The same weights, context and thinking mode, sampled in another way."""
        return SampledModel(self.sampler, self._plain, sampling)

    def fits(self, conversations: Iterable[Messages], tools: Sequence[Tool] = ()) -> bool:
        """Whether one of the conversations leaves room for an attempt."""
        return self.prompt(conversations, tools) is not None

    def prompt(
        self, conversations: Iterable[Messages], tools: Sequence[Tool] = ()
    ) -> list[int] | None:
        """The tokens that an attempt would continue. None if no conversation fits."""
        return solution_prompt(self._plain, self.sampling, conversations, tools)

    def exchange(self, schemas: Sequence[Schema]) -> Exchange:
        """A new attempt with these tools."""
        chat_format = _solution_format(self._plain, self.sampling, schemas)
        find_prompt = partial(_fitted, chat_format, self.sampling)
        return SampledExchange(chat_format, self.sampling, find_prompt, self._sample)

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply without the prefix."""
        prompt_ids = _fitted(self._plain, self.sampling, conversations)
        return None if prompt_ids is None else await self._sample(self._plain, prompt_ids, seed)

    async def solution(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply with the prefix."""
        prompt_ids = self.prompt(conversations)
        return None if prompt_ids is None else await self.solution_after(prompt_ids, seed)

    async def solution_after(self, prompt_ids: list[int], seed: int) -> Reply:
        """The solution that follows a `prompt`."""
        prefix, stops = self.sampling.response_prefix, self.sampling.official_stops
        if stops is None:
            return await self._sample(self._plain.with_prefix(prefix), prompt_ids, seed)
        reply = await self._sample(self._plain, prompt_ids, seed, stops, is_begun=bool(prefix))
        return finished(reply, prefix, stops)

    async def _sample(
        self,
        chat_format: ChatFormat,
        prompt_ids: list[int],
        seed: int,
        stops: Sequence[str] = (),
        is_begun: bool = False,
        max_tokens: int | None = None,
        scratch: dict[str, Any] | None = None,
    ) -> Reply:
        """One turn."""
        room = chat_format.context_length - len(prompt_ids)
        request = Request(
            prompt_ids=prompt_ids,
            max_tokens=min(max_tokens or self.sampling.max_tokens, room),
            stop_ids=chat_format.stop_ids,
            seed=seed,
            temperature=self.sampling.temperature,
            top_p=self.sampling.top_p,
            stop_text=chat_format.stop_text(stops),
            scratch=scratch,
        )
        version = self.sampler.version
        completion = await _sample_until_stop(self.sampler, chat_format, request)
        return Reply(
            **vars(chat_format.decode(completion.ids, is_begun)),
            prompt_tokens=len(prompt_ids),
            completion_tokens=len(completion.ids),
            prompt_ids=prompt_ids,
            completion_ids=completion.ids,
            logprobs=completion.logprobs,
            version=version,
        )


def check_tools(tools: Sequence[Tool], chat_format: ChatFormat, sampling: Sampling) -> None:
    """Raise `InputError` unless a model with this format can use these tools. No weights load."""
    if tools:
        with_tools = _solution_format(chat_format, sampling, tool_schemas(tools))
        with_tools.encode([{"role": "user", "content": "?"}])
        with_tools.encode_results([{"role": "tool", "name": tools[0].__name__, "content": "?"}], [])


def _solution_format(
    chat_format: ChatFormat, sampling: Sampling, schemas: Sequence[Schema]
) -> ChatFormat:
    """The format of an attempt's first turn."""
    if schemas:
        sampling.check_allows_tools()
    return chat_format.with_prefix(sampling.response_prefix).with_tools(schemas)


def solution_prompt(
    chat_format: ChatFormat,
    sampling: Sampling,
    conversations: Iterable[Messages],
    tools: Sequence[Tool] = (),
) -> list[int] | None:
    """What a sampled model reads before an answer, with its prefix. None if nothing fits.

    Benchmarks pass their prefill through the chat template, where training appends its prefix.
    """
    if tools or sampling.official_stops is None:
        prefixed = _solution_format(chat_format, sampling, tool_schemas(tools))
        return _fitted(prefixed, sampling, conversations)
    begun = ([*messages, *begun_reply(sampling.response_prefix)] for messages in conversations)
    return _fitted(chat_format, sampling, begun)


def _fitted(
    chat_format: ChatFormat, sampling: Sampling, conversations: Iterable[Messages]
) -> list[int] | None:
    """The prompt of the first conversation that leaves room for an answer."""
    if not sampling.answers_long_prompts:
        return chat_format.fit(conversations, sampling.max_tokens)
    choices = list(conversations)
    has_shorter_forms = len(choices) > 1  # as a retry has, and a first prompt has not
    return chat_format.fit(choices, sampling.max_tokens if has_shorter_forms else 1)


async def _sample_until_stop(
    sampler: Sampler, chat_format: ChatFormat, request: Request
) -> Completion:
    """Sample a reply, and cut it after the first text that ends it."""
    completion, stop = await sampler.sample(request), request.stop_text
    if stop is None:
        return completion
    ids, logprobs = completion.ids, completion.logprobs
    if ids and not request.is_ended_by(ids) and chat_format.ends_with(ids, stop.text):
        # vLLM stops at the text alone, also where that is a fence inside a string.
        rest = replace(
            request,
            prompt_ids=request.prompt_ids + ids,
            max_tokens=request.max_tokens - len(ids),
            seed=stable_hash(request.seed, len(ids)),
            stop_text=None,
        )
        more = await sampler.sample(rest)
        ids, logprobs = ids + more.ids, logprobs + more.logprobs
    end = next((end for end in range(1, len(ids)) if stop.is_reached(ids[:end])), len(ids))
    return Completion(ids[:end], logprobs[:end])
