"""The environment `code`: the model writes a whole solution, and the task's tests judge it."""

import asyncio
from collections.abc import Mapping
from typing import ClassVar

from ..common.calling import inline
from ..rewards.extraction import extract_code
from ..rewards.feedback import describe
from ..rewards.informative.reward import Baseline, reward_of
from ..rewards.scorer import refusal_of_reply
from ..rewards.verdict import Verdict
from ..sandbox.suite import Suite
from ..tasks.task import Task
from .environment import Environment
from .trial import Outcome, Trial


class Code(Environment):
    """The model answers with the whole solution, and the task's tests judge it."""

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
        """The verdict of this suite on `trial.made`."""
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
            )
        return await asyncio.wrap_future(pending)

    def refusal(self, trial: Trial) -> Verdict:
        """Why an attempt that made no code fails."""
        return refusal_of_reply(trial.answer)

    def feedback(self, trial: Trial, verdict: Verdict) -> str:
        """Put a verdict into words for the model."""
        return describe(verdict, trial.grading.feedback_budget).text
