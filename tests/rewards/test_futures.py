"""Waits that Ctrl-C ends, and cancelling."""

import asyncio
import signal
import sys
import threading
from concurrent.futures import Future

import pytest
from helpers import wait_until

from murphy.common.errors import SandboxError
from murphy.rewards.futures import as_completed, chain, start


async def awaited(source):
    return await asyncio.wrap_future(source)


@pytest.mark.parametrize(
    "wait_for",
    [
        lambda source: chain(source, str).result(),
        lambda source: chain(source, str, cancellable=True).result(),
        lambda source: start(awaited(source)).exception(),
        lambda source: list(as_completed([start(asyncio.sleep(0)), source])),
    ],
)
def test_a_sigint_that_another_thread_takes_ends_the_wait(wait_for):
    source, interrupted = Future(), threading.Event()

    def take_the_signal():
        main = threading.main_thread().ident
        wait_until(lambda: sys._current_frames()[main].f_code.co_name in ("wait", "as_completed"))
        signal.pthread_kill(threading.get_ident(), signal.SIGINT)
        if not interrupted.wait(30):
            source.set_result("the main thread slept on")

    with pytest.raises(KeyboardInterrupt):
        threading.Timer(0.05, take_the_signal).start()
        wait_for(source)
    interrupted.set()
    assert not source.done()


def test_only_a_cancellable_chain_cancels_its_source():
    shared, own = Future(), Future()
    assert (chain(shared, str).cancel(), chain(own, cancellable=True).cancel()) == (False, True)
    assert (shared.cancelled(), own.cancelled()) == (False, True)


def test_a_source_that_is_cancelled_from_below_is_an_error():
    source = Future()
    target = chain(source, cancellable=True)
    with pytest.raises(TimeoutError):
        target.result(timeout=0)
    source.cancel()
    assert isinstance(target.exception(), SandboxError)
