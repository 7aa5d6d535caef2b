"""Tells the two shapes of reward function apart by their parameters: ours, and TRL's."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Any

from ..common.errors import InputError
from ..common.user_code import name_of

SHAPES = (
    "A reward function is either `f(prompts, completions, **kwargs)`, as in TRL, which returns a "
    "list with a number or None for each completion, or `f(task, node)`, which returns one number"
)
# What a batch function is given besides the row's columns.
BATCH_ARGUMENTS = frozenset(
    {
        *("prompts", "completions", "completion_ids"),
        *("trainer_state", "environments", "log_metric", "log_extra"),
    }
)
# Other trainers call a function with one text. Where its first parameter says so, it is no task.
_TEXTS = frozenset(
    {
        *("prompt", "completion", "response", "responses", "output", "outputs", "text", "texts"),
        *("solution_str", "data_source", "queries", "samples", "messages", "prediction"),
    }
)
_NAMED = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


def takes_batches(function: Callable[..., Any]) -> bool:
    """True for TRL's shape, and False for `f(task, node)`. Any other is an `InputError`."""
    name = name_of(function)
    if hasattr(function, "forward") and hasattr(function, "config"):
        raise InputError(f"reward_funcs: {name} is a model; call it in a function. {SHAPES}.")
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):
        raise InputError(f"reward_funcs: {name} has no parameters to read. {SHAPES}.") from None

    kinds = [parameter.kind for parameter in signature.parameters.values()]
    if kinds == [Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD]:
        wrapped = _wrapped_by(function)
        return wrapped is not None and takes_batches(wrapped)

    names = list(signature.parameters)
    takes_node = _can_take(signature, None, None) and names[0] not in _TEXTS
    if takes_node and names[1:2] == ["node"]:
        return False
    is_batch = bool(BATCH_ARGUMENTS.intersection(names)) or (
        Parameter.VAR_KEYWORD in kinds and names[0] not in _TEXTS
    )
    if is_batch and _can_take(signature, **dict.fromkeys(required_names(function))):
        return True
    if takes_node and not is_batch:
        return False
    raise InputError(f"reward_funcs: cannot call {name}({', '.join(names)}). {SHAPES}.")


def required_names(function: Callable[..., Any]) -> list[str]:
    """The keyword arguments that it cannot do without."""
    parameters = inspect.signature(function).parameters.values()
    return [one.name for one in parameters if one.kind in _NAMED and one.default is one.empty]


def accepted(function: Callable[..., Any], arguments: dict[str, Any]) -> dict[str, Any]:
    """Those of the keyword arguments that it takes."""
    parameters = inspect.signature(function).parameters
    if any(one.kind is Parameter.VAR_KEYWORD for one in parameters.values()):
        return arguments
    return {name: value for name, value in arguments.items() if name in parameters}


def _can_take(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _wrapped_by(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """The function that a decorator without `functools.wraps` passes its arguments on to."""
    if not inspect.isfunction(function):
        return None
    enclosed = inspect.getclosurevars(function).nonlocals.values()
    others = [value for value in enclosed if inspect.isfunction(value) and value is not function]
    return others[0] if len(others) == 1 else None
