"""The model under evaluation: sampled by token ids, or behind an OpenAI-compatible endpoint."""

import asyncio
import contextlib
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..common.errors import InputError
from ..common.messages import Messages
from ..common.urls import without_credentials
from ..models.chat_format import CLOSING_FENCE, ChatFormat, Reply, closing_fence_at, opens_fence
from ..models.chat_template import usual_variables
from ..rewards.extraction import final_answer
from ..rollout.samplers.base import Request, Sampler, StopText
from ..rollout.samplers.endpoint import Endpoint, Refused
from ..rollout.served_template import ServedTokenizer
from .records import EvalSettings
from .stopping import finished, stop_text

_TOO_LONG = re.compile(
    r"context (length|window|size)|max_model_len|too long|too large", re.IGNORECASE
)
_MOST_STOPS = 4  # that OpenAI's API takes; the reply is cut at the others afterwards


class Model(ABC):
    """Answers conversations."""

    capacity: int  # conversations worth having in progress at once

    @abstractmethod
    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """Answer the first conversation that fits the context; None if none does."""

    async def solution(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """The same for a reply that is to hold a solution, which begins with `response_prefix`."""
        return await self.reply(conversations, seed)


class SampledModel(Model):
    """A model that we tokenize for ourselves, exactly as training does."""

    def __init__(self, sampler: Sampler, codec: ChatFormat, protocol: EvalSettings) -> None:
        self._sampler, self._settings = sampler, protocol
        self._plain = codec.with_prefix("")
        self.capacity = sampler.capacity

    def with_settings(self, settings: EvalSettings) -> "SampledModel":
        """The same weights under other settings, but for its context and thinking mode."""
        return SampledModel(self._sampler, self._plain, settings)

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply without the prefix."""
        prompt_ids = _fitted(self._plain, self._settings, list(conversations))
        return await self._reply(self._plain, prompt_ids, seed)

    async def solution(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply with the prefix."""
        settings = self._settings
        prompt_ids = solution_prompt(self._plain, settings, conversations)
        if settings.protocol != "official":
            prefixed = self._plain.with_prefix(settings.response_prefix)
            return await self._reply(prefixed, prompt_ids, seed)
        stop = stop_text(settings.stop, self._plain.tokenizer.decode)
        reply = await self._reply(
            self._plain, prompt_ids, seed, stop, bool(settings.response_prefix)
        )
        return reply and finished(reply, settings.response_prefix, settings.stop)

    async def _reply(
        self,
        chat_format: ChatFormat,
        prompt_ids: list[int] | None,
        seed: int,
        stop: StopText | None = None,
        is_begun: bool = False,
    ) -> Reply | None:
        if prompt_ids is None:
            return None
        settings = self._settings
        room = chat_format.context_length - len(prompt_ids)
        request = Request(
            prompt_ids=prompt_ids,
            max_tokens=min(settings.max_completion_length, room),
            stop_ids=chat_format.stop_ids,
            seed=seed,
            temperature=settings.temperature,
            top_p=settings.top_p,
            stop_text=stop,
        )
        ids = (await chat_format.sample(self._sampler, request)).ids
        return chat_format.decode(prompt_ids, ids, is_begun)


def solution_prompt(
    chat_format: ChatFormat, settings: EvalSettings, conversations: Iterable[Messages]
) -> list[int] | None:
    """What a sampled model reads before an answer, with its prefix. None if nothing fits.

    Benchmarks pass their prefill through the chat template, where training appends its prefix.
    """
    prefix = settings.response_prefix
    if settings.protocol == "official":
        choices = [[*messages, *begun_reply(prefix)] for messages in conversations]
        return _fitted(chat_format, settings, choices)
    return _fitted(chat_format.with_prefix(prefix), settings, list(conversations))


def _fitted(
    chat_format: ChatFormat, settings: EvalSettings, choices: list[Messages]
) -> list[int] | None:
    """A task that is too long to leave the whole answer's length gets the room that is left."""
    prompt_ids = chat_format.fit(choices, settings.max_completion_length)
    if prompt_ids is None and len(choices) == 1:
        return chat_format.fit(choices, 1)
    return prompt_ids


class EndpointModel(Model):
    """A model on an OpenAI-compatible server. `name` may be None if that serves only one."""

    def __init__(
        self, url: str, name: str | None, protocol: EvalSettings, concurrency: int = 32
    ) -> None:
        self._endpoint = Endpoint(url, os.environ.get("OPENAI_API_KEY"), concurrency=concurrency)
        self.capacity, shown_url = 2 * concurrency, without_credentials(url)
        served = {model["id"]: model for model in self._endpoint.models()}
        if name not in served and (name or len(served) != 1):
            listed = ", ".join(list(served)[:20]) or "no model"
            raise InputError(f"{shown_url} serves {listed}; name one as MODEL, with --endpoint")
        self.name = name or next(iter(served))
        self._fields: dict[str, Any] = {
            "model": self.name,
            "max_tokens": protocol.max_completion_length,
            "temperature": protocol.temperature,
            "top_p": protocol.top_p,
        }
        self._settings = protocol
        server = served[self.name].get("owned_by")
        self._tokenizer = ServedTokenizer(self._endpoint, self.name)
        self._template = self._tokenizer.template(protocol.thinking) if server == "vllm" else None
        # How the server renders a question, if it tells. It shows a date that cannot be pinned.
        self.sample_prompt = self._template.sample_prompt if self._template else ""
        self._turn_ends: tuple[str, ...] = ()
        if server in ("vllm", "sglang"):  # other servers refuse fields that they do not know
            self._add_own_fields()
        elif protocol.response_prefix:
            raise InputError(
                f"{shown_url} is not vLLM or SGLang, so it cannot continue a reply; "
                "pass --response-prefix ''"
            )
        elif protocol.thinking:
            raise InputError(
                f"{shown_url} is not vLLM or SGLang, so it cannot be told to think; pass "
                "--thinking false, which leaves that to the server"
            )

    def _add_own_fields(self) -> None:
        """Make vLLM or SGLang sample, render and decode as a sampled model does."""
        template = self._template
        variables = template.variables if template else usual_variables(self._settings.thinking)
        self._fields |= {
            "chat_template_kwargs": variables,
            "top_k": -1,
            "repetition_penalty": 1.0,
            "skip_special_tokens": False,  # some models mark their reasoning with them
        }
        if template and template.opens_reasoning:
            self._fields["return_token_ids"] = True
        if template and template.end_of_turn:
            self._turn_ends = (template.end_of_turn,)

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply without the prefix."""
        answer = await self._ask(conversations, seed)
        return None if answer is None else await self._reply_in(answer)

    async def solution(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply with the prefix."""
        prefix, stops = self._settings.response_prefix, self._settings.stop
        is_official = self._settings.protocol == "official"
        if opens_fence(prefix) and not is_official:
            return await self._block(list(conversations), seed, prefix)
        answer = await self._ask(conversations, seed, prefix, stops)
        if answer is None:
            return None
        if is_official:
            return finished(await self._reply_in(answer), prefix, stops)
        return await self._reply_in(answer, prefix)

    async def _block(self, conversations: list[Messages], seed: int, prefix: str) -> Reply | None:
        """A reply that ends where it closes the prefix's fence."""
        answer = await self._ask(conversations, seed, prefix, (CLOSING_FENCE,))
        if answer is None:
            return None
        reply = await self._reply_in(answer, prefix)
        if reply.truncated:
            return reply
        text = reply.text + CLOSING_FENCE  # the server leaves out the text that it stopped at
        if closing_fence_at(prefix, text[len(prefix) :]) is None:  # that was inside a string
            reply = await self._reply_in(
                await self._ask(conversations, seed, prefix) or answer, prefix
            )
            end = closing_fence_at(prefix, reply.text[len(prefix) :])
            if end is None:
                return reply
            text = reply.text[: len(prefix) + end]
        return replace(reply, text=text, answer=final_answer(text), truncated=False)

    async def _ask(
        self,
        conversations: Iterable[Messages],
        seed: int,
        prefix: str = "",
        stops: tuple[str, ...] = (),
    ) -> dict[str, Any] | None:
        """The server says whether a conversation fits, by refusing it."""
        fields = {**self._fields, "seed": seed % 2**31}
        if prefix:
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        if stops := (*self._turn_ends, *stops):
            fields["stop"] = stops[:_MOST_STOPS]
        for messages in conversations:
            begun = [*messages, *begun_reply(prefix)]
            body = {
                **fields,
                "messages": self._template.adapted(begun) if self._template else begun,
            }
            try:
                return await self._endpoint.generate("/v1/chat/completions", body)
            except Refused as error:
                if error.status != 400 or not _TOO_LONG.search(str(error)):
                    raise
        return None

    async def _reply_in(self, answer: dict[str, Any], prefix: str = "") -> Reply:
        """Reasoning that the server has split off is put back, so that all replies read alike."""
        choice, usage = answer["choices"][0], answer.get("usage") or {}
        message, truncated = choice["message"], choice.get("finish_reason") == "length"
        text = prefix + (message.get("content") or "")
        if reasoning := message.get("reasoning") or message.get("reasoning_content"):
            never_closed = truncated and not text
            text = f"<think>{reasoning}" + ("" if never_closed else f"</think>\n{text}")
            final = final_answer(text)
        elif self._template and self._template.opens_reasoning and not prefix:
            final = final_answer(text, in_reasoning=True)
            if final is None and (ids := choice.get("token_ids")):
                # After empty reasoning, a server with a reasoning parser drops the closing mark.
                written = await asyncio.to_thread(self._tokenizer.decode, ids)
                final = final_answer(written, in_reasoning=True) and text
        else:
            # A template that we cannot see may have opened the reasoning.
            may_be_open = self._template is None and self._settings.thinking and truncated
            final = final_answer(text, in_reasoning=may_be_open and not prefix)
        return Reply(
            text=text,
            answer=final,
            truncated=truncated,
            prompt_tokens=usage.get("prompt_tokens", 0),
            completion_tokens=usage.get("completion_tokens", 0),
        )


def endpoint_model(
    model: str, endpoint: str | None, settings: EvalSettings, concurrency: int = 32
) -> EndpointModel | None:
    """The served model, if `model` is a URL or an `endpoint` is named."""
    is_url = model.startswith(("http://", "https://"))
    if not (is_url or endpoint):
        return None
    return EndpointModel(endpoint or model, None if is_url else model, settings, concurrency)


def begun_reply(prefix: str) -> Messages:
    """The last message of a conversation whose reply is to continue `prefix`, if there is one."""
    return [{"role": "assistant", "content": prefix}] if prefix else []


@contextlib.contextmanager
def open_model(
    name: str,
    protocol: EvalSettings,
    use_vllm: bool | None = None,
    revision: str | None = None,
    bf16: bool | None = None,
) -> Iterator[SampledModel]:
    """A hub model, a checkpoint or an adapter. `revision` is the hub model's, or the base's."""
    from ..models.devices import check_gpu_is_usable
    from ..models.loading import sampling_dtype
    from ..rollout.fixed_sampler import open_fixed_sampler
    from .trained_files import trained_files

    check_gpu_is_usable()
    files, dtype = trained_files(name, revision), sampling_dtype(bf16)
    facts = files.facts()
    chat_format = facts.chat_format(
        protocol.max_completion_length, protocol.thinking, protocol.max_context_length
    )
    with open_fixed_sampler(files, chat_format.context_length, dtype, use_vllm) as sampler:
        yield SampledModel(sampler, chat_format, protocol)
