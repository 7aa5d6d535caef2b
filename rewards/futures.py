"""Joins futures to one another, so that no thread has to wait between two steps of scoring."""

import contextlib
import itertools
import queue
import threading
import weakref
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import CancelledError, Future
from typing import Any, TypeVar

from ..common.errors import SandboxError

_A = TypeVar("_A")
_B = TypeVar("_B")
_WAKE_SECONDS = 0.2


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


def completed(value: _A) -> Future[_A]:
    """A future that already has its result."""
    future: Future[_A] = Future()
    future.set_result(value)
    return future


def in_thread(compute: Callable[[], _A]) -> Future[_A]:
    """The result of a computation in a thread of its own, which does not hold up the exit."""
    target: Future[_A] = _started()
    threading.Thread(target=_settle, args=(target, compute), daemon=True).start()
    return target


def chain(source: Future[_A], convert: Callable[[_A], _B]) -> Future[_B]:
    """A future of the converted result. It cannot be cancelled, as others may share its source."""
    return when_done(source, lambda done: convert(done.result()))


def cancellable_chain(source: Future[_A], convert: Callable[[_A], _B]) -> Future[_B]:
    """Like `chain`, for a source that nobody else waits for. Cancelling it cancels the source."""
    target: Future[_B] = InterruptibleFuture()
    # Weak, or the two would keep each other, and a large job, until a garbage collection.
    weak_source = weakref.ref(source)

    def cancel_source(_: Future[_B]) -> None:
        if living := weak_source():
            living.cancel()  # it has no effect once the source is done

    def finish(done: Future[_A]) -> None:
        if target.set_running_or_notify_cancel():
            _settle(target, lambda: convert(done.result()))

    target.add_done_callback(cancel_source)
    source.add_done_callback(finish)
    return target


def when_done(source: Future[_A], finish: Callable[[Future[_A]], _B]) -> Future[_B]:
    """Like `chain`, but `finish` is given the future, and so may deal with its failure."""
    target: Future[_B] = _started()
    source.add_done_callback(lambda done: _settle(target, lambda: finish(done)))
    return target


def then(source: Future[_A], start: Callable[[_A], Future[_B]]) -> Future[_B]:
    """The outcome of a second step, which is started with the result of the first."""
    target: Future[_B] = _started()

    def follow(started: Future[Future[_B]]) -> None:
        if error := started.exception():
            target.set_exception(error)
        else:
            started.result().add_done_callback(lambda done: _settle(target, done.result))

    chain(source, start).add_done_callback(follow)
    return target


def gather(sources: Mapping[_B, Future[_A]]) -> Future[dict[_B, _A]]:
    """The results of one or more futures, under the same keys, once all are done."""
    all_done: Future[None] = Future()
    finished = itertools.count(1)

    def count(_: Future[_A]) -> None:
        if next(finished) == len(sources):
            all_done.set_result(None)

    for source in sources.values():
        source.add_done_callback(count)
    return chain(all_done, lambda _: {key: source.result() for key, source in sources.items()})


def _started() -> Future[Any]:
    """A future that can no longer be cancelled."""
    future: Future[Any] = InterruptibleFuture()
    future.set_running_or_notify_cancel()
    return future


def _settle(target: Future[_A], compute: Callable[[], _A]) -> None:
    try:
        result = compute()
    except CancelledError:
        target.set_exception(SandboxError("the scorer was closed"))
    except BaseException as error:
        target.set_exception(error)
    else:
        target.set_result(result)
