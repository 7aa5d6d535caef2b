"""Grows a tree: samples answers, scores each as it finishes, and retries the failed ones with their feedback.

Every node is its own coroutine, so children start as soon as their parent has a verdict, whatever the others do.
"""

import asyncio
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..common.errors import InputError, SandboxError
from ..common.hashing import stable_hash
from ..rewards.feedback import DEFAULT_BUDGET, Feedback, describe
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..tasks.task import Task
from .chat_format import ChatFormat, Reply
from .prompts import Templates, Turn
from .samplers.base import Request, Sampler
from .tree import Node, Tree

RewardFunction = Callable[[Task, Node], float]
_ONLY_HIDDEN_FAIL = "It fails tests that you cannot see."


@dataclass(frozen=True)
class TreeBuilder:
    sampler: Sampler
    scorer: BaseScorer
    codec: ChatFormat
    widths: Sequence[
        int
    ]  # answers in the first turn, then children for each failed node of each turn
    max_tokens: int
    temperature: float = 1.0
    feedback: Literal["all", "visible"] = "all"
    feedback_budget: int = DEFAULT_BUDGET
    binary_reward: bool = False
    extra_rewards: Sequence[tuple[RewardFunction, float]] = ()  # each with its weight
    templates: Templates = field(default_factory=Templates)

    async def grow(
        self, task: Task, seed: int, timeout: float, on_node: Callable[[], None] = lambda: None
    ) -> Tree:
        """Each node's seed follows from `seed` and its place in the tree."""
        tree = Tree(task.task_id, len(self.widths), prompt=task.prompt)

        async def expand(parent: Node | None, history: list[Turn], shown: frozenset[str]) -> None:
            prompt_ids = self.codec.fit(
                self.templates.conversations(task, history), self.max_tokens
            )
            if prompt_ids is not None:
                prefix = f"{parent.id}." if parent else ""
                nodes = [
                    Node(f"{prefix}{index}", prompt_ids)
                    for index in range(self.widths[len(history)])
                ]
                tree.nodes += nodes
                await asyncio.gather(*(attempt(node, history, shown) for node in nodes))
            elif parent:
                parent.did_not_fit = True

        async def attempt(node: Node, history: list[Turn], shown: frozenset[str]) -> None:
            reply = await self._sample(node, stable_hash(seed, node.id))
            verdict = await self._score(task, node, reply, timeout, shown)
            on_node()
            retried = not node.solved and node.turn < tree.turns
            feedback = (
                await self._feedback(task, reply, verdict, timeout)
                if retried
                else describe(verdict, self.feedback_budget)
            )
            node.feedback = feedback.text
            if retried:
                await expand(
                    node,
                    [*history, Turn(reply.answer or "", node.code, node.feedback)],
                    shown | {*feedback.shown},
                )

        await expand(None, [], frozenset())
        tree.nodes.sort(key=lambda node: (node.turn, *map(int, node.id.split("."))))
        return tree

    async def _sample(self, node: Node, seed: int) -> Reply:
        request = Request(
            node.prompt_ids, self.max_tokens, self.codec.stop_ids, seed, self.temperature
        )
        completion = await self.sampler.sample(request)
        reply = self.codec.decode(node.prompt_ids, completion.ids)
        node.completion_ids, node.sampler_logprobs = completion.ids, completion.logprobs
        node.response, node.truncated = reply.text, reply.truncated
        return reply

    async def _score(
        self, task: Task, node: Node, reply: Reply, timeout: float, shown: frozenset[str]
    ) -> Verdict:
        node.code, future = self.scorer.submit_reply(
            task, reply.answer, timeout=timeout, priority=timeout
        )
        verdict = await asyncio.wrap_future(future)
        if verdict.reason == "environment" and task.reference:  # unless the task can do without it
            reference = await asyncio.wrap_future(self.scorer.submit(task, task.reference))
            if not reference.solved:
                raise SandboxError(
                    f"{task.task_id} needs {verdict.missing_module}, which the task environment lacks"
                )
        node.status, node.passed, node.total = verdict.status, verdict.passed, verdict.total
        node.reason = verdict.reason_given(reply.truncated)
        unseen = set(task.suite.names) - shown
        node.unseen_passed, node.unseen_total = (
            len(unseen.intersection(verdict.passing)),
            len(unseen),
        )
        node.reward = float(verdict.solved) if self.binary_reward else verdict.reward
        node.reward += sum(
            weight * _checked(function, task, node) for function, weight in self.extra_rewards
        )
        return verdict

    async def _feedback(
        self, task: Task, reply: Reply, verdict: Verdict, timeout: float
    ) -> Feedback:
        if self.feedback == "all":
            return describe(verdict, self.feedback_budget)
        if task.visible:
            future = self.scorer.submit_reply(
                task, reply.answer, timeout=timeout, suite=task.visible_suite
            )[1]
            if not (visible := await asyncio.wrap_future(future)).solved:
                return describe(visible, self.feedback_budget)
        return Feedback(_ONLY_HIDDEN_FAIL, ())


def _checked(function: RewardFunction, task: Task, node: Node) -> float:
    name = getattr(function, "__name__", repr(function))
    try:
        value = function(task, node)
        if math.isfinite(value):
            return float(value)
    except Exception as error:
        raise InputError(
            f"the reward function {name} failed on {task.task_id}: {type(error).__name__}: {error}"
        ) from error
    raise InputError(f"the reward function {name} returned {value!r} on {task.task_id}")


def max_rollouts(widths: Sequence[int]) -> int:
    """When every answer fails."""
    return sum(math.prod(widths[:turn]) for turn in range(1, len(widths) + 1))
