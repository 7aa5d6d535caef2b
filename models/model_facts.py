"""Reads what is needed from a model's small files, before any weights load."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from ..common.errors import InputError, refusing
from .chat_format import ChatFormat, end_of_turn_id
from .chat_template import ChatTemplate


@dataclass(frozen=True)
class ModelFacts:
    """What a model's small files say."""

    config: Any  # the language model's, where it is nested beside a vision tower's
    tokenizer: Any
    stop_ids: frozenset[int]

    @classmethod
    def read(cls, path: Path, tokenizer: Any = None) -> "ModelFacts":
        """From a model's folder, with its own tokenizer unless another is given."""
        with refusing(f"cannot read the model at {path}", OSError, ValueError, brief=True):
            config = AutoConfig.from_pretrained(path)
            tokenizer = tokenizer or AutoTokenizer.from_pretrained(path)
            generation = None
            with contextlib.suppress(OSError):
                generation = GenerationConfig.from_pretrained(path)
        return cls.of(config, tokenizer, generation)

    @classmethod
    def of(cls, config: Any, tokenizer: Any, generation: Any) -> "ModelFacts":
        """An answer ends at any end-of-text id of the three, and with the template's turn."""
        text_config, ids = config.get_text_config(decoder=True), set()
        for source in (config, text_config, tokenizer, generation):
            named = getattr(source, "eos_token_id", None)
            ids.update(named if isinstance(named, list) else [named])
        if tokenizer.chat_template:
            ids.add(end_of_turn_id(tokenizer, ChatTemplate.of(tokenizer)))
        return cls(text_config, tokenizer, frozenset(ids - {None}))

    def chat_format(
        self, max_completion_length: int, thinking: bool, *limits: int | None
    ) -> ChatFormat:
        """The model's chat format. Its context is the model's own, or the lowest of `limits`."""
        own = getattr(self.config, "max_position_embeddings", None) or 1 << 20
        context = min(filter(None, (own, *limits)))
        if max_completion_length >= context:
            raise InputError(
                f"max_completion_length is {max_completion_length}, "
                f"which leaves no room for a prompt in a context of {context}"
            )
        return ChatFormat(self.tokenizer, self.stop_ids, context, thinking)
