import asyncio
import warnings

import pytest
from helpers import ScriptedSampler
from tiny_models import CHATML, byte_tokenizer, tiny_model
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from murphy.evaluation.records import EvalSettings
from murphy.models.chat_format import ChatFormat
from murphy.models.model_facts import ModelFacts
from murphy.rollout.model import Sampling
from murphy.rollout.sampled_model import SampledModel
from murphy.rollout.samplers.base import Completion

ALWAYS = CHATML + "{% if add_generation_prompt %}<think>\n{% endif %}"
SWITCHED = ALWAYS + "{% if not enable_thinking %}\n</think>\n\n{% endif %}"


@pytest.mark.parametrize(
    ("template", "thinking", "warns"),
    [(ALWAYS, False, True), (ALWAYS, True, False), (SWITCHED, False, False)],
    ids=["always", "asked for", "has a switch"],
)
def test_a_template_that_always_thinks_is_named_where_thinking_is_off(template, thinking, warns):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = template
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ChatFormat(tokenizer, [tokenizer.eos_token_id], 1024, thinking)
    assert any("always thinks" in str(item.message) for item in caught) == warns


def reply_to(chat_format, sampler):
    model = SampledModel(sampler, chat_format, Sampling(99, response_prefix=chat_format.prefix))
    return asyncio.run(model.solution_after([1], 0))


def test_the_token_that_ends_a_turn_ends_a_reply_although_no_config_names_it():
    tokenizer = byte_tokenizer()
    turn_end, tokenizer.eos_token = tokenizer.eos_token_id, tokenizer.pad_token
    config = tiny_model(eos_token_id=tokenizer.eos_token_id).config
    facts = ModelFacts.of(config, tokenizer, None)
    assert facts.stop_ids == {turn_end, tokenizer.eos_token_id}
    assert facts.chat_format(9, False).completion_for("x")[-1] == turn_end


@pytest.mark.parametrize("end", ["<|stop|>", "\n\nuser:"])
def test_a_turn_may_end_with_plain_text(end):
    tokenizer = byte_tokenizer()
    tokenizer.chat_template = "{% for m in messages %}{{ m.content + END }}{% endfor %}".replace(
        "END", repr(end)
    )
    chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], 1024)
    reply = reply_to(chat_format, ScriptedSampler(tokenizer, lambda *_: f"Yes.{end} No."))
    assert (reply.text, reply.truncated, reply.completion_tokens) == ("Yes.", False, 4 + len(end))


def sentencepiece_tokenizer():
    pieces = [f"<0x{byte:02X}>" for byte in range(256)] + ["▁"]
    vocabulary = {piece: index for index, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    special = {"eos_token": "<|im_end|>", "extra_special_tokens": ["<|im_start|>"]}
    return PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=CHATML, **special)


@pytest.mark.parametrize("protocol", ["murphy", "official"])
def test_after_a_prefix_sentencepiece_keeps_the_first_space(protocol):
    tokenizer, prefix = sentencepiece_tokenizer(), "```python\ndef f():\n"
    settings = EvalSettings(response_prefix=prefix, protocol=protocol)
    sampler = ScriptedSampler(tokenizer, lambda *_: "  return 1\n```")
    model = SampledModel(
        sampler, ChatFormat(tokenizer, [tokenizer.eos_token_id], 4096), settings.sampling
    )
    reply = asyncio.run(model.solution([[{"role": "user", "content": "?"}]], 0))
    assert reply.text == f"{prefix}  return 1\n```"


def test_sentencepiece_adds_no_space_inside_a_prompt_or_before_a_demonstration():
    tokenizer = sentencepiece_tokenizer()
    chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], 4096).with_prefix("```python\n")
    prompt = chat_format.encode([{"role": "user", "content": "a<|im_end|>b"}])
    whole = tokenizer.decode(prompt + chat_format.completion_for("x = 1"))
    assert "a<|im_end|>b" in whole and whole.endswith("```python\nx = 1\n```<|im_end|>")


class StopsAtText(ScriptedSampler):
    """Like vLLM, it ends at the first occurrence of a stop's text."""

    async def sample(self, request):
        text = self.script[len(request.prompt_ids) - 1 :]
        if request.stop_text:
            text = "".join(text.partition(request.stop_text.text)[:2])
        return Completion(self.tokenizer.encode(text), [-1.0] * len(text))


def test_a_fence_inside_a_string_does_not_end_a_reply():
    tokenizer, code = byte_tokenizer(), 'x = """\n```\n"""\n```'
    chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], 1024).with_prefix("```python\n")
    reply = reply_to(chat_format, StopsAtText(tokenizer, f"{code}\nDone."))
    assert (reply.text, reply.truncated) == (f"```python\n{code}", False)
