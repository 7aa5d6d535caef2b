"""Loads and names a run's reward functions, and checks at the start that they can be called."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.errors import InputError
from ..common.pieces import PieceSpec
from ..common.user_code import load_named, name_of
from ..environments.environment import Environment
from ..environments.trl import RewardFunctionsAlone, TrlEnvironment
from ..rewards.function_shapes import BATCH_ARGUMENTS, SHAPES, required_names, takes_batches
from ..rewards.signature import signature_score
from ..tasks.rows import columns_of
from ..tasks.task import Task
from .tree import TESTS, Node

RewardFunction = Callable[..., Any]  # in one of the two `SHAPES`, plain or async
_NOT_COLUMNS = ("prompt", "completion", "completion_ids")  # TRL does not pass these on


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
    is_batched: bool = False  # it has TRL's shape


def load_reward_function(spec: str | RewardFunction) -> RewardFunction:
    """The function that a built-in's name, `file.py:name` or `module:name` stands for."""
    if isinstance(spec, str) and PieceSpec(spec).is_built_in:
        if spec.lower() not in REWARD_FUNCTIONS:
            forms = ", ".join([*REWARD_FUNCTIONS, "file.py:name or module:name"])
            raise InputError(
                f"reward_funcs: {spec!r} is not of the form {forms}. "
                f"To use a reward model, call it in a function. {SHAPES}."
            )
        return REWARD_FUNCTIONS[spec.lower()]
    function = load_named(spec, "reward_funcs") if isinstance(spec, str) else spec
    if not callable(function):
        raise InputError(f"reward_funcs: {spec} is no function. {SHAPES}.")
    return function


def weighted_rewards(pairs: Sequence[tuple[RewardFunction, float]]) -> list[WeightedReward]:
    """Name each function for its curve. Functions of one name are numbered from the second on."""
    seen, rewards = Counter([TESTS, "overlong", "repeat"]), []
    for function, weight in pairs:
        name = name_of(function).strip("<>")
        seen[name] += 1
        unique = name if seen[name] == 1 else f"{name}_{seen[name]}"
        rewards.append(WeightedReward(unique, function, weight, takes_batches(function)))
    return rewards


def passed_columns(task: Task) -> dict[str, Any]:
    """The columns of the task's row that a batch function is given."""
    return {name: value for name, value in columns_of(task).items() if name not in _NOT_COLUMNS}


def check_rewards(
    rewards: Sequence[WeightedReward], environment: Environment, tasks: Sequence[Task]
) -> None:
    """Refuse a run in which nothing gives reward, or a function needs a column that no row has."""
    environments = [environment.for_task(task) for task in tasks]
    if not rewards and not all(map(_gives_reward, environments, tasks)):
        raise InputError(
            "nothing gives a reward: pass reward_funcs, or an environment that has `get_reward`"
        )

    batched = [reward for reward in rewards if reward.is_batched]
    if not batched:
        return
    columns = {name for task in tasks for name in passed_columns(task)}
    available = columns | BATCH_ARGUMENTS
    if not any(isinstance(one, TrlEnvironment) for one in environments):
        available -= {"environments"}
    for reward in batched:
        lacking = [name for name in required_names(reward.function) if name not in available]
        if lacking:
            raise InputError(
                f"the reward function {reward.name} needs `{lacking[0]}`, but is given only "
                f"{', '.join(sorted(map(str, available)))}. {SHAPES}."
            )


def _gives_reward(environment: Environment, task: Task) -> bool:
    if isinstance(environment, TrlEnvironment):  # a task that it objects to is left out
        return environment.gives_reward(task) or bool(environment.objection(task))
    return not isinstance(environment, RewardFunctionsAlone)
