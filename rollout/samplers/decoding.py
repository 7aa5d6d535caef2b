"""The transformers sampler's decoder for architectures that can share a prompt's keys."""

import sys
from typing import Any

import torch
from torch.nn.attention.bias import causal_lower_right
from torch.nn.functional import scaled_dot_product_attention

from ...models.attention import with_attention
from .key_store import Store
from .prompt_cache import Prompt, PromptCache


class SharedDecoder:
    """Rows of many prompts in one batch.

    Each prompt's keys are stored once, and read once a step for all its rows. A new prompt takes
    the beginning that it shares with a stored one. Rows that have written the same so far are
    twins, and go through the model as one.
    """

    def __init__(
        self, model: Any, token_budget: int = sys.maxsize, retired_budget: int = 0
    ) -> None:
        """The caller keeps the rows within `token_budget`, and this keeps spare room within it.

        Another `retired_budget` tokens hold prompts whose rows have finished.
        """
        self._model = model
        self._prompts = PromptCache(token_budget, retired_budget)
        self._own = Store(token_budget)  # a slot for each row, for the tokens that it was fed
        self._prompt_of: list[Prompt] = []  # of each row, without its last token
        self._lengths: list[int] = []  # of each row, without its prompt
        self._histories: list[int] = []  # a number for each row, which only its twins share

    def add(self, prompt_ids: list[int], rows: int, stored: torch.Tensor | None = None) -> None:
        """Read all of the prompt but its last token, which is the rows' first input.

        `stored` has the keys and values of its beginning, if the caller has kept them.
        """
        ids = prompt_ids[:-1]
        if (prompt := self._prompts.find(ids)) is None:
            stored = self._prompts.beginning_of(ids) if stored is None else stored
            prompt, self._like = Prompt(ids), self._read(ids, stored)
            self._prompts.put(prompt, self._like)
        self._prompt_of += [prompt] * rows
        self._lengths += [0] * rows
        self._histories += [max(self._histories, default=0) + 1] * rows

    def states_of(self, row: int) -> torch.Tensor:
        """A copy of the keys and values of all that a row has been fed, with its prompt."""
        own = self._own.data[:, :, row, :, : self._lengths[row]]
        return torch.cat([self._prompts.states_of(self._prompt_of[row]), own], dim=3)

    def _read(self, ids: list[int], stored: torch.Tensor | None) -> torch.Tensor:
        """The keys and values of these tokens, as [layers, 2, heads, tokens, size]."""
        known = 0 if stored is None else stored.shape[3]
        if stored is not None and known == len(ids):
            return stored.clone()
        # A prompt of one token leaves nothing to read, but the pass still tells the cache's shape.
        new = torch.tensor([ids[known:] or [0]], device=self._model.device)
        mask = causal_lower_right(new.shape[1], known + new.shape[1]) if known else None
        states = []

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
        ) -> torch.Tensor:
            state = torch.cat([key.to(value.dtype), value])  # [2, heads, tokens, size]
            if stored is not None:
                state = torch.cat([stored[layer], state], dim=2)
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
        return torch.stack(states)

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
        device, rows = self._model.device, len(tokens)
        self._own.reserve(self._like, rows, max(self._lengths) + 1)
        own_span = self._own.span(max(self._lengths) + 1)
        leaders = torch.tensor(self._find_twins(tokens), device=device)
        row, prompt_lengths, lengths, ids, history = torch.tensor(
            [range(rows), [*map(len, self._prompt_of)], self._lengths, tokens, self._histories],
            device=device,
        )
        past_own = torch.arange(own_span, device=device) > lengths[:, None]
        audiences = self._prompts.audiences(self._prompt_of)
        paddings = [torch.cat([one.padding, past_own[one.rows]], dim=1) for one in audiences]

        def attend(
            layer: int, query: torch.Tensor, key: torch.Tensor, value: torch.Tensor, scale: float
        ) -> torch.Tensor:
            query, key, value = query[history], key[history], value[history]  # for all twins
            own_keys, own_values = self._own.data[layer, :, :rows, :, :own_span]
            dtype, (_, heads, _, size) = own_keys.dtype, key.shape
            own_keys[row, :, lengths] = key[:, :, 0].to(dtype)
            own_values[row, :, lengths] = value[:, :, 0]
            # Query heads that share a key head form a group: [rows, heads, group, size].
            grouped = (query * scale).to(dtype).reshape(rows, heads, -1, size)
            own_scores = grouped @ own_keys.mT
            own_weights, from_prompt = torch.empty_like(own_scores), torch.empty_like(grouped)
            for one, padding in zip(audiences, paddings, strict=True):
                scores = torch.cat([one.scores(layer, grouped[one.rows]), own_scores[one.rows]], -1)
                scores.masked_fill_(padding[:, None, None], -torch.inf)
                weights = scores.softmax(-1, dtype=torch.float32).to(dtype)
                from_prompt[one.rows] = one.mix(layer, weights[..., : one.span])
                own_weights[one.rows] = weights[..., one.span :]
            return (from_prompt + own_weights @ own_values).reshape(rows, 1, -1, size)[leaders]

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
        self._prompt_of = [self._prompt_of[row] for row in order]
        self._prompts.keep(set(self._prompt_of))
