"""Lets one forward pass bring its own attention, which is how packing and sampling share a prompt.

This works for architectures whose only use of token order is position ids and causal attention.
Packed rows also take a sliding window, which the sampler's shared cache does not.
"""

from typing import Any, Protocol

import torch
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedConfig
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

NAME = "murphy"
# Each is tested equal to plain attention.
SHARING_ARCHITECTURES = ("llama", "mistral", "olmo2", "qwen2", "qwen3", "qwen3_moe")
PACKED_ARCHITECTURES = (*SHARING_ARCHITECTURES, "olmo3")


class Attend(Protocol):
    """The attention of one forward pass, called once a layer.

    A layer with a sliding window also passes its size, as `window`.
    """

    def __call__(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        """Takes [batch, heads, tokens, size] and returns [batch, tokens, heads, size]."""
        ...


def why_not_packed(config: PreTrainedConfig) -> str | None:
    """Why this model's training rows must hold one sequence each; None if they can be packed."""
    if "linear_attention" in (getattr(config.get_text_config(), "layer_types", None) or ()):
        return "the model's linear attention would carry its state from one answer into the next"
    if config.model_type not in PACKED_ARCHITECTURES:
        supported = ", ".join(PACKED_ARCHITECTURES)
        return f"the {config.model_type} architecture is not among {supported}"
    rope = getattr(config, "rope_parameters", None) or {}
    by_layer_type = [value for value in rope.values() if isinstance(value, dict)]
    if any(item.get("rope_type") in ("dynamic", "longrope") for item in (rope, *by_layer_type)):
        return "the model's position encoding depends on the length of the row"
    return None


def why_not_shared(config: PreTrainedConfig) -> str | None:
    """Why the sampler's rows cannot share a prompt's keys; None if they can."""
    if why := why_not_packed(config):
        return why
    if layer_types := getattr(config, "layer_types", None):
        slides = set(layer_types) != {"full_attention"}
    else:
        slides = bool(getattr(config, "sliding_window", None))
    return "the model has sliding-window attention" if slides else None


def enable_sharing(model: Any) -> None:
    """Let the model take `with_attention`. Calls without it still get ordinary SDPA."""
    avoid_cudnn_attention()
    AttentionInterface.register(NAME, _attention)
    AttentionMaskInterface.register(NAME, sdpa_mask)
    model.set_attn_implementation(NAME)


def with_attention(attend: Attend) -> dict[str, Any]:
    """Arguments that make the model's forward use `attend`.

    transformers passes a four-axis mask on untouched, so this one keeps it from building a real
    one. The loss that balances a mixture's routers would read that mask, and is never trained.
    """
    mask, unwanted = torch.zeros(1, 1, 1, 1), {"use_cache": False, "output_router_logits": False}
    return {"attend": attend, "attention_mask": mask, **unwanted}


def avoid_cudnn_attention() -> None:
    """Keep SDPA from cuDNN's kernel, which is compiled anew for each length that it meets.

    It holds for the process, since a checkpointed layer runs again outside any context of ours.
    """
    torch.backends.cuda.enable_cudnn_sdp(False)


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
    window = {"window": size} if (size := options.get("sliding_window")) else {}
    return attend(module.layer_idx, query, key, value, options["scaling"], **window), None
