"""The training tasks that can be trusted here: references pass, stubs do not, and prompts fit."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ...common.console import listing, progress
from ...common.errors import InputError
from ...rewards.checks import RUNTIME_REMEDY, Check, check_tasks
from ...rewards.informative.reward import PASSED_WHOLE, Baseline
from ...rewards.informative.shortcuts import baselines_of, fraction_warning
from ...rewards.scorer import BaseScorer
from ...tasks.task import Task
from ..algorithms.task_sampler import shuffled
from ..config.service_options import ScorerOptions
from ..engine.ranks import Ranks, main_rank_logger
from .stopping import StopRequest

logger = main_rank_logger(__name__)


class TaskPool:
    """Checks tasks across the ranks, and keeps the usable ones in the run's first order."""

    def __init__(
        self,
        scorer: BaseScorer,
        options: ScorerOptions,
        manifest: Mapping[str, Any],
        ranks: Ranks,
        stop: StopRequest,
        *,
        tries_stubs: bool,
        needs_work: bool,
    ) -> None:
        """What the run's `manifest` has from `facts` holds for the rest of the run.

        With `tries_stubs`, each usable task gets its baseline. With `needs_work` too, a task that a
        stub or a copy passes whole is left out, unless the run began with such tasks.
        """
        self._scorer, self._options, self._ranks, self._stop = scorer, options, ranks, stop
        self._tries_stubs = tries_stubs
        # A run that was stored without this kept flawed tasks, and those that need no work.
        self._is_strict = manifest.get("strict_tasks", not manifest["checks"])
        self._needs_work = self._is_strict and tries_stubs and needs_work
        self.checks = {name: Check(**values) for name, values in manifest["checks"].items()}
        stored = manifest.get("baselines", {})
        self.baselines = {name: Baseline(**values) for name, values in stored.items()}
        self.usable: list[Task] = []
        self.left_out: dict[str, str] = {}  # by the task's id, why

    def fill(
        self, tasks: Sequence[Task], wanted: int, seed: int, objection: Callable[[Task], str]
    ) -> None:
        """Check tasks until `wanted` of them are usable or none is left, and name the others.

        `objection` gives any further reason to leave a task out.
        """
        waiting = shuffled(sorted(tasks, key=lambda task: task.task_id), seed, epoch=0)
        while waiting and (count := wanted - len(self.usable)) > 0:
            batch, waiting = waiting[:count], waiting[count:]
            self._check([task for task in batch if task.task_id not in self.checks])
            batch = self._without(batch, self._problem_of)
            batch = self._without(batch, objection)
            for task in batch:
                self._scorer.pin(task, self.checks[task.task_id].judging)
            if self._tries_stubs:
                self._try_stubs([task for task in batch if task.task_id not in self.baselines])
            self.usable += self._without(batch, self._shortcut_of) if self._needs_work else batch
        self._report()

    def facts(self) -> dict[str, Any]:
        """For the run's manifest."""
        return {
            "checks": {task_id: asdict(check) for task_id, check in self.checks.items()},
            "baselines": {task_id: asdict(one) for task_id, one in self.baselines.items()},
            "strict_tasks": self._is_strict,
            "left_out": self.left_out,
        }

    def time_limit(self, task: Task) -> float:
        """Seconds for an answer to this task, from its reference's time."""
        options = self._options
        check = self.checks[task.task_id]
        return check.time_limit(options.timeout_floor, options.timeout_factor, options.timeout)

    def require_libraries(self, earlier_runtime: str) -> None:
        """Refuse to go on in a runtime that lacks what a usable task needs. The checks stay."""
        now: dict[str, Check] = self._shared_out(
            "checking the references again",
            self.usable,
            lambda share, on_done: check_tasks(self._scorer, share, repeats=0, on_done=on_done),
        )
        for task_id, check in now.items():
            if check.problem == "missing_library":
                raise InputError(
                    f"{task_id} needs {check.detail}, which the runtime now lacks. "
                    f"The run began with {earlier_runtime}. {RUNTIME_REMEDY}"
                )
        failing = {task_id: check.explanation for task_id, check in now.items() if check.problem}
        if failing:
            logger.warning(listing("These tasks of the run no longer pass their check:", failing))

    def warn_of_fraction(self) -> None:
        """Say so if `fraction` pays for a constant, or for copying the values that are shown."""
        if warning := self._ranks.on_main(lambda: fraction_warning(self._scorer, self.usable)):
            logger.warning(warning)

    def _without(self, tasks: list[Task], reason_of: Callable[[Task], str]) -> list[Task]:
        """Leave out the tasks for which there is a reason, and return the others."""
        for task in tasks:
            if reason := reason_of(task):
                self.left_out[task.task_id] = reason
        return [task for task in tasks if task.task_id not in self.left_out]

    def _problem_of(self, task: Task) -> str:
        check = self.checks[task.task_id]
        if check.problem:
            return check.explanation
        return task.flaw if self._is_strict else ""

    def _shortcut_of(self, task: Task) -> str:
        return PASSED_WHOLE.get(self.baselines[task.task_id].passed_whole_by, "")

    def _try_stubs(self, tasks: list[Task]) -> None:
        self.baselines |= self._shared_out(
            "trying constants and copies",
            tasks,
            lambda share, on_done: baselines_of(self._scorer, share, on_done),
        )

    def _check(self, tasks: list[Task]) -> None:
        repeats = self._options.check_repeats
        self.checks |= self._shared_out(
            "checking training tasks",
            tasks,
            lambda share, on_done: check_tasks(self._scorer, share, repeats, on_done=on_done),
        )

    def _shared_out(self, label: str, tasks: Sequence[Task], work: Callable[..., dict]) -> dict:
        """Each rank works on its share of the tasks, and all get every task's result."""
        share = self._ranks.share(tasks)
        with progress(label, len(share), show=self._ranks.is_main and bool(share)) as advance:

            def on_done() -> None:
                advance()
                self._stop.check()

            parts = self._ranks.each(lambda: work(share, on_done))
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
        sealed = sum(self.checks[task.task_id].judge == "sealed" for task in self.usable)
        logger.info("%d of the %d usable tasks are judged sealed", sealed, len(self.usable))
