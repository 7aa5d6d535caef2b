"""Every chat template that TRL ships takes tools, and reads back the calls that it writes."""

import copy
import functools

import pytest
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import CHATML, tool_tokenizer, trl_template, trl_templates
from tool_calls import QUESTION, add, echo

from murphy.common.errors import InputError
from murphy.models.chat_template import ChatTemplate
from murphy.models.tool_messages import paired, tool_call
from murphy.models.tool_template import ToolTemplate
from murphy.models.turn_reading import read_turn
from murphy.rollout.toolbox import tool_schemas

SCHEMAS = tool_schemas([add, echo])
RETRY = [
    *QUESTION,
    {"role": "assistant", "tool_calls": [tool_call("echo", {"text": f"Text{n}"}) for n in "12"]},
    *({"role": "tool", "name": "echo", "content": f"Result{n}"} for n in "12"),
    {"role": "assistant", "content": "Answer"},
    {"role": "user", "content": "Feedback"},
]
# A template of each syntax, and how it begins a call.
OPENINGS = {
    "qwen3": '<tool_call>\n{"name"',
    "qwen3_coder": "<tool_call>\n<function=",
    "glm4moe": "<tool_call>echo",
    "olmo3_instruct": "<function_calls>echo(",
    "olmo3_think": "<function_calls>echo(",
    "lfm2_2_5_v3": "<|tool_call_start|>[echo(",
    "llama3_1": '{"name": "echo", "parameters"',
    "mistral_large_4": "[TOOL_CALLS]echo[ARGS]",
    "deepseekv4_1_flash": "<｜DSML｜ calls>",
    "gptoss": "to=functions.echo",
    "smollm2": '<tool_call>\n{"name"',
}
READ_BY_TRL = {"gemma4": "<|tool_call>call:echo{", "deepseekv3": "<｜tool▁calls▁begin｜>"}
TOKENIZER = tool_tokenizer()


@functools.cache
def template(source):
    tokenizer = copy.copy(TOKENIZER)
    tokenizer.chat_template = source if "{" in source else trl_template(source)
    return ToolTemplate(ChatTemplate.of(tokenizer))


def read_back(name, calls):
    written = template(name)._written(calls)[0]
    return written, read_turn(written, template(name).syntax, SCHEMAS)


@pytest.mark.slow
def test_no_template_loses_a_tool_a_call_or_a_result():
    for name in trl_templates():
        prompt = template(name).prompt(RETRY, SCHEMAS)
        words = ["Repeat.", "Text1", "Text2", "Result1", "Result2", "Answer", "Feedback"]
        assert [word for word in words if word not in prompt] == [], name
        glue = template(name).after_calls(RETRY[2:4])
        assert ("Result1" in glue, "Result2" in glue, "Sample" in glue) == (True, True, False), name


@pytest.mark.parametrize(
    "name", [*OPENINGS, *(pytest.param(name, marks=pytest.mark.slow) for name in READ_BY_TRL)]
)
def test_a_model_calls_in_its_own_syntax(name):
    calls = [tool_call("echo", {"text": "  7\n"})]
    written, turn = read_back(name, calls)
    assert written.startswith((OPENINGS | READ_BY_TRL)[name])
    assert turn.message == {"role": "assistant", "content": "", "tool_calls": calls}
    calls = [tool_call("add", {"a": -1, "b": 20})]
    assert read_back(name, calls)[1].message["tool_calls"] == calls


PIECES = [*"a7 \n\t\\\"'{}[](),=<>é😀", "true", "```", "</tool_call>", "</function_calls>", "\r\n"]
TEXTS = st.lists(st.sampled_from(PIECES), max_size=8).map("".join)


@given(st.sampled_from(list(OPENINGS)), TEXTS)
def test_an_argument_comes_through_exactly(name, text):
    calls = [tool_call("echo", {"text": text})]
    assert read_back(name, calls)[1].message["tool_calls"] == calls


@given(st.sampled_from(list(OPENINGS)), st.data(), TEXTS)
def test_a_damaged_call_is_read_or_reported_and_never_raises(name, data, noise):
    written, _ = read_back(name, [tool_call("echo", {"text": "x"})])
    start = data.draw(st.integers(len(OPENINGS[name]), len(written)))
    end = data.draw(st.integers(start, len(written)))
    turn = read_turn(written[:start] + noise + written[end:], template(name).syntax, SCHEMAS)
    assert turn.has_calls


def test_gpt_oss_may_name_the_tool_after_the_channel():
    text = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
        'to=functions.add <|constrain|>json<|message|>{"a":1,"b":2}'
    )
    assert read_turn(text, template("gptoss").syntax, SCHEMAS).message == {
        "role": "assistant",
        "content": "",
        "reasoning_content": "Hm.",
        "tool_calls": [tool_call("add", {"a": 1, "b": 2})],
    }


def test_tools_are_declared_under_the_name_that_a_template_reads():
    teaching = '{% if xml_tools %}{{ xml_tools }} <tool_call>{"name", "arguments"}{% endif %}'
    prompt = template(teaching + CHATML).prompt(QUESTION, SCHEMAS)
    assert (prompt.count("Repeat."), "You can call" in prompt) == (1, False)


def test_a_prompt_that_would_lose_its_tools_is_refused():
    source = "{% if 'plain' not in messages[0].content %}" + trl_template("qwen3") + "{% endif %}"
    with pytest.raises(InputError, match="leaves the tool add out"):
        template(source).prompt([{"role": "system", "content": "plain"}, *QUESTION], SCHEMAS)


def test_each_call_is_paired_with_one_result():
    def says(role, content, **fields):
        return {"role": role, "content": content, **fields}

    one = tool_call("add", {"a": 1})
    messages = [
        says("assistant", None, tool_calls=[one], reasoning_content="Hm."),
        says("tool", "1"),
        says("tool", "malformed"),
        says("assistant", "<tool_call>"),
        says("tool", "malformed"),
        says("assistant", "", tool_calls=[one]),
        says("user", "Again."),
    ]
    assert paired(messages) == [
        says("assistant", "", tool_calls=[one | {"id": "call00000"}]),
        says("tool", "1\n\nmalformed", name="add", tool_call_id="call00000"),
        says("assistant", "<tool_call>"),
        says("user", "malformed"),
        says("assistant", "(no answer)"),
        says("user", "Again."),
    ]
