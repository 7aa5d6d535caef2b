"""Lets one forward pass bring its own attention, which is how packing and sampling share a prompt.

This works for architectures whose only use of token order is position ids and full causal
attention.
"""

from typing import Any, Protocol

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "murphy"
# Each is tested equal to plain attention.
SHARING_ARCHITECTURES = ("llama", "mistral", "olmo2", "qwen2", "qwen3")


class Attend(Protocol):
    """The attention of one forward pass, called once a layer."""

    def __call__(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        """Takes [batch, heads, tokens, size] and returns [batch, tokens, heads, size]."""
        ...


def why_not_shared(config: PreTrainedConfig) -> str | None:
    """Why rows of this model cannot share a prompt; None if they can."""
    if config.model_type not in SHARING_ARCHITECTURES:
        supported = ", ".join(SHARING_ARCHITECTURES)
        return f"the {config.model_type} architecture is not among {supported}"
    if layer_types := getattr(config, "layer_types", None):
        slides = set(layer_types) != {"full_attention"}
    else:
        slides = bool(getattr(config, "sliding_window", None))
    if slides:
        return "the model has sliding-window attention"
    rope = getattr(config, "rope_parameters", None) or {}
    if rope.get("rope_type") in ("dynamic", "longrope"):
        return "the model's position encoding depends on the length of the row"
    return None


def enable_sharing(model: Any) -> None:
    """Let the model take `with_attention`. Calls without it still get ordinary SDPA."""
    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    model.set_attn_implementation(NAME)


def with_attention(attend: Attend) -> dict[str, Any]:
    """Arguments that make the model's forward use `attend`.

    transformers passes a four-axis mask on untouched, so this one keeps it from building a real
    one.
    """
    return {"attend": attend, "attention_mask": torch.zeros(1, 1, 1, 1), "use_cache": False}


def _attention(
    module: Any,
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    mask: Any,
    attend: Attend | None = None,
    **options: Any,
) -> tuple[torch.Tensor, None]:
    """What transformers calls in each layer: the pass's own attention if it has one, else SDPA."""
    if attend is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    return attend(module.layer_idx, query, key, value, options["scaling"]), None
