"""Lets one forward pass bring its own attention, which is how packing and sampling share a prompt.

This works for architectures whose only use of token order is position ids and full causal attention.
"""

from typing import Any, Protocol

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "murphy"
SHARING_ARCHITECTURES = (
    "llama",
    "mistral",
    "olmo2",
    "qwen2",
    "qwen3",
)  # each is tested equal to plain attention


class Attend(Protocol):
    def __call__(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        """Takes [batch, heads, tokens, size] and returns [batch, tokens, heads, size]."""
        ...


def why_not_shared(config: PreTrainedConfig) -> str | None:
    if config.model_type not in SHARING_ARCHITECTURES:
        return (
            f"the {config.model_type} architecture is not among {', '.join(SHARING_ARCHITECTURES)}"
        )
    layers = getattr(config, "layer_types", None)
    if set(layers) != {"full_attention"} if layers else getattr(config, "sliding_window", None):
        return "the model has sliding-window attention"
    if (getattr(config, "rope_parameters", None) or {}).get("rope_type") in ("dynamic", "longrope"):
        return "the model's position encoding depends on the length of the row"
    return None


def enable_sharing(model: Any) -> None:
    """Calls without `with_attention` still get ordinary SDPA."""
    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    model.set_attn_implementation(NAME)
    if model.config._attn_implementation != NAME:
        raise RuntimeError(f"{type(model).__name__} did not accept another attention function")


def with_attention(attend: Attend) -> dict[str, Any]:
    """Arguments for the model's forward. A four-axis mask is passed on untouched, so no real one is built."""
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
    if attend is None:
        return sdpa_attention_forward(module, query, key, value, mask, **options)
    return attend(module.layer_idx, query, key, value, options["scaling"]), None
