"""Calls a reward function in TRL's shape on a group of siblings, with what TRL would pass."""

import copy
import inspect
import json
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from statistics import fmean
from typing import Any

from ..common import main_thread
from ..common.messages import Messages
from ..environments.trial import Trial
from ..environments.trl import instance_of
from ..rewards.function_shapes import accepted, required_names
from ..tasks.task import Task
from .reward_functions import RewardFunction, passed_columns
from .tree import Node


class WrongResult(Exception):
    """What a reward function returned is no reward. The message continues its name."""


@dataclass(frozen=True)
class Batch:
    """Attempts at one task."""

    task: Task
    nodes: Sequence[Node]
    trials: Sequence[Trial]
    trainer_state: Any
    without_specials: Callable[[str], str]  # TRL leaves special tokens out of a completion's text
    _logged: dict[str, list[float]] = field(default_factory=dict, init=False)

    async def rewards_from(self, function: RewardFunction) -> list[float | None]:
        """One for each attempt. None where the function does not apply."""
        # A row of a file may lack a column that others have. In a `Dataset` it would be None.
        arguments = {name: [None] * len(self.nodes) for name in required_names(function)}
        arguments |= self._arguments()
        call = partial(function, **accepted(function, arguments))
        result = call() if inspect.iscoroutinefunction(function) else await main_thread.call(call)
        if inspect.isawaitable(result):
            result = await result

        if isinstance(result, str | bytes | Mapping) or not isinstance(result, Iterable):
            raise WrongResult(f"returned {result!r:.80}, not a list with a reward for each answer,")
        values = list(result)
        if len(values) != len(self.nodes):
            raise WrongResult(f"returned {len(values)} rewards for {len(self.nodes)} completions")
        return [_reward(value) for value in values]

    def _arguments(self) -> dict[str, Any]:
        """They are built anew for each function, which may change them."""
        rows = [passed_columns(self.task) for _ in self.nodes]
        arguments: dict[str, Any] = {name: [row[name] for row in rows] for name in rows[0]}
        instances = [instance_of(trial) for trial in self.trials]
        if instances[0] is not None:
            arguments["environments"] = instances
        return arguments | {
            "prompts": [self._prompt(trial) for trial in self.trials],
            "completions": list(map(self._completion, self.nodes, self.trials)),
            "completion_ids": [list(node.completion_ids) for node in self.nodes],
            "trainer_state": self.trainer_state,
            "log_metric": self._log_metric,
            "log_extra": self._log_extra,
        }

    @property
    def _is_text(self) -> bool:
        """Whether the prompt was given as text. TRL takes a missing one for a conversation."""
        task = self.task
        has_text = task.is_bare_text or bool(task.prompt)
        return has_text and not (task.conversation or task.earlier_messages)

    def _prompt(self, trial: Trial) -> str | Messages:
        return trial.prompt[-1]["content"] if self._is_text else copy.deepcopy(trial.prompt)

    def _completion(self, node: Node, trial: Trial) -> str | Messages:
        unparsed = [{"role": "assistant", "content": node.response}]
        if not self._is_text and trial.messages not in ([], unparsed):
            return copy.deepcopy(trial.messages)
        text = self.without_specials(node.response)
        return text if self._is_text else [{"role": "assistant", "content": text}]

    def _log_metric(self, name: str, value: float) -> None:
        values = self._logged.setdefault(str(name), [])
        values.append(float(value))
        for node in self.nodes:
            node.logged_metrics[str(name)] = fmean(values)

    def _log_extra(self, column: str, values: Sequence[Any]) -> None:
        for node, value in zip(self.nodes, values, strict=False):
            node.extras[str(column)] = json.loads(json.dumps(value, default=str, skipkeys=True))


def _reward(value: Any) -> float | None:
    """As in TRL, NaN means what None does."""
    if value is None:
        return None
    if isinstance(value, str) or not hasattr(value, "__float__") or math.isinf(value):
        raise WrongResult(f"returned {value!r:.80} in its list, not a finite number or None,")
    return None if math.isnan(value) else float(value)
