"""The run's use of the sampler: keeps its weights current, grows trees, and runs episodes."""

import asyncio
import contextlib
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, TypeVar

from ...common.console import progress
from ...common.hashing import stable_hash
from ...evaluation.loop import Refiner
from ...evaluation.records import Episode
from ...rollout.growth import TreeBuilder
from ...rollout.tree import Tree
from ...tasks.task import Task
from ..engine.ranks import Ranks
from ..engine.weights import PolicyWeights
from .background import Background
from .stopping import StopRequest

_T = TypeVar("_T")


class Rollouts:
    """Shares sampling out among the ranks.

    Weights change under a rollout only if it runs ahead, and the sampler `loads_while_sampling`.
    """

    def __init__(
        self,
        builder: TreeBuilder,
        weights: Callable[[], PolicyWeights],
        time_limit: Callable[[Task], float],
        ranks: Ranks,
        stop: StopRequest,
        *,
        seed: int,
        shows_progress: bool,
        runs_ahead: bool = False,
    ) -> None:
        """Unless it `runs_ahead`, all work is done in the caller's thread."""
        self.sampler = builder.attempter.model.sampler
        self._builder, self._weights, self._time_limit = builder, weights, time_limit
        self._ranks, self._stop, self._seed = ranks, stop, seed
        self._shows_progress = shows_progress and ranks.is_main
        self._loop = asyncio.new_event_loop()  # one for the run: async rewards may keep clients
        self._background = Background(self._loop) if runs_ahead else None
        self._started: dict[int, Future[list[Tree]]] = {}  # by the step that they come after
        self._advance: Callable[[], None] = lambda: None  # the latest progress bar's

    def is_started(self, step: int) -> bool:
        """Whether the first trees for the step after `step` are under way, or done."""
        return step in self._started

    def sync(self, step: int) -> None:
        """Give the sampler the weights as they are after `step` steps."""
        if self.sampler.version != step:
            self._ranks.each(self._make_way)
            self._weights().send_to(self.sampler, step)
            self.sampler.version = step  # only now does every rank know that they have arrived

    def start_growing(self, tasks: Sequence[Task], step: int) -> None:
        """Begin that step's first `grow` in the background, unless it has begun."""
        if self._background and step not in self._started:
            self._started[step] = self._background.start(self._grow_share(tasks, step, 0))

    def grow(self, tasks: Sequence[Task], step: int, first_slot: int = 0) -> list[Tree]:
        """All ranks' trees for the step after `step`. A tree's seed follows from its slot."""

        def own_share() -> list[Tree]:
            if started := self._started.pop(step, None):
                return self._result(started)
            return self._run(self._grow_share(tasks, step, first_slot))

        label, count = f"rollouts for step {step + 1}", self._ranks.count
        with progress(label, None, show=self._shows_progress) as self._advance:
            shares = self._ranks.each(own_share)
        trees = [shares[index % count][index // count] for index in range(len(tasks))]
        for tree, task in zip(trees, tasks, strict=True):
            tree.step, tree.task = step + 1, task
        return trees

    def episodes(self, step: int, refiner: Refiner, tasks: Sequence[Task]) -> list[Episode]:
        """All ranks' episodes, with the weights of that step."""
        self.sync(step)
        repeats = range(refiner.settings.repeats)
        jobs = self._ranks.share([(task, repeat) for task in tasks for repeat in repeats])
        label = f"evaluation at step {step}"
        with progress(label, len(jobs), show=self._shows_progress) as advance:
            shares = self._ranks.each(lambda: self._run(refiner.run(jobs, lambda _: advance())))
        return [episode for share in shares for episode in share]

    def held(self) -> contextlib.AbstractContextManager[None]:
        """Within this, no rollout calls a piece, a reward function or the tokenizer."""
        return self._background.held() if self._background else contextlib.nullcontext()

    def close(self) -> None:
        """End any rollouts that run ahead."""
        if self._background:
            self._background.close()
        self._loop.close()

    def _make_way(self) -> None:
        """Wait for the rollouts that run, unless the sampler can take weights meanwhile."""
        if not self.sampler.loads_while_sampling:
            for started in self._started.values():
                self._result(started)

    def _run(self, work: Coroutine[Any, Any, _T]) -> _T:
        if self._background is None:
            return self._stop.run(work, self._loop)
        return self._result(self._background.start(work))

    def _result(self, started: Future[_T]) -> _T:
        assert self._background
        return self._background.result(started, self._stop.check)

    async def _grow_share(self, tasks: Sequence[Task], step: int, first_slot: int) -> list[Tree]:
        async def grow_one(slot: int, task: Task) -> Tree:
            seed, timeout = (
                stable_hash(self._seed, step, slot, task.task_id),
                self._time_limit(task),
            )
            tree = await self._builder.grow(task, seed, timeout, lambda: self._advance())
            tree.task = None  # every rank has the task, which may be large
            return tree

        slots = self._ranks.share(list(enumerate(tasks, first_slot)))
        return await asyncio.gather(*(grow_one(slot, task) for slot, task in slots))
