"""Gives a node its reward: that of its outcome, plus reward functions, less penalties."""

import asyncio
import inspect
import logging
import math
import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any

from ..common.errors import InputError
from ..environments.trial import Outcome, Trial
from ..environments.trl import Undecided
from ..models.chat_format import ChatFormat
from ..rewards.feedback import shorten
from ..tasks.task import Task
from .batch_rewards import Batch, WrongResult
from .reward_functions import RewardFunction, WeightedReward
from .tree import TESTS, Node, Tree

logger = logging.getLogger(__name__)

_MAX_CAUSE = 1000  # characters that a node keeps of why it is missing

Judged = tuple[Node, Trial, Outcome]
_Values = list[float | None]  # one function's, for each node


@dataclass(frozen=True)
class Penalties:
    """What an answer loses for running long, as in DAPO, and for repeating an earlier attempt."""

    max_tokens: int = 0
    overlong_buffer: int = 0  # the last tokens before the limit, over which the penalty rises
    overlong_penalty: float = 1.0  # at the limit
    repeat_penalty: float = 0.0

    def of(self, node: Node) -> dict[str, float]:
        """Each penalty that is turned on, as a number of 0 or more."""
        penalties = {}
        if self.overlong_buffer:
            excess = len(node.completion_ids) - (self.max_tokens - self.overlong_buffer)
            share = min(1.0, max(0.0, excess / self.overlong_buffer))
            penalties["overlong"] = self.overlong_penalty * share
        if self.repeat_penalty:
            penalties["repeat"] = self.repeat_penalty * node.repeated
        return penalties


@dataclass(frozen=True)
class Rewarder:
    """Turns the outcomes of siblings into their rewards."""

    functions: Sequence[WeightedReward] = ()
    errors_are_missing: bool = False  # a function's failure drops the node, and not the run
    penalties: Penalties = Penalties()
    chat_format: ChatFormat | None = None  # knows the special tokens
    trainer_state: Callable[[], Any] = lambda: None  # gives what batch functions are passed
    _reported: set[str] = field(default_factory=set, init=False)

    @property
    def is_batched(self) -> bool:
        """Whether `assign` must be given all the siblings at once."""
        return any(reward.is_batched for reward in self.functions)

    async def assign(self, task: Task, judged: Sequence[Judged]) -> None:
        """Set the rewards of these siblings, before their environments `finish`.

        Where reward functions alone judge, this also sets whether a node is solved.
        """
        scored = []
        for node, trial, outcome in judged:
            if outcome.verdict and outcome.verdict.reason == "unscorable":
                cause = f"{task.task_id} cannot be scored: {outcome.verdict.error}"
                self._leave_out(node, task.task_id, cause)
                continue
            if not isinstance(outcome, Undecided):
                reward = outcome.solved if outcome.reward is None else outcome.reward
                node.reward = node.rewards[TESTS] = float(reward)
            scored.append((node, trial, outcome))
        if not scored:
            return

        nodes, trials, outcomes = zip(*scored, strict=True)
        batch = Batch(task, nodes, trials, self.trainer_state(), self._without_specials)
        by_function = await asyncio.gather(*(self._values(one, batch) for one in self.functions))
        for index, (node, outcome) in enumerate(zip(nodes, outcomes, strict=True)):
            given = self._add_functions(node, [values[index] for values in by_function])
            if isinstance(outcome, Undecided) and not node.missing:
                self._decide(task, node, given)
            self._take_penalties(node)

    def _add_functions(self, node: Node, values: _Values) -> list[float]:
        """Add the values of the functions that apply to the node, and return those."""
        pairs = zip(self.functions, values, strict=True)
        given = [(reward, value) for reward, value in pairs if value is not None]
        node.rewards |= {reward.name: value for reward, value in given}
        node.reward += sum(reward.weight * value for reward, value in given)
        return [value for _, value in given]

    def _decide(self, task: Task, node: Node, values: Sequence[float]) -> None:
        """It is solved if every function that applies gives at least 1."""
        if not values:
            cause = f"no reward applies to an answer to {task.task_id}; each is None"
            self._leave_out(node, "no reward", cause)
        elif min(values) >= 1:
            node.status, node.reason = "pass", ""

    def _take_penalties(self, node: Node) -> None:
        penalties = self.penalties.of(node)
        node.rewards |= {name: -value for name, value in penalties.items()}
        node.penalty = sum(penalties.values(), 0.0)
        node.reward -= node.penalty

    async def _values(self, reward: WeightedReward, batch: Batch) -> _Values:
        """What the function gives each node. None where it does not apply, or failed."""
        task, function = batch.task, reward.function
        if reward.is_batched:
            return await self._guarded(reward, task, batch.nodes, batch.rewards_from(function))
        calls = (
            self._guarded(reward, task, [node], _value_of(function, task, node))
            for node in batch.nodes
        )
        return [value for (value,) in await asyncio.gather(*calls)]

    async def _guarded(
        self, reward: WeightedReward, task: Task, nodes: Sequence[Node], call: Awaitable[_Values]
    ) -> _Values:
        """The call's result. Its failure ends the run, or else leaves out these nodes."""
        try:
            return await call
        except WrongResult as error:
            problem, cause = f"{error} on {task.task_id}", None
        except Exception as error:
            problem, cause = f"failed on {task.task_id}: {type(error).__name__}: {error}", error
        message = f"the reward function {reward.name} {problem}"
        if not self.errors_are_missing:
            remedy = "`reward_errors: missing` would leave such answers out and go on"
            raise InputError(f"{message}. {remedy}.") from cause
        for node in nodes:
            self._leave_out(node, reward.name, message)
        return [None] * len(nodes)

    def _without_specials(self, text: str) -> str:
        return self._special_tokens.sub("", text)

    @cached_property
    def _special_tokens(self) -> re.Pattern[str]:
        added = self.chat_format.tokenizer.added_tokens_decoder if self.chat_format else {}
        specials = [token.content for token in added.values() if token.special]
        return re.compile("|".join(map(re.escape, sorted(specials, key=len, reverse=True))))

    def _leave_out(self, node: Node, subject: str, message: str) -> None:
        """Mark the node as missing. Each task or function is reported once."""
        node.missing, node.why_missing = True, shorten(message, _MAX_CAUSE)
        if subject not in self._reported:
            self._reported.add(subject)
            logger.warning("Leaving out answers, and counting them as `missing`: %s", message)


def logged_metrics(trees: Iterable[Tree]) -> dict[str, float]:
    """The mean, over answers, of each number that reward functions gave to `log_metric`."""
    by_name: dict[str, list[float]] = {}
    for tree in trees:
        for node in tree.nodes:
            for name, value in node.logged_metrics.items():
                by_name.setdefault(name, []).append(value)
    return {name: fmean(values) for name, values in by_name.items()}


async def _value_of(function: RewardFunction, task: Task, node: Node) -> _Values:
    value = function(task, node)
    if inspect.isawaitable(value):
        value = await value
    if value is None or not math.isfinite(value):
        raise WrongResult(f"returned {value!r}")
    return [float(value)]
