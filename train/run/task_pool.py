"""The training tasks that can be trusted here: the environment takes them, and prompts fit.

Where tests judge a task, its reference must also pass them, and no stub may.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any

from ...common.console import listing, progress
from ...common.errors import InputError
from ...environments.needs import objection_to, tested_tasks
from ...rewards.checks import RUNTIME_REMEDY, Check, check_tasks
from ...rewards.informative.reward import PASSED_WHOLE, Baseline
from ...rewards.informative.shortcuts import baselines_of, fraction_warning
from ...rewards.scorer import BaseScorer
from ...tasks.task import Task
from ..algorithms.supervised import Supervised
from ..algorithms.task_sampler import ShuffledOrder, shuffled
from ..engine.ranks import main_rank_logger, ranks
from .old_options import keeps_flawed_tasks
from .plan import Plan
from .stopping import StopRequest

logger = main_rank_logger(__name__)


class TaskPool:
    """Checks tasks across the ranks, and keeps the usable ones in the run's first order."""

    def __init__(self, plan: Plan, scorer: BaseScorer, stop: StopRequest) -> None:
        """What the run's manifest has from `facts` holds for the rest of the run."""
        self._plan, self._scorer, self._stop = plan, scorer, stop
        manifest = plan.store.manifest
        self._is_strict = not keeps_flawed_tasks(manifest)
        self.checks = {name: Check(**values) for name, values in manifest["checks"].items()}
        stored = manifest.get("baselines", {})
        self.baselines = {name: Baseline(**values) for name, values in stored.items()}
        self.usable: list[Task] = []
        self.left_out: dict[str, str] = {}  # by the task's id, why

    def fill(self, is_new_run: bool) -> None:
        """Check tasks until the run has enough usable ones or none is left, and name the others."""
        plan, args, scorer = self._plan, self._plan.args, self._scorer
        environment = plan.setup.environment
        wanted = len(plan.train_tasks)
        if type(plan.pieces.task_sampler) is ShuffledOrder:  # it is known how far that will get
            wanted = math.ceil(args.max_steps / args.num_iterations) * args.prompts_per_step
        has_answers = not args.warm_start or "corrections" in args.warm_start
        by_id = sorted(plan.train_tasks, key=lambda task: task.task_id)
        waiting = shuffled(by_id, args.seed, epoch=0)
        while waiting and (count := wanted - len(self.usable)) > 0:
            batch, waiting = waiting[:count], waiting[count:]
            batch = self._without(batch, partial(objection_to, environment))
            self._check(tested_tasks(environment, batch))
            batch = self._without(batch, self._objection)
            tested = tested_tasks(environment, batch)
            for task in tested:
                scorer.pin(task, self.checks[task.task_id].judging)
            if has_answers and args.reward != "fraction":
                new = [task for task in tested if task.task_id not in self.baselines]
                self.baselines |= self._shared_out("trying constants and copies", new, baselines_of)
                if self._is_strict and not args.warm_start:  # supervision does not read rewards
                    batch = self._without(batch, self._shortcut_of)
            self.usable += batch
        self._report()
        if plan.store.manifest.get("fingerprint", scorer.fingerprint) != scorer.fingerprint:
            self._require_libraries(plan.store.manifest["scorer"])
        if is_new_run and args.reward == "fraction" and self._tested and not args.warm_start:
            self._warn_of_fraction()

    def facts(self) -> dict[str, Any]:
        """For the run's manifest."""
        return {
            "checks": {task_id: asdict(check) for task_id, check in self.checks.items()},
            "baselines": {task_id: asdict(one) for task_id, one in self.baselines.items()},
            "strict_tasks": self._is_strict,
            "left_out": self.left_out,
        }

    def time_limit(self, task: Task) -> float | None:
        """Seconds for an answer's tests, from the reference's time. None where no tests judge."""
        args, check = self._plan.args, self.checks.get(task.task_id)
        return check and check.time_limit(args.timeout_floor, args.timeout_factor, args.timeout)

    @property
    def _tested(self) -> list[Task]:
        """The usable tasks that are judged by their tests."""
        return [task for task in self.usable if task.task_id in self.checks]

    def _check(self, tasks: list[Task]) -> None:
        """Run the references of those that are not checked yet."""
        unchecked = [task for task in tasks if task.task_id not in self.checks]
        check = partial(check_tasks, repeats=self._plan.args.check_repeats)
        self.checks |= self._shared_out("checking training tasks", unchecked, check)

    def _require_libraries(self, earlier_runtime: str) -> None:
        """Refuse to go on in a runtime that lacks what a usable task needs. The checks stay."""
        logger.info("The sandbox or the runtime has changed; it was %s", earlier_runtime)
        again = partial(check_tasks, repeats=0)
        now = self._shared_out("checking the references again", self._tested, again)
        for task_id, check in now.items():
            if check.problem == "missing_library":
                raise InputError(
                    f"{task_id} needs {check.detail}, which the runtime now lacks. "
                    f"The run began with {earlier_runtime}. {RUNTIME_REMEDY}"
                )
        failing = {task_id: check.explanation for task_id, check in now.items() if check.problem}
        if failing:
            logger.warning(listing("These tasks of the run no longer pass their check:", failing))

    def _warn_of_fraction(self) -> None:
        """Say so if `fraction` pays for a constant, or for copying the values that are shown."""
        if warning := ranks.on_main(lambda: fraction_warning(self._scorer, self._tested)):
            logger.warning(warning)

    def _without(self, tasks: list[Task], reason_of: Callable[[Task], str]) -> list[Task]:
        """Leave out the tasks for which there is a reason, and return the others."""
        for task in tasks:
            if reason := reason_of(task):
                self.left_out[task.task_id] = reason
        return [task for task in tasks if task.task_id not in self.left_out]

    def _objection(self, task: Task) -> str:
        """Why the run cannot train on this task, which has been checked. Else empty."""
        check, algorithms = self.checks.get(task.task_id), self._plan.pieces.algorithms
        if check and check.problem:
            return check.explanation
        if check and task.flaw and self._is_strict:
            return task.flaw
        if self._plan.prompter.prompt_ids(task) is None:
            return "its prompt leaves less than max_completion_length of the context"
        if all(isinstance(one, Supervised) and not one.can_teach(task) for one in algorithms):
            return "warm_start has no answer to it within max_completion_length"
        return ""

    def _shortcut_of(self, task: Task) -> str:
        baseline = self.baselines.get(task.task_id, Baseline())
        return PASSED_WHOLE.get(baseline.passed_whole_by, "")

    def _shared_out(self, label: str, tasks: Sequence[Task], work: Callable[..., dict]) -> dict:
        """Each rank works on its share of the tasks, and all get every task's result."""
        if not tasks:
            return {}
        share = ranks.share(tasks)
        with progress(label, len(share), show=ranks.is_main and bool(share)) as advance:

            def on_done() -> None:
                advance()
                self._stop.check()

            parts = ranks.each(lambda: work(self._scorer, share, on_done=on_done))
        return {task_id: result for part in parts for task_id, result in part.items()}

    def _report(self) -> None:
        left_out = self.left_out
        if left_out:
            checked = len(left_out) + len(self.usable)
            heading = f"Training leaves out {len(left_out)} of the {checked} tasks that it checked:"
            logger.warning(listing(heading, left_out))
        if any(check.problem == "missing_library" for check in self.checks.values()):
            logger.warning(RUNTIME_REMEDY)
        if not self.usable:
            reason = next(iter(left_out.values()))
            if reason in PASSED_WHOLE.values():
                reason += ". Add a test with other values, which neither prompt nor feedback shows"
            raise InputError(f"none of the train_tasks is usable; the first because {reason}")
        if tested := self._tested:
            sealed = sum(self.checks[task.task_id].judge == "sealed" for task in tested)
            logger.info("%d of the %d usable tasks are judged sealed", sealed, len(tested))
