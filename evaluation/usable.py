"""Checks an evaluation's tasks before a model meets them: how each is judged, and if it can be."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ..common.console import listing, progress
from ..common.errors import InputError
from ..common.user_code import name_of
from ..environments.code import Code
from ..environments.environment import Environment
from ..environments.needs import environments_of, objection_to, tested_tasks
from ..rewards.checks import RUNTIME_REMEDY, check_tasks
from ..rewards.judging import Judging
from ..rewards.scorer import BaseScorer
from ..tasks.task import Task
from .records import EvalSettings

logger = logging.getLogger(__name__)


def check_environment(
    environment: Environment, tasks: Sequence[Task], settings: EvalSettings
) -> None:
    """Refuse settings that mean nothing in the tasks' environments, and tasks that none takes."""
    if all(objection_to(environment, task) for task in tasks):
        first, name = tasks[0], name_of(environment.for_task(tasks[0]))
        reason = objection_to(environment, first)
        raise InputError(f"the environment {name} takes no task; {first.task_id}, since {reason}")
    for one in environments_of(environment, tasks):
        name = name_of(one)
        if settings.feedback == "self" and not isinstance(one, Code):
            raise InputError(f"feedback `self` has the model test its code, but {name} takes none")
        if settings.protocol == "official" and not isinstance(one, Code):
            raise InputError(f"the official protocol asks for code, but {name} takes none")
        has_visible = type(one).judge_visible is not Environment.judge_visible
        if settings.iterations > 1 and settings.feedback != "all" and not has_visible:
            logger.info(
                "The environment %s has no visible checks, so nothing is retried. With feedback "
                "`all`, a retry is told that it was wrong, which gives an upper bound.",
                name,
            )


def settle_judging(
    scorer: BaseScorer, tasks: Sequence[Task], stored: Mapping[str, Mapping[str, Any]]
) -> dict[str, dict[str, Any]]:
    """Judge each task as it is `stored`, else as the scorer decides. Returns the form to store."""
    for task in tasks:
        if task.task_id in stored:
            scorer.pin(task, Judging.from_json(stored[task.task_id]))
    pending = {task.task_id: scorer.judging(task) for task in tasks}
    return {task_id: asdict(future.result()) for task_id, future in pending.items()}


def unusable_tasks(
    scorer: BaseScorer, tasks: Sequence[Task], environment: Environment
) -> dict[str, str]:
    """Each with its reason, which is logged. They stay in the denominator, as officially."""
    tested = tested_tasks(environment, tasks)
    with progress("checking evaluation tasks", len(tested), show=bool(tested)) as advance:
        checks = check_tasks(scorer, tested, repeats=1, on_done=advance)
    unusable = {name: check.explanation for name, check in checks.items() if check.problem}
    for task in tasks:
        if objection := objection_to(environment, task):
            unusable[task.task_id] = objection
    if unusable:
        count = f"{len(unusable)} of {len(tasks)}"
        heading = f"{count} evaluation tasks are unusable here, and still counted:"
        logger.warning(listing(heading, unusable))
    if any(check.problem == "missing_library" for check in checks.values()):
        logger.warning(RUNTIME_REMEDY)
    return unusable
