"""Calls the pieces that all ranks run alike, and refuses answers that make no sense.

Each call has the global random generators seeded, so that a piece which uses them still gives
every rank, and a resumed run, the same answer.
"""

import contextlib
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import numpy as np
import torch

from ...common.errors import InputError
from ...common.hashing import stable_hash
from ...common.pieces import PieceError, PieceSpec, blaming
from ...common.user_code import code_digest
from ...rollout.tree import Tree
from ..algorithms.algorithm import Algorithm
from ..algorithms.example import Example
from ..algorithms.loss import Loss
from ..algorithms.losses import LOSSES
from ..config.pieces import Pieces
from ..engine.ranks import ranks

_T = TypeVar("_T")


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed Python's, numpy's and torch's generators, and put them back afterwards."""
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed % 2**32)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def make_examples(
    pieces: Pieces, trees: Sequence[Tree], seed: int, vocabulary: int
) -> list[Example]:
    """All the algorithms' examples, in order, each with its `Loss` object.

    A later algorithm sees what an earlier one has set on the nodes.
    """
    examples = []
    for algorithm in pieces.algorithms:
        ask = partial(_examples_of, algorithm, trees, seed, vocabulary)
        examples += agreed("algorithm", algorithm, ask, summary=_digest_of)
    return _with_losses(examples, pieces.loss)


def _examples_of(
    algorithm: Algorithm, trees: Sequence[Tree], seed: int, vocabulary: int
) -> list[Example]:
    with blaming("algorithm", algorithm), seeded(seed):
        returned = algorithm.examples(trees)
        made = list(returned) if isinstance(returned, Iterable) else [returned]
    try:
        if strangers := [item for item in made if not isinstance(item, Example)]:
            raise ValueError(f"{strangers[0]!r:.60} in place of an Example")
        examples = _with_results_masked([one.normalized(vocabulary) for one in made], trees)
        _normalize_nodes(trees)
    except (ValueError, TypeError) as error:
        raise PieceError.of("algorithm", algorithm, f"gave {error}") from None
    return examples


def _with_results_masked(examples: list[Example], trees: Sequence[Tree]) -> list[Example]:
    """An example that was built by hand from a node's tokens, without a mask, gets the node's."""
    nodes = (node for tree in trees for node in tree.nodes if node.mask)
    masks = {tuple(node.completion_ids): node.mask for node in nodes}
    if not masks:
        return examples
    return [
        replace(one, mask=masks.get(tuple(one.completion_ids))) if one.mask is None else one
        for one in examples
    ]


def _digest_of(examples: Sequence[Example]) -> int:
    return stable_hash([replace(example, loss=None) for example in examples])


def _with_losses(examples: list[Example], run_loss: Loss) -> list[Example]:
    """Losses of one class with the same arguments become one, and so share a denominator."""
    by_content: dict[str, Loss] = {}
    by_id = {id(None): run_loss, id(run_loss): run_loss}
    for example in examples:
        if id(example.loss) not in by_id:
            try:
                loss = LOSSES.build(PieceSpec.parse(example.loss, "loss"))
            except InputError as error:
                raise PieceError(f"an algorithm gave an example a wrong loss: {error}") from None
            content = code_digest(loss, modules=False)
            by_id[id(example.loss)] = by_content.setdefault(content, loss)
    return [replace(example, loss=by_id[id(example.loss)]) for example in examples]


def _normalize_nodes(trees: Sequence[Tree]) -> None:
    """An algorithm may have used numpy's or torch's numbers, which could not be stored."""
    for tree in trees:
        for node in tree.nodes:
            node.pruned = bool(node.pruned)
            for name in ("reward", "credit", "advantage"):
                value = float(getattr(node, name))
                if not math.isfinite(value):
                    raise ValueError(f"node {node.id} of {tree.task_id} the {name} {value}")
                setattr(node, name, value)


def agreed(
    option: str, piece: object, ask: Callable[[], _T], summary: Callable[[_T], Any] = repr
) -> _T:
    """The piece's answer. Ranks that went on with different ones would hang, or train wrongly."""
    answer = ranks.own(ask)
    if ranks.count > 1:
        first, *others = ranks.gather(summary(answer))
        if any(other != first for other in others):
            problem = "gave the ranks different answers; a set's order or the time may decide them"
            raise PieceError.of(option, piece, problem)
    return answer
