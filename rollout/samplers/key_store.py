"""The memory that holds the transformers sampler's keys and values, in slots of one length."""

import torch

_GROWTH = 64  # tokens
_SNUG = 16  # tokens by which a store grows and shrinks, where it keeps little spare room


def kept_order(count: int, finished: set[int]) -> list[int]:
    """The rows that remain. The last ones move into the gaps, so that the rest stay in place."""
    size = count - len(finished)
    movers = (row for row in range(size, count) if row not in finished)
    return [next(movers) if row in finished else row for row in range(size)]


def _wants_snug(states: torch.Tensor) -> bool:
    """Whether to keep little spare room.

    A CPU's bf16 product first copies an operand that has gaps, which takes most of its time.
    """
    return states.is_cpu and states.dtype == torch.bfloat16


class Store:
    """Keys and values as [layers, 2, slots, heads, tokens, size], grown on demand."""

    def __init__(self, limit: int) -> None:
        """Room to spare is only kept while slots times tokens is within `limit`."""
        self.data = torch.zeros(0, 0, 0, 0, 0, 0)
        self._limit = limit

    def reserve(self, like: torch.Tensor, slots: int, tokens: int) -> None:
        """Make room for all slots in use, whose longest has `tokens`. What lies beyond may go.

        `like`, [layers, 2, heads, tokens, size], gives the other axes and dtype.
        """
        old = self.data
        old_slots, old_tokens = old.shape[2], old.shape[4]
        if slots <= old_slots and tokens <= old_tokens:
            return
        is_snug = _wants_snug(like)
        least_tokens = tokens + (-tokens % _SNUG if is_snug else _GROWTH)
        # Growing by half at least keeps the copying linear.
        new_slots = old_slots if slots <= old_slots else max(slots, old_slots * 3 // 2)
        new_tokens = old_tokens
        if tokens > old_tokens:
            new_tokens = least_tokens if is_snug else max(least_tokens, old_tokens * 3 // 2)
        # Many short prompts and then a few long ones must not leave room for many long ones.
        if new_slots * new_tokens > self._limit:
            new_tokens = min(new_tokens, least_tokens)
            new_slots = max(slots, min(new_slots, self._limit // new_tokens))
        layers, _, heads, _, size = like.shape
        self.data = like.new_zeros(layers, 2, new_slots, heads, new_tokens, size)
        if old.numel():
            kept = old[:, :, :slots, :, :new_tokens]
            self.data[:, :, : kept.shape[2], :, : kept.shape[4]] = kept

    def span(self, tokens: int) -> int:
        """How much to read of each slot, whose longest has `tokens`.

        If the store keeps little spare room, read all of it: that avoids a copy.
        """
        if not _wants_snug(self.data):
            return tokens
        if self.data.shape[4] > tokens + 2 * _SNUG:
            self.data = self.data[:, :, :, :, : tokens + _SNUG].contiguous()
        return self.data.shape[4]

    def reorder(self, order: list[int], lengths: list[int]) -> None:
        """Move slot `order[i]`, which holds `lengths[order[i]]` tokens, to slot i."""
        for slot, source in enumerate(order):
            if slot != source:
                length = lengths[source]
                self.data[:, :, slot, :, :length] = self.data[:, :, source, :, :length]

    def trim(self, slots: int, tokens: int) -> None:
        """Give back the room beyond these."""
        self.data = self.data[:, :, :slots, :, :tokens].contiguous()

    @property
    def room(self) -> int:
        """The tokens that it could hold."""
        return self.data.shape[2] * self.data.shape[4]
