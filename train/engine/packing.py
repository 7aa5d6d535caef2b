"""Packs sequences into rows in which every common prefix appears once.

A position is an input token together with its label, the token after it. Two sequences share
positions while both agree, so every position has one label, and identical sequences share all of
theirs. In sorted order, each sequence adds one segment: what it does not share with the one before.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ..algorithms.example import Example

_Indices = np.ndarray  # int64, one axis
# Attention gathers each segment's whole path. Many short answers to one long prompt would make
# that far larger than the row, so a row's paths may total this many times its budget.
KEYS_PER_POSITION = 8
_CHEAP_REPEATS = 1.05


@dataclass(frozen=True)
class Row:
    """The input of one forward pass."""

    examples: list[Example]
    input_ids: _Indices  # [positions]
    labels: _Indices  # [positions]
    position_ids: _Indices  # [positions]
    # Each segment's length, and the positions that it attends to, ending with its own.
    segments: list[tuple[int, _Indices]]
    trained: _Indices  # the positions whose label is in some completion
    tokens: _Indices  # for each example's completion tokens in turn: an index into `trained`

    def __len__(self) -> int:
        return len(self.input_ids)


def pack(examples: Sequence[Example], budget: int, *, share: bool = True) -> list[Row]:
    """Rows of at most `budget` positions, with the fewest positions in all.

    A longer sequence gets a row of its own. Without `share`, every row holds one sequence, and
    needs no special attention.
    """
    examples = sorted(examples, key=_sequence_of)
    sequences = [np.array(_sequence_of(example), dtype=np.int64) for example in examples]
    shared = [0, *(_shared_positions(*pair) for pair in itertools.pairwise(sequences))]
    lengths = [len(sequence) - 1 for sequence in sequences]
    starts = _row_starts(lengths, shared, budget if share else 0)
    return [
        _row(examples[start:end], sequences[start:end], [0, *shared[start + 1 : end]])
        for start, end in itertools.pairwise(starts)
    ]


def shard_rows(
    examples: Sequence[Example], budget: int, ranks: int, *, share: bool = True
) -> list[list[Row]]:
    """Each rank's rows: equally many, padded with empty ones, and of about equally many tokens."""
    rows = pack(examples, budget, share=share)
    if share and len(rows) % ranks:
        rows = _spread(examples, rows, budget, slots=ranks * math.ceil(len(rows) / ranks))
    rows = sorted(rows, key=len, reverse=True)
    rows += [empty_row()] * (-len(rows) % ranks if rows else ranks)
    shards: list[list[Row]] = [[] for _ in range(ranks)]
    for start in range(0, len(rows), ranks):
        lightest_first = sorted(shards, key=lambda shard: sum(map(len, shard)))
        for shard, row in zip(lightest_first, rows[start : start + ranks], strict=True):
            shard.append(row)
    return shards


def smaller_budget(examples: Sequence[Example], budget: int, smaller: int) -> int:
    """`smaller`, if rows of that size repeat few positions more. Else `budget`."""
    if smaller >= budget:
        return budget
    large, small = (sum(map(len, pack(examples, size))) for size in (budget, smaller))
    return smaller if small <= _CHEAP_REPEATS * large else budget


def empty_row() -> Row:
    """Goes through the whole model like any other row, and carries no loss."""
    zero = np.zeros(1, dtype=np.int64)
    return Row([], zero, zero, zero, segments=[(1, zero)], trained=zero, tokens=zero[:0])


def _spread(examples: Sequence[Example], rows: list[Row], budget: int, slots: int) -> list[Row]:
    """Bisect for the smallest rows that fit in `slots`. They share less, but leave no rank idle."""
    low, high = 0, budget
    while high - low > budget // 32:
        middle = (low + high + 1) // 2
        smaller = pack(examples, middle)
        if len(smaller) <= slots:
            rows, high = smaller, middle - 1
        else:
            low = middle
    return rows


def _sequence_of(example: Example) -> list[int]:
    return [*example.prompt_ids, *example.completion_ids]


def _shared_positions(first: _Indices, second: _Indices) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    common_tokens = int(differing[0]) if len(differing) else length
    return max(0, common_tokens - 1)  # the last common token has two different labels


def _row_starts(lengths: list[int], shared: list[int], budget: int) -> list[int]:
    """Where rows start, and then the end. With a budget of 0, only identical sequences share a row.

    A new row must repeat the prefix that its first sequence shares with the one before. This finds
    the fewest repeated positions, and then the fewest rows.
    """
    best = [(0, 0, 0)]  # for the first n sequences: repeated positions, rows, the last row's start
    for end in range(1, len(lengths) + 1):
        options, added_by_rest, keys_of_rest = [], 0, 0
        for start in range(end - 1, -1, -1):
            positions, keys = lengths[start] + added_by_rest, lengths[start] + keys_of_rest
            if added_by_rest and (positions > budget or keys > KEYS_PER_POSITION * budget):
                break
            if start < end - 1 and not budget:
                identical = lengths[start] == lengths[start + 1] == shared[start + 1]
                if not identical:
                    break
            repeated, rows, _ = best[start]
            options.append((repeated + shared[start], rows + 1, start))
            if added := lengths[start] - shared[start]:
                added_by_rest, keys_of_rest = added_by_rest + added, keys
        best.append(min(options))
    starts = [len(lengths)]
    while starts[-1]:
        starts.append(best[starts[-1]][2])
    return starts[::-1]


def _row(examples: Sequence[Example], sequences: Sequence[_Indices], shared: Sequence[int]) -> Row:
    inputs, labels, positions, segments, completions = [], [], [], [], []
    path, size = np.zeros(0, dtype=np.int64), 0  # the row's positions for the latest sequence
    for example, sequence, common in zip(examples, sequences, shared, strict=True):
        added = len(sequence) - 1 - common
        path = np.concatenate([path[:common], np.arange(size, size + added)])
        completions.append(path[len(example.prompt_ids) - 1 :])
        if added:
            inputs.append(sequence[common:-1])
            labels.append(sequence[common + 1 :])
            positions.append(np.arange(common, common + added))
            segments.append((added, path))
            size += added
    trained, tokens = np.unique(np.concatenate(completions), return_inverse=True)
    return Row(
        examples=list(examples),
        input_ids=np.concatenate(inputs),
        labels=np.concatenate(labels),
        position_ids=np.concatenate(positions),
        segments=segments,
        trained=trained,
        tokens=tokens,
    )
