"""Turns SIGTERM, SIGUSR1 and Ctrl-C into a request that the trainer answers by saving."""

import asyncio
import contextlib
import signal
import threading
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from ...common.errors import MurphyError

_T = TypeVar("_T")


class Stopped(MurphyError):
    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.exit_code = 128 + number

    def __str__(self) -> str:
        return (
            f"stopped by {signal.Signals(self.args[0]).name}. The same command continues the run."
        )


class StopRequest:
    def __init__(self) -> None:
        self.number = 0

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        on_main_thread = threading.current_thread() is threading.main_thread()
        numbers = (signal.SIGTERM, signal.SIGUSR1, signal.SIGINT) if on_main_thread else ()
        before = {number: signal.signal(number, self._note) for number in numbers}
        try:
            yield
        finally:
            for number, handler in before.items():
                signal.signal(number, handler)

    def check(self) -> None:
        if self.number:
            raise Stopped(self.number)

    def run(self, work: Coroutine[Any, Any, _T]) -> _T:
        """Run to the end, or abandon the work as soon as a stop is requested."""

        async def watched() -> _T:
            task = asyncio.ensure_future(work)
            while not (task.done() or self.number):
                await asyncio.wait([task], timeout=0.1)
            self.check()
            return task.result()

        return asyncio.run(watched())

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT == self.number:  # Ctrl-C again: do not wait for the save
            raise KeyboardInterrupt
        self.number = number
