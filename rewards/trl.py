"""The scorer as a reward function for a stock `trl.GRPOTrainer`."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from ..common.errors import InputError, SandboxError
from ..tasks.loading import load_tasks
from ..tasks.task import Task
from .checks import Check, check_tasks
from .informative import check_reward_name, reward_of
from .reasoning import final_answer
from .scorer import BaseScorer, Scorer
from .shown import shown_tests
from .stubs import StubResults, stub_results

_Turns = str | Sequence[dict[str, Any]]  # TRL gives prompts and completions as text or messages


def trl_reward(
    tasks: str | os.PathLike[str] | Sequence[Task],
    scorer: BaseScorer | None = None,
    *,
    binary: bool = False,
    timeout: float | None = None,
    in_reasoning: bool = False,
    reward: str | None = None,
    fail_fast: bool = False,
) -> Callable[..., list[float]]:
    """Returns a reward function that reads each row's `task_id` column.

    `reward` is `fraction` (the default), `binary` (as `binary=True`) or `informative`, for which a
    test is shown if the task's prompt or the row's own holds its values. `fail_fast` stops a suite
    at its first failure, and needs the binary reward. Without `timeout`, each task's limit follows
    from its reference's time. Set `in_reasoning` when the chat template opens the reasoning, so
    that a reply which never closes it earns nothing.
    """
    kind = reward or ("binary" if binary else "fraction")
    check_reward_name(kind)
    if kind != "binary" and (binary or fail_fast):
        option = "binary" if binary else "fail_fast"
        raise InputError(f"`{option}=True` goes with the binary reward, not with {kind!r}")
    loaded = load_tasks(tasks) if isinstance(tasks, str | os.PathLike) else tasks
    scorer = scorer or Scorer(hide=sorted({task.origin for task in loaded}))
    known = _CheckedTasks(loaded, scorer, with_stubs=kind == "informative")

    def unit_tests(
        completions: Sequence[_Turns],
        task_id: Sequence[Any] | None = None,
        prompts: Sequence[_Turns] | None = None,
        **_: Any,
    ) -> list[float]:
        if task_id is None:
            raise InputError("trl_reward needs a `task_id` column in the data set")
        batch = known.tasks_of([str(name) for name in task_id])
        submitted = [
            scorer.submit_reply(
                task,
                final_answer(_texts(completion)[-1], in_reasoning=in_reasoning),
                timeout=timeout or known.checks[task.task_id].time_limit(),
                fail_fast=fail_fast,
            )
            for task, completion in zip(batch, completions, strict=True)
        ]
        if kind != "informative":
            return [reward_of(kind, future.result()) for _, future in submitted]
        rows = zip(batch, prompts or [""] * len(batch), completions, submitted, strict=True)
        rewards = []
        for task, prompt, completion, (code, future) in rows:
            shown = shown_tests(task, [*_texts(prompt), *_texts(completion)[:-1]])
            rewards.append(reward_of(kind, future.result(), shown, known.stubs[task.task_id], code))
        return rewards

    return unit_tests


class _CheckedTasks:
    """The tasks by id. Each one's reference and stubs are run when a batch first names it."""

    def __init__(self, tasks: Sequence[Task], scorer: BaseScorer, with_stubs: bool) -> None:
        self._by_id = {task.task_id: task for task in tasks}
        self._scorer, self._with_stubs = scorer, with_stubs
        self.checks: dict[str, Check] = {}
        self.stubs: dict[str, StubResults] = {}

    def tasks_of(self, ids: Sequence[str]) -> list[Task]:
        """The tasks with these ids, checked. One that no answer could pass here is an error."""
        if unknown := {*ids} - self._by_id.keys():
            raise InputError(f"no task has the id {min(unknown)!r}")
        unchecked = [self._by_id[name] for name in {*ids} - self.checks.keys()]
        self.checks |= check_tasks(self._scorer, unchecked, repeats=0)
        for name in ids:
            if self.checks[name].problem == "missing_library":
                raise SandboxError(
                    f"{name}: {self.checks[name].explanation}. "
                    "Run `murphy env build bigcodebench`, or pass Scorer(python=...)"
                )
        if self._with_stubs:
            untried = [self._by_id[name] for name in {*ids} - self.stubs.keys()]
            self.stubs |= stub_results(self._scorer, untried)
        return [self._by_id[name] for name in ids]


def _texts(turns: _Turns) -> list[str]:
    """The text of each message. A message's content may itself be a list of parts."""
    if isinstance(turns, str):
        return [turns]
    contents = (message.get("content") or "" for message in turns)
    return [
        content if isinstance(content, str) else "".join(part.get("text", "") for part in content)
        for content in contents
    ]
