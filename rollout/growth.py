"""Grows a tree: samples answers, scores each as it finishes, and retries failures with feedback.

Every node is its own coroutine, and its seed follows from its place in the tree. So a tree does
not depend on the order in which answers finish.
"""

import asyncio
import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from ..common.errors import SandboxError
from ..common.hashing import stable_hash
from ..common.pieces import PieceError
from ..environments.trial import Grading, Outcome
from ..rewards.feedback import ONLY_HIDDEN_FAIL, WRONG, describe_visible
from ..rewards.informative.shown import shown_tests
from ..rewards.verdict import Verdict
from ..tasks.task import Task
from .allocation import Allocation, checked_children
from .attempt import Attempter, Past, Played
from .recording import record
from .rewarding import Rewarder
from .sampled_model import SampledModel
from .tree import Node, Tree


@dataclass(frozen=True)
class TreeBuilder:
    """Grows trees for training, in the shape that an allocation gives them."""

    attempter: Attempter[SampledModel]
    grading: Grading
    allocation: Allocation
    rewarder: Rewarder = field(default_factory=Rewarder)
    feedback: Literal["all", "visible"] = "visible"  # which tests' failures it quotes
    feedback_for_all: bool = False  # an algorithm reads it, so a model may see the last turn's too

    async def grow(
        self,
        task: Task,
        seed: int,
        timeout: float | None,
        on_node: Callable[[], None] = lambda: None,
    ) -> Tree:
        """One tree, with a reward on every node. It is empty if the task overruns the context."""
        grading = replace(self.grading, timeout=timeout, all_visible=self.feedback == "all")
        return await _Growth(self, task, seed, grading, on_node).run()


@dataclass(frozen=True)
class _Batch:
    """Siblings that get their rewards together. Unless a reward function needs more, it is one."""

    nodes: list[Node]
    past: Past
    seen: tuple[str, ...]  # the feedback that their prompt, or one before it, has held


@dataclass(frozen=True)
class _Failure:
    """A node that can be retried, with what its retries would come after."""

    node: Node
    past: Past
    seen: tuple[str, ...]


@dataclass
class _Growth:
    """One tree while it grows."""

    builder: TreeBuilder
    task: Task
    seed: int
    grading: Grading
    on_node: Callable[[], None]

    def __post_init__(self) -> None:
        task, turns = self.task, self.builder.allocation.turns
        self.tree = Tree(task.task_id, turns, prompt=task.prompt, task=task)

    async def run(self) -> Tree:
        await self._grow_turn(self._add("", self.builder.allocation.first_answers, Past(), ()))
        self.tree.nodes.sort(key=lambda node: (node.turn, *map(int, node.id.split("."))))
        return self.tree

    def _add(self, prefix: str, count: int, past: Past, seen: tuple[str, ...]) -> list[_Batch]:
        nodes = [Node(f"{prefix}{index}") for index in range(count)]
        self.tree.nodes += nodes
        if nodes and self.builder.rewarder.is_batched:
            return [_Batch(nodes, past, seen)]
        return [_Batch([node], past, seen) for node in nodes]

    async def _grow_turn(self, batches: Sequence[_Batch]) -> None:
        """Grow these nodes and all below them: together, or each batch at its own pace."""
        if getattr(self.builder.allocation, "waits_for_turn", True):
            await self._answer_and_retry(batches)
        else:
            await asyncio.gather(*(self._answer_and_retry([batch]) for batch in batches))

    async def _answer_and_retry(self, batches: Sequence[_Batch]) -> None:
        by_batch = await asyncio.gather(*map(self._answer, batches))
        failures = [failure for failures in by_batch for failure in failures]
        if not failures:
            return
        parents = [failure.node for failure in failures]
        counts = checked_children(self.builder.allocation, self.tree, parents)
        children = []
        for failure, count in zip(failures, counts, strict=True):
            children += self._add(f"{failure.node.id}.", count, failure.past, failure.seen)
        await self._grow_turn(children)

    async def _answer(self, batch: _Batch) -> list[_Failure]:
        """Make, judge and reward these attempts. Returns those that can be retried."""
        async with contextlib.AsyncExitStack() as environments:
            results = await asyncio.gather(
                *(self._attempt(node, batch, environments) for node in batch.nodes)
            )
            judged = [result for result in results if result]
            if judged:
                rewarded = [(node, played.trial, outcome) for node, played, outcome in judged]
                await self.builder.rewarder.assign(self.task, rewarded)
            failures = await asyncio.gather(*(self._conclude(*one, batch) for one in judged))
        return [failure for failure in failures if failure]

    async def _attempt(
        self, node: Node, batch: _Batch, environments: contextlib.AsyncExitStack
    ) -> tuple[Node, Played, Outcome] | None:
        """None, and the node leaves the tree, if its prompt does not fit the context."""
        seed = stable_hash(self.seed, node.id)
        attempt = self.builder.attempter.attempt(self.task, self.grading, seed, batch.past)
        played = await environments.enter_async_context(attempt)
        if played is None:
            self.tree.nodes.remove(node)
            return None
        outcome = await self._judge(played)
        record(node, played, outcome)
        if outcome.verdict and outcome.verdict.total:
            await self._require_libraries(outcome.verdict)
            await self._count_unseen(node, outcome.verdict, batch.seen)
        return node, played, outcome

    async def _judge(self, played: Played) -> Outcome:
        try:
            return await played.judge()
        except PieceError as error:
            if not self.builder.rewarder.errors_are_missing:
                raise
            return Outcome(False, verdict=Verdict.refusal("unscorable", str(error)))

    async def _require_libraries(self, verdict: Verdict) -> None:
        """A missing library ends the run, unless the reference does without it."""
        task = self.task
        if verdict.reason == "environment" and task.reference:
            reference = await asyncio.wrap_future(self.grading.scorer.submit(task, task.reference))
            if not reference.solved:
                lacking = f"{verdict.missing_module}, which the runtime lacks"
                raise SandboxError(f"{task.task_id} needs {lacking}")

    async def _count_unseen(self, node: Node, verdict: Verdict, seen: tuple[str, ...]) -> None:
        if self.grading.fail_fast:  # the later tests have not run
            return
        # Reading a large suite takes long, and other trees must go on meanwhile.
        shown = await asyncio.to_thread(shown_tests, self.task, seen)
        unseen = set(self.task.suite.names) - shown
        node.unseen_passed = len(unseen.intersection(verdict.passing))
        node.unseen_total = len(unseen)

    async def _conclude(
        self, node: Node, played: Played, outcome: Outcome, batch: _Batch
    ) -> _Failure | None:
        """Give a node its feedback, and see whether it can be retried."""
        builder, attempter = self.builder, self.builder.attempter
        self.on_node()
        failed = not node.solved and node.reason != "unscorable"
        may_retry = failed and node.turn < self.tree.turns
        is_for_model = may_retry or (failed and builder.feedback_for_all)
        if builder.feedback == "all" or node.solved:
            node.feedback = outcome.feedback or ("" if node.solved else WRONG)
        else:
            node.feedback = await self._visible_feedback(played, outcome, is_for_model)
        if node.feedback == ONLY_HIDDEN_FAIL:
            node.hidden_failure = outcome.feedback
        if not may_retry:
            return None

        past = attempter.after(played, node.feedback)
        conversations = attempter.prompts.conversations(
            self.task, past.shown, played.trial.prompt, parent=past.parent
        )
        node.did_not_fit = not attempter.model.fits(conversations, played.tools)
        seen = tuple(dict.fromkeys([*batch.seen, *(turn.feedback for turn in past.shown)]))
        return None if node.did_not_fit else _Failure(node, past, seen)

    async def _visible_feedback(self, played: Played, outcome: Outcome, is_for_model: bool) -> str:
        """What a retry may be told of a failure.

        For a model the visible tests run alone, as in evaluation. Feedback that is only recorded is
        not worth that run.
        """
        visible = await played.judge_visible() if is_for_model else None
        if visible and visible.solved:
            return ONLY_HIDDEN_FAIL
        if visible:
            return visible.feedback or WRONG
        if outcome.verdict and not outcome.verdict.solved:
            budget = self.grading.feedback_budget
            return describe_visible(outcome.verdict, self.task.visible, budget)
        return outcome.feedback or WRONG
