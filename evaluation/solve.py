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
from ..environments.environment import Environment, Tool
from ..environments.needs import NoSandbox, needs_sandbox, objection_to
from ..environments.trial import Outcome
from ..rewards.checks import check_tasks
from ..rewards.feedback import WRONG
from ..rewards.informative.lookups import table_rows
from ..rewards.scorer import BaseScorer, Scorer
from ..rollout.attempt import Attempter
from ..rollout.model import Model
from ..tasks.loading import Reading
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

    code: str  # as it was tested, or what else the environment took from the reply; may be empty
    best: Attempt  # the attempt with that code: the one that passed the most tests
    attempts: list[Attempt]

    @property
    def passed(self) -> bool:
        """Whether the code passes all the tests."""
        return self.best.solved


class Solver:
    """Keeps a model loaded, to solve one task after another. Use it in a `with` statement.

    A model that murphy trained passes on its own prompts, retry view, environment and tools.

    Args:
        model: A hub model, a run, a checkpoint, an adapter, an export, or an endpoint's URL.
        scorer: Runs the tests. Without one, they run in a sandbox on this machine.
        seed: Of sampling.
        templates: A YAML file of prompt and feedback templates.
        retry_view: What a retry sees: a built-in's name, or `file.py:Name`.
        environment: What an attempt is: a built-in's name, `file.py:Name` or an object.
        environment_factory: In its place, a class in TRL's shape.
        tools: Functions that the model may call.
        endpoint: The OpenAI-style server that serves `model`.
        model_revision: Of a hub model, or of an adapter's base.
        use_vllm: By default, where there is a GPU.
        **settings: Fields of `EvalSettings`, such as `iterations` or `temperature`.

    Example:
        ```python
        with Solver("runs/example", iterations=5) as solver:
            solutions = [solver.solve(task) for task in load_tasks("starter:test")]
        ```
    """

    def __init__(
        self,
        model: str,
        *,
        scorer: BaseScorer | None = None,
        seed: int = 0,
        templates: str | None = None,
        retry_view: str | None = None,
        environment: Any = None,
        environment_factory: Any = None,
        tools: Sequence[str | Tool] | None = None,
        endpoint: str | None = None,
        model_revision: str | None = None,
        use_vllm: bool | None = None,
        **settings: Any,
    ) -> None:
        self._name, self._scorer, self._seed, self._use_vllm = str(model), scorer, seed, use_vllm
        origin = Origin.of(self._name, model_revision, served=bool(endpoint))
        self._revision = model_revision or origin.options.get("model_revision")
        self.reading: Reading
        self._prompts, self.reading = origin.prompts(
            templates, retry_view, environment, environment_factory, tools
        )
        given = {name: value for name, value in settings.items() if value is not None}
        self._settings = EvalSettings.chosen(
            feedback="all", **origin.prompt_options | given | self._prompts.recorded()
        )
        self._remote = endpoint_model(self._name, endpoint, self._settings)
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def needs_sandbox(self, task: Task) -> bool:
        """Whether attempts at this task run code."""
        return needs_sandbox(self._prompts.environment, [task])

    def solve(self, task: Task, scorer: BaseScorer | None = None) -> Solution:
        """Try until the task is solved, or the iterations are used up.

        Args:
            task: From `load_tasks` or `single_task`.
            scorer: Runs its tests, in place of the solver's own.
        """
        environment = self._prompts.environment.for_task(task)
        with contextlib.ExitStack() as stack:
            scorer = scorer or self._scorer
            if scorer is None and self.needs_sandbox(task):
                scorer = stack.enter_context(
                    Scorer(timeout=self._settings.timeout, hide=[task.origin])
                )
            scorer = scorer or NoSandbox()
            _refuse_unusable(scorer, task, environment)
            attempts = self._episode(scorer, task).attempts
        if attempts[0].reason == "context":
            raise InputError("the prompt is longer than the model's context, or max_context_length")
        best = max(reversed(attempts), key=_merit)
        if not best.solved and len(attempts) < self._settings.iterations:
            logger.warning("No further attempt fits the context.")
        if not environment.runs_tests:
            return Solution(best.code, best, attempts)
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

        def report(attempt: Attempt, outcome: Outcome) -> None:
            if outcome.verdict and outcome.verdict.reason == "unscorable":
                raise SandboxError(f"the tests could not be run: {outcome.verdict.error}")
            logger.info("%s", _progress(next(numbers), self._settings, attempt, outcome))

        attempter = Attempter(self._model, self._prompts)
        refiner = Refiner(attempter, scorer, self._settings, self._seed, on_attempt=report)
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
    """`murphy solve` from Python: write code until it passes the tests.

    Args:
        model: A hub model, a run, a checkpoint, an adapter, an export, or an endpoint's URL.
        prompt: What to write, as text or a file.
        tests: As text or a file: pytest, unittest, asserts, or a JSON list of inputs and outputs.
        module: The name by which the tests import the answer.
        entry_point: What the answer must define, if the tests do not show that.
        **options: Those of `Solver`.

    Example:
        ```python
        solution = solve("runs/example", "Write add(a, b).", "assert add(1, 2) == 3")
        print(solution.passed, solution.code)
        ```
    """
    names = [entry_point] if isinstance(entry_point, str) else entry_point
    task = single_task(prompt, tests, module, names)
    with Solver(model, **options) as solver:
        return solver.solve(task)


def _merit(attempt: Attempt) -> tuple[bool, int, float, bool]:
    return attempt.solved, attempt.passed, attempt.reward or 0.0, bool(attempt.code)


def _refuse_unusable(scorer: BaseScorer, task: Task, environment: Environment) -> None:
    if objection := objection_to(environment, task):
        raise InputError(f"the task cannot be used, since {objection}")
    if not environment.runs_tests:
        return
    check = check_tasks(scorer, [task], repeats=1, refresh=True)[task.task_id]
    if check.problem:
        remedy = _REMEDIES.get(check.problem, "")
        raise InputError(f"the task cannot be used, since {check.explanation}. {remedy}".strip())


def _progress(number: int, settings: EvalSettings, attempt: Attempt, outcome: Outcome) -> str:
    """What the model is told of an attempt, and what only its user can mend."""
    told = outcome.feedback or ("Solved." if attempt.solved else WRONG)
    count, _, failures = told.partition("\n\n")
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
