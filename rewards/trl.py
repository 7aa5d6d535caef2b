"""The scorer as a reward function for a stock `trl.GRPOTrainer`."""

import logging
import os
from collections.abc import Callable, Sequence
from typing import Any

from ..common.console import listing
from ..common.errors import InputError, SandboxError
from ..tasks.loading import load_tested_tasks
from ..tasks.task import Task
from .checks import Check, check_tasks
from .informative.reward import DEFAULT_REWARD, PASSED_WHOLE, Baseline, check_reward_name, reward_of
from .informative.shortcuts import baselines_of
from .reasoning import final_answer
from .scorer import BaseScorer, Scorer

logger = logging.getLogger(__name__)

_Turns = str | Sequence[dict[str, Any]]  # TRL gives a completion as text or messages


def trl_reward(
    tasks: str | os.PathLike[str] | Sequence[Task],
    scorer: BaseScorer | None = None,
    *,
    binary: bool = False,
    timeout: float | None = None,
    in_reasoning: bool = False,
    reward: str | None = None,
    fail_fast: bool = False,
    tokenizer: Any = None,
) -> Callable[..., list[float]]:
    """Returns a reward function that reads each row's `task_id` column.

    The reward depends on the task and the completion alone.

    Args:
        tasks: The tasks, or what `load_tasks` takes.
        scorer: Runs the tests. By default it is a new `Scorer`.
        binary: The same as `reward="binary"`.
        timeout: Seconds for one answer. Without it, each task's follows from its reference's time.
        in_reasoning: The chat template opens the reasoning, so a reply that never closes it earns
            nothing.
        reward: `informative` (the default), `binary` or `fraction`.
        fail_fast: Stop a suite at its first failure. It needs the binary reward.
        tokenizer: Give it where the marks of reasoning are special tokens, as those of Gemma 4 and
            Mistral are. TRL leaves them out of a completion's text.

    Example:
        ```python
        trainer = GRPOTrainer(model, reward_funcs=trl_reward("mbpp:train"), train_dataset=rows)
        ```
    """
    kind = reward or ("binary" if binary else DEFAULT_REWARD)
    check_reward_name(kind)
    if kind != "binary" and (binary or fail_fast):
        option = "binary" if binary else "fail_fast"
        raise InputError(f"`{option}=True` goes with the binary reward, not with {kind!r}")
    loaded = load_tested_tasks(tasks) if isinstance(tasks, str | os.PathLike) else tasks
    scorer = scorer or Scorer(hide=sorted({task.origin for task in loaded}))
    known = _CheckedTasks(loaded, scorer, with_stubs=kind != "fraction")

    def unit_tests(
        completions: Sequence[_Turns],
        task_id: Sequence[Any] | None = None,
        completion_ids: Sequence[Sequence[int]] | None = None,
        **_: Any,
    ) -> list[float]:
        if task_id is None:
            raise InputError("trl_reward needs a `task_id` column in the data set")
        batch = known.tasks_of([str(name) for name in task_id])
        if tokenizer is not None and completion_ids is not None:
            completions = [_decoded(tokenizer, ids) for ids in completion_ids]
        submitted = [
            scorer.submit_reply(
                task,
                _answer_of(completion, in_reasoning),
                timeout=timeout or known.checks[task.task_id].time_limit(),
                fail_fast=fail_fast,
            )
            for task, completion in zip(batch, completions, strict=True)
        ]
        return [
            reward_of(kind, task, code, verdict.result(), known.baseline_of(task))
            for task, (code, verdict) in zip(batch, submitted, strict=True)
        ]

    return unit_tests


class _CheckedTasks:
    """The tasks by id. Each one's reference and stubs are run when a batch first names it."""

    def __init__(self, tasks: Sequence[Task], scorer: BaseScorer, with_stubs: bool) -> None:
        self._by_id = {task.task_id: task for task in tasks}
        self._scorer, self._with_stubs = scorer, with_stubs
        self.checks: dict[str, Check] = {}
        self._baselines: dict[str, Baseline] = {}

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
            self._try_stubs([self._by_id[name] for name in {*ids} - self._baselines.keys()])
        return [self._by_id[name] for name in ids]

    def baseline_of(self, task: Task) -> Baseline:
        """What one of the tasks from `tasks_of` gives away."""
        return self._baselines[task.task_id] if self._with_stubs else Baseline()

    def _try_stubs(self, tasks: Sequence[Task]) -> None:
        baselines = baselines_of(self._scorer, tasks)
        self._baselines |= baselines
        reasons = {
            task_id: PASSED_WHOLE[baseline.passed_whole_by]
            for task_id, baseline in baselines.items()
            if baseline.passed_whole_by
        }
        if reasons:
            heading = "Take these tasks out of the data set, as `murphy train` would:"
            logger.warning(listing(heading, reasons))


def _decoded(tokenizer: Any, ids: Sequence[int]) -> str:
    """A completion with its special tokens, but for the one that ended it."""
    has_ended = bool(ids) and ids[-1] in tokenizer.all_special_ids
    return tokenizer.decode(ids[:-1] if has_ended else ids)


def _answer_of(completion: _Turns, in_reasoning: bool) -> str | None:
    """The last message without its reasoning. Its content may itself be a list of parts."""
    if isinstance(completion, str):
        return final_answer(completion, in_reasoning=in_reasoning)
    message = completion[-1]
    content = message.get("content") or ""
    if not isinstance(content, str):
        content = "".join(part.get("text", "") for part in content)
    is_parsed = bool(message.get("reasoning_content") or message.get("thinking"))  # by TRL
    return final_answer(content, in_reasoning=in_reasoning and not is_parsed)
