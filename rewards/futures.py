"""Hands the results of scoring to any thread.

The steps of scoring are coroutines, which run in one background event loop. Callers get futures.
"""

import asyncio
import contextlib
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Collection, Coroutine, Iterator
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from ..common.errors import SandboxError

_A = TypeVar("_A")
_B = TypeVar("_B")
_WAKE_SECONDS = 0.2
_FINDING_LOOP = threading.Lock()  # or two threads could each start one


class InterruptibleFuture(Future[_A]):
    """A future whose wait Ctrl-C always ends.

    The kernel may hand SIGINT to any thread. On a busy machine, a thread that starts another often
    takes it before the main thread gets a core. Python runs the handler in the main thread only,
    and nothing wakes that from an endless wait. So this waits a moment at a time.
    """

    def exception(self, timeout: float | None = None) -> BaseException | None:
        """The error that it failed with, if any."""
        while timeout is None and not self.done():
            with contextlib.suppress(TimeoutError):
                super().exception(_WAKE_SECONDS)
        return super().exception(timeout)

    def result(self, timeout: float | None = None) -> _A:
        """The result. Raises the error that it failed with, if any."""
        self.exception(timeout)
        return super().result()


def as_completed(futures: Collection[Future[_A]]) -> Iterator[Future[_A]]:
    """The futures in the order in which they end. It waits as `InterruptibleFuture` does."""
    ended: queue.SimpleQueue[Future[_A]] = queue.SimpleQueue()
    for future in futures:
        future.add_done_callback(ended.put)
    remaining = len(futures)
    while remaining:
        try:
            future = ended.get(timeout=_WAKE_SECONDS)
        except queue.Empty:
            continue
        remaining -= 1
        yield future


def start(work: Coroutine[Any, Any, _A], *, cancellable: bool = False) -> Future[_A]:
    """Run a coroutine in the background loop. Nothing there may block on another future."""
    with _FINDING_LOOP:
        loop = _background_loop(os.getpid())
    running = asyncio.run_coroutine_threadsafe(work, loop)
    return chain(running, cancellable=cancellable)


def chain(
    source: Future[_A],
    convert: Callable[[_A], _B] = lambda result: result,
    *,
    cancellable: bool = False,
) -> Future[_B]:
    """An `InterruptibleFuture` of the converted result. A cancelled source is a SandboxError.

    Cancelling a `cancellable` one cancels its source, so nobody else may be waiting for that.
    """
    target: Future[_B] = InterruptibleFuture()
    # Weak, or the two would keep each other, and a large job, until a garbage collection.
    weak_source = weakref.ref(source)

    def cancel_source(_: Future[_B]) -> None:
        if living := weak_source():
            living.cancel()  # it has no effect once the source is done

    def finish(done: Future[_A]) -> None:
        if cancellable and not target.set_running_or_notify_cancel():
            return
        try:
            result = convert(done.result())
        except CancelledError:
            target.set_exception(SandboxError("the scorer was closed"))
        except BaseException as error:
            target.set_exception(error)
        else:
            target.set_result(result)

    if cancellable:
        target.add_done_callback(cancel_source)
    else:
        target.set_running_or_notify_cancel()  # a running future refuses to be cancelled
    source.add_done_callback(finish)
    return target


@functools.cache
def _background_loop(_process_id: int) -> asyncio.AbstractEventLoop:
    """One for each process, since a fork takes no thread along. It does not hold up the exit."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="murphy-scoring", daemon=True).start()
    return loop
