"""Joins futures to one another, so that no thread has to wait between two steps of scoring."""

import itertools
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import CancelledError, Future
from typing import TypeVar

from ..common.errors import SandboxError

_A = TypeVar("_A")
_B = TypeVar("_B")


def completed(value: _A) -> Future[_A]:
    """A future that already has its result."""
    future: Future[_A] = Future()
    future.set_result(value)
    return future


def in_thread(compute: Callable[[], _A]) -> Future[_A]:
    """The result of a computation in a thread of its own, which does not hold up the exit."""
    target: Future[_A] = Future()
    target.set_running_or_notify_cancel()
    threading.Thread(target=_settle, args=(target, compute), daemon=True).start()
    return target


def chain(source: Future[_A], convert: Callable[[_A], _B]) -> Future[_B]:
    """A future of the converted result. It cannot be cancelled, as others may share its source."""
    return when_done(source, lambda done: convert(done.result()))


def when_done(source: Future[_A], finish: Callable[[Future[_A]], _B]) -> Future[_B]:
    """Like `chain`, but `finish` is given the future, and so may deal with its failure."""
    target: Future[_B] = Future()
    target.set_running_or_notify_cancel()
    source.add_done_callback(lambda done: _settle(target, lambda: finish(done)))
    return target


def then(source: Future[_A], start: Callable[[_A], Future[_B]]) -> Future[_B]:
    """The outcome of a second step, which is started with the result of the first."""
    target: Future[_B] = Future()
    target.set_running_or_notify_cancel()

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


def _settle(target: Future[_A], compute: Callable[[], _A]) -> None:
    try:
        result = compute()
    except CancelledError:
        target.set_exception(SandboxError("the scorer was closed"))
    except BaseException as error:
        target.set_exception(error)
    else:
        target.set_result(result)
