"""The training tasks that can be trusted here: their references pass, and their prompts fit."""

from collections.abc import Callable, Mapping, Sequence

from ...common.console import listing, progress
from ...common.errors import InputError
from ...rewards.checks import ENVIRONMENT_REMEDY, Check, check_tasks
from ...rewards.scorer import BaseScorer
from ...rewards.shortcuts import shortcut_warning
from ...rewards.stubs import StubResults, stub_results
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
        checks: Mapping[str, Check],
        ranks: Ranks,
        stop: StopRequest,
    ) -> None:
        """`checks` are those that this run has made before. They hold for the rest of it."""
        self._scorer, self._options, self._ranks, self._stop = scorer, options, ranks, stop
        self.checks = dict(checks)
        self.usable: list[Task] = []

    def fill(
        self, tasks: Sequence[Task], wanted: int, seed: int, objection: Callable[[Task], str]
    ) -> None:
        """Check tasks until `wanted` of them are usable or none is left, and name the others.

        `objection` gives any further reason to leave a task out.
        """
        waiting = shuffled(sorted(tasks, key=lambda task: task.task_id), seed, epoch=0)
        left_out = {}
        while waiting and (count := wanted - len(self.usable)) > 0:
            batch, waiting = waiting[:count], waiting[count:]
            self._check([task for task in batch if task.task_id not in self.checks])
            for task in batch:
                check = self.checks[task.task_id]
                if reason := check.explanation if check.problem else objection(task):
                    left_out[task.task_id] = reason
                else:
                    self.usable.append(task)
                    self._scorer.pin(task, check.judging)
        self._report(left_out)

    def time_limit(self, task: Task) -> float:
        """Seconds for an answer to this task, from its reference's time."""
        options = self._options
        check = self.checks[task.task_id]
        return check.time_limit(options.timeout_floor, options.timeout_factor, options.timeout)

    def stubs(self) -> dict[str, StubResults]:
        """Which tests constant answers pass, for each usable task."""
        return self._shared_out(
            "trying constant answers",
            self.usable,
            lambda share, on_done: stub_results(self._scorer, share, on_done=on_done),
        )

    def warn_of_shortcuts(self, reward: str) -> None:
        """Say so if this reward pays for a constant, or for copying the values that are shown."""
        if warning := self._ranks.on_main(
            lambda: shortcut_warning(self._scorer, self.usable, reward)
        ):
            logger.warning(warning)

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

    def _report(self, left_out: dict[str, str]) -> None:
        if left_out:
            checked = len(left_out) + len(self.usable)
            heading = f"Training leaves out {len(left_out)} of the {checked} tasks that it checked:"
            logger.warning(listing(heading, left_out))
        if any(check.problem == "missing_library" for check in self.checks.values()):
            logger.warning(ENVIRONMENT_REMEDY)
        if not self.usable:
            reason = next(iter(left_out.values()))
            raise InputError(f"none of the train_tasks is usable; the first because {reason}")
        sealed = sum(self.checks[task.task_id].judge == "sealed" for task in self.usable)
        logger.info("%d of the %d usable tasks are judged sealed", sealed, len(self.usable))
