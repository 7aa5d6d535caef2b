"""Lets the trainer be called as `trl.GRPOTrainer` is, and names the arguments that it lacks."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

from transformers import TrainingArguments

from ..common.errors import InputError
from .config import MurphyConfig
from .config.catalog import options_of

_P = ParamSpec("_P")

TRL_ORDER = (
    *("model", "reward_funcs", "args", "train_dataset", "eval_dataset", "processing_class"),
    *("reward_processing_classes", "callbacks", "optimizers", "quantization_config"),
    *("peft_config", "tools", "rollout_func", "environment_factory"),
)
_LACKING = {
    "reward_processing_classes": "call a reward model inside a function of reward_funcs",
    "quantization_config": "set load_in_4bit and use_peft in MurphyConfig",
    "rollout_func": "write an `environment`, or pass a `sampler`",
}


def also_as_in_trl(init: Callable[_P, None]) -> Callable[_P, None]:
    """Have the trainer's constructor take its arguments by place in TRL's order too.

    These all work: `(args)`, `(model, args)` and `(model, reward_funcs, args, train_dataset)`.
    """
    known = inspect.signature(init).parameters

    @functools.wraps(init)
    def take(self: Any, *by_place: Any, **by_name: Any) -> None:
        order = _order_of(by_place, by_name)
        if len(by_place) > len(order):
            raise InputError(f"MurphyTrainer takes only {', '.join(order)} by place; name the rest")
        for name, value in zip(order, by_place, strict=False):
            if name in by_name:
                raise InputError(f"MurphyTrainer is given {name} twice: by place and by name")
            by_name[name] = value
        for name in by_name.keys() - known.keys():
            if by_name.pop(name) is not None or name not in _LACKING:
                raise InputError(f"MurphyTrainer takes no {name}; {_remedy(name, known)}")
        if not isinstance(args := by_name.get("args"), MurphyConfig | None):
            raise InputError(f"args must be a MurphyConfig, not a {type(args).__name__}")
        init(self, **by_name)  # pyright: ignore[reportCallIssue]

    return take  # pyright: ignore[reportReturnType]


def _order_of(by_place: Sequence[Any], by_name: dict[str, Any]) -> Sequence[str]:
    """The place of the options tells our order from TRL's."""
    if by_place and isinstance(by_place[0], TrainingArguments):
        return ("args",)
    if len(by_place) > 1 and isinstance(by_place[1], TrainingArguments):
        return ("model", "args")
    has_no_options = len(by_place) == 2 and by_place[1] is None and "args" not in by_name
    return ("model", "args") if has_no_options else TRL_ORDER


def _remedy(name: str, known: Any) -> str:
    if name in options_of(MurphyConfig):
        return "that is an option of MurphyConfig"
    return _LACKING.get(name) or f"it takes {', '.join(list(known)[1:])}"
