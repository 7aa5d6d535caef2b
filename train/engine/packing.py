"""Packs sequences into rows in which every common prefix appears once.

A position is an input token together with its label, the token after it. Two sequences share positions while both
agree, so every position has one label, and identical sequences share all of theirs. In sorted order, each sequence
adds one segment: what it does not share with the one before.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...rollout.tree import Node

_Indices = np.ndarray  # int64, one axis


@dataclass(frozen=True)
class Row:
    nodes: list[Node]
    input_ids: _Indices  # [positions]
    labels: _Indices  # [positions]
    position_ids: _Indices  # [positions]
    segments: list[
        tuple[int, _Indices]
    ]  # each one's length, and the positions it attends to, ending with its own
    trained: _Indices  # the positions whose label some node sampled
    tokens: _Indices  # for each node's completion tokens in turn: an index into `trained`

    def __len__(self) -> int:
        return len(self.input_ids)


def pack(nodes: Sequence[Node], budget: int, *, share: bool = True) -> list[Row]:
    """Rows of at most `budget` positions, with the fewest positions in all. A longer sequence gets a row of its own.

    Without `share`, a row holds one sequence, and needs no special attention.
    """
    nodes = sorted(nodes, key=lambda node: node.prompt_ids + node.completion_ids)
    sequences = [np.array(node.prompt_ids + node.completion_ids, dtype=np.int64) for node in nodes]
    shared = [0, *(_shared_positions(*pair) for pair in itertools.pairwise(sequences))]
    cuts = _cuts([len(sequence) - 1 for sequence in sequences], shared, budget if share else 0)
    return [
        _row(nodes[start:end], sequences[start:end], [0, *shared[start + 1 : end]])
        for start, end in itertools.pairwise(cuts)
    ]


def shard_rows(
    nodes: Sequence[Node], budget: int, ranks: int, *, share: bool = True
) -> list[list[Row]]:
    """Each rank's rows. All get equally many, padded with empty rows, and about equally many tokens."""
    rows = pack(nodes, budget, share=share)
    if (
        share and len(rows) % ranks
    ):  # smaller rows cost some sharing, but leave no rank idle in the last round
        slots = ranks * math.ceil(len(rows) / ranks)
        low, high = 0, budget
        while high - low > budget // 32:
            middle = (low + high + 1) // 2
            smaller = pack(nodes, middle)
            low, high, rows = (
                (low, middle - 1, smaller) if len(smaller) <= slots else (middle, high, rows)
            )
    rows = sorted(rows, key=len, reverse=True)
    rows += [empty_row()] * (-len(rows) % ranks if rows else ranks)
    hands: list[list[Row]] = [[] for _ in range(ranks)]
    for start in range(0, len(rows), ranks):
        for hand, row in zip(
            sorted(hands, key=lambda hand: sum(map(len, hand))),
            rows[start : start + ranks],
            strict=True,
        ):
            hand.append(row)
    return hands


def empty_row() -> Row:
    """Goes through the whole model like any other row, and carries no loss."""
    zero = np.zeros(1, dtype=np.int64)
    return Row([], zero, zero, zero, [(1, zero)], zero, zero[:0])


def _shared_positions(first: _Indices, second: _Indices) -> int:
    length = min(len(first), len(second))
    differing = np.flatnonzero(first[:length] != second[:length])
    return max(0, int(differing[0] if len(differing) else length) - 1)


def _cuts(lengths: list[int], shared: list[int], budget: int) -> list[int]:
    """Where rows start. A cut costs the prefix that must be repeated after it, and then as few rows as can be."""
    best = [
        (0, 0, 0)
    ]  # for the first n sequences: repeated positions, rows, and where the last row starts
    for end in range(1, len(lengths) + 1):
        options, rest = [], 0
        for start in range(end - 1, -1, -1):
            if rest and lengths[start] + rest > budget:
                break
            if (
                start < end - 1
                and not budget
                and not lengths[start] == lengths[start + 1] == shared[start + 1]
            ):
                break
            options.append((best[start][0] + shared[start], best[start][1] + 1, start))
            rest += lengths[start] - shared[start]
        best.append(min(options))
    cuts = [len(lengths)]
    while cuts[-1]:
        cuts.append(best[cuts[-1]][2])
    return cuts[::-1]


def _row(nodes: Sequence[Node], sequences: Sequence[_Indices], shared: Sequence[int]) -> Row:
    inputs, labels, positions, segments, sampled = [], [], [], [], []
    path, size = np.zeros(0, dtype=np.int64), 0  # the row's positions for the latest sequence
    for node, sequence, common in zip(nodes, sequences, shared, strict=True):
        added = len(sequence) - 1 - common
        path = np.concatenate([path[:common], np.arange(size, size + added)])
        sampled.append(path[len(node.prompt_ids) - 1 :])
        if added:
            inputs.append(sequence[common:-1])
            labels.append(sequence[common + 1 :])
            positions.append(np.arange(common, common + added))
            segments.append((added, path))
            size += added
    trained, tokens = np.unique(np.concatenate(sampled), return_inverse=True)
    return Row(
        list(nodes),
        np.concatenate(inputs),
        np.concatenate(labels),
        np.concatenate(positions),
        segments,
        trained,
        tokens,
    )
