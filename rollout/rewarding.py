"""Gives a node its reward: that of its verdict, plus reward functions, less penalties."""

import asyncio
import inspect
import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from ..common.errors import InputError
from ..common.user_code import name_of
from ..environments.trial import Outcome, Trial
from ..rewards.feedback import shorten
from ..rewards.signature import signature_score
from ..tasks.task import Task
from .tree import TESTS, Node

logger = logging.getLogger(__name__)

_MAX_CAUSE = 1000  # characters that a node keeps of why it is missing

RewardFunction = Callable[[Task, Node], float | Awaitable[float]]
Judged = tuple[Node, Trial, Outcome]


def signature(task: Task, node: Node) -> float:
    """From 0 to 1: how far the tests can call the answer. One that passes them has shown that."""
    return 1.0 if node.is_solution else signature_score(task, node.code)


REWARD_FUNCTIONS: dict[str, RewardFunction] = {"signature": signature}  # built in, by name


@dataclass(frozen=True)
class WeightedReward:
    """A reward function, with its weight and the name of its curve."""

    name: str
    function: RewardFunction
    weight: float = 1.0


def weighted_rewards(pairs: Sequence[tuple[RewardFunction, float]]) -> list[WeightedReward]:
    """Name each function for its curve. Functions of one name are numbered from the second on."""
    seen, rewards = Counter([TESTS, "overlong", "repeat"]), []
    for function, weight in pairs:
        name = name_of(function).strip("<>")
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}_{seen[name]}"
        rewards.append(WeightedReward(unique, function, weight))
    return rewards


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
    _reported: set[str] = field(default_factory=set, init=False)

    @property
    def is_batched(self) -> bool:
        """Whether `assign` must be given all the siblings at once."""
        return False

    async def assign(self, task: Task, judged: Sequence[Judged]) -> None:
        """Set the rewards of these siblings, before their environments `finish`.

        Where reward functions alone judge, this also sets whether a node is solved.
        """
        await asyncio.gather(*(self._assign(task, node, outcome) for node, _, outcome in judged))

    async def _assign(self, task: Task, node: Node, outcome: Outcome) -> None:
        verdict = outcome.verdict
        if verdict and verdict.reason == "unscorable":
            self._leave_out(node, task.task_id, f"{task.task_id} cannot be scored: {verdict.error}")
            return
        reward = float(outcome.solved if outcome.reward is None else outcome.reward)
        node.reward = node.rewards[TESTS] = reward
        if self.functions:
            await self._add_functions(task, node)
        penalties = self.penalties.of(node)
        node.rewards |= {name: -value for name, value in penalties.items()}
        node.penalty = sum(penalties.values(), 0.0)
        node.reward -= node.penalty

    async def _add_functions(self, task: Task, node: Node) -> None:
        values = await asyncio.gather(*(self._value(item, task, node) for item in self.functions))
        given = [
            (item, value)
            for item, value in zip(self.functions, values, strict=True)
            if value is not None
        ]
        node.rewards |= {item.name: value for item, value in given}
        node.reward += sum(item.weight * value for item, value in given)

    async def _value(self, reward: WeightedReward, task: Task, node: Node) -> float | None:
        """None if the function failed, and that is not to end the run."""
        cause = None
        try:
            value = reward.function(task, node)
            value = await value if inspect.isawaitable(value) else value
            if value is not None and math.isfinite(value):
                return float(value)
            problem = f"returned {value!r} on {task.task_id}"
        except Exception as error:
            problem, cause = f"failed on {task.task_id}: {type(error).__name__}: {error}", error
        message = f"the reward function {reward.name} {problem}"
        if not self.errors_are_missing:
            remedy = "`reward_errors: missing` would leave such answers out and go on"
            raise InputError(f"{message}. {remedy}.") from cause
        self._leave_out(node, reward.name, message)
        return None

    def _leave_out(self, node: Node, subject: str, message: str) -> None:
        """Mark the node as missing. Each task or function is reported once."""
        node.missing, node.why_missing = True, shorten(message, _MAX_CAUSE)
        if subject not in self._reported:
            self._reported.add(subject)
            logger.warning("Leaving out answers, and counting them as `missing`: %s", message)
