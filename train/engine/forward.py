"""Runs a packed row through a model: attention by segment, and the head only where it is needed."""

import contextlib
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from ...models.attention import avoid_cudnn_attention, with_attention
from . import cpu_head
from .internals import add_fused_lm_head, other_head
from .packing import Row
from .row_attention import SegmentAttention

# What configs call the soft cap on logits. TRL knows only the first.
_SOFT_CAPS = ("final_logit_softcapping", "logits_soft_cap", "output_logit_soft_cap")


def add_head(model: Any, temperature: float) -> None:
    """Let the model take `trained=positions` and return their log-probs. Call it before PEFT."""
    avoid_cudnn_attention()
    config = model.config.get_text_config()
    soft_cap = next(filter(None, (getattr(config, name, None) for name in _SOFT_CAPS)), None)
    with patch.dict(vars(config), final_logit_softcapping=soft_cap):
        add_fused_lm_head(model, temperature, outputs=("log_probs", "entropy"))
    divisor = getattr(config, "logits_mup_width_multiplier", None)  # Inkling's, before its head
    selection: list[Tensor | None] = [None]  # passed from the one hook to the other

    def take(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        selection[0] = kwargs.pop("trained", None)
        return args, kwargs

    def select(module: Any, args: Any, output: Any) -> Any:
        if selection[0] is not None:
            selected = output.last_hidden_state[:, selection[0]]
            output.last_hidden_state = selected / divisor if divisor else selected
        return output

    model.base_model.register_forward_pre_hook(take, with_kwargs=True)
    model.base_model.register_forward_hook(select)


def row_logprobs(model: Any, row: Row, device: torch.device, share: bool) -> tuple[Tensor, Tensor]:
    """The log-prob and the entropy at each completion token of the row's examples, in order."""

    def tensor(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device)

    on_cpu = device.type == "cpu"
    with other_head(cpu_head.plain_head, cpu_head.TILE) if on_cpu else contextlib.nullcontext():
        output = model(
            input_ids=tensor(row.input_ids)[None],
            position_ids=tensor(row.position_ids)[None],
            trained=tensor(row.trained),
            shift_labels=tensor(row.labels[row.trained])[None],
            fused_lm_head=True,
            **(with_attention(SegmentAttention(row, device)) if share else {}),
        )
    tokens = tensor(row.tokens)
    return output.log_probs[0, tokens], output.entropy[0, tokens]
