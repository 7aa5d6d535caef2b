"""The scorer as a reward function for a stock `trl.GRPOTrainer`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from ..common.errors import InputError, SandboxError
from ..tasks.loading import load_tasks
from ..tasks.task import Task
from .checks import Check, check_tasks
from .scorer import BaseScorer, Scorer


def trl_reward(
    tasks: str | os.PathLike[str] | Sequence[Task],
    scorer: BaseScorer | None = None,
    *,
    binary: bool = False,
    timeout: float | None = None,
    in_reasoning: bool = False,
) -> Callable[..., list[float]]:
    """Returns a reward function that reads each row's `task_id` column.

    Without `timeout`, each task's limit follows from its reference's time. Set `in_reasoning` when the chat template
    opens the reasoning block, so that a reply which never closes it earns nothing.
    """
    loaded = load_tasks(tasks) if isinstance(tasks, str | os.PathLike) else tasks
    by_id = {task.task_id: task for task in loaded}
    judge = scorer or Scorer(hide=sorted({task.origin for task in loaded}))
    checks: dict[str, Check] = {}

    def unit_tests(
        completions: Sequence[Any], task_id: Sequence[Any] | None = None, **_: Any
    ) -> list[float]:
        if task_id is None:
            raise InputError("trl_reward needs a `task_id` column in the data set")
        if unknown := {*map(str, task_id)} - by_id.keys():
            raise InputError(f"no task has the id {min(unknown)!r}")
        batch = [by_id[str(item)] for item in task_id]
        checks.update(
            check_tasks(
                judge, [by_id[name] for name in {*map(str, task_id)} - checks.keys()], repeats=0
            )
        )
        futures = []
        for task, completion in zip(batch, completions, strict=True):
            check = checks[task.task_id]
            if check.problem == "missing_library":
                raise SandboxError(
                    f"{task.task_id}: {check.explanation}. Run `murphy env build bigcodebench`, "
                    "or pass Scorer(python=...)"
                )
            reply = (
                completion if isinstance(completion, str) else completion[-1].get("content") or ""
            )
            reply = f"<think>{reply}" if in_reasoning else reply
            futures.append(
                judge.submit_reply(task, reply, timeout=timeout or check.time_limit())[1]
            )
        verdicts = [future.result() for future in futures]
        return [float(verdict.solved) if binary else verdict.reward for verdict in verdicts]

    return unit_tests
