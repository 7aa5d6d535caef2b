"""The model under evaluation: sampled by token ids, or behind an OpenAI-compatible endpoint."""

import contextlib
import os
import re
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..rewards.extraction import final_answer
from ..rollout.chat_format import CLOSING_FENCE, ChatFormat, Reply, opens_fence
from ..rollout.prompts import Messages
from ..rollout.samplers.base import Request, Sampler
from ..rollout.samplers.endpoint import Endpoint, Refused
from .records import EvalSettings

_TOO_LONG = re.compile(
    r"context (length|window|size)|max_model_len|too long|too large", re.IGNORECASE
)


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
        self._prefixed = codec.with_prefix(protocol.response_prefix)
        self.capacity = sampler.capacity

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply without the prefix."""
        return await self._reply(self._plain, list(conversations), seed)

    async def solution(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply with the prefix."""
        return await self._reply(self._prefixed, list(conversations), seed)

    async def _reply(
        self, chat_format: ChatFormat, choices: list[Messages], seed: int
    ) -> Reply | None:
        """A task that is too long to leave the whole answer's length gets the room that is left."""
        settings = self._settings
        prompt_ids = chat_format.fit(choices, settings.max_completion_length)
        if prompt_ids is None and len(choices) == 1:
            prompt_ids = chat_format.fit(choices, 1)
        if prompt_ids is None:
            return None
        room = chat_format.context_length - len(prompt_ids)
        request = Request(
            prompt_ids=prompt_ids,
            max_tokens=min(settings.max_completion_length, room),
            stop_ids=chat_format.stop_ids,
            seed=seed,
            temperature=settings.temperature,
            top_p=settings.top_p,
        )
        completion = await chat_format.sample(self._sampler, request)
        return chat_format.decode(prompt_ids, completion.ids)


class EndpointModel(Model):
    """A model on an OpenAI-compatible server. `name` may be None if that serves only one."""

    def __init__(
        self, url: str, name: str | None, protocol: EvalSettings, concurrency: int = 32
    ) -> None:
        self._endpoint = Endpoint(url, os.environ.get("OPENAI_API_KEY"), concurrency=concurrency)
        self.capacity = 2 * concurrency
        served = {model["id"]: model for model in self._endpoint.models()}
        if name not in served and (name or len(served) != 1):
            listed = ", ".join(list(served)[:20]) or "no model"
            raise InputError(f"{url} serves {listed}; name one as MODEL, with --endpoint")
        self.name = name or next(iter(served))
        self._fields: dict[str, Any] = {
            "model": self.name,
            "max_tokens": protocol.max_completion_length,
            "temperature": protocol.temperature,
            "top_p": protocol.top_p,
        }
        self._prefix = protocol.response_prefix
        takes_more = served[self.name].get("owned_by") in ("vllm", "sglang")
        if self._prefix and not takes_more:
            raise InputError(
                f"{url} is not vLLM or SGLang, so it cannot continue a reply; "
                "pass --response-prefix ''"
            )
        if takes_more:  # other servers refuse fields that they do not know
            self._fields |= {
                "chat_template_kwargs": {"enable_thinking": protocol.thinking},
                "top_k": -1,
                "repetition_penalty": 1.0,
            }

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply without the prefix."""
        return await self._reply(conversations, seed, "")

    async def solution(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A reply with the prefix."""
        return await self._reply(conversations, seed, self._prefix)

    async def _reply(
        self, conversations: Iterable[Messages], seed: int, prefix: str
    ) -> Reply | None:
        """The server says whether a conversation fits, by refusing it."""
        fields, begun = {**self._fields, "seed": seed % 2**31}, []
        if prefix:
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
            begun = [{"role": "assistant", "content": prefix}]
        if opens_fence(prefix):
            fields["stop"] = [CLOSING_FENCE]
        for messages in conversations:
            body = {**fields, "messages": [*messages, *begun]}
            try:
                answer = await self._endpoint.generate("/v1/chat/completions", body)
            except Refused as error:
                if error.status != 400 or not _TOO_LONG.search(str(error)):
                    raise
            else:
                return _reply_in(answer, prefix)
        return None


def _reply_in(answer: dict[str, Any], prefix: str) -> Reply:
    """Reasoning that the server has split off is put back, so that all replies read alike."""
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    message, truncated = choice["message"], choice.get("finish_reason") == "length"
    text = prefix + (message.get("content") or "")
    if opens_fence(prefix) and not truncated:  # the server leaves out the text that it stopped at
        text += CLOSING_FENCE
    if reasoning := message.get("reasoning") or message.get("reasoning_content"):
        never_closed = truncated and not text
        text = f"<think>{reasoning}" + ("" if never_closed else f"</think>\n{text}")
    return Reply(
        text=text,
        answer=final_answer(text),
        truncated=truncated,
        prompt_tokens=usage.get("prompt_tokens", 0),
        completion_tokens=usage.get("completion_tokens", 0),
    )


@contextlib.contextmanager
def open_model(
    name: str, protocol: EvalSettings, use_vllm: bool | None = None, revision: str | None = None
) -> Iterator[Model]:
    """A hub model, a checkpoint or an adapter. `revision` is the hub model's, or the base's."""
    import torch

    from ..rollout.models import ModelFiles, sampling_dtype, wants_vllm
    from ..rollout.samplers.transformers_sampler import TransformersSampler
    from ..rollout.samplers.vllm_sampler import VllmSampler

    files, dtype = ModelFiles.find(name, revision), sampling_dtype()
    facts = files.facts()
    chat_format = facts.chat_format(
        protocol.max_completion_length, protocol.thinking, protocol.max_context_length
    )
    with contextlib.ExitStack() as stack:
        sampler: Sampler
        if wants_vllm(use_vllm):
            path = files.base
            if files.adapter:
                path = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(prefix="murphy-merged-"))
                )
                files.save_merged(path, dtype)
            sampler = VllmSampler(str(path), chat_format.context_length, dtype, memory_share=0.85)
        else:
            device = "cuda" if torch.cuda.is_available() else "cpu"
            sampler = TransformersSampler(files.load(dtype).to(device))
        stack.callback(sampler.close)
        yield SampledModel(sampler, chat_format, protocol)
