"""Keeps what was read from a task's tests, since each of its many answers needs the same."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import TypeVar

from ...tasks.task import Task

_T = TypeVar("_T")
_REMEMBERED_TASKS = 256


def remembered(read: Callable[[Task], _T]) -> Callable[[Task], _T]:
    """`read`, with its results for the latest tasks. It keeps no hold on the tasks themselves."""
    results: OrderedDict[str, _T] = OrderedDict()  # by the task's digest, the latest used last
    lock = threading.Lock()

    def of(task: Task) -> _T:
        with lock:
            if task.digest not in results:
                results[task.digest] = read(task)
            results.move_to_end(task.digest)
            if len(results) > _REMEMBERED_TASKS:
                results.popitem(last=False)
            return results[task.digest]

    return of
