"""The built-in environments by name, and the one that takes each task's own."""

from typing import Any

from ..common.errors import InputError
from ..common.pieces import PieceKind, PieceSpec
from ..tasks.task import Task
from .answer import Answer
from .code import Code
from .edit import Edit
from .environment import Environment
from .trl import RewardFunctionsAlone


class TasksOwn(Environment):
    """Each task in the built-in environment that it names: `code`, or `answer` for maths."""

    def __init__(self) -> None:
        self._built: dict[str, Any] = {}

    def for_task(self, task: Task) -> Environment:
        """The built-in `task.environment`, with its default arguments."""
        name = task.environment
        if name not in self._built:
            if name == "auto" or name not in ENVIRONMENTS.built_in:
                raise InputError(f"{task.task_id} has no tests and no answer; name an environment")
            self._built[name] = ENVIRONMENTS.build(PieceSpec(name))
        return self._built[name]


ENVIRONMENTS = PieceKind(
    option="environment",
    protocol=Environment,
    members=("judge", "for_task"),
    built_in={
        "auto": TasksOwn,
        "code": Code,
        "edit": Edit,
        "answer": Answer,
        "reward_funcs": RewardFunctionsAlone,
    },
)
