"""Makes each step's examples: proposes tasks, grows their trees, and runs the algorithms on them.

A step asks for more tasks until it has accepted `prompts_per_step` trees. With sampling ahead, a
step's first tasks are proposed before the step before it is observed, whatever has finished.
"""

import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ...common.files import write_jsonl
from ...common.hashing import stable_hash
from ...common.pieces import PieceError
from ...evaluation.runs import RunFolder
from ...rollout.tree import Tree
from ...tasks.task import Task
from ..algorithms.example import Example
from ..algorithms.metrics import tree_metrics
from ..algorithms.task_sampler import Draw, TaskSampler
from ..engine.ranks import Ranks, main_rank_logger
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
    ahead_until: int = 0  # the last step that is sampled during the update before it
    proposed: int = 0  # tasks so far, with the pending ones
    pending: list[Task] = field(default_factory=list)  # proposed for the next step already
    _latest: list[Task] = field(default_factory=list)  # the latest step's first proposals

    def examples(self, step: int) -> tuple[list[Example], dict[str, float]]:
        """The examples for the step after `step`, with metrics. Its trees are stored."""
        rollouts, stale = self.rollouts, self.rollouts.is_ahead
        started = time.perf_counter()
        if not stale:
            rollouts.sync(step)
        synced = time.perf_counter()
        trees = self._fill(step)
        grown = time.perf_counter()
        rollouts.sampler.sleep()

        accepted = [tree for tree in trees if tree.accepted]
        examples = self.maker.examples(accepted, stable_hash(self.seed, step, "algorithm"))
        if any(tree.nodes for tree in trees):  # a warm start may sample nothing
            rows = (tree.to_json() for tree in trees)
            self.ranks.on_main(lambda: write_jsonl(self.folder.trees(step + 1), rows))
        if step + 2 <= self.ahead_until:
            self.pending = self._propose(step + 1, self.prompts_per_step, round_number=0)
        self.hooks.observe(trees, stable_hash(self.seed, step, "observe"))
        observed = time.perf_counter()
        if self.pending:
            rollouts.sync(step)
            rollouts.start_growing(self.pending, step + 1)
        taught = (item.has_advantage or item.teacher_prompt_ids for item in examples if item.weight)
        if not any(taught):
            logger.warning(
                "No group has a signal in step %d: siblings all got the same credit, so the "
                "rewards teach nothing.",
                step + 1,
            )
        return examples, {
            **tree_metrics(trees),
            "sampler/staleness": int(stale),
            "time/sync": (synced - started) + (time.perf_counter() - observed),
            "time/rollout": grown - synced,
        }

    def state_dict(self, rollout_in_use: bool) -> dict[str, Any]:
        """A rollout that has steps left is not saved, so its tasks are to be grown again."""
        pending = self._latest if rollout_in_use else self.pending
        return {"proposed": self.proposed, "pending": [task.task_id for task in pending]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from what `state_dict` returned."""
        by_id = {task.task_id: task for task in self.tasks}
        self.proposed = state["proposed"]
        self.pending = [by_id[task_id] for task_id in state["pending"] if task_id in by_id]

    def _fill(self, step: int) -> list[Tree]:
        """All the trees that the step grows, accepted or not."""
        tasks = self.pending or self._propose(step, self.prompts_per_step, round_number=0)
        self._latest, self.pending = tasks, []
        trees: list[Tree] = []
        for round_number in range(1, MAX_ROUNDS + 1):
            grown = self.rollouts.grow(tasks, step, first_slot=len(trees))
            seed = stable_hash(self.seed, step, round_number, "accept")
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
