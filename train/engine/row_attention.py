"""Attention within a packed row: each segment attends to its own path, and to nothing else.

So the cost is not the square of the row. Both kinds gather the keys of all paths end to end. A
segment's queries are the last positions on its path.
"""

import inspect
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.attention.bias import causal_lower_right
from torch.nn.attention.varlen import varlen_attn
from torch.nn.functional import pad, scaled_dot_product_attention

from .packing import Row

# The kernel takes grouped heads. torch 2.13 must be told to expect them, and 2.11 cannot be.
_ASKS = "enable_gqa" in inspect.signature(varlen_attn).parameters
_GROUPED: dict[str, Any] = {"enable_gqa": True} if _ASKS else {}


class SegmentAttention:
    """One variable-length call a layer where flash attention runs, and else one call a segment."""

    def __init__(self, row: Row, device: torch.device) -> None:
        paths = [path for _, path in row.segments]
        self._lengths = [length for length, _ in row.segments]
        self._spans = [len(path) for path in paths]
        self._paths = torch.from_numpy(np.concatenate(paths)).to(device)
        # Where each segment's queries and keys start, and then their end: [2, segments + 1].
        starts = np.cumsum([[0, *self._lengths], [0, *self._spans]], axis=1, dtype=np.int32)
        self._query_starts, self._key_starts = torch.from_numpy(starts).to(device)
        self._masks: dict[tuple[int, int, int], Tensor] = {}

    def __call__(
        self,
        layer: int,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        scale: float,
        window: int | None = None,
    ) -> Tensor:
        """Takes [1, heads, positions, size] and returns [1, positions, heads, size].

        With a sliding `window`, a position sees that many, itself included.
        """
        query, key, value = (
            item.to(value.dtype).transpose(1, 2)[0] for item in (query, key, value)
        )
        # One gather and one split for all segments: each slice would cost a row-sized gradient.
        key, value = key.index_select(0, self._paths), value.index_select(0, self._paths)
        if has_flash_kernel(query):
            return self._attend_at_once(query, key, value, scale, window)[None]
        parts = query.split(self._lengths), key.split(self._spans), value.split(self._spans)
        outputs = []
        for segment in zip(*parts, strict=True):
            query, key, value = (item.transpose(0, 1)[None] for item in segment)
            outputs.append(self._attend(query, key, value, scale, window).transpose(1, 2))
        return torch.cat(outputs, dim=1)

    def _attend_at_once(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """All are [positions, heads, size]. The kernel puts the last query at the last key."""
        output = varlen_attn(
            query.contiguous(),
            key,
            value,
            self._query_starts,
            self._key_starts,
            max(self._lengths),
            max(self._spans),
            scale=scale,
            window_size=(window - 1 if window else -1, 0),  # keys before and after a query's own
            **_GROUPED,
        )
        assert isinstance(output, Tensor)
        return output

    def _attend(
        self, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """One segment, whose queries are the last `length` of the `span` positions on its path."""
        length, span = query.shape[2], key.shape[2]
        context, reach = span - length, min(window or span, span)
        if query.is_cuda:  # without flash attention, no quick kernel takes grouped heads
            group = query.shape[1] // key.shape[1]
            key, value = (item.repeat_interleave(group, dim=1) for item in (key, value))
            slides = reach < span
            mask = self._mask(query, span, reach) if slides else causal_lower_right(length, span)
            return scaled_dot_product_attention(query, key, value, mask, scale=scale)
        # The kernel rereads each head, so it pays to make them contiguous. A view would also keep
        # the whole row's keys alive until the backward pass.
        query, key, value = query.contiguous(), key.contiguous(), value.contiguous()
        if reach == span and context <= length // 2:
            # A causal square skips half its work, which a mask does not.
            padded = pad(query, (0, 0, context, 0)) if context else query
            square = scaled_dot_product_attention(
                padded, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
            return square[:, :, context:]
        return scaled_dot_product_attention(
            query, key, value, self._mask(query, span, reach), scale=scale, enable_gqa=True
        )

    def _mask(self, query: Tensor, span: int, reach: int) -> Tensor:
        """[length, span]: 0 at a query's own key and the `reach` - 1 before it, else -inf."""
        length = query.shape[2]
        if (length, span, reach) not in self._masks:
            hidden, context = query.new_full((length, span), -torch.inf), span - length
            mask = hidden.triu(context + 1).add_(hidden.tril_(context - reach))
            self._masks[length, span, reach] = mask
        return self._masks[length, span, reach]


def has_flash_kernel(query: Tensor) -> bool:
    """Whether `varlen_attn` takes this: 16 bits on an Ampere GPU or later, and a usual head."""
    size = query.shape[-1]
    return (
        query.is_cuda
        and query.dtype in (torch.bfloat16, torch.float16)
        and torch.backends.cuda.is_flash_attention_available()
        and torch.cuda.get_device_capability(query.device) >= (8, 0)
        and size % 8 == 0
        and size <= 192  # larger heads have a backward pass on some GPUs only
    )
