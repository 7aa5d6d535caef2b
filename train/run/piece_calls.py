"""Calls the pieces that all ranks run alike, and refuses answers that make no sense.

Each call has the global random generators seeded, so that a piece which uses them still gives
every rank, and a resumed run, the same answer.
"""

import contextlib
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
import torch

from ...common.errors import InputError
from ...common.hashing import stable_hash
from ...common.pieces import PieceError, PieceSpec, blaming
from ...common.user_code import code_digest
from ...rollout.tree import Tree
from ...tasks.task import Task
from ..algorithms.algorithm import Algorithm
from ..algorithms.example import Example
from ..algorithms.loss import Loss
from ..algorithms.losses import LOSSES
from ..algorithms.task_sampler import Draw, TaskSampler
from ..engine.ranks import Ranks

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


def proposals(sampler: TaskSampler, draw: Draw, ranks: Ranks) -> list[Task]:
    """The tasks that the sampler proposes."""

    def ask() -> list[Task]:
        with (
            blaming("task_sampler", sampler),
            seeded(stable_hash(draw.seed, draw.step, draw.round)),
        ):
            tasks = list(sampler.propose(draw))
        offered = set(map(id, draw.tasks))
        if strangers := [task for task in tasks if id(task) not in offered]:
            shown = getattr(strangers[0], "task_id", strangers[0])
            problem = f"proposed {shown!r:.60}, which is not one of the objects in `draw.tasks`"
        elif len(tasks) > draw.count:
            problem = f"proposed {len(tasks)} tasks, where the step needs {draw.count}"
        elif not tasks and not draw.round:
            problem = f"proposed no task for step {draw.step}"
        else:
            return tasks
        raise PieceError.of("task_sampler", sampler, problem)

    return _agreed("task_sampler", sampler, ranks, ask, lambda tasks: [t.task_id for t in tasks])


def mark_accepted(sampler: TaskSampler, trees: Sequence[Tree], seed: int, ranks: Ranks) -> None:
    """Ask the sampler which of the trees join the step."""

    def ask() -> list[bool]:
        accept = getattr(sampler, "accept", lambda _: True)
        with blaming("task_sampler", sampler), seeded(seed):
            answers = [accept(tree) for tree in trees]
        if wrong := [answer for answer in answers if not isinstance(answer, bool | np.bool_)]:
            problem = f"returned {wrong[0]!r:.60} from `accept`, not true or false"
            raise PieceError.of("task_sampler", sampler, problem)
        return list(map(bool, answers))

    for tree, accepted in zip(trees, _agreed("task_sampler", sampler, ranks, ask), strict=True):
        tree.accepted = accepted


class ExampleMaker:
    """Runs the algorithms, and gives each example its `Loss` object."""

    def __init__(
        self, algorithms: Sequence[Algorithm], loss: Loss, vocabulary_size: int, ranks: Ranks
    ) -> None:
        self._algorithms, self._loss = algorithms, loss
        self._vocabulary_size, self._ranks = vocabulary_size, ranks

    def examples(self, trees: Sequence[Tree], seed: int) -> list[Example]:
        """All the algorithms' examples, in order. A later one sees what an earlier set on nodes."""
        examples = []
        for algorithm in self._algorithms:
            examples += _agreed(
                "algorithm",
                algorithm,
                self._ranks,
                lambda algorithm=algorithm: self._of(algorithm, trees, seed),
                lambda made: stable_hash([replace(example, loss=None) for example in made]),
            )
        return self._with_losses(examples)

    def _of(self, algorithm: Algorithm, trees: Sequence[Tree], seed: int) -> list[Example]:
        with blaming("algorithm", algorithm), seeded(seed):
            returned = algorithm.examples(trees)
            made = list(returned) if isinstance(returned, Iterable) else [returned]
        try:
            if strangers := [item for item in made if not isinstance(item, Example)]:
                raise ValueError(f"{strangers[0]!r:.60} in place of an Example")
            examples = [example.normalized(self._vocabulary_size) for example in made]
            _normalize_nodes(trees)
        except (ValueError, TypeError) as error:
            raise PieceError.of("algorithm", algorithm, f"gave {error}") from None
        return examples

    def _with_losses(self, examples: list[Example]) -> list[Example]:
        """Losses of one class with the same arguments become one, and so share a denominator."""
        by_content: dict[str, Loss] = {}
        by_id = {id(None): self._loss, id(self._loss): self._loss}
        for example in examples:
            if id(example.loss) not in by_id:
                try:
                    loss = LOSSES.build(PieceSpec.parse(example.loss, "loss"))
                except InputError as error:
                    raise PieceError(
                        f"an algorithm gave an example a wrong loss: {error}"
                    ) from None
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


def _agreed(
    option: str,
    piece: object,
    ranks: Ranks,
    ask: Callable[[], _T],
    summary: Callable[[_T], Any] = lambda answer: answer,
) -> _T:
    """The piece's answer. Ranks that went on with different ones would hang, or train wrongly."""
    answer = ranks.own(ask)
    if ranks.count > 1:
        first, *others = ranks.gather(summary(answer))
        if any(other != first for other in others):
            problem = "gave the ranks different answers; a set's order or the time may decide them"
            raise PieceError.of(option, piece, problem)
    return answer
