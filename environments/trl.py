"""Environments in TRL's shape: a class with `reset`, tools and `get_reward`, or no class at all."""

import inspect
import math
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

from ..common import main_thread
from ..common.calling import Caller, inline
from ..common.errors import InputError
from ..common.pieces import PieceError, blaming
from ..common.user_code import name_of
from ..tasks.rows import columns_of
from ..tasks.task import Task
from .environment import Environment, Tool
from .trial import Outcome, Trial
from .trl_instances import Factory, Instance, InstancePool

_NOT_SOLVED = "That did not solve the task."
_NEEDS_SIGNALS = object()


@dataclass(frozen=True)
class Undecided(Outcome):
    """No reward of the environment's own. Reward functions decide whether it is solved."""

    solved: bool = False
    feedback: str = _NOT_SOLVED


class RewardFunctionsAlone(Environment):
    """The model answers the row's prompt, and only the reward functions judge it."""

    def objection(self, task: Task) -> str:
        """It needs a prompt."""
        if task.prompt.strip():
            return ""
        return f"it has no `prompt`; its columns are: {', '.join(map(str, columns_of(task)))}"

    @inline
    def judge(self, trial: Trial) -> Outcome:
        """Left to the reward functions."""
        return Undecided()


@dataclass
class _Loan:
    """The state of an attempt: the instance that it has borrowed."""

    pool: InstancePool
    instance: Instance
    own_call: Caller  # the trial's, which the instance's replaces meanwhile
    observation: str | None = None


class TrlEnvironment(Environment):
    """Runs each attempt in an instance from an `environment_factory`.

    The instance's public methods are the tools. The text from `reset(**row)` is appended to the
    prompt. `get_reward()` gives the reward, and 1 or more is solved.

    Args:
        factory: Builds an instance. Or a dict of such, from which a row's `environment` picks.
    """

    def __init__(self, factory: Factory | Mapping[str, Factory]) -> None:
        self.factory = factory
        self.is_routed = isinstance(factory, Mapping)
        by_name = factory if isinstance(factory, Mapping) else {None: factory}
        if not by_name:
            raise InputError("environment_factory is an empty dict")
        self._pools = {name: InstancePool(one) for name, one in by_name.items()}

    def gives_reward(self, task: Task) -> bool:
        """Whether the class for this task has `get_reward`."""
        pool = self._pool_for(task)
        return pool is not None and "get_reward" in pool.first.methods

    def objection(self, task: Task) -> str:
        """The row must name a factory, if there are several, and suit the parameters of `reset`."""
        pool = self._pool_for(task)
        if pool is None:
            named, known = columns_of(task).get("environment"), ", ".join(map(str, self._pools))
            return f"its `environment` is {named!r}, and environment_factory has only {known}"
        row = self._row_for_reset(task)
        try:
            inspect.signature(pool.first.methods["reset"]).bind(**row)
        except TypeError as error:
            method, columns = f"{name_of(pool.first.value)}.reset", ", ".join(map(str, row))
            return f"{method} must take its columns ({columns}), as `**kwargs` does: {error}"
        return ""

    async def start(self, trial: Trial) -> str | None:
        """Borrow an instance, and reset it. A retry gets a fresh `reset` too."""
        pool = self._pool_for(trial.task)
        if pool is None:
            raise InputError(f"{trial.task.task_id}: {self.objection(trial.task)}")
        instance = await pool.take()
        trial.state = loan = _Loan(pool, instance, trial.call)
        trial.call = instance.call

        with blaming("environment", instance.value):
            observation = await instance.call(
                instance.methods["reset"], **self._row_for_reset(trial.task)
            )
        if not isinstance(observation, str | None):
            problem = f"returned {observation!r:.80} from `reset`; expected text or None"
            raise PieceError.of("environment", instance.value, problem)
        if not (observation or trial.task.prompt.strip()):
            problem = f"returned no text from `reset`, and {trial.task.task_id} has no `prompt`"
            raise PieceError.of("environment", instance.value, problem)

        loan.observation = observation
        if trial.parent and trial.parent.state.observation != observation:
            trial.parent = None  # this is another problem, so the earlier answers would mislead
        return observation

    @inline
    def tools(self, trial: Trial) -> Sequence[Tool]:
        """The instance's public methods."""
        return trial.state.instance.tools

    async def judge(self, trial: Trial) -> Outcome:
        """Ask `get_reward`. Without one, or where it gives None, reward functions decide."""
        instance = trial.state.instance
        if "get_reward" not in instance.methods:
            return Undecided()
        with blaming("environment", instance.value):
            reward = await _reward_of(instance)
        is_number = hasattr(reward, "__float__") and not math.isinf(reward)
        if not (is_number or reward is None):
            problem = f"returned {reward!r:.80} from `get_reward`; expected a finite number"
            raise PieceError.of("environment", instance.value, problem)
        if reward is None or math.isnan(reward):
            return Undecided()
        is_solved = float(reward) >= 1
        return Outcome(is_solved, float(reward), feedback="" if is_solved else _NOT_SOLVED)

    async def finish(self, trial: Trial) -> None:
        """Give the instance back."""
        if loan := trial.state:
            trial.call = loan.own_call
            loan.pool.give_back(loan.instance)

    def _pool_for(self, task: Task) -> InstancePool | None:
        name = (task.columns or task.metadata).get("environment") if self.is_routed else None
        return self._pools.get(name)

    def _row_for_reset(self, task: Task) -> dict[str, Any]:
        row = columns_of(task)
        if self.is_routed:
            row.pop("environment", None)
        return row


def instance_of(trial: Trial) -> Any:
    """The object that this attempt ran in, for reward functions. None in other environments."""
    return trial.state.instance.for_other_threads() if isinstance(trial.state, _Loan) else None


async def _reward_of(instance: Instance) -> Any:
    """One that sets an alarm, as math-verify does, is called again in the main thread.

    In any other thread that fails, and `get_reward` may catch the error and give a wrong reward.
    """
    get_reward = instance.methods["get_reward"]
    if inspect.iscoroutinefunction(get_reward):
        return await get_reward()
    reward = await instance.call(_unless_it_needs_signals, get_reward)
    return await main_thread.call(get_reward) if reward is _NEEDS_SIGNALS else reward


def _unless_it_needs_signals(function: Callable[[], Any]) -> Any:
    handlers_set = []

    def watch(frame: FrameType, event: str, _: object) -> None:
        if event == "call" and frame.f_code is signal.signal.__code__:
            handlers_set.append(frame)

    sys.setprofile(watch)  # for this thread alone
    try:
        result = function()
    except Exception:
        if not handlers_set:
            raise
        result = None
    finally:
        sys.setprofile(None)
    return _NEEDS_SIGNALS if handlers_set else result
