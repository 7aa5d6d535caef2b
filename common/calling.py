"""Calls users' functions from an event loop, without holding it up."""

import asyncio
import inspect
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])


def inline(function: _Function) -> _Function:
    """Marks a function as too quick to be worth a thread."""
    vars(function)["is_inline"] = True
    return function


class Caller:
    """Awaits a coroutine function, and runs any other function in a thread of its own.

    It is always the same thread, because some objects, such as a connection to SQLite, work only
    in the thread that made them. The thread starts at the first call that needs it.
    """

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="murphy-call")

    async def __call__(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """What the function returns, or raises."""
        call = partial(function, *args, **kwargs)
        if inspect.iscoroutinefunction(function):
            return await call()
        if getattr(function, "is_inline", False) is True:
            return call()
        result = await asyncio.wrap_future(self._thread.submit(call))
        return await result if inspect.isawaitable(result) else result

    def close(self) -> None:
        """Let the thread end. No call may follow."""
        self._thread.shutdown(wait=False, cancel_futures=True)
