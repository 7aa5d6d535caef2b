"""Puts a model to work on one task: it answers, is told which tests fail, and answers again."""

import asyncio
import contextlib
import itertools
import logging
import textwrap
from collections.abc import Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

from ..common.errors import InputError, SandboxError
from ..rewards.checks import check_tasks
from ..rewards.feedback import describe
from ..rewards.informative.lookups import table_rows
from ..rewards.scorer import BaseScorer, Scorer
from ..rewards.verdict import Verdict
from ..rollout.model import Model
from ..rollout.retry_views import view_name
from ..tasks.single import TextOrFile, single_task
from ..tasks.task import Task
from .loop import Refiner
from .models import endpoint_model, open_model
from .origin import Origin
from .records import Attempt, Episode, EvalSettings

logger = logging.getLogger(__name__)

_OWN_MODULE = "If the tests import the answer by another name than `solution`, give it as --module."
_REMEDIES = {
    "missing_library": f"Name an interpreter that has it with --python. {_OWN_MODULE}",
    "empty_passes": _OWN_MODULE,
}


@dataclass(frozen=True)
class Solution:
    """The outcome of solving a task."""

    code: str  # as it was tested; empty if no reply held any
    best: Attempt  # the attempt with that code: the one that passed the most tests
    attempts: list[Attempt]

    @property
    def passed(self) -> bool:
        """Whether the code passes all the tests."""
        return self.best.solved


class Solver:
    """Keeps a model loaded, to solve one task after another. Use it in a `with` statement."""

    def __init__(
        self,
        model: str,
        *,
        scorer: BaseScorer | None = None,
        seed: int = 0,
        templates: str | None = None,
        retry_view: str | None = None,
        endpoint: str | None = None,
        model_revision: str | None = None,
        use_vllm: bool | None = None,
        **settings: Any,
    ) -> None:
        """`model` and the options are those of `murphy solve`; `settings` go to `EvalSettings`.

        Without a `scorer`, each task's tests run in a sandbox on this machine.
        """
        self._name, self._scorer, self._seed, self._use_vllm = str(model), scorer, seed, use_vllm
        origin = Origin.of(self._name, model_revision, served=bool(endpoint))
        self._revision = model_revision or origin.options.get("model_revision")
        self._templates, self._view = origin.templates(templates), origin.retry_view(retry_view)
        view = view_name(self._view)
        given = {name: value for name, value in settings.items() if value is not None}
        self._settings = EvalSettings.chosen(
            feedback="all", retry_view=view, **origin.prompt_options | given
        )
        self._remote = endpoint_model(self._name, endpoint, self._settings)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def solve(self, task: Task) -> Solution:
        """Try until all the task's tests pass, or the iterations are used up."""
        with contextlib.ExitStack() as stack:
            scorer = self._scorer or stack.enter_context(
                Scorer(timeout=self._settings.timeout, hide=[task.origin])
            )
            _refuse_unusable(scorer, task)
            attempts = self._episode(scorer, task).attempts
        if attempts[0].reason == "context":
            raise InputError("the prompt is longer than the model's context, or max_context_length")
        best = max(reversed(attempts), key=lambda one: (one.solved, one.passed, bool(one.code)))
        if not best.solved and len(attempts) < self._settings.iterations:
            logger.warning("No further attempt fits the context.")
        if best.solved and len(task.suite.names) > 1 and table_rows(best.code) is not None:
            logger.warning(
                "The code passes, but it only looks up the values that the tests expect."
            )
        return Solution(best.code and task.preamble + best.code, best, attempts)

    @cached_property
    def _model(self) -> Model:
        """It is loaded once the first task's tests are known to run."""
        if self._remote:
            return self._remote
        logger.info("Loading %s", self._name)
        return self._stack.enter_context(
            open_model(self._name, self._settings, self._use_vllm, self._revision)
        )

    def _episode(self, scorer: BaseScorer, task: Task) -> Episode:
        numbers = itertools.count(1)

        def report(attempt: Attempt, verdict: Verdict) -> None:
            if verdict.reason == "unscorable":
                raise SandboxError(f"the tests could not be run: {verdict.error}")
            logger.info("%s", _progress(next(numbers), self._settings, attempt, verdict))

        refiner = Refiner(
            model=self._model,
            scorer=scorer,
            protocol=self._settings,
            seed=self._seed,
            templates=self._templates,
            retry_view=self._view,
            on_attempt=report,
        )
        return _wait_for(refiner.episode(task, repeat=0))


def solve(
    model: str,
    prompt: TextOrFile,
    tests: TextOrFile,
    *,
    module: str = "solution",
    entry_point: str | Sequence[str] = (),
    **options: Any,
) -> Solution:
    """`murphy solve` from Python. `prompt` and `tests` are text or files.

    `options` are those of `Solver`.
    """
    names = [entry_point] if isinstance(entry_point, str) else entry_point
    task = single_task(prompt, tests, module, names)
    with Solver(model, **options) as solver:
        return solver.solve(task)


def _refuse_unusable(scorer: BaseScorer, task: Task) -> None:
    check = check_tasks(scorer, [task], repeats=1, refresh=True)[task.task_id]
    if check.problem:
        remedy = _REMEDIES.get(check.problem, "")
        raise InputError(f"the task cannot be used, since {check.explanation}. {remedy}".strip())


def _progress(number: int, settings: EvalSettings, attempt: Attempt, verdict: Verdict) -> str:
    """What the model is told of an attempt, and what only its user can mend."""
    count, _, failures = describe(verdict, settings.feedback_budget).partition("\n\n")
    line = f"Attempt {number} of {settings.iterations}: {count}"
    if attempt.reason == "truncated":
        line += f" It was cut off at --max-completion-length, {settings.max_completion_length}."
    elif attempt.repeated:
        line += " It repeats an earlier one; try a higher --temperature."
    return f"{line}\n{textwrap.indent(failures, '    ')}".rstrip()


def _wait_for(episode: Coroutine[Any, Any, Episode]) -> Episode:
    """A notebook has an event loop running, so there the episode gets a thread of its own."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return asyncio.run(episode)
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, episode).result()
