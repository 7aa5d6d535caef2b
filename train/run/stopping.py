"""Turns SIGTERM, SIGUSR1 and Ctrl-C into a request that the trainer answers by saving."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from ...common.errors import MurphyError

_T = TypeVar("_T")
_SIGNALS = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT)


class Stopped(MurphyError):
    """A signal ended the run. The exit code is the shell's usual one for that signal."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.exit_code = 128 + number

    def __str__(self) -> str:
        name = signal.Signals(self.args[0]).name
        return f"stopped by {name}. The same command continues the run."


class StopRequest:
    """Remembers a signal until the run reaches a place where it can stop."""

    def __init__(self) -> None:
        self.number = 0  # of the signal; 0 while none has come

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        """Catch the signals. Only the main thread can."""
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = _SIGNALS if on_main_thread else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def check(self) -> None:
        """Raise `Stopped` if a signal has come."""
        if self.number:
            raise Stopped(self.number)

    def run(
        self, work: Coroutine[Any, Any, _T], loop: asyncio.AbstractEventLoop | None = None
    ) -> _T:
        """Run to the end, or abandon the work as soon as a stop is requested."""

        async def watched() -> _T:
            before, task = asyncio.all_tasks(), asyncio.ensure_future(work)
            try:
                while not (task.done() or self.number):
                    await asyncio.wait([task], timeout=0.1)
                self.check()
                return task.result()
            except BaseException:  # the loop lives on, so nothing of this work may stay in it
                unfinished = asyncio.all_tasks() - before
                for other in unfinished:
                    other.cancel()
                await asyncio.gather(*unfinished, return_exceptions=True)
                raise

        return loop.run_until_complete(watched()) if loop else asyncio.run(watched())

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT == self.number:  # Ctrl-C again: do not wait for the save
            raise KeyboardInterrupt
        self.number = number
