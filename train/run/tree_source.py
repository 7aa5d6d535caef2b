"""Makes each step's examples: proposes tasks, grows their trees, and runs the algorithms on them.

A step asks for more tasks until it has accepted `prompts_per_step` trees. The first tasks of step
t are proposed when step t - 1 - `max_staleness` has been observed, whatever else has finished, and
their trees begin to grow with that step's weights. Any more are proposed when step t is due.
"""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any

from ...common.hashing import stable_hash
from ...common.pieces import PieceError
from ...evaluation.runs import RunFolder
from ...rollout.tree import Tree
from ...tasks.task import Task
from ..algorithms.example import Example
from ..algorithms.metrics import tree_metrics
from ..algorithms.task_sampler import Draw, TaskSampler
from ..engine.ranks import Ranks, main_rank_logger
from .missing import MissingWatch
from .piece_calls import ExampleMaker, mark_accepted, proposals
from .piece_hooks import PieceHooks
from .rollouts import Rollouts

logger = main_rank_logger(__name__)

MAX_ROUNDS = 100  # of proposals in one step


@dataclass
class TreeSource:
    """Gives every rank all of each step's examples."""

    sampler: TaskSampler
    tasks: Sequence[Task]
    rollouts: Rollouts
    maker: ExampleMaker
    hooks: PieceHooks
    folder: RunFolder
    ranks: Ranks
    prompts_per_step: int
    seed: int
    last_step: int
    missing: MissingWatch
    max_staleness: int = 0
    proposed: int = 0  # tasks so far, with the pending ones
    pending: list[list[Task]] = field(default_factory=list)  # the next steps' first proposals
    _latest: list[Task] = field(default_factory=list)  # the latest step's first proposals

    def examples(self, step: int) -> tuple[list[Example], dict[str, float]]:
        """The examples for the step after `step`, with metrics. Its trees are stored."""
        rollouts = self.rollouts
        self._propose_ahead(step)
        sync_seconds = 0.0
        if rollouts.sampler.loads_while_sampling:
            sync_seconds = self._start(step, self.pending)
        elif not rollouts.is_started(step):
            sync_seconds = self._start(step, self.pending[:1])
        started = time.perf_counter()
        trees = self._fill(step)
        rollout_seconds = time.perf_counter() - started
        rollouts.sampler.sleep()

        accepted = [tree for tree in trees if tree.accepted]
        with rollouts.held():
            examples = self.maker.examples(accepted, stable_hash(self.seed, step, "algorithm"))
        if any(tree.nodes for tree in trees):  # a warm start may sample nothing
            self.ranks.on_main(lambda: self.folder.write_trees(step + 1, trees))
        self.missing.check(trees, step)
        with rollouts.held():
            self.hooks.observe(trees, stable_hash(self.seed, step, "observe"))
        if self.pending:  # a sampler that takes weights only when it is idle, is so now
            sync_seconds += self._start(step, self.pending, skip=1)
        taught = (item.has_advantage or item.teacher_prompt_ids for item in examples if item.weight)
        if step == 0 and not any(taught):  # later, the alerts tell a lasting lack from chance
            logger.warning(
                "No group has a signal in step 1: siblings all got the same credit, so the "
                "rewards teach nothing."
            )
        ages = [_staleness(node.version, step) for tree in trees for node in tree.nodes] or [0]
        return [replace(item, staleness=_staleness(item.version, step)) for item in examples], {
            **tree_metrics(trees),
            "sampler/staleness": max(ages),
            "sampler/mean_staleness": fmean(ages),
            "time/sync": sync_seconds,
            "time/rollout": rollout_seconds,
        }

    def state_dict(self, rollout_in_use: bool) -> dict[str, Any]:
        """Trees are not saved, so pending tasks are grown again, as are a rollout's in use."""
        steps = [self._latest] if rollout_in_use else self.pending
        following, *later = [[task.task_id for task in tasks] for tasks in steps] or [[]]
        state = {"proposed": self.proposed, "pending": following, "later": later}
        return state | {"has_rewards": self.missing.has_rewards}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        by_id = {task.task_id: task for task in self.tasks}
        self.proposed = state["proposed"]
        self.missing.has_rewards = state.get("has_rewards", True)
        steps = [state["pending"], *state.get("later", [])]
        known = [[by_id[task_id] for task_id in ids if task_id in by_id] for ids in steps]
        self.pending = [tasks for tasks in known if tasks]

    def _propose_ahead(self, step: int) -> None:
        """Have proposals for the step after `step`, and for `max_staleness` more."""
        end = min(step + 1 + self.max_staleness, self.last_step)
        with self.rollouts.held():
            for later in range(step + len(self.pending), end):
                self.pending.append(self._propose(later, self.prompts_per_step, round_number=0))

    def _start(self, step: int, steps: Sequence[list[Task]], skip: int = 0) -> float:
        """Send the weights of `step`, and begin those steps after it. Returns the seconds taken."""
        started = time.perf_counter()
        self.rollouts.sync(step)
        for later, tasks in zip(range(step + skip, self.last_step), steps, strict=False):
            self.rollouts.start_growing(tasks, later)
        return time.perf_counter() - started

    def _fill(self, step: int) -> list[Tree]:
        """All the trees that the step grows, accepted or not."""
        tasks = self._latest = self.pending.pop(0)
        trees: list[Tree] = []
        for round_number in range(1, MAX_ROUNDS + 1):
            grown = self.rollouts.grow(tasks, step, first_slot=len(trees))
            seed = stable_hash(self.seed, step, round_number, "accept")
            with self.rollouts.held():
                mark_accepted(self.sampler, grown, seed, self.ranks)
                trees += grown
                lacking = self.prompts_per_step - sum(tree.accepted for tree in trees)
                tasks = self._propose(step, lacking, round_number) if lacking else []
            if not tasks:
                return trees
        problem = f"has not filled step {step + 1} in {MAX_ROUNDS} rounds; to give up, propose none"
        raise PieceError.of("task_sampler", self.sampler, problem)

    def _propose(self, step: int, count: int, round_number: int) -> list[Task]:
        draw = Draw(
            tasks=self.tasks,
            count=count,
            step=step + 1,
            round=round_number,
            proposed=self.proposed,
            seed=self.seed,
            rng=random.Random(stable_hash(self.seed, step, round_number, "tasks")),
        )
        tasks = proposals(self.sampler, draw, self.ranks)
        self.proposed += len(tasks)
        return tasks


def _staleness(version: int | None, step: int) -> int:
    return 0 if version is None else step - version
