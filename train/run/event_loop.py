"""The event loop of a run's rollouts. There is one for the run: async rewards may keep clients."""

import asyncio
import contextlib
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

from ...common import main_thread

_T = TypeVar("_T")
_POLL_SECONDS = 0.1
_BACKGROUND_POLL_SECONDS = 0.01  # a reward function may wait this long for the main thread


class EventLoop:
    """Runs in the caller's thread while that waits for a result, or else in a thread of its own."""

    def __init__(self, in_background: bool, check: Callable[[], None]) -> None:
        """`check` is called while a result is waited for, and may raise to give up."""
        self.in_background = in_background
        self._loop, self._check = asyncio.new_event_loop(), check
        self._thread = ThreadPoolExecutor(1, "rollouts")
        if in_background:
            main_thread.serve(self._loop)
        self._running = self._thread.submit(self._loop.run_forever) if in_background else None

    def start(self, work: Coroutine[Any, Any, _T]) -> Future[_T]:
        """Begin the work in the background, and return at once."""
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Do the work, and return its result."""
        if self._running:
            return self.result(self.start(work))
        task = self._loop.create_task(work)
        while not task.done():
            self._check()
            self._loop.run_until_complete(asyncio.wait([task], timeout=_POLL_SECONDS))
        return task.result()

    def result(self, future: Future[_T], may_give_up: bool = True) -> _T:
        """Wait for work that was started in the background."""
        assert self._running
        either: list[Future[Any]] = [future, self._running]
        while not future.done():
            if may_give_up:
                self._check()
            main_thread.run_waiting()  # reward functions that the loop has left for this thread
            wait(either, _BACKGROUND_POLL_SECONDS, FIRST_COMPLETED)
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

        try:
            if self._running:
                self._loop.call_soon_threadsafe(stand_still)
                self.result(reached, may_give_up=False)
            yield
        finally:
            released.set()

    def close(self) -> None:
        """End the thread and cancel all work, which makes servers drop its requests."""
        if self._running and not self._running.done():
            self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.submit(self._loop.run_until_complete, _cancel_others())
        self._thread.shutdown()
        self._loop.close()


async def _cancel_others() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
