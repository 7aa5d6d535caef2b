"""The shapes of the recipes' models and the sizes of their cards, for work without weights."""

from typing import Any

from transformers import AutoConfig

CARD_GIB = {"24": 22, "80": 79}  # what the smallest cards of that name really have
FIELDS = "hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads"


def shape(*values: int, **rest: Any) -> dict[str, Any]:
    """A config's settings, from the values of `FIELDS` and any others."""
    return dict(zip(FIELDS.split(), values, strict=True)) | rest


# Qwen3's are those of torchtune's builders, and OLMo-2's those of LitGPT's table.
QWEN3 = {"vocab_size": 151936, "head_dim": 128, "tie_word_embeddings": True}
QWEN3 |= {"max_position_embeddings": 40960}
BACKBONES = {
    "Qwen/Qwen3-1.7B": AutoConfig.for_model("qwen3", **shape(2048, 6144, 28, 16, 8, **QWEN3)),
    "Qwen/Qwen3-4B": AutoConfig.for_model("qwen3", **shape(2560, 9728, 36, 32, 8, **QWEN3)),
    "allenai/OLMo-2-1124-7B-Instruct": AutoConfig.for_model(
        "olmo2", **shape(4096, 11008, 32, 32, 32, vocab_size=100352, max_position_embeddings=4096)
    ),
}
