"""What a set of tasks needs before it is attempted: checks of its tests, and a sandbox."""

from collections.abc import Iterable
from concurrent.futures import Future

from ..common.errors import InputError
from ..common.pieces import blaming
from ..rewards.scorer import BaseScorer
from ..rewards.verdict import Verdict
from ..sandbox.job import Job
from ..tasks.task import Task
from .environment import Environment


def objection_to(environment: Environment, task: Task) -> str:
    """Why the task cannot be attempted in this environment; empty if it can."""
    own = environment.for_task(task)
    with blaming("environment", own):
        return own.objection(task)


def environments_of(environment: Environment, tasks: Iterable[Task]) -> list[Environment]:
    """One of each class that these tasks are attempted in."""
    return list({type(one): one for one in map(environment.for_task, tasks)}.values())


def tested_tasks(environment: Environment, tasks: Iterable[Task]) -> list[Task]:
    """Those that are judged by their tests, whose references should therefore be checked."""
    return [task for task in tasks if environment.for_task(task).runs_tests and task.suite.names]


def needs_sandbox(environment: Environment, tasks: Iterable[Task]) -> bool:
    """Whether attempts at any of the tasks run code. If not, `NoSandbox` serves as the scorer."""
    environments = (environment.for_task(task) for task in tasks)
    return any(one.runs_tests or one.needs_sandbox for one in environments)


class NoSandbox(BaseScorer):
    """The scorer where no code is run, so that such work starts no sandbox and no server."""

    fingerprint = "none"
    description = "no sandbox, since the environment runs no code"

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """Refused."""
        raise InputError("an environment that uses the scorer must set `needs_sandbox = True`")

    def close(self) -> None:
        """There is nothing to stop."""
