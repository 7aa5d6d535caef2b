"""Chooses the environment, and the way to read rows, from what the user gave."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..common.errors import InputError
from ..common.pieces import PieceSpec, typed_arguments
from ..common.user_code import load_named, name_of
from ..rewards.function_shapes import takes_batches
from ..tasks.loading import Reading
from .answer import Answer
from .built_in import ENVIRONMENTS, TasksOwn
from .environment import Environment, Tool
from .trl import RewardFunctionsAlone, TrlEnvironment


@dataclass(frozen=True)
class Choice:
    """An environment, and the `reading` with which `load_tasks` is to load its tasks."""

    environment: Environment
    reading: Reading

    @property
    def owns_data(self) -> bool:
        """Whether it can do without a data set, since `reset` may give each prompt."""
        return isinstance(self.environment, TrlEnvironment) and not self.environment.is_routed


def choose(
    environment: Any = None,
    environment_factory: Any = None,
    *,
    has_dataset: bool = False,
    reward_funcs: Sequence[Callable[..., Any]] = (),
) -> Choice:
    """Build the environment that these options stand for.

    Args:
        environment: A built-in's name, `file.py:Name`, a class or an object. None is `auto`.
        environment_factory: As in TRL: a class, any callable, or a dict of them. Or `file.py:Name`.
        has_dataset: Whether the rows came as `train_dataset`. With reward functions and no
            environment, that has TRL's meaning: nothing else gives reward.
        reward_funcs: The run's reward functions, loaded.
    """
    spec = environment
    if not isinstance(spec, PieceSpec):
        spec = PieceSpec.parse("auto" if environment is None else environment, "environment")
    is_default = spec.is_named and spec.target.lower() == "auto"

    if environment_factory is not None:
        if not is_default:
            raise InputError("both environment and environment_factory are given; keep one")
        return Choice(TrlEnvironment(_load_factory(environment_factory)), "plain")
    if is_default and has_dataset and reward_funcs:
        return Choice(RewardFunctionsAlone(), "plain")

    built = _build(ENVIRONMENTS.load(spec))
    if isinstance(built, TrlEnvironment | RewardFunctionsAlone):
        return Choice(built, "plain")
    knows_its_rows = isinstance(built, TasksOwn | Answer) or built.runs_tests
    needs_whole_rows = any(map(takes_batches, reward_funcs))
    return Choice(built, "known" if knows_its_rows and not needs_whole_rows else "any")


def load_tools(given: Sequence[str | Tool]) -> list[Tool]:
    """The functions of the option `tools`, each given as it is or as `file.py:name`."""
    return [load_named(one, "tools") if isinstance(one, str) else one for one in given]


def _build(spec: PieceSpec) -> Environment:
    target = spec.target
    if hasattr(target, "judge") or not hasattr(target, "reset"):
        return ENVIRONMENTS.build(spec)
    return TrlEnvironment(_factory_of(spec, "environment"))


def _load_factory(given: Any) -> Any:
    if isinstance(given, Mapping):
        return {name: _load_factory(factory) for name, factory in given.items()}
    spec = PieceSpec.parse(given, "environment_factory")
    if spec.is_named:
        spec = PieceSpec(load_named(spec.target, "environment_factory"), spec.arguments)
    if isinstance(spec.target, Mapping):
        return _load_factory(spec.target)
    return _factory_of(spec, "environment_factory")


def _factory_of(spec: PieceSpec, option: str) -> Callable[[], Any]:
    target = spec.target
    if inspect.isclass(target) and issubclass(target, Environment):
        raise InputError(f"{option}: give {name_of(target)} as `environment`")
    if not callable(target):
        raise InputError(
            f"{option}: each attempt needs an instance of its own, so give a class with `reset`, "
            f"not an object of {name_of(target)}"
        )
    arguments = typed_arguments(target, spec.arguments)
    return functools.partial(target, **arguments) if arguments else target
