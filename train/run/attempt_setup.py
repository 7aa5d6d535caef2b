"""Loads what decides a run's attempts and their rewards, and refuses what does not go together."""

from collections.abc import Mapping, Sequence
from typing import Any

from ...common.errors import InputError
from ...common.options import listed
from ...common.pieces import PieceSpec, describe
from ...common.user_code import code_digest, name_of
from ...environments.choosing import choose, load_tools
from ...environments.edit import Edit
from ...environments.environment import Environment
from ...environments.needs import environments_of
from ...environments.trl import RewardFunctionsAlone, TrlEnvironment
from ...rewards.informative.reward import DEFAULT_REWARD
from ...rollout.reward_functions import check_rewards, load_reward_function, weighted_rewards
from ...tasks.rows import REWARD_FUNCS
from ...tasks.task import Task
from ..algorithms.algorithm import Algorithm
from ..algorithms.distillation import RepairDistillation, Sdpo
from ..algorithms.supervised import Supervised
from ..config.murphy_config import MurphyConfig
from ..engine.ranks import main_rank_logger
from .given import Given

logger = main_rank_logger(__name__)


class AttemptSetup:
    """A run's environment, its tools and its reward functions.

    Attributes:
        choice: The environment, with the way in which its rows are read.
        identity: By option: their names, for the run's identity. A file's path is no part of it.
        code: By option: a digest of the user's own code.
    """

    def __init__(self, args: MurphyConfig, given: Given) -> None:
        """It sets `args.environment`, if TRL's arguments stand for another than the default."""
        self._args = args
        reward_specs = [*args.reward_funcs, *listed(given.reward_funcs)]
        weights = args.reward_weights
        if len(weights) not in (0, len(args.reward_funcs), len(reward_specs)):
            raise InputError("reward_weights needs one weight for each of reward_funcs")
        functions = [load_reward_function(spec) for spec in reward_specs]
        padded = [*weights, *[1.0] * (len(functions) - len(weights))]
        self.rewards = weighted_rewards(list(zip(functions, padded, strict=True)))

        self.tools = load_tools(args.tools)
        self.choice = choose(
            args.environment,
            args.environment_factory,
            has_dataset=given.train_dataset is not None,
            reward_funcs=functions,
        )
        self.environment = self.choice.environment
        if type(self.environment) is RewardFunctionsAlone:
            args.environment = REWARD_FUNCS

        environment_name, environment_code = _described(args, self.environment)
        self.identity = {
            "reward_funcs": [spec for spec in args.reward_funcs if isinstance(spec, str)],
            "reward functions": [reward.name for reward in self.rewards],
            "tools": [name_of(tool) for tool in self.tools],
            "environment": environment_name,
            "environment_factory": None,  # `environment` says it, whichever option gave it
        }
        self.code = {
            "reward_funcs": _digests(reward_specs, functions),
            "tools": _digests(args.tools, self.tools),
            "environment": environment_code,
        }

    def summary(self, tasks: Sequence[Task]) -> dict[str, bool]:
        """The name of each environment of these tasks, and whether tests judge in it."""
        environments = environments_of(self.environment, tasks)
        return {name_in_words(one): one.runs_tests for one in environments}

    def offers_tools(self, tasks: Sequence[Task]) -> bool:
        """Whether the model may be given tools for any of these tasks."""
        classes = map(type, environments_of(self.environment, tasks))
        return bool(self.tools) or any(kind.tools is not Environment.tools for kind in classes)

    def check(self, tasks: Sequence[Task], algorithms: Sequence[Algorithm]) -> None:
        """Refuse a run on these training tasks that would learn nothing, or the wrong thing."""
        environments = environments_of(self.environment, tasks)
        for environment in environments:
            for algorithm in algorithms:
                if problem := _conflict(algorithm, environment):
                    raise InputError(
                        problem.format(f"the environment {name_in_words(environment)}")
                    )
        check_rewards(self.rewards, self.environment, tasks)
        if self._args.reward != DEFAULT_REWARD and not any(one.runs_tests for one in environments):
            logger.warning("`reward: %s` does nothing here: no tests judge.", self._args.reward)


def name_in_words(environment: Environment) -> str:
    """Its class's name. For one in TRL's shape, that of the user's class."""
    if not isinstance(environment, TrlEnvironment):
        return name_of(environment)
    if isinstance(environment.factory, Mapping):
        return ", ".join(
            sorted(f"{key}: {name_of(one)}" for key, one in environment.factory.items())
        )
    return name_of(environment.factory)


def _described(args: MurphyConfig, environment: Environment) -> tuple[str | None, str]:
    """Its name with its arguments, which is None for the default; and the digest of its code."""
    option = args.environment if args.environment_factory is None else args.environment_factory
    is_file = isinstance(option, str) and PieceSpec.parse(option, "environment").runs_anew
    if isinstance(environment, TrlEnvironment):
        return name_in_words(environment), code_digest(environment.factory, fresh=is_file)
    spec = PieceSpec.parse("auto" if option is None else option, "environment")
    if spec.is_built_in:
        name = str(PieceSpec(spec.target.lower(), dict(sorted(spec.arguments.items()))))
        return None if name == "auto" else name, ""
    return describe(environment), code_digest(environment, fresh=is_file)


def _digests(specs: Sequence[Any], functions: Sequence[Any]) -> str:
    pairs = zip(specs, functions, strict=True)
    return " ".join(code_digest(one, fresh=PieceSpec(spec).runs_anew) for spec, one in pairs)


def _conflict(algorithm: Algorithm, environment: Environment) -> str:
    """Why the algorithm would teach the wrong thing there, with {} for the environment's name.

    These algorithms put an answer after another prompt than its own. That prompt is made from the
    task alone, so it lacks what `start` and `tools` would add.
    """
    kind = type(environment)
    has_start = kind.start is not Environment.start
    adds_to_prompt = has_start or kind.tools is not Environment.tools
    if isinstance(algorithm, Supervised) and not environment.runs_tests:
        return "warm_start teaches code that passes a task's tests, but {} is not judged by tests"
    if isinstance(algorithm, Supervised | Sdpo) and adds_to_prompt:
        name = "sdpo" if isinstance(algorithm, Sdpo) else "warm_start"
        return name + " makes prompts from the task alone, but {} has its own `start` or `tools`"
    if isinstance(algorithm, RepairDistillation) and (has_start or isinstance(environment, Edit)):
        return (
            "distill_repairs trains a retry as a first answer, but in {} a retry may build on its "
            "parent, or start from another state; set distill_repairs to 0"
        )
    return ""
