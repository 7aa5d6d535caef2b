"""Key-value caches for the transformers sampler.

Both read a prompt once, however many rows continue it.
"""

import sys
from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from .attention import with_attention

_GROWTH = 64  # tokens
_SNUG = 16  # tokens by which a snug store grows and shrinks


def kept_order(count: int, finished: set[int]) -> list[int]:
    """The rows that remain. The last ones move into the gaps, so that the rest stay in place."""
    size = count - len(finished)
    movers = (row for row in range(size, count) if row not in finished)
    return [next(movers) if row in finished else row for row in range(size)]


def _common_length(first: list[int], second: list[int]) -> int:
    """How many tokens the two begin with alike."""
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def _wants_snug(states: torch.Tensor) -> bool:
    """A CPU's bf16 product first copies an operand that has gaps, which takes most of its time."""
    return states.is_cpu and states.dtype == torch.bfloat16


class _Store:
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
        """How much to read of each slot, whose longest has `tokens`. A snug store is read whole."""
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


class SharedDecoder:
    """Rows of many prompts in one batch.

    Each prompt's keys are stored once, and read once a step for all its rows. A new prompt takes
    the beginning that it shares with a stored one. Rows that have written the same so far are
    twins, and go through the model as one.
    """

    def __init__(self, model: Any, token_budget: int = sys.maxsize) -> None:
        """The caller keeps the rows within `token_budget`, and this keeps spare room within it."""
        self._model = model
        self._prompts = _Store(token_budget)  # a slot for each prompt
        self._own = _Store(token_budget)  # a slot for each row, for the tokens that it was fed
        self._prompt_ids: list[list[int]] = []  # what each slot among the prompts holds
        self._prompt_of: list[int] = []  # each row's slot among the prompts
        self._lengths: list[int] = []  # of each row, without its prompt
        self._histories: list[int] = []  # a number for each row, which only its twins share

    def add(self, prompt_ids: list[int], rows: int) -> None:
        """Read all of the prompt but its last token, which is the rows' first input."""
        ids = prompt_ids[:-1]
        if ids not in self._prompt_ids:
            self._read(ids)
        self._prompt_of += [self._prompt_ids.index(ids)] * rows
        self._lengths += [0] * rows
        self._histories += [max(self._histories, default=0) + 1] * rows

    def _read(self, ids: list[int]) -> None:
        """Put the keys and values of these tokens into a new slot."""
        shared = [_common_length(ids[:-1], stored) for stored in self._prompt_ids]
        known = max(shared, default=0)
        source = shared.index(known) if known else 0
        # A prompt of one token leaves nothing to read, but the pass still tells the cache's shape.
        new = torch.tensor([ids[known:] or [0]], device=self._model.device)
        mask = causal_lower_right(new.shape[1], known + new.shape[1]) if known else None
        states = []

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
        ) -> torch.Tensor:
            state = torch.cat([key.to(value.dtype), value])  # [2, heads, tokens, size]
            if known:
                state = torch.cat([self._prompts.data[layer, :, source, :, :known], state], dim=2)
            states.append(state)
            keys, values = state.repeat_interleave(query.shape[1] // key.shape[1], dim=1).split(1)
            mixed = scaled_dot_product_attention(
                query.to(value.dtype), keys, values, mask, is_causal=not known, scale=scale
            )
            return mixed.transpose(1, 2)

        positions = known + torch.arange(new.shape[1], device=new.device)[None]
        self._model(
            input_ids=new, position_ids=positions, logits_to_keep=1, **with_attention(attend)
        )
        self._like = stacked = torch.stack(states)  # [layers, 2, heads, tokens, size]
        slot, length = len(self._prompt_ids), len(ids)
        self._prompts.reserve(stacked, slot + 1, max([length, *self._prompt_lengths]) + 1)
        self._prompts.data[:, :, slot, :, :length] = stacked[:, :, :, :length]
        self._prompt_ids.append(ids)

    @property
    def _prompt_lengths(self) -> list[int]:
        return [len(ids) for ids in self._prompt_ids]

    def _find_twins(self, tokens: list[int]) -> list[int]:
        """Number the histories anew with these tokens. Returns the first row that has each."""
        numbers: dict[tuple[int, int], int] = {}
        self._histories = [
            numbers.setdefault(pair, len(numbers))
            for pair in zip(self._histories, tokens, strict=True)
        ]
        return [self._histories.index(number) for number in range(len(numbers))]

    def step(self, tokens: list[int]) -> torch.Tensor:
        """Feed one token a row. Returns logits as [rows, vocabulary]."""
        device = self._model.device
        rows, prompts = len(tokens), len(self._prompt_lengths)
        self._own.reserve(self._like, rows, max(self._lengths) + 1)
        own_span = self._own.span(max(self._lengths) + 1)
        prompt_span = self._prompts.span(max(self._prompt_lengths))
        # A row's seat is its place among the rows of its prompt.
        counts, seats = [0] * prompts, []
        for prompt in self._prompt_of:
            seats.append(counts[prompt])
            counts[prompt] += 1
        leaders = torch.tensor(self._find_twins(tokens), device=device)
        row, seat, prompt_of, lengths, ids, history = torch.tensor(
            [range(rows), seats, self._prompt_of, self._lengths, tokens, self._histories],
            device=device,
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
            query, key, value = query[history], key[history], value[history]  # for all twins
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
            return (from_prompt + from_own).reshape(rows, 1, -1, size)[leaders]

        output = self._model(
            input_ids=ids[leaders, None],
            position_ids=(prompt_lengths + lengths)[leaders, None],
            **with_attention(attend),
        )
        self._lengths = [length + 1 for length in self._lengths]
        return output.logits[history, -1]

    def keep(self, order: list[int]) -> None:
        """Keep these rows, as `kept_order` gives them, and drop the prompts that none continues."""
        self._own.reorder(order, self._lengths)
        self._lengths = [self._lengths[row] for row in order]
        self._histories = [self._histories[row] for row in order]
        prompt_of = [self._prompt_of[row] for row in order]
        count = len(self._prompt_lengths)
        prompts = kept_order(count, finished=set(range(count)) - set(prompt_of))
        self._prompts.reorder(prompts, self._prompt_lengths)
        self._prompt_ids = [self._prompt_ids[slot] for slot in prompts]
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
