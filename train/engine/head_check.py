"""Checks that the fused head gives the log-probs of the model's own forward pass.

A model may scale, cap or cut its logits in ways that the fused head does not know. Both paths get
the same made-up hidden states and the same made-up head. So the check needs none of the model's
weights, which may be sharded, quantised or on another device.
"""

import contextlib
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.func import functional_call

from ...common.errors import InputError
from .internals import models_built_whole

_POSITIONS, _WIDTH = 4, 8
_SPREAD = 3.0  # gives logits of up to about 40, which a soft cap bends
_TOLERANCE = 1e-3


class _BackboneOutput:
    """Stands for the output of any backbone: hidden states, and None for all else."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, index: int) -> Tensor:
        return self.last_hidden_state

    def __getattr__(self, name: str) -> None:
        return None


def check_head(model: Any, temperature: float) -> None:
    """Refuse a model that would train on other log-probs than its own. Call after `add_head`."""
    refusal = f"the {model.config.model_type} architecture cannot be trained"
    try:
        # The made-up head is whole and on the CPU, also under ZeRO-3 or in a memory plan.
        with torch.device("cpu"), models_built_whole():
            own, fused = _logprobs_both_ways(model, temperature)
    except Exception as error:  # each architecture fails in its own way
        raise InputError(
            f"{refusal}: its head is not one linear layer after a backbone ({error!r:.200})"
        ) from error
    if not torch.allclose(own, fused, rtol=_TOLERANCE, atol=_TOLERANCE):
        raise InputError(
            f"{refusal}: it scales, caps or cuts its logits in a way that the trainer's head does "
            f"not, so that their log-probs differ by {(own - fused).abs().max():.2g}"
        )


def _logprobs_both_ways(model: Any, temperature: float) -> tuple[Tensor, Tensor]:
    """The log-probs of some tokens by the model's own forward pass, and by the fused head."""
    random = torch.Generator().manual_seed(0)
    hidden = _SPREAD * torch.randn(1, _POSITIONS, _WIDTH, generator=random)
    head = model.get_output_embeddings()
    head_name = next(name for name, module in model.named_modules() if module is head)
    weights = {f"{head_name}.weight": torch.randn(head.out_features, _WIDTH, generator=random)}
    if head.bias is not None:
        weights[f"{head_name}.bias"] = torch.randn(head.out_features, generator=random)
    tokens = torch.arange(_POSITIONS)[None]

    def forward(**arguments: Any) -> Any:
        arguments["input_ids"] = tokens
        return functional_call(model, weights, kwargs=arguments, tie_weights=False)

    with torch.no_grad(), contextlib.ExitStack() as stack:
        for backbone in {model.base_model, model.get_decoder()} - {model}:
            stack.enter_context(
                patch.object(backbone, "forward", lambda *_, **__: _BackboneOutput(hidden))
            )
        logits = forward().logits
        fused = forward(trained=tokens[0], shift_labels=tokens, fused_lm_head=True).log_probs
    own = (logits.float() / temperature).log_softmax(-1).gather(-1, tokens[..., None])
    return own[..., 0], fused
