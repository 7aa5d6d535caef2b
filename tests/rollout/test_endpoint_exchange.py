"""Tools through an endpoint. The stand-in checks requests as OpenAI's API and vLLM do."""

import contextlib
import json

import pytest
from json_server import json_server
from tiny_models import tool_tokenizer
from tool_calls import QUESTION, add, attempt, call, echo, results_in, scripted

from murphy.rollout.endpoint_model import EndpointModel
from murphy.rollout.model import Sampling

NO_PARSER = '"auto" tool choice requires --enable-auto-tool-choice and --tool-call-parser to be set'


def calling(*arguments):
    functions = ({"name": "add", "arguments": text} for text in arguments)
    calls = [{"id": f"id{n}", "type": "function", "function": f} for n, f in enumerate(functions)]
    return {"content": None, "tool_calls": calls}


def check_pairs(messages):
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            waiting.remove(message["tool_call_id"])
            continue
        assert waiting == []
        for one in message.get("tool_calls", []):
            assert isinstance(json.loads(one["function"]["arguments"]), dict)
            waiting.append(one["id"])


def rendered(tokenizer, body):
    messages = json.loads(json.dumps(body["messages"]))
    for one in (one for message in messages for one in message.get("tool_calls", [])):
        one["function"]["arguments"] = json.loads(one["function"]["arguments"])
    options = {"add_generation_prompt": body.get("add_generation_prompt", True)}
    options |= body["chat_template_kwargs"]
    return tokenizer.apply_chat_template(messages, tokenize=False, **options)


@contextlib.contextmanager
def served(turns, tokenizer=None, longest=10_000, max_tokens=500):
    """The model, and the requests that it answers. With a tokenizer, it is vLLM with no parser."""
    bodies = []

    def respond(path, body):
        if path == "/v1/models":
            return 200, {"data": [{"id": "m", "owned_by": "vllm" if tokenizer else "openai"}]}
        if path == "/tokenize":
            return 200, {
                "tokens": tokenizer.encode(body.get("prompt") or rendered(tokenizer, body))
            }
        if path == "/detokenize":
            return 200, {"prompt": tokenizer.decode(body["tokens"])}
        if tokenizer and "tools" in body:
            return 400, {"error": NO_PARSER}
        if len(json.dumps(body["messages"])) > longest:
            return 400, {"error": "This exceeds the context length."}
        check_pairs(body["messages"])
        bodies.append(body)
        usage = {"prompt_tokens": 100 * len(bodies), "completion_tokens": 30}
        choice = {"message": turns[min(len(bodies), len(turns)) - 1], "finish_reason": "stop"}
        return 200, {"choices": [choice], "usage": usage}

    with json_server(respond) as url:
        yield EndpointModel(url, None, Sampling(max_tokens)), bodies


def test_calls_go_through_openais_tools_and_come_back_in_a_retry():
    turns = [calling('{"a": 2, "b": "3"}', '{"a": 2,'), {"content": "It is 5."}]
    with served(turns) as (model, bodies):
        reply = attempt(model)
        attempt(model, messages=[*QUESTION, *reply.messages, *QUESTION])
    assert (reply.answer, reply.tool_calls, reply.tool_errors) == ("It is 5.", 2, 1)
    assert reply.messages[0]["tool_calls"][0]["function"]["arguments"] == {"a": 2, "b": 3}
    assert (reply.prompt_tokens, reply.completion_tokens) == (100, 130)
    assert [set(tool["function"]) for tool in bodies[0]["tools"]] == [
        {"name", "description", "parameters"}
    ] * 2
    result = bodies[1]["messages"][-1]
    assert result["tool_call_id"] == "id0" and result["content"].startswith("5\n\n{'error': 'Malf")
    assert bodies[1]["max_tokens"] < 470 and bodies[1]["seed"] != bodies[0]["seed"]
    assert bodies[2]["messages"][:3] == bodies[1]["messages"]


@pytest.mark.parametrize("limit", [{"longest": 600}, {"max_tokens": 300}])
def test_the_context_and_the_length_end_an_attempt(limit):
    with served([calling('{"a": 2, "b": 3}')], **limit) as (model, bodies):
        reply = attempt(model)
    assert reply.truncated and 1 < len(bodies) < 5
    assert reply.messages[-1]["role"] == "assistant"


@pytest.mark.parametrize(
    ("template", "written"),
    [
        ("qwen2_5", call("add", a=2, b=3)),
        ("olmo3_instruct", "<function_calls>add(a=2, b=3)</function_calls>"),
        ("smollm2", call("add", a=2, b=3)),
    ],
    ids=["JSON", "Python", "no tools"],
)
def test_a_server_without_a_parser_reads_what_a_local_model_does(template, written):
    tokenizer = tool_tokenizer(template)
    local = scripted(tokenizer, [written, "It is 5."])
    with served([{"content": written}, {"content": "It is 5."}], tokenizer) as (model, bodies):
        reply = attempt(model, [add, echo])
    assert results_in(reply) == ["5"] and reply.messages == attempt(local).messages
    prompts = [tokenizer.decode(request.prompt_ids) for request in local.sampler.requests]
    assert [rendered(tokenizer, body) for body in bodies] == prompts
