"""Tools, scripted turns, and a tiny model that really calls a tool."""

import asyncio
import functools
import json

import torch
from tiny_models import byte_tokenizer, plain_logprobs, tiny_model

from murphy.common.calling import Caller
from murphy.models.chat_format import ChatFormat
from murphy.rollout.model import Sampling
from murphy.rollout.sampled_model import SampledModel
from murphy.rollout.samplers.base import Completion, Sampler
from murphy.rollout.turns import take_turns

QUESTION = [{"role": "user", "content": "What is 2 + 3?"}]


def add(a: int, b: int) -> int:
    """Add.

    Args:
        a: One.
        b: Other.
    """
    return a + b


def echo(text: str) -> str:
    """Repeat.

    Args:
        text: Any.
    """
    return text


def call(name, /, **arguments):
    return f"<tool_call>\n{json.dumps({'name': name, 'arguments': arguments})}\n</tool_call>"


class Turns(Sampler):
    """Writes these turns, each ended by `end`, and the last one again and again.

    It encodes a character at a time, so encoding its text again would give other ids.
    """

    def __init__(self, tokenizer, turns, end=None):
        self.tokenizer, self.turns = tokenizer, turns
        self.end = tokenizer.convert_tokens_to_ids(end) if end else tokenizer.eos_token_id
        self.requests, self.sampled, self.version = [], [], 0

    async def sample(self, request):
        text = self.turns[min(len(self.requests), len(self.turns) - 1)]
        pieces = self.tokenizer(list(text), add_special_tokens=False).input_ids
        ids = [*(token for piece in pieces for token in piece), self.end][: request.max_tokens]
        self.requests.append(request)
        self.sampled.append(ids)
        self.version += 1
        return Completion(ids, [-1.0] * len(ids))

    def load(self, weights, version):
        raise NotImplementedError


def scripted(tokenizer, turns, end=None, context=8192, thinking=False, **sampling):
    chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], context, thinking)
    sampling = Sampling(**{"max_tokens": 2000, **sampling})
    return SampledModel(Turns(tokenizer, turns, end), chat_format, sampling)


async def attempting(model, tools=(add, echo), messages=QUESTION, seed=0):
    caller = Caller()
    try:
        return await take_turns(model, [messages], tools, seed, caller)
    finally:
        caller.close()


def attempt(*args, **kwargs):
    return asyncio.run(attempting(*args, **kwargs))


def results_in(reply):
    return [message["content"] for message in reply.messages if message["role"] == "tool"]


def trained_ids(reply, kept=1):
    return [token for token, on in zip(reply.completion_ids, reply.mask, strict=True) if on == kept]


@functools.cache
def calling_model(kind="qwen3"):
    """It has learnt by heart to answer `QUESTION` with `add`, under the template CHATML."""
    lesson = attempt(scripted(byte_tokenizer(), [call("add", a=2, b=3), "It is 5."]), [add])
    with torch.random.fork_rng(devices=[]), torch.enable_grad():
        model = tiny_model(kind)
        optimizer = torch.optim.Adam(model.parameters(), 3e-3)
        for _ in range(40):
            logprobs = plain_logprobs(model, lesson.prompt_ids, lesson.completion_ids)
            (-logprobs[torch.tensor(lesson.mask) == 1].mean()).backward()
            optimizer.step()
            optimizer.zero_grad()
    return model


def check_a_real_call(sampler, policy):
    """`sampler` holds the weights of `policy`, a `calling_model`."""
    tokenizer = byte_tokenizer()
    chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], 1024)
    reply = attempt(SampledModel(sampler, chat_format, Sampling(200, temperature=0)), [add])
    assert (results_in(reply), reply.answer, reply.tool_errors) == (["5"], "It is 5.", 0)
    with torch.no_grad():
        expected = plain_logprobs(policy, reply.prompt_ids, reply.completion_ids)
    gaps = expected * torch.tensor(reply.mask) - torch.tensor(reply.logprobs)
    assert gaps.abs().max() < 1e-4
    return reply
