"""Runs a packed row through a model: attention by segment, and the head only where it is needed."""

import contextlib
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import pad, scaled_dot_product_attention

from ...rollout.samplers.attention import with_attention
from .internals import add_fused_lm_head, head_tiles_of
from .packing import Row

_CPU_HEAD_TILE = 512  # words. Without Triton, the head makes several copies of each tile.


class SegmentAttention:
    """Each segment attends to its own path only, so the cost is not the square of the row."""

    def __init__(self, row: Row, device: torch.device) -> None:
        paths = [path for _, path in row.segments]
        self._lengths = [length for length, _ in row.segments]
        self._spans = [len(path) for path in paths]
        self._paths = torch.from_numpy(np.concatenate(paths)).to(device)
        self._masks: dict[tuple[int, int], Tensor] = {}

    def __call__(
        self, layer: int, query: Tensor, key: Tensor, value: Tensor, scale: float
    ) -> Tensor:
        """Takes [1, heads, positions, size] and returns [1, positions, heads, size]."""
        query, key, value = (
            item.to(value.dtype).transpose(1, 2)[0] for item in (query, key, value)
        )
        # One gather and one split for all segments: each slice would cost a row-sized gradient.
        queries = query.split(self._lengths)
        keys = key.index_select(0, self._paths).split(self._spans)
        values = value.index_select(0, self._paths).split(self._spans)
        outputs = []
        for segment in zip(queries, keys, values, strict=True):
            query, key, value = (item.transpose(0, 1)[None] for item in segment)
            outputs.append(self._attend(query, key, value, scale).transpose(1, 2))
        return torch.cat(outputs, dim=1)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        """One segment, whose queries are the last `length` of the `span` positions on its path."""
        length, span = query.shape[2], key.shape[2]
        context = span - length
        if query.is_cuda:  # only the flash kernel takes grouped heads, and it does not take float32
            group = query.shape[1] // key.shape[1]
            key, value = (item.repeat_interleave(group, dim=1) for item in (key, value))
            mask = causal_lower_right(length, span)
            return scaled_dot_product_attention(query, key, value, mask, scale=scale)
        if context <= length // 2:  # a causal square skips half its work, which a mask does not
            padded = pad(query, (0, 0, context, 0)) if context else query
            square = scaled_dot_product_attention(
                padded, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
            return square[:, :, context:]
        if (length, span) not in self._masks:
            mask = query.new_full((length, span), -torch.inf).triu_(context + 1)
            self._masks[length, span] = mask
        # The kernel rereads each head, so it pays to make them contiguous.
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        return scaled_dot_product_attention(
            query, key, value, self._masks[length, span], scale=scale, enable_gqa=True
        )


def add_head(model: Any, temperature: float) -> None:
    """Let the model take `trained=positions` and return their log-probs. Call it before PEFT."""
    add_fused_lm_head(model, temperature, outputs=("log_probs", "entropy"))
    selection: list[Tensor | None] = [None]  # passed from the one hook to the other

    def take(module: Any, args: Any, kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        selection[0] = kwargs.pop("trained", None)
        return args, kwargs

    def select(module: Any, args: Any, output: Any) -> Any:
        if selection[0] is not None:
            output.last_hidden_state = output.last_hidden_state[:, selection[0]]
        return output

    model.base_model.register_forward_pre_hook(take, with_kwargs=True)
    model.base_model.register_forward_hook(select)


def row_logprobs(model: Any, row: Row, device: torch.device, share: bool) -> tuple[Tensor, Tensor]:
    """The log-prob and the entropy at each completion token of the row's examples, in order."""

    def tensor(values: np.ndarray) -> Tensor:
        return torch.from_numpy(values).to(device)

    with head_tiles_of(_CPU_HEAD_TILE) if device.type == "cpu" else contextlib.nullcontext():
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
