"""Calls users' functions in the main thread, the only one in which they can use signals.

An event loop in the main thread just calls them. A loop in another thread leaves them for the main
thread, which runs them while it waits for that loop.
"""

import asyncio
import queue
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

_T = TypeVar("_T")
_waiting: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
_served_loops: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()


async def call(function: Callable[[], _T]) -> _T:
    """What the function returns, or raises. It may run an event loop of its own."""
    loop = asyncio.get_running_loop()
    if loop in _served_loops:
        result = Future[_T]()
        _waiting.put((function, result))
        return await asyncio.wrap_future(result)

    asyncio._set_running_loop(None)  # or `asyncio.run` in the function would refuse
    try:
        return function()
    finally:
        asyncio._set_running_loop(loop)


def serve(loop: asyncio.AbstractEventLoop) -> None:
    """Promise to call `run_waiting` whenever the main thread waits for this loop."""
    _served_loops.add(loop)


def run_waiting() -> None:
    """Run the functions that were left for the main thread."""
    while not _waiting.empty():
        function, result = _waiting.get()
        if not result.set_running_or_notify_cancel():
            continue
        try:
            result.set_result(function())
        except Exception as error:
            result.set_exception(error)
