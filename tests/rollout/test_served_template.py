"""A served model is asked and read as a local one is. The stand-in has vLLM's routes."""

import asyncio
import contextlib

import pytest
from jinja2 import TemplateError
from json_server import json_server
from tiny_models import CHATML, byte_tokenizer

from murphy.common.errors import InputError
from murphy.evaluation.records import EvalSettings
from murphy.rollout.endpoint_model import EndpointModel

STRICT = "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
SWITCHED = CHATML + "{{ '<think>' if thinking and add_generation_prompt }}"
QUESTION = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Add."}]


@contextlib.contextmanager
def served(template, writes, shows=None, owner="vllm", **settings):
    """The model, and the prompts that it is sent. `shows` is what a reasoning parser leaves."""
    tokenizer, prompts = byte_tokenizer(), []
    tokenizer.chat_template = template

    def rendered(body):
        opens = body.get("add_generation_prompt", True)
        options = {"add_generation_prompt": opens, **body["chat_template_kwargs"]}
        return tokenizer.apply_chat_template(body["messages"], tokenize=False, **options)

    def respond(path, body):
        if path == "/v1/models":
            return {"data": [{"id": "m", "owned_by": owner}]}
        if path == "/tokenize":
            return {"tokens": tokenizer.encode(body.get("prompt") or rendered(body))}
        if path == "/detokenize":
            return {"prompt": tokenizer.decode(body["tokens"])}
        prompts.append(rendered(body))
        text = writes
        for stop in body.get("stop", ()):
            text = text.partition(stop)[0]
        ids = tokenizer.encode(text)
        content = shows or tokenizer.decode(ids, skip_special_tokens=body["skip_special_tokens"])
        choice = {"message": {"content": content}, "finish_reason": "stop", "token_ids": ids}
        return {"choices": [choice]}

    def respond_or_refuse(path, body):
        try:
            return 200, respond(path, body)
        except TemplateError as error:
            return 400, {"error": str(error)}

    with json_server(respond_or_refuse) as url:
        yield EndpointModel(url, None, EvalSettings(**settings).sampling), prompts


def solution(model):
    return asyncio.run(model.solution([QUESTION], seed=0))


def test_the_system_is_folded_the_date_is_pinned_and_the_turn_ends():
    with served(STRICT + "{{ date_string }}" + CHATML, "Yes.<|im_end|>No.") as (model, prompts):
        assert solution(model).answer == "Yes."
    assert prompts[0].startswith("26 Jul 2024<|im_start|>user\nBe brief.\n\nAdd.")


@pytest.mark.parametrize(
    ("writes", "shows", "answer"),
    [("x = 1", None, None), ("Hm. </think>x = 1", None, "x = 1"), ("</think>x", "x", "x")],
    ids=["never closed", "closed", "closed at once, under a parser"],
)
def test_reasoning_that_the_template_opened_must_close(writes, shows, answer):
    with served(SWITCHED, writes, shows, thinking=True) as (model, prompts):
        assert (solution(model).answer, prompts[0][-7:]) == (answer, "<think>")


@pytest.mark.parametrize(("template", "owner"), [(CHATML, "vllm"), (SWITCHED, "other")])
def test_thinking_that_cannot_be_turned_on_is_refused(template, owner):
    with (
        pytest.raises(InputError, match="thinking"),
        served(template, "", None, owner, thinking=True),
    ):
        pass


@pytest.mark.parametrize("code", ["x = 1", 'x = """\n```\n"""'])
def test_a_prefixs_block_ends_at_the_fence_that_closes_it(code):
    with served(CHATML, f"{code}\n```\nDone.", response_prefix="```python\n") as (model, _):
        assert solution(model).answer == f"```python\n{code}\n```"
