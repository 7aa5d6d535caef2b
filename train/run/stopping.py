"""Turns SIGTERM, SIGUSR1 and Ctrl-C into a request that the trainer answers by saving."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from ...common.errors import MurphyError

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

    def _note(self, number: int, _: object) -> None:
        if number == signal.SIGINT == self.number:  # Ctrl-C again: do not wait for the save
            raise KeyboardInterrupt
        self.number = number
