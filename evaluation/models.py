"""The model under evaluation: one that we sample by token ids, or one behind an OpenAI-compatible endpoint."""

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
    capacity: int  # conversations worth having in progress at once

    @abstractmethod
    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        """Answer the first conversation that fits the context; None if none does."""


class SampledModel(Model):
    def __init__(self, sampler: Sampler, codec: ChatFormat, protocol: EvalSettings) -> None:
        self._sampler, self._codec, self._protocol = sampler, codec, protocol
        self.capacity = sampler.capacity

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        codec, protocol, choices = self._codec, self._protocol, list(conversations)
        prompt_ids = codec.fit(choices, protocol.max_completion_length)
        if (
            prompt_ids is None and len(choices) == 1
        ):  # the task alone is long: it gets the room that is left
            prompt_ids = codec.fit(choices, 1)
        if prompt_ids is None:
            return None
        room = min(protocol.max_completion_length, codec.context_length - len(prompt_ids))
        request = Request(
            prompt_ids, room, codec.stop_ids, seed, protocol.temperature, protocol.top_p
        )
        return codec.decode(prompt_ids, (await self._sampler.sample(request)).ids)


class EndpointModel(Model):
    def __init__(
        self, url: str, name: str | None, protocol: EvalSettings, concurrency: int = 32
    ) -> None:
        self._endpoint = Endpoint(url, os.environ.get("OPENAI_API_KEY"), concurrency=concurrency)
        self._protocol, self.capacity = protocol, 2 * concurrency
        served = {model["id"]: model for model in self._endpoint.models()}
        if name not in served and (name or len(served) != 1):
            raise InputError(
                f"{url} serves {', '.join(list(served)[:20]) or 'no model'}; name one as MODEL, with --endpoint"
            )
        self.name = name or next(iter(served))
        # Other servers refuse fields that they do not know.
        self._extras: dict[str, Any] = {}
        if served[self.name].get("owned_by") in ("vllm", "sglang"):
            self._extras = {
                "chat_template_kwargs": {"enable_thinking": protocol.thinking},
                "top_k": -1,
                "repetition_penalty": 1.0,
            }

    async def reply(self, conversations: Iterable[Messages], seed: int) -> Reply | None:
        protocol = self._protocol
        settings = {
            "max_tokens": protocol.max_completion_length,
            "temperature": protocol.temperature,
            "top_p": protocol.top_p,
        }
        for messages in conversations:
            try:
                body = {
                    "model": self.name,
                    "messages": messages,
                    "seed": seed % 2**31,
                    **settings,
                    **self._extras,
                }
                answer = await self._endpoint.generate("/v1/chat/completions", body)
            except Refused as error:
                if error.status == 400 and _TOO_LONG.search(str(error)):
                    continue
                raise
            choice, usage = answer["choices"][0], answer.get("usage") or {}
            content, truncated = (
                choice["message"].get("content") or "",
                choice.get("finish_reason") == "length",
            )
            reasoning = choice["message"].get("reasoning") or choice["message"].get(
                "reasoning_content"
            )
            text = (
                f"<think>{reasoning}" + (f"</think>\n{content}" if content or not truncated else "")
                if reasoning
                else content
            )
            return Reply(
                text,
                final_answer(text),
                truncated,
                usage.get("prompt_tokens", 0),
                usage.get("completion_tokens", 0),
            )
        return None


@contextlib.contextmanager
def open_model(name: str, protocol: EvalSettings, use_vllm: bool | None = None) -> Iterator[Model]:
    """A hub model, a checkpoint or an adapter."""
    import torch
    from transformers import AutoModelForCausalLM

    from ..rollout.models import ModelFacts, adapter_base, locate, sampling_dtype, wants_vllm
    from ..rollout.samplers.transformers_sampler import TransformersSampler
    from ..rollout.samplers.vllm_sampler import VllmSampler

    path, dtype = locate(name), sampling_dtype()
    base = locate(base_name) if (base_name := adapter_base(path)) else path
    facts = ModelFacts.read(base)
    codec = facts.codec(
        protocol.max_completion_length, protocol.thinking, protocol.max_context_length
    )

    def load() -> Any:
        model = AutoModelForCausalLM.from_pretrained(
            base, dtype=torch.float32 if base_name else dtype
        )
        if base_name:
            from peft import PeftModel

            return PeftModel.from_pretrained(model, path).merge_and_unload().to(dtype)  # pyright: ignore[reportCallIssue]
        return model

    with contextlib.ExitStack() as stack:
        if not wants_vllm(use_vllm):
            sampler: Sampler = TransformersSampler(
                load().to("cuda" if torch.cuda.is_available() else "cpu")
            )
        else:
            if base_name:
                merged = Path(
                    stack.enter_context(tempfile.TemporaryDirectory(prefix="murphy-merged-"))
                )
                load().save_pretrained(merged)
                facts.tokenizer.save_pretrained(merged)
                path = merged
            sampler = VllmSampler(str(path), codec.context_length, dtype, memory_share=0.85)
        stack.callback(sampler.close)
        yield SampledModel(sampler, codec, protocol)
