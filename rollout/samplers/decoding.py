"""Key-value caches for the transformers sampler.

Both read a prompt once, however many rows continue it.
"""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from .attention import with_attention

_GROWTH = 64  # tokens


def kept_order(count: int, finished: set[int]) -> list[int]:
    """The rows that remain. The last ones move into the gaps, so that the rest stay in place."""
    size = count - len(finished)
    movers = (row for row in range(size, count) if row not in finished)
    return [next(movers) if row in finished else row for row in range(size)]


class _Store:
    """Keys and values as [layers, 2, slots, heads, tokens, size], grown on demand."""

    def __init__(self) -> None:
        self.data = torch.zeros(0, 0, 0, 0, 0, 0)

    def reserve(self, like: torch.Tensor, slots: int, tokens: int) -> None:
        """Make room. `like`, [layers, 2, heads, tokens, size], gives the other axes and dtype."""
        old = self.data
        old_slots, old_tokens = old.shape[2], old.shape[4]
        if slots <= old_slots and tokens <= old_tokens:
            return
        # Growing by half at least keeps the copying linear.
        slots = old_slots if slots <= old_slots else max(slots, old_slots * 3 // 2)
        tokens = old_tokens if tokens <= old_tokens else max(tokens + _GROWTH, old_tokens * 3 // 2)
        layers, _, heads, _, size = like.shape
        self.data = like.new_zeros(layers, 2, slots, heads, tokens, size)
        if old.numel():
            self.data[:, :, :old_slots, :, :old_tokens] = old

    def reorder(self, order: list[int], lengths: list[int]) -> None:
        """Move slot `order[i]`, which holds `lengths[order[i]]` tokens, to slot i."""
        for slot, source in enumerate(order):
            if slot != source:
                length = lengths[source]
                self.data[:, :, slot, :, :length] = self.data[:, :, source, :, :length]


class SharedDecoder:
    """Rows of many prompts in one batch.

    Each prompt's keys are stored once, and read once a step for all its rows.
    """

    def __init__(self, model: Any) -> None:
        self._model = model
        self._prompts = _Store()  # a slot for each prompt
        self._own = _Store()  # a slot for each row, for the tokens that it has been fed
        self._prompt_lengths: list[int] = []
        self._prompt_of: list[int] = []  # each row's slot among the prompts
        self._lengths: list[int] = []  # of each row, without its prompt

    def add(self, prompt_ids: list[int], rows: int) -> None:
        """Read all of the prompt but its last token, which is the rows' first input."""
        states = []

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
        ) -> torch.Tensor:
            query, key = query.to(value.dtype), key.to(value.dtype)
            states.append(torch.cat([key, value]))
            mixed = scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            )
            return mixed.transpose(1, 2)

        # A prompt of one token leaves nothing to read, but the pass still tells the cache's shape.
        ids = torch.tensor([prompt_ids[:-1] or prompt_ids], device=self._model.device)
        self._model(input_ids=ids, logits_to_keep=1, **with_attention(attend))
        self._like = stacked = torch.stack(states)  # [layers, 2, heads, tokens, size]
        slot, length = len(self._prompt_lengths), len(prompt_ids) - 1
        self._prompts.reserve(stacked, slot + 1, length + 1)
        self._prompts.data[:, :, slot, :, :length] = stacked[:, :, :, :length]
        self._prompt_lengths.append(length)
        self._prompt_of += [slot] * rows
        self._lengths += [0] * rows

    def step(self, tokens: list[int]) -> torch.Tensor:
        """Feed one token a row. Returns logits as [rows, vocabulary]."""
        device = self._model.device
        rows, prompts = len(tokens), len(self._prompt_lengths)
        own_span, prompt_span = max(self._lengths) + 1, max(self._prompt_lengths)
        self._own.reserve(self._like, rows, own_span)
        # A row's seat is its place among the rows of its prompt.
        counts, seats = [0] * prompts, []
        for prompt in self._prompt_of:
            seats.append(counts[prompt])
            counts[prompt] += 1
        row, seat, prompt_of, lengths, ids = torch.tensor(
            [range(rows), seats, self._prompt_of, self._lengths, tokens], device=device
        )
        prompt_lengths = torch.tensor(self._prompt_lengths, device=device)[prompt_of]
        past_prompt = torch.arange(prompt_span, device=device) >= prompt_lengths[:, None]
        past_own = torch.arange(own_span, device=device) > lengths[:, None]
        padding = torch.cat([past_prompt, past_own], dim=1)[:, None, None]  # [rows, 1, 1, keys]

        def by_prompt(per_row: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
            """[rows, heads, group, n] times [prompts, heads, n, m], in one product a prompt."""
            _, heads, group, width = per_row.shape
            seated = per_row.new_zeros(prompts, heads, max(counts), group, width)
            seated[prompt_of, :, seat] = per_row
            product = (seated.flatten(2, 3) @ matrix).unflatten(2, (-1, group))
            return product[prompt_of, :, seat]

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
        ) -> torch.Tensor:
            own_keys, own_values = self._own.data[layer, :, :rows, :, :own_span]
            prompt_keys, prompt_values = self._prompts.data[layer, :, :prompts, :, :prompt_span]
            dtype, (_, heads, _, size) = own_keys.dtype, key.shape
            own_keys[row, :, lengths] = key[:, :, 0].to(dtype)
            own_values[row, :, lengths] = value[:, :, 0]
            # Query heads that share a key head form a group: [rows, heads, group, size].
            grouped = (query * scale).to(dtype).reshape(rows, heads, -1, size)
            scores = torch.cat([by_prompt(grouped, prompt_keys.mT), grouped @ own_keys.mT], dim=-1)
            scores.masked_fill_(padding, -torch.inf)
            weights = scores.softmax(-1, dtype=torch.float32).to(dtype)
            from_prompt = by_prompt(weights[..., :prompt_span], prompt_values)
            from_own = weights[..., prompt_span:] @ own_values
            return (from_prompt + from_own).reshape(rows, 1, -1, size)

        output = self._model(
            input_ids=ids[:, None],
            position_ids=(prompt_lengths + lengths)[:, None],
            **with_attention(attend),
        )
        self._lengths = [length + 1 for length in self._lengths]
        return output.logits[:, -1]

    def keep(self, order: list[int]) -> None:
        """Keep these rows, as `kept_order` gives them, and drop the prompts that none continues."""
        self._own.reorder(order, self._lengths)
        self._lengths = [self._lengths[row] for row in order]
        prompt_of = [self._prompt_of[row] for row in order]
        count = len(self._prompt_lengths)
        prompts = kept_order(count, finished=set(range(count)) - set(prompt_of))
        self._prompts.reorder(prompts, self._prompt_lengths)
        self._prompt_lengths = [self._prompt_lengths[slot] for slot in prompts]
        self._prompt_of = [prompts.index(slot) for slot in prompt_of]


class PlainDecoder:
    """Rows of one prompt, in the model's own cache. It serves any architecture."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None

    def add(self, prompt_ids: list[int], rows: int) -> None:
        """Read all of the prompt but its last token, which is the rows' first input."""
        if len(prompt_ids) > 1:
            ids = torch.tensor([prompt_ids[:-1]], device=self._model.device)
            output = self._model(input_ids=ids, use_cache=True, logits_to_keep=1)
            self._cache = output.past_key_values
            self.keep([0] * rows)

    def step(self, tokens: list[int]) -> torch.Tensor:
        """Feed one token a row. Returns logits as [rows, vocabulary]."""
        ids = torch.tensor(tokens, device=self._model.device)[:, None]
        output = self._model(input_ids=ids, past_key_values=self._cache, use_cache=True)
        self._cache = output.past_key_values
        return output.logits[:, -1]

    def keep(self, order: list[int]) -> None:
        """Keep these rows, in this order. A row that is named twice is copied."""
        self._cache.reorder_cache(torch.tensor(order, device=self._model.device))
