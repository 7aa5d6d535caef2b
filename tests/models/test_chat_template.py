"""Published chat templates, as TRL ships them, and some that are made up."""

from functools import cache
from pathlib import Path

import pytest
import trl
from tiny_models import CHATML, byte_tokenizer

from murphy.common.errors import InputError
from murphy.models.chat_template import ChatTemplate

DIALOGUE = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Add."},
    {"role": "assistant", "content": "a - b"},
    {"role": "user", "content": "Wrong."},
]
TOKENIZER = cache(byte_tokenizer)


def template(source, thinking=False):
    if "{" not in source:
        source = next(Path(trl.__file__).parent.rglob(f"{source}.jinja")).read_text()
    tokenizer = TOKENIZER()
    tokenizer.chat_template, tokenizer.bos_token = source, "<|im_start|>"
    return ChatTemplate.of(tokenizer, thinking)


@pytest.mark.parametrize(
    "source",
    [
        *("gemma", "mistral", "mistral_v3", "llava_next", "idefics3", "smolvlm", "qwen3"),
        CHATML.replace("in messages", "in messages if m.role != 'system'"),
        CHATML.replace("m.content", "m.content[0].text if m.role == 'user' else m.content"),
    ],
)
@pytest.mark.parametrize("length", [2, 3, 4])
def test_every_message_reaches_the_prompt(source, length):
    prompt = template(source).prompt(DIALOGUE[:length])
    assert [prompt.count(message["content"]) for message in DIALOGUE[:length]] == [1] * length
    assert "'text'" not in prompt


def test_a_template_that_loses_a_turn_is_refused():
    forgetful = template("{{ messages[-1].content }}")
    assert forgetful.prompt(DIALOGUE[:2]) == "Be brief.\n\nAdd."
    with pytest.raises(InputError, match="loses the user's message"):
        forgetful.prompt(DIALOGUE[1:])
    with pytest.raises(InputError, match="chat template fails: no"):
        template("{{ raise_exception('no') }}")


@pytest.mark.parametrize(
    ("source", "end"),
    [
        ("qwen3", "<|im_end|>"),
        ("phi3", "<|end|>"),
        ("gemma4", "<turn|>"),
        ("glm4moe", "<|user|>"),
        ("gptoss", "<|return|>"),
        ("inkling", "<|content_model_end_sampling|>"),
    ],
)
def test_the_end_of_a_turn_is_not_that_of_its_reasoning(source, end):
    assert template(source).end_of_turn == end


@pytest.mark.parametrize(
    ("source", "when_on", "when_off"),
    [
        ("deepseekv3_v5", "<｜Assistant｜><think>", "<｜Assistant｜></think>"),
        ("mistral_medium_3_5", '"high"', '"none"'),
        ("gptoss", "Reasoning: medium", "Reasoning: medium"),
        (CHATML + "{{ 'None.' if thinking_budget == 0 else 'Any.' }}", "Any.", "None."),
    ],
)
def test_thinking_is_switched_under_any_known_name(source, when_on, when_off):
    assert when_on in template(source, thinking=True).sample_prompt
    assert when_off in template(source, thinking=False).sample_prompt


@pytest.mark.parametrize("source", ["qwen3_instruct_2507_v2", CHATML + "{{ think_hard }}"])
def test_thinking_is_refused_where_it_would_change_nothing(source):
    with pytest.raises(InputError, match="no thinking mode"):
        template(source, thinking=True)


@pytest.mark.parametrize(
    ("source", "date"), [("llama3_2", "26 Jul 2024"), ("gptoss", "2024-07-26")]
)
def test_the_date_is_pinned(source, date):
    assert date in template(source).sample_prompt
