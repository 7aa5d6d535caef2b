"""Lets a base model, which has no chat template, continue prompts of text."""

from typing import Any

_NO_TEMPLATE = (
    "{% for message in messages %}{{ message.content }}"
    "{% if message.role == 'assistant' %}{{ eos_token }}{% endif %}"
    "{% endfor %}"
)


def allow_bare_text(tokenizer: Any) -> None:
    """Give a tokenizer without a chat template one that adds nothing to a prompt."""
    tokenizer.chat_template = tokenizer.chat_template or _NO_TEMPLATE
