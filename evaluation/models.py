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
from ..rollout.chat_format import ChatFormat, Reply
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


class SampledModel(Model):
    """A model that we tokenize for ourselves, exactly as training does."""

    def __init__(self, sampler: Sampler, codec: ChatFormat, protocol: EvalSettings) -> None:
        self._sampler, self._format, self._settings = sampler, codec, protocol
        self.capacity = sampler.capacity

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """A task that is too long to leave the whole answer's length gets the room that is left."""
        chat_format, settings, choices = self._format, self._settings, list(conversations)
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
        completion = await self._sampler.sample(request)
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
        if served[self.name].get("owned_by") in ("vllm", "sglang"):  # others refuse unknown fields
            self._fields |= {
                "chat_template_kwargs": {"enable_thinking": protocol.thinking},
                "top_k": -1,
                "repetition_penalty": 1.0,
            }

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """The server says whether a conversation fits, by refusing it."""
        for messages in conversations:
            body = {**self._fields, "messages": messages, "seed": seed % 2**31}
            try:
                return _reply_in(await self._endpoint.generate("/v1/chat/completions", body))
            except Refused as error:
                if error.status != 400 or not _TOO_LONG.search(str(error)):
                    raise
        return None


def _reply_in(answer: dict[str, Any]) -> Reply:
    """Reasoning that the server has split off is put back, so that all replies read alike."""
    choice, usage = answer["choices"][0], answer.get("usage") or {}
    message, truncated = choice["message"], choice.get("finish_reason") == "length"
    text = message.get("content") or ""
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
