import warnings

import pytest
from tiny_models import CHATML, byte_tokenizer

from murphy.rollout.chat_format import ChatFormat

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
