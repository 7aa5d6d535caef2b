"""Holds each prompt's keys and values once, for all the rows that continue it.

One product reads a whole shelf of prompts, each padded to the longest. A CPU pays for that padding,
so it has a shelf for each range of lengths. A GPU pays for each product, so it has one shelf.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from .key_store import Store, kept_order

_SHORT = 128  # tokens; prompts up to this length share the first shelf
_SPREAD = 1.4  # on any other, the longest is at most this many times the shortest
_MOST_RETIRED = 512  # prompts, since each new one is compared with them all


@dataclass(eq=False)
class Prompt:
    """Stored tokens. It is known by its identity, which is quicker to look up than they are."""

    ids: list[int]

    def __len__(self) -> int:
        return len(self.ids)


@dataclass
class Shelf:
    """Prompts of like length, and a slot for each."""

    store: Store
    prompts: list[Prompt] = field(default_factory=list)

    @property
    def longest(self) -> int:
        """The tokens of its longest prompt."""
        return max(map(len, self.prompts))

    def states(self, slot: int) -> Tensor:
        """A view of one prompt's keys and values."""
        return self.store.data[:, :, slot, :, : len(self.prompts[slot])]


class Audience:
    """The rows that continue a shelf's prompts, during one step."""

    def __init__(self, shelf: Shelf, prompt_of: Sequence[Prompt]) -> None:
        """`prompt_of` has an item for each row of the batch."""
        slot_of = {prompt: slot for slot, prompt in enumerate(shelf.prompts)}
        # A row's seat is its place among the rows of its prompt.
        counts, members = [0] * len(slot_of), []
        for row, prompt in enumerate(prompt_of):
            if (slot := slot_of.get(prompt)) is not None:
                members.append((row, slot, counts[slot], len(prompt)))
                counts[slot] += 1
        self.span = shelf.store.span(shelf.longest)
        self._states = shelf.store.data[:, :, : len(counts), :, : self.span]
        self._seats = max(counts)
        device = self._states.device
        rows, self._slot, self._seat, lengths = torch.tensor(members, device=device).T
        self.rows = slice(None) if len(members) == len(prompt_of) else rows
        self.padding = torch.arange(self.span, device=device) >= lengths[:, None]  # [rows, span]

    def scores(self, layer: int, queries: Tensor) -> Tensor:
        """[rows, heads, group, size] against the keys of each row's prompt."""
        return self._by_prompt(queries, self._states[layer, 0].mT)

    def mix(self, layer: int, weights: Tensor) -> Tensor:
        """The values of each row's prompt, summed with [rows, heads, group, span]."""
        return self._by_prompt(weights, self._states[layer, 1])

    def _by_prompt(self, per_row: Tensor, matrix: Tensor) -> Tensor:
        """[rows, heads, group, n] times [prompts, heads, n, m], in one product a prompt."""
        _, heads, group, width = per_row.shape
        seated = per_row.new_zeros(len(matrix), heads, self._seats, group, width)
        seated[self._slot, :, self._seat] = per_row
        product = (seated.flatten(2, 3) @ matrix).unflatten(2, (-1, group))
        return product[self._slot, :, self._seat]


class PromptCache:
    """The prompts of a batch. States are given and taken as [layers, 2, heads, tokens, size]."""

    def __init__(self, token_budget: int, retired_budget: int = 0) -> None:
        """Room to spare is only kept within `token_budget`.

        Prompts that no row continues are retired: the latest stay, up to `retired_budget` tokens,
        since a retry often begins as one of them does.
        """
        self._budget, self._retired_budget = token_budget, retired_budget
        self._shelves: dict[int, Shelf] = {}
        self._retired: dict[tuple[int, ...], Tensor] = {}  # the oldest first

    def find(self, ids: list[int]) -> Prompt | None:
        """The stored prompt with these tokens."""
        stored = (prompt for shelf in self._shelves.values() for prompt in shelf.prompts)
        return next((prompt for prompt in stored if prompt.ids == ids), None)

    def states_of(self, prompt: Prompt) -> Tensor:
        """A view of a stored prompt's keys and values."""
        shelf = next(shelf for shelf in self._shelves.values() if prompt in shelf.prompts)
        return shelf.states(shelf.prompts.index(prompt))

    def beginning_of(self, ids: list[int]) -> Tensor | None:
        """The states of the longest beginning that they share with a stored prompt, if any."""
        known, place = 0, None
        for shelf in self._shelves.values():
            for slot, prompt in enumerate(shelf.prompts):
                if (length := common_length(ids, prompt.ids)) > known:
                    known, place = length, (shelf, slot)
        longest = place[0].states(place[1]) if place else None
        for retired, states in self._retired.items():
            if (length := common_length(ids, retired)) > known:
                known, longest = length, states
        return None if longest is None else longest[:, :, :, :known]

    def put(self, prompt: Prompt, states: Tensor) -> None:
        """Store a new prompt."""
        number = _shelf_number(len(prompt)) if states.is_cpu else 0
        if number not in self._shelves:
            self._shelves[number] = Shelf(Store(self._budget))
        shelf = self._shelves[number]
        slot = len(shelf.prompts)
        shelf.prompts.append(prompt)
        shelf.store.reserve(states, slot + 1, shelf.longest + 1)
        shelf.states(slot).copy_(states[:, :, :, : len(prompt)])
        self._retired.pop(tuple(prompt.ids), None)
        if self.room > self._budget:
            self._trim()

    def _trim(self) -> None:
        for shelf in self._shelves.values():
            shelf.store.trim(len(shelf.prompts), shelf.longest + 1)

    def keep(self, prompts: set[Prompt]) -> None:
        """Retire all but these."""
        for shelf in self._shelves.values():
            dropped = {slot for slot, prompt in enumerate(shelf.prompts) if prompt not in prompts}
            for slot in dropped:
                self._retire(shelf.prompts[slot], shelf.states(slot))
            order = kept_order(len(shelf.prompts), dropped)
            shelf.store.reorder(order, [len(prompt) for prompt in shelf.prompts])
            shelf.prompts = [shelf.prompts[slot] for slot in order]
        self._shelves = {number: shelf for number, shelf in self._shelves.items() if shelf.prompts}

    def _retire(self, prompt: Prompt, states: Tensor) -> None:
        if not 0 < len(prompt) <= self._retired_budget:
            return
        retired = self._retired
        excess = sum(map(len, retired)) + len(prompt) - self._retired_budget
        while len(retired) >= _MOST_RETIRED or excess > 0:
            oldest = next(iter(retired))
            excess -= len(oldest)
            del retired[oldest]
        retired[tuple(prompt.ids)] = states.clone()

    def audiences(self, prompt_of: Sequence[Prompt]) -> list[Audience]:
        """The rows that continue these prompts, by shelf."""
        return [Audience(shelf, prompt_of) for shelf in self._shelves.values()]

    @property
    def room(self) -> int:
        """The tokens that its shelves could hold."""
        return sum(shelf.store.room for shelf in self._shelves.values())


def _shelf_number(tokens: int) -> int:
    return math.ceil(math.log(max(tokens / _SHORT, 1), _SPREAD))


def common_length(first: Sequence[int], second: Sequence[int]) -> int:
    """How many tokens the two begin with alike."""
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))
