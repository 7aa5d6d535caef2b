"""An event loop in a thread of its own, where rollouts go on while the model trains."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

_T = TypeVar("_T")


class Background:
    """Runs a loop until it is closed. One other thread calls these methods."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._thread = loop, ThreadPoolExecutor(1, "rollouts")
        self._running = self._thread.submit(loop.run_forever)

    def start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        """Begin the work, and return at once."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def result(self, future: Future[_T], check: Callable[[], None] = lambda: None) -> _T:
        """Wait for work that was started. `check` is called meanwhile, and may raise to give up."""
        either: list[Future[Any]] = [future, self._running]
        while not future.done():
            check()
            wait(either, timeout=0.1, return_when=FIRST_COMPLETED)
            if self._running.done():  # as when a reward function calls `sys.exit`
                self._running.result()
        return future.result()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """No coroutine runs within this. Servers and sandboxes go on with what they have."""
        reached, released = Future[None](), threading.Event()

        def stand_still() -> None:
            reached.set_result(None)
            released.wait()

        self._loop.call_soon_threadsafe(stand_still)
        try:
            self.result(reached)
            yield
        finally:
            released.set()

    def close(self) -> None:
        """End the thread and cancel all work, which makes servers drop its requests."""
        if not self._running.done():
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.submit(self._loop.run_until_complete, _cancel_others())
        self._thread.shutdown()


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
