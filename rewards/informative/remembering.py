"""Keeps what was read from a task's tests, since each of its many answers needs the same."""

import threading
from collections.abc import Callable
from typing import TypeVar

from cachetools import LRUCache, cached

from ...tasks.task import Task

_T = TypeVar("_T")
_REMEMBERED_TASKS = 256


def remembered(read: Callable[[Task], _T]) -> Callable[[Task], _T]:
    """`read`, with its results for the latest tasks. It keeps no hold on the tasks themselves."""
    results = LRUCache(_REMEMBERED_TASKS)
    return cached(results, key=lambda task: task.digest, lock=threading.Lock())(read)
