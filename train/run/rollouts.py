"""The run's use of the sampler: keeps its weights current, grows trees, and runs episodes."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait

from ...common.console import progress
from ...common.hashing import stable_hash
from ...evaluation.loop import Refiner
from ...evaluation.records import Episode
from ...rollout.growth import TreeBuilder
from ...rollout.samplers.base import Weights
from ...rollout.tree import Tree
from ...tasks.task import Task
from ..engine.ranks import Ranks
from .stopping import StopRequest


class Rollouts:
    """Shares sampling out among the ranks. Weights never change under a rollout."""

    def __init__(
        self,
        builder: TreeBuilder,
        weights: Callable[[], Weights],
        time_limit: Callable[[Task], float],
        ranks: Ranks,
        stop: StopRequest,
        *,
        seed: int,
        shows_progress: bool,
    ) -> None:
        self.sampler = builder.sampler
        self._builder, self._weights, self._time_limit = builder, weights, time_limit
        self._ranks, self._stop, self._seed = ranks, stop, seed
        self._shows_progress = shows_progress and ranks.is_main
        self._loop = asyncio.new_event_loop()  # one for the run: async rewards may keep clients
        self._background = ThreadPoolExecutor(1)
        self._ahead: Future[list[Tree]] | None = None

    @property
    def is_ahead(self) -> bool:
        """Whether the next call of `grow` has been started already."""
        return self._ahead is not None

    def sync(self, step: int) -> None:
        """Give the sampler the weights as they are after `step` steps."""
        if self._ahead:
            wait([self._ahead])
        if self.sampler.version != step:
            self._ranks.gather(None)
            self._ranks.each(lambda: self.sampler.load(self._weights(), step))

    def grow(self, tasks: Sequence[Task], step: int, first_slot: int = 0) -> list[Tree]:
        """All ranks' trees for the step after `step`. A tree's seed follows from its slot."""
        ahead, self._ahead = self._ahead, None
        work = ahead.result if ahead else lambda: self._grow_share(tasks, step, first_slot)
        shares, count = self._ranks.each(work), self._ranks.count
        trees = [shares[index % count][index // count] for index in range(len(tasks))]
        for tree, task in zip(trees, tasks, strict=True):
            tree.step, tree.task = step + 1, task
        return trees

    def start_growing(self, tasks: Sequence[Task], step: int) -> None:
        """Begin the next `grow` in the background, with the weights that the sampler holds."""
        self._ahead = self._background.submit(self._grow_share, tasks, step, 0)

    def episodes(self, step: int, refiner: Refiner, tasks: Sequence[Task]) -> list[Episode]:
        """All ranks' episodes, with the weights of that step."""
        self.sync(step)
        repeats = range(refiner.protocol.repeats)
        jobs = self._ranks.share([(task, repeat) for task in tasks for repeat in repeats])
        label = f"evaluation at step {step}"
        with progress(label, len(jobs), show=self._shows_progress) as advance:
            work = refiner.run(jobs, lambda _: advance())
            shares = self._ranks.each(lambda: self._stop.run(work, self._loop))
        return [episode for share in shares for episode in share]

    def close(self) -> None:
        """End any rollout that runs ahead."""
        self._stop.number = self._stop.number or -1
        self._background.shutdown()
        self._loop.close()

    def _grow_share(self, tasks: Sequence[Task], step: int, first_slot: int) -> list[Tree]:
        slots = self._ranks.share(list(enumerate(tasks, first_slot)))

        async def grow_one(slot: int, task: Task, advance: Callable[[], None]) -> Tree:
            seed = stable_hash(self._seed, step, slot, task.task_id)
            tree = await self._builder.grow(task, seed, self._time_limit(task), advance)
            tree.task = None  # every rank has the task, which may be large
            return tree

        async def grow_all(advance: Callable[[], None]) -> list[Tree]:
            return await asyncio.gather(*(grow_one(slot, task, advance) for slot, task in slots))

        with progress(f"rollouts for step {step + 1}", None, show=self._shows_progress) as advance:
            return self._stop.run(grow_all(advance), self._loop)
