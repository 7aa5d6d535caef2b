"""Key-value caches for the transformers sampler. Both read a prompt once, however many rows continue it."""

from typing import Any

import torch
from torch.nn.functional import scaled_dot_product_attention

from .attention import with_attention

_GROWTH = 64  # tokens


def kept_order(count: int, finished: set[int]) -> list[int]:
    """The rows that remain, where the last ones move into the gaps so that the rest stay in place."""
    size = count - len(finished)
    movers = (row for row in range(size, count) if row not in finished)
    return [next(movers) if row in finished else row for row in range(size)]


class _Store:
    """Keys and values as [layers, 2, slots, heads, tokens, size], grown on demand."""

    def __init__(self) -> None:
        self.data = torch.zeros(0, 0, 0, 0, 0, 0)

    def reserve(self, like: torch.Tensor, slots: int, tokens: int) -> None:
        old = self.data
        if slots > old.shape[2] or tokens > old.shape[4]:
            layers, _, heads, _, size = like.shape
            slots = old.shape[2] if slots <= old.shape[2] else max(slots, old.shape[2] * 3 // 2)
            tokens = (
                old.shape[4]
                if tokens <= old.shape[4]
                else max(tokens + _GROWTH, old.shape[4] * 3 // 2)
            )
            self.data = like.new_zeros(layers, 2, slots, heads, tokens, size)
            if old.numel():
                self.data[:, :, : old.shape[2], :, : old.shape[4]] = old

    def reorder(self, order: list[int], lengths: list[int]) -> None:
        for slot, source in enumerate(order):
            if slot != source:
                self.data[:, :, slot, :, : lengths[source]] = self.data[
                    :, :, source, :, : lengths[source]
                ]


class SharedDecoder:
    """Rows of many prompts in one batch. Each prompt's keys are stored once, and read once a step for all its rows."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._prompts, self._own = _Store(), _Store()
        self._prompt_lengths: list[int] = []
        self._prompt_of: list[int] = []
        self._lengths: list[int] = []

    def add(self, prompt_ids: list[int], rows: int) -> None:
        """Read all of the prompt but its last token, which is the rows' first input."""
        states = []

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
        ) -> torch.Tensor:
            query, key = query.to(value.dtype), key.to(value.dtype)
            states.append(torch.cat([key, value]))
            return scaled_dot_product_attention(
                query, key, value, is_causal=True, scale=scale, enable_gqa=True
            ).transpose(1, 2)

        ids = torch.tensor([prompt_ids[:-1] or prompt_ids], device=self._model.device)
        self._model(input_ids=ids, logits_to_keep=1, **with_attention(attend))
        self._like = stacked = torch.stack(states)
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
        counts, seats = [0] * prompts, []
        for prompt in self._prompt_of:
            seats.append(counts[prompt])
            counts[prompt] += 1
        row, seat, prompt_of, lengths, ids = torch.tensor(
            [range(rows), seats, self._prompt_of, self._lengths, tokens], device=device
        )
        prompt_lengths = torch.tensor(self._prompt_lengths, device=device)[prompt_of]
        unseen = torch.cat(
            [
                torch.arange(prompt_span, device=device) >= prompt_lengths[:, None],
                torch.arange(own_span, device=device) > lengths[:, None],
            ],
            dim=1,
        )[:, None, None]

        def by_prompt(per_row: torch.Tensor, matrix: torch.Tensor) -> torch.Tensor:
            """[rows, heads, group, n] times each row's prompt's [heads, n, m], in one product a prompt."""
            _, heads, group, width = per_row.shape
            seated = per_row.new_zeros(prompts, heads, max(counts), group, width)
            seated[prompt_of, :, seat] = per_row
            return (seated.flatten(2, 3) @ matrix).unflatten(2, (-1, group))[prompt_of, :, seat]

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
        ) -> torch.Tensor:
            own = self._own.data[layer, :, :rows, :, :own_span]
            shared = self._prompts.data[layer, :, :prompts, :, :prompt_span]
            own[0, row, :, lengths], own[1, row, :, lengths] = (
                key[:, :, 0].to(own.dtype),
                value[:, :, 0],
            )
            grouped = (query * scale).to(own.dtype).reshape(rows, key.shape[1], -1, key.shape[3])
            scores = torch.cat([by_prompt(grouped, shared[0].mT), grouped @ own[0].mT], dim=-1)
            weights = (
                scores.masked_fill_(unseen, -torch.inf)
                .softmax(-1, dtype=torch.float32)
                .to(own.dtype)
            )
            mixed = (
                by_prompt(weights[..., :prompt_span], shared[1])
                + weights[..., prompt_span:] @ own[1]
            )
            return mixed.reshape(rows, 1, -1, key.shape[3])

        output = self._model(
            input_ids=ids[:, None],
            position_ids=(prompt_lengths + lengths)[:, None],
            **with_attention(attend),
        )
        self._lengths = [length + 1 for length in self._lengths]
        return output.logits[:, -1]

    def keep(self, order: list[int]) -> None:
        self._own.reorder(order, self._lengths)
        self._lengths, prompt_of = (
            [self._lengths[row] for row in order],
            [self._prompt_of[row] for row in order],
        )
        count = len(self._prompt_lengths)
        prompts = kept_order(count, set(range(count)) - set(prompt_of))
        self._prompts.reorder(prompts, self._prompt_lengths)
        self._prompt_lengths = [self._prompt_lengths[slot] for slot in prompts]
        self._prompt_of = [prompts.index(slot) for slot in prompt_of]


class PlainDecoder:
    """Rows of one prompt, in the model's own cache. It serves any architecture."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self._cache: Any = None

    def add(self, prompt_ids: list[int], rows: int) -> None:
        if len(prompt_ids) > 1:
            ids = torch.tensor([prompt_ids[:-1]], device=self._model.device)
            self._cache = self._model(
                input_ids=ids, use_cache=True, logits_to_keep=1
            ).past_key_values
            self.keep([0] * rows)

    def step(self, tokens: list[int]) -> torch.Tensor:
        ids = torch.tensor(tokens, device=self._model.device)[:, None]
        output = self._model(input_ids=ids, past_key_values=self._cache, use_cache=True)
        self._cache = output.past_key_values
        return output.logits[:, -1]

    def keep(self, order: list[int]) -> None:
        self._cache.reorder_cache(torch.tensor(order, device=self._model.device))
