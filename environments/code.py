"""The environment `code`: the model writes a whole solution, and the task's tests judge it."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from ..common.calling import inline
from ..common.options import option
from ..rewards.extraction import extract_code
from ..rewards.feedback import describe
from ..rewards.informative.reward import Baseline, reward_of
from ..rewards.scorer import refusal_of_reply
from ..rewards.verdict import Verdict
from ..sandbox.suite import Suite
from ..tasks.task import Task
from .environment import Environment
from .trial import Outcome, Trial


@dataclass(eq=False)
class Code(Environment):
    """The model answers with the whole solution, and the task's tests judge it.

    Args:
        show_output: Add to the feedback what the code printed while the visible tests ran.

    Example:
        ```python
        MurphyConfig(environment=Code(show_output=True), num_generations=[4, 4])
        ```
    """

    show_output: bool = option(False, "Show a retry what the code printed on the visible tests.")

    wording: ClassVar[Mapping[str, str]] = {}  # the templates' own defaults are written for code
    runs_tests = True

    def objection(self, task: Task) -> str:
        """It needs tests."""
        return "" if task.suite.names else "it has no tests"

    @inline
    def extract(self, trial: Trial) -> str:
        """The code in the reply. Empty if there is none."""
        return extract_code(trial.answer or "", trial.task.suite.provided)

    async def judge(self, trial: Trial) -> Outcome:
        """Run all the tests."""
        task, grading = trial.task, trial.grading
        verdict = await self.run_tests(trial, task.suite, grading.fail_fast)
        needs_baseline = grading.reward == "informative" or task.task_id in grading.baselines
        baseline = grading.baselines[task.task_id] if needs_baseline else Baseline()
        reward = reward_of(grading.reward, task, trial.made, verdict, baseline)
        return Outcome(verdict.solved, reward, self.feedback(trial, verdict), verdict)

    async def judge_visible(self, trial: Trial) -> Outcome | None:
        """Run the visible tests alone, so that nothing is carried over from the hidden ones."""
        task = trial.task
        if not task.visible:
            return None if trial.made else Outcome(False, feedback=self.refusal(trial).error)
        suite = await asyncio.to_thread(lambda: task.visible_suite)  # a large one is slow to cut
        verdict = await self.run_tests(trial, suite)
        return Outcome(verdict.solved, feedback=self.feedback(trial, verdict), verdict=verdict)

    async def run_tests(self, trial: Trial, suite: Suite, fail_fast: bool = False) -> Verdict:
        """The verdict of this suite on `trial.made`. Only the task's own may hold hidden tests."""
        is_visible = suite is not trial.task.suite or trial.grading.all_visible
        task, scorer, timeout = trial.task, trial.grading.scorer, trial.grading.timeout
        if not trial.made:
            pending = scorer.refuse(task, self.refusal(trial), suite, fail_fast)
        else:
            pending = scorer.submit(
                task,
                trial.made,
                timeout=timeout,
                suite=suite,
                priority=timeout or 0.0,  # long suites go first
                fail_fast=fail_fast,
                show_output=self.show_output and is_visible,
            )
        return await asyncio.wrap_future(pending)

    def refusal(self, trial: Trial) -> Verdict:
        """Why an attempt that made no code fails."""
        return refusal_of_reply(trial.answer)

    def feedback(self, trial: Trial, verdict: Verdict) -> str:
        """Put a verdict into words for the model."""
        return describe(verdict, trial.grading.feedback_budget)
