"""Runs a packed row through a model: attention segment by segment, and the output head on trained positions only."""

import contextlib
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention
from trl.trainer.utils import add_fused_lm_head

from ...rollout.samplers.attention import with_attention
from .packing import Row

_CPU_HEAD_TILE = 512  # words of the vocabulary


class SegmentAttention:
    """Each segment attends to its own path only, so the cost follows the sequences' lengths and not the row's."""

    def __init__(self, row: Row, device: torch.device) -> None:
        self._lengths = [length for length, _ in row.segments]
        self._spans = [len(path) for _, path in row.segments]
        self._paths = torch.from_numpy(np.concatenate([path for _, path in row.segments])).to(
            device
        )
        self._masks: dict[tuple[int, int], torch.Tensor] = {}

    def __call__(
        self, layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        # One gather and one split for all segments: slicing each would cost a row-sized gradient apiece.
        queries = query.to(value.dtype).transpose(1, 2)[0].split(self._lengths)
        keys, values = (
            item.to(value.dtype).transpose(1, 2)[0].index_select(0, self._paths).split(self._spans)
            for item in (key, value)
        )
        segments = (
            [item.transpose(0, 1)[None] for item in triple]
            for triple in zip(queries, keys, values, strict=True)
        )
        parts = (self._attend(own, seen, mixed, scale) for own, seen, mixed in segments)
        return torch.cat([part.transpose(1, 2) for part in parts], dim=1)

    def _attend(
        self, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
    ) -> torch.Tensor:
        length, span = query.shape[2], key.shape[2]
        context = span - length
        if query.is_cuda:  # only the flash kernel takes grouped heads, and it does not take float32
            key, value = (
                item.repeat_interleave(query.shape[1] // key.shape[1], dim=1)
                for item in (key, value)
            )
            return scaled_dot_product_attention(
                query, key, value, causal_lower_right(length, span), scale=scale
            )
        if context <= length // 2:  # a causal square skips half its work, which a mask does not
            padded = pad(query, (0, 0, context, 0)) if context else query
            return scaled_dot_product_attention(
                padded, key, value, is_causal=True, scale=scale, enable_gqa=True
            )[:, :, context:]
        if (length, span) not in self._masks:
            self._masks[length, span] = query.new_full((length, span), -torch.inf).triu_(
                context + 1
            )
        query, key, value = (
            query.contiguous(),
            key.contiguous(),
            value.contiguous(),
        )  # the kernel rereads each head
        return scaled_dot_product_attention(
            query, key, value, self._masks[length, span], scale=scale, enable_gqa=True
        )


def add_head(model: Any, temperature: float) -> None:
    """Let the model take `trained=positions` and return their log-probs. Call it before wrapping in PEFT."""
    add_fused_lm_head(model, temperature, outputs=("log_probs", "entropy"))
    selection: list[torch.Tensor | None] = [None]

    def take(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        selection[0] = kwargs.pop("trained", None)
        return args, kwargs

    def select(module: Any, args: Any, output: Any) -> Any:
        if selection[0] is not None:
            output.last_hidden_state = output.last_hidden_state[:, selection[0]]
        return output

    model.base_model.register_forward_pre_hook(take, with_kwargs=True)
    model.base_model.register_forward_hook(select)


def row_logprobs(
    model: Any, row: Row, device: torch.device, share: bool
) -> tuple[torch.Tensor, torch.Tensor]:
    """Log-prob and entropy for each completion token of the row's nodes, in order."""

    def tensor(values: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(values).to(device)

    with _small_head_tiles() if device.type == "cpu" else contextlib.nullcontext():
        output = model(
            input_ids=tensor(row.input_ids)[None],
            position_ids=tensor(row.position_ids)[None],
            trained=tensor(row.trained),
            shift_labels=tensor(row.labels[row.trained])[None],
            fused_lm_head=True,
            **(with_attention(SegmentAttention(row, device)) if share else {}),
        )
    tokens = tensor(row.tokens)
    return output.log_probs[0, tokens], output.entropy[0, tokens].detach()


def _small_head_tiles() -> contextlib.AbstractContextManager[Any]:
    """Without Triton, TRL's head makes several copies of each tile, and it has no option for their width."""
    return patch("trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE", _CPU_HEAD_TILE)
