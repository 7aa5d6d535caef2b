"""The trainer's use of the sampler: keeps its weights current, grows each step's trees, and runs evaluations."""

import asyncio
import time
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
from ..config.options import MurphyConfig
from ..engine.ranks import Ranks
from .curriculum import Curriculum
from .stopping import StopRequest


class Rollouts:
    def __init__(
        self,
        args: MurphyConfig,
        grower: TreeBuilder,
        curriculum: Curriculum,
        weights: Callable[[], Weights],
        ranks: Ranks,
        stop: StopRequest,
    ) -> None:
        self._args, self._grower, self._curriculum = args, grower, curriculum
        self._weights, self._ranks, self._stop = weights, ranks, stop
        self._background = ThreadPoolExecutor(1)
        self._ahead: Future[list[Tree]] | None = None

    def sync(self, step: int) -> None:
        """Give the sampler the weights as they are after `step` steps. They never change under a rollout."""
        if self._grower.sampler.version != step:
            if self._ahead:
                wait([self._ahead])
            self._ranks.gather(None)
            self._ranks.each(lambda: self._grower.sampler.load(self._weights(), step))

    def trees(self, step: int, last_step: int) -> tuple[list[Tree], dict[str, float]]:
        """All ranks' trees for the step after `step`, in the order of their tasks."""
        started = time.perf_counter()
        ahead, self._ahead = self._ahead, None
        if not ahead:
            self.sync(step)
        synced = time.perf_counter()
        shares = self._ranks.each(ahead.result if ahead else lambda: self._grow(step))
        grown = time.perf_counter()
        if self._args.vllm_sample_ahead and step + 1 < last_step:
            self.sync(step)
            self._ahead = self._background.submit(self._grow, step + 1)
        self._grower.sampler.sleep()
        trees = [
            shares[slot % len(shares)][slot // len(shares)]
            for slot in range(self._args.prompts_per_step)
        ]
        for tree in trees:
            tree.step = step + 1
        times = {
            "time/sync": synced - started + time.perf_counter() - grown,
            "time/rollout": grown - synced,
        }
        return trees, {**times, "sampler/staleness": int(bool(ahead))}

    def episodes(self, step: int, refiner: Refiner, tasks: Sequence[Task]) -> list[Episode]:
        self.sync(step)
        jobs = self._ranks.share(
            [(task, repeat) for task in tasks for repeat in range(refiner.protocol.repeats)]
        )
        with progress(
            f"evaluation at step {step}", len(jobs), show=self._shows_progress
        ) as advance:
            shares = self._ranks.each(
                lambda: self._stop.run(refiner.run(jobs, lambda _: advance()))
            )
        return [episode for share in shares for episode in share]

    def close(self) -> None:
        self._stop.number = self._stop.number or -1  # ends a rollout that runs ahead
        self._background.shutdown()

    @property
    def _shows_progress(self) -> bool:
        return self._ranks.is_main and not self._args.disable_tqdm

    def _grow(self, step: int) -> list[Tree]:
        args, curriculum = self._args, self._curriculum
        slots = self._ranks.share(list(enumerate(curriculum.tasks_of(step // args.num_iterations))))

        async def grow_all(advance: Callable[[], None]) -> list[Tree]:
            seeds = (
                (task, stable_hash(args.seed, step, slot, task.task_id)) for slot, task in slots
            )
            return await asyncio.gather(
                *(
                    self._grower.grow(task, seed, curriculum.time_limit(task), advance)
                    for task, seed in seeds
                )
            )

        with progress(f"rollouts for step {step + 1}", None, show=self._shows_progress) as advance:
            return self._stop.run(grow_all(advance))
