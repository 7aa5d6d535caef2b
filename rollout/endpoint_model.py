"""A model behind an OpenAI-compatible endpoint, which takes messages and gives text."""

import asyncio
import functools
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from ..common.errors import InputError
from ..common.messages import BARE, Messages
from ..common.urls import without_credentials
from ..models.chat_format import CLOSING_FENCE, closing_fence_at, opens_fence
from ..models.chat_template import usual_variables
from ..models.tool_messages import Schema, has_tool_messages, paired, with_json_arguments
from ..models.tool_template import ToolTemplate
from ..rewards.extraction import final_answer
from .endpoint_exchange import EndpointExchange, ServedTurn
from .model import Exchange, Model, Reply, Sampling, begun_reply
from .samplers.endpoint import Endpoint, Refused
from .served_template import ServedTokenizer
from .stopping import finished

_TOO_LONG = re.compile(
    r"context (length|window|size)|max_model_len|too long|too large", re.IGNORECASE
)
_NO_PARSER = "--tool-call-parser"  # in vLLM's refusal of `tools`
_MOST_STOPS = 4  # that OpenAI's API takes; the reply is cut at the others afterwards


class EndpointModel(Model):
    """A model on an OpenAI-compatible server. `name` may be None if that serves only one."""

    def __init__(
        self, url: str, name: str | None, sampling: Sampling, concurrency: int = 32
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
            "max_tokens": sampling.max_tokens,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
        }
        self.sampling = sampling
        server = served[self.name].get("owned_by")
        self._tokenizer = ServedTokenizer(self._endpoint, self.name)
        self._template = self._tokenizer.template(sampling.thinking) if server == "vllm" else None
        # How the server renders a question, if it tells. It shows a date that cannot be pinned.
        self.sample_prompt = self._template.sample_prompt if self._template else ""
        self._has_parser = True  # for tool calls, until the server says otherwise
        self._turn_ends: tuple[str, ...] = ()
        if server in ("vllm", "sglang"):  # other servers refuse fields that they do not know
            self._add_own_fields()
        elif sampling.response_prefix:
            raise InputError(
                f"{shown_url} is not vLLM or SGLang, so it cannot continue a reply; "
                "pass --response-prefix ''"
            )
        elif sampling.thinking:
            raise InputError(
                f"{shown_url} is not vLLM or SGLang, so it cannot be told to think; pass "
                "--thinking false, which leaves that to the server"
            )

    def _add_own_fields(self) -> None:
        """Make vLLM or SGLang sample, render and decode as a sampled model does."""
        template = self._template
        variables = template.variables if template else usual_variables(self.sampling.thinking)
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
        prefix, stops = self.sampling.response_prefix, self.sampling.official_stops
        if opens_fence(prefix) and stops is None:
            return await self._block(list(conversations), seed, prefix)
        answer = await self._ask(conversations, seed, prefix, stops or ())
        if answer is None:
            return None
        if stops is not None:
            return finished(await self._reply_in(answer), prefix, stops)
        return await self._reply_in(answer, prefix)

    def exchange(self, schemas: Sequence[Schema]) -> Exchange:
        """A new attempt with these tools."""
        self.sampling.check_allows_tools()
        return EndpointExchange(self.sampling, schemas, self._take_turn)

    async def _take_turn(
        self,
        messages: Messages,
        schemas: Sequence[Schema],
        seed: int,
        prefix: str,
        max_tokens: int,
    ) -> ServedTurn | None:
        """One turn of an attempt with tools. None if the conversation does not fit."""
        answer = await self._ask([messages], seed, prefix, schemas=schemas, max_tokens=max_tokens)
        if answer is None:
            return None
        reply = await self._reply_in(answer, prefix)
        calls = answer["choices"][0]["message"].get("tool_calls") or []
        was_opened = bool(self._template and self._template.opens_reasoning)
        in_reasoning = reply.answer is None or (was_opened and reply.answer != reply.text)
        return ServedTurn(reply, calls, self._tools and self._tools.syntax, in_reasoning)

    @functools.cached_property
    def _tools(self) -> ToolTemplate | None:
        """How the server's template takes tools, if it shows that."""
        return self._template and ToolTemplate(self._template)

    def _conversation_fields(self, messages: Messages, schemas: Sequence[Schema]) -> dict[str, Any]:
        """The fields of a request that hold the messages and the tools.

        A template that we know gets its tools as variables, so that the model reads what it read in
        training. OpenAI's `tools` are for the server's own parser, or for a template we cannot see.
        """
        fields: dict[str, Any] = {}
        messages = [{key: one[key] for key in one if key != BARE} for one in messages]
        has_tools = schemas or has_tool_messages(messages)
        if has_tools and self._tools:
            messages, variables = self._tools.adapted(messages, schemas)
            fields["chat_template_kwargs"] = self._fields["chat_template_kwargs"] | variables
        elif has_tools:
            messages = paired(messages)
        if schemas and (self._tools is None or (self._tools.is_standard and self._has_parser)):
            fields["tools"] = list(map(_for_openai, schemas))
        messages = self._template.adapted(messages) if self._template else messages
        return fields | {"messages": list(map(with_json_arguments, messages))}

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
        schemas: Sequence[Schema] = (),
        max_tokens: int | None = None,
    ) -> dict[str, Any] | None:
        """The server says whether a conversation fits, by refusing it."""
        fields = {**self._fields, "seed": seed % 2**31}
        if max_tokens:
            fields["max_tokens"] = max_tokens
        if prefix:
            fields |= {"continue_final_message": True, "add_generation_prompt": False}
        if stops := (*self._turn_ends, *stops):
            fields["stop"] = stops[:_MOST_STOPS]
        for messages in conversations:
            try:
                return await self._generate(fields, [*messages, *begun_reply(prefix)], schemas)
            except Refused as error:
                if error.status != 400 or not _TOO_LONG.search(str(error)):
                    raise
        return None

    async def _generate(
        self, fields: dict[str, Any], messages: Messages, schemas: Sequence[Schema]
    ) -> dict[str, Any]:
        """A vLLM server that was started without a tool parser is asked again without `tools`."""
        body = fields | self._conversation_fields(messages, schemas)
        try:
            return await self._endpoint.generate("/v1/chat/completions", body)
        except Refused as error:
            if not ("tools" in body and self._tools and _NO_PARSER in str(error)):
                raise
        self._has_parser = False
        return await self._generate(fields, messages, schemas)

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
            may_be_open = self._template is None and self.sampling.thinking and truncated
            final = final_answer(text, in_reasoning=may_be_open and not prefix)
        return Reply(
            text=text,
            answer=final,
            truncated=truncated,
            prompt_tokens=usage.get("prompt_tokens", 0),
            completion_tokens=usage.get("completion_tokens", 0),
        )


def _for_openai(schema: Schema) -> Schema:
    """transformers also describes what a tool returns, which the API has no field for."""
    function = {key: value for key, value in schema["function"].items() if key != "return"}
    return {**schema, "function": function}
