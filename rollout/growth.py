"""Grows a tree: samples answers, scores each as it finishes, and retries failures with feedback.

Every node is its own coroutine, and its seed follows from its place in the tree. So a tree does
not depend on the order in which answers finish.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ..common.errors import SandboxError
from ..common.hashing import stable_hash
from ..models.chat_format import ChatFormat
from ..rewards.feedback import DEFAULT_BUDGET, ONLY_HIDDEN_FAIL, describe, describe_visible
from ..rewards.informative.shown import shown_tests
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..tasks.task import Task
from .allocation import Allocation, checked_children
from .model import Reply, Sampling
from .prompts import Templates, Turn
from .repeats import is_repeat
from .retry_views import Dialogue, RetryView, checked_turns
from .rewarding import Rewarder
from .sampled_model import SampledModel
from .samplers.base import Sampler
from .tree import Node, Tree

_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception)\b", re.MULTILINE)


@dataclass(frozen=True)
class TreeBuilder:
    """Grows trees for training, shaped by an allocation and prompted through a retry view."""

    sampler: Sampler
    scorer: BaseScorer
    chat_format: ChatFormat
    allocation: Allocation
    max_tokens: int
    temperature: float = 1.0
    feedback: Literal["all", "visible"] = "visible"  # which tests' failures it quotes
    feedback_budget: int = DEFAULT_BUDGET
    rewarder: Rewarder = field(default_factory=Rewarder)
    templates: Templates = field(default_factory=Templates)
    retry_view: RetryView = field(default_factory=Dialogue)
    fail_fast: bool = False
    feedback_for_all: bool = False  # an algorithm reads it, so a model may see the last turn's too

    async def grow(
        self, task: Task, seed: int, timeout: float, on_node: Callable[[], None] = lambda: None
    ) -> Tree:
        """One tree, with a reward on every node. It is empty if the task overruns the context."""
        return await _Growth(self, task, seed, timeout, on_node).run()


@dataclass(frozen=True)
class _Prompt:
    """What a group of siblings is asked, and how the path came to that."""

    ids: list[int]
    history: tuple[Turn, ...] = ()  # the failed attempts on the path
    seen: tuple[str, ...] = ()  # the feedback that this prompt, or one before it, has held


@dataclass
class _Growth:
    """One tree while it grows."""

    builder: TreeBuilder
    task: Task
    seed: int
    timeout: float
    on_node: Callable[[], None]

    def __post_init__(self) -> None:
        task, turns = self.task, self.builder.allocation.turns
        self.tree = Tree(task.task_id, turns, prompt=task.prompt, task=task)

    async def run(self) -> Tree:
        if prompt := self._prompt_after((), ()):
            await self._grow_turn(self._add("", prompt, self.builder.allocation.first_answers))
        self.tree.nodes.sort(key=lambda node: (node.turn, *map(int, node.id.split("."))))
        return self.tree

    def _add(self, prefix: str, prompt: _Prompt, count: int) -> list[tuple[Node, _Prompt]]:
        nodes = [Node(f"{prefix}{index}", prompt.ids) for index in range(count)]
        self.tree.nodes += nodes
        return [(node, prompt) for node in nodes]

    async def _grow_turn(self, nodes: Sequence[tuple[Node, _Prompt]]) -> None:
        """Grow these nodes and all below them: together, or each at its own pace."""
        if getattr(self.builder.allocation, "waits_for_turn", True):
            await self._answer_and_retry(nodes)
        else:
            await asyncio.gather(*(self._answer_and_retry([node]) for node in nodes))

    async def _answer_and_retry(self, nodes: Sequence[tuple[Node, _Prompt]]) -> None:
        prompts = await asyncio.gather(*(self._answer(node, prompt) for node, prompt in nodes))
        failures = [
            (node, prompt) for (node, _), prompt in zip(nodes, prompts, strict=True) if prompt
        ]
        if not failures:
            return
        parents = [node for node, _ in failures]
        counts = checked_children(self.builder.allocation, self.tree, parents)
        children = []
        for (parent, prompt), count in zip(failures, counts, strict=True):
            children += self._add(f"{parent.id}.", prompt, count)
        await self._grow_turn(children)

    async def _answer(self, node: Node, prompt: _Prompt) -> _Prompt | None:
        """Sample and score a node. Returns the prompt for its retries, if it can have any."""
        reply = await self._sample(node)
        verdict = await self._score(node, reply, prompt)
        self.on_node()
        failed = not node.solved and verdict.reason != "unscorable"
        may_retry = failed and node.turn < self.tree.turns
        is_for_model = may_retry or (failed and self.builder.feedback_for_all)
        node.feedback = await self._feedback(reply, verdict, is_for_model)
        if node.feedback == ONLY_HIDDEN_FAIL:
            node.hidden_failure = describe(verdict, self.builder.feedback_budget)
        if not may_retry:
            return None
        turn = Turn(reply.answer or "", node.code, node.feedback)
        retry = self._prompt_after((*prompt.history, turn), prompt.seen)
        node.did_not_fit = retry is None
        return retry

    def _prompt_after(self, history: tuple[Turn, ...], seen: tuple[str, ...]) -> _Prompt | None:
        builder = self.builder
        turns = checked_turns(builder.retry_view, self.task, history)
        conversations = builder.templates.conversations(self.task, turns)
        ids = builder.chat_format.fit(conversations, builder.max_tokens)
        seen = tuple(dict.fromkeys([*seen, *(turn.feedback for turn in turns)]))
        return None if ids is None else _Prompt(ids, history, seen)

    async def _sample(self, node: Node) -> Reply:
        builder = self.builder
        prefix = builder.chat_format.prefix
        sampling = Sampling(builder.max_tokens, builder.temperature, response_prefix=prefix)
        model = SampledModel(builder.sampler, builder.chat_format, sampling)
        reply = await model.solution_after(node.prompt_ids, stable_hash(self.seed, node.id))
        node.version = reply.version
        node.completion_ids, node.sampler_logprobs = reply.completion_ids, reply.logprobs
        node.response, node.truncated = reply.text, reply.truncated
        return reply

    async def _score(self, node: Node, reply: Reply, prompt: _Prompt) -> Verdict:
        builder, task = self.builder, self.task
        # A scorer written for release 0.1 may not know `fail_fast`.
        options: dict[str, Any] = {"fail_fast": True} if builder.fail_fast else {}
        node.code, pending = builder.scorer.submit_reply(
            task, reply.answer, timeout=self.timeout, priority=self.timeout, **options
        )
        verdict = await asyncio.wrap_future(pending)
        if verdict.reason == "environment":
            await self._require_environment(verdict)
        node.status, node.passed, node.total = verdict.status, verdict.passed, verdict.total
        node.reason, node.judge = verdict.reason_given(reply.truncated), verdict.judge
        node.failure_kind = "" if verdict.solved else _kind_of_failure(verdict)
        node.repeated = is_repeat(node.code, (turn.code for turn in prompt.history))
        if not builder.fail_fast:  # or the later tests have not run
            # Reading a large suite takes long, and other trees must go on meanwhile.
            shown = await asyncio.to_thread(shown_tests, task, prompt.seen)
            unseen = set(task.suite.names) - shown
            node.unseen_passed = len(unseen.intersection(verdict.passing))
            node.unseen_total = len(unseen)
        await builder.rewarder.assign(task, node, verdict)
        return verdict

    async def _require_environment(self, verdict: Verdict) -> None:
        """A missing library ends the run, unless the reference does without it."""
        task = self.task
        if task.reference:
            reference = await asyncio.wrap_future(self.builder.scorer.submit(task, task.reference))
            if not reference.solved:
                lacking = f"{verdict.missing_module}, which the runtime lacks"
                raise SandboxError(f"{task.task_id} needs {lacking}")

    async def _feedback(self, reply: Reply, verdict: Verdict, is_for_model: bool) -> str:
        """What a retry may be told, given the `verdict` of the whole suite.

        For a model the visible tests run alone, as in evaluation, so that the answer cannot carry
        over what it met in the hidden ones. Feedback that is only recorded is not worth a run.
        """
        builder, task = self.builder, self.task
        if builder.feedback == "all" or verdict.solved:
            return describe(verdict, builder.feedback_budget)
        if is_for_model and task.visible:
            suite = await asyncio.to_thread(lambda: task.visible_suite)
            _, pending = builder.scorer.submit_reply(
                task, reply.answer, timeout=self.timeout, suite=suite
            )
            verdict = await asyncio.wrap_future(pending)
        return describe_visible(verdict, task.visible, builder.feedback_budget)


def _kind_of_failure(verdict: Verdict) -> str:
    """Equal for answers that fail the same tests in the same way, whatever values they give."""
    messages = {"": verdict.error, **verdict.failures}
    raised = sorted((name, _EXCEPTION.findall(text)[:1]) for name, text in messages.items())
    return f"{stable_hash(verdict.reason, verdict.passing, raised):016x}"
