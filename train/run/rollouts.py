"""The run's use of the sampler: keeps its weights current, grows trees, and runs episodes."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import replace
from typing import Any

from ...common.console import progress
from ...common.hashing import stable_hash
from ...environments.trial import Grading
from ...evaluation.loop import Refiner
from ...evaluation.records import Episode
from ...rewards.scorer import BaseScorer
from ...rollout.attempt import Attempter
from ...rollout.growth import TreeBuilder
from ...rollout.rewarding import Penalties, Rewarder
from ...rollout.sampled_model import SampledModel
from ...rollout.samplers.base import Sampler
from ...rollout.tree import Tree
from ...tasks.task import Task
from ..engine.ranks import ranks
from ..engine.weights import PolicyWeights
from .event_loop import EventLoop
from .plan import Plan
from .services import autocast_dtype
from .stopping import StopRequest
from .task_pool import TaskPool


class Rollouts:
    """Shares sampling out among the ranks.

    Weights change under a rollout only if it runs ahead, and the sampler `loads_while_sampling`.
    A step is named here by `version`: the number of steps that come before it.
    """

    def __init__(
        self,
        plan: Plan,
        policy: Any,
        sampler: Sampler,
        scorer: BaseScorer,
        pool: TaskPool,
        stop: StopRequest,
        trainer_state: Callable[[], Any],
    ) -> None:
        self.policy, self.sampler = policy, sampler
        self._args, self._pool = plan.args, pool
        self.rewarder = Rewarder(
            functions=plan.setup.rewards,
            errors_are_missing=plan.args.reward_errors == "missing",
            chat_format=plan.chat_format,
            trainer_state=trainer_state,
        )
        self._builder = _tree_builder(plan, sampler, scorer, pool, self.rewarder)
        self._shows_progress = ranks.is_main and not plan.args.disable_tqdm
        self._loop = EventLoop(in_background=plan.args.steps_ahead > 0, check=stop.check)
        # While the loop is held, no rollout calls a piece, a reward function or the tokenizer.
        self.held, self.close = self._loop.held, self._loop.close
        self._started: dict[int, Future[list[Tree]]] = {}  # by version
        self._advance: Callable[[], None] = lambda: None  # the latest progress bar's

    def is_started(self, version: int) -> bool:
        """Whether this step's first trees are under way in the background, or done."""
        return version in self._started

    def sync(self, version: int) -> None:
        """Give the sampler the weights as they are now, after that many steps."""
        if self.sampler.version != version:
            ranks.each(self._make_way)
            weights = PolicyWeights(self.policy, ranks.is_main, autocast_dtype(self._args))
            weights.send_to(self.sampler, version)
            self.sampler.version = version  # only now does every rank know that they have arrived

    def start_growing(self, steps: Sequence[list[Task]], first_version: int) -> None:
        """If the run samples ahead, begin the trees of these steps that have not yet begun."""
        versions = range(first_version, self._args.max_steps)
        for version, tasks in zip(versions, steps, strict=False):
            if self._loop.in_background and version not in self._started:
                self._started[version] = self._loop.start(self._grow_share(tasks, version, 0))

    def grow(self, tasks: Sequence[Task], version: int, first_slot: int) -> list[Tree]:
        """All ranks' trees of these tasks. A tree's seed follows from its slot in the step."""

        def own_share() -> list[Tree]:
            if started := self._started.pop(version, None):
                return self._loop.result(started)
            return self._loop.run(self._grow_share(tasks, version, first_slot))

        label, count = f"rollouts for step {version + 1}", ranks.count
        with progress(label, None, show=self._shows_progress) as self._advance:
            shares = ranks.each(own_share)
        trees = [shares[index % count][index // count] for index in range(len(tasks))]
        for tree, task in zip(trees, tasks, strict=True):
            tree.step, tree.task = version + 1, task
        return trees

    def episodes(self, step: int, refiner: Refiner, tasks: Sequence[Task]) -> list[Episode]:
        """All ranks' episodes, with the weights of that step."""
        self.sync(step)
        repeats = range(self._args.eval_repeats)
        jobs = ranks.share([(task, repeat) for task in tasks for repeat in repeats])
        label = f"evaluation at step {step}"
        with progress(label, len(jobs), show=self._shows_progress) as advance:
            shares = ranks.each(lambda: self._loop.run(refiner.run(jobs, lambda _: advance())))
        return [episode for share in shares for episode in share]

    def _make_way(self) -> None:
        """Wait for the rollouts that run, unless the sampler can take weights meanwhile."""
        if not self.sampler.loads_while_sampling:
            for started in self._started.values():
                self._loop.result(started)

    async def _grow_share(self, tasks: Sequence[Task], version: int, first_slot: int) -> list[Tree]:
        async def grow_one(slot: int, task: Task) -> Tree:
            seed = stable_hash(self._args.seed, version, slot, task.task_id)
            timeout = self._pool.time_limit(task)
            tree = await self._builder.grow(task, seed, timeout, lambda: self._advance())
            tree.task = None  # every rank has the task, which may be large
            return tree

        slots = ranks.share(list(enumerate(tasks, first_slot)))
        return await asyncio.gather(*(grow_one(slot, task) for slot, task in slots))


def _tree_builder(
    plan: Plan, sampler: Sampler, scorer: BaseScorer, pool: TaskPool, rewarder: Rewarder
) -> TreeBuilder:
    args, algorithms = plan.args, plan.pieces.algorithms
    penalties = Penalties(
        max_tokens=args.max_completion_length,
        overlong_buffer=args.overlong_buffer,
        overlong_penalty=args.overlong_penalty,
        repeat_penalty=args.repeat_penalty,
    )
    return TreeBuilder(
        attempter=Attempter(SampledModel(sampler, plan.chat_format, plan.sampling), plan.prompts),
        grading=Grading(
            scorer=scorer,
            feedback_budget=args.feedback_budget,
            reward=args.reward,
            baselines=pool.baselines,
            fail_fast=args.fail_fast,
        ),
        allocation=plan.pieces.allocation,
        rewarder=replace(rewarder, penalties=penalties),
        feedback=args.train_feedback,
        feedback_for_all=any(getattr(one, "reads_feedback", False) for one in algorithms),
    )
