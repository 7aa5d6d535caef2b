"""Sees that an experiment's methods can be compared: one budget, and one way to be evaluated."""

import math
from typing import Any

from ...common.errors import InputError
from ...common.options import listed
from ...common.urls import without_credentials
from ...evaluation.official import NOT_INHERITED
from ...evaluation.records import view_for
from ..config.catalog import options_of
from ..config.murphy_config import URL_OPTIONS, MurphyConfig
from ..config.options import ENVIRONMENT_OPTIONS
from ..config.pieces import build_pieces

_TASKS = ("model_name_or_path", "train_tasks", "train_task_ids", "max_train_tasks")
# Evaluation takes these from training, so Base and every method must agree on them.
_PASSED = ("thinking", "max_completion_length", "max_context_length", "prompt_style", "templates")
# Passed on only where they are set, so that stored jobs without them still count as done.
_PASSED_WHERE_SET = ("model_revision", "judge", "response_prefix")
_SERVICES = ("python", "isolation", "reward_urls", "use_vllm")


def check_comparable(configs: dict[str, MurphyConfig]) -> None:
    """Refuse methods that differ in more than the method. `configs` are by method."""
    for option in (*_TASKS, *_PASSED, *_PASSED_WHERE_SET):
        if len({repr(getattr(config, option)) for config in configs.values()}) > 1:
            raise InputError(f"the methods differ in {option}, so they could not be compared")
    for config in configs.values():
        for option in URL_OPTIONS:
            if any(url != without_credentials(url) for url in listed(getattr(config, option))):
                raise InputError(
                    f"a token or password in {option} would be stored with each job; leave it "
                    "out. A reward server's token may be given in MURPHY_TOKEN"
                )
        if config.push_to_hub:
            raise InputError("push_to_hub would mix the runs up; use `murphy export --push`")
    budgets = {method: _budget(config) for method, config in configs.items()}
    if len(set(budgets.values())) > 1:
        each = "; ".join(f"{method}: {budget}" for method, budget in budgets.items())
        raise InputError(
            f"the methods' rollout budgets differ ({each}); even out num_generations, "
            "rollout_budget, prompts_per_step and max_steps"
        )


def shared_evaluation(configs: dict[str, MurphyConfig], given: dict[str, Any]) -> dict[str, Any]:
    """The options of `murphy eval`, which are the same for Base and for every method."""
    first, options = next(iter(configs.values())), options_of(MurphyConfig)
    inherited = {name: getattr(first, name) for name in (*_PASSED, *_SERVICES)}
    for name in _PASSED_WHERE_SET:
        if options[name].is_changed(getattr(first, name)):
            inherited[name] = getattr(first, name)
    if not view_for(given.get("feedback"), given.get("retry_view")):
        views = [config.eval_retry_view or config.retry_view for config in configs.values()]
        if (view := _agreed("retry_view", views)) != "dialogue":
            inherited["retry_view"] = view
    names = [] if any(map(given.get, ENVIRONMENT_OPTIONS)) else [*ENVIRONMENT_OPTIONS]
    names += [name for name in ("tools", "max_tool_calls") if given.get(name) is None]
    for name in names:
        value = _agreed(name, [getattr(config, name) for config in configs.values()])
        if options[name].is_changed(value):
            inherited[name] = value
    if given.get("tools") == []:  # as `--tools ''`, since else each model would bring its own
        given = given | {"tools": [""]}
    if given.get("protocol") == "official":
        inherited = {name: inherited[name] for name in inherited if name not in NOT_INHERITED}
    named = {name: value for name, value in given.items() if name not in names}
    return inherited | named


def _agreed(option: str, values: list[Any]) -> Any:
    """The value that all methods train with, for an option in which they are allowed to differ."""
    if any(value != values[0] for value in values):
        raise InputError(f"the methods differ in {option}, so name one for all under evaluation")
    return values[0]


def most_rollouts(config: MurphyConfig, steps: int) -> float:
    """The most that a run samples in so many steps; or for one task, if `steps` is not above 0.

    Trees that dynamic sampling may replace count too.
    """
    rounds = getattr(build_pieces(config, "task_sampler")[0], "max_rounds", 1)
    a_tree = build_pieces(config, "allocation")[0].budget * rounds
    if steps > 0:
        return a_tree * config.prompts_per_step * math.ceil(steps / config.num_iterations)
    return a_tree * config.num_train_epochs


def _budget(config: MurphyConfig) -> str:
    unit = "in all" if config.max_steps > 0 else "a task"
    return f"{most_rollouts(config, config.max_steps):.15g} {unit}"
