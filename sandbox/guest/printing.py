"""Tells the host what the answer prints, in a job that asks for that with `show_output`.

Only two times count: while the answer's top level runs, and while a test does. The tests' own top
level, and what they replay of tests that were cut out, may call the answer with hidden inputs.
The answer's streams stay as they are, and all that they are given still reaches them.
"""

import io
import os
import sys
from collections.abc import Callable
from os import read, write  # bound now, because code under test may patch the module
from select import select
from sys import _getframe
from types import FrameType
from typing import Any

from .channel import Channel

MAX_PRINTED = 4000  # characters that are kept of one test
TOP_LEVEL = ""  # stands for a test's name while the answer is loaded
REPLAY_PREFIX = "_effects_"  # with a number, it names a function that replays a hidden test
_RUN_ALLOWANCE = 1 << 20  # characters of all the tests together
_LEAST_COST = 10  # of one write, in characters of an allowance
_SENT_AT_ONCE = 2000  # pieces, so that they outlast a crash or a timeout; later ones wait


class Printed:
    """Sends each piece of text to the host, under the name of the test that is running."""

    def __init__(self, channel: Channel) -> None:
        self.is_wanted: bool = channel.job["show_output"]
        self._channel = channel
        self._test: str | None = None
        self._room = 0  # for the present test
        self._allowance = _RUN_ALLOWANCE
        self._pieces = 0
        self._unsent: list[str] = []

    def begin(self, test: str) -> None:
        """From here on, what is printed belongs to this test."""
        if self.is_wanted:
            self.end()
            self._test, self._room = test, MAX_PRINTED + 1  # one more shows that it was cut

    def end(self) -> None:
        """From here on, what is printed is dropped."""
        self._send()
        self._test, self._room = None, 0

    def mute_replays(self, tests: dict[str, Any]) -> None:
        """Drop what is printed within the replays among these globals."""
        if self.is_wanted:
            for name in [name for name in tests if name.removeprefix(REPLAY_PREFIX).isdigit()]:
                tests[name] = self._muted(tests[name])

    def _muted(self, replay: Callable[..., None]) -> Callable[..., None]:
        def muted(*arguments: Any) -> None:
            test = self._test
            self.end()
            try:
                replay(*arguments)
            finally:
                if test is not None:
                    self.begin(test)

        return muted

    def _has_room(self) -> bool:
        return self._room > 0 and self._allowance > 0 and self._channel.is_ours()

    def _add(self, text: str) -> None:
        text = text[: self._room]
        self._room -= len(text)
        self._allowance -= max(_LEAST_COST, len(text))
        self._pieces += 1
        self._unsent.append(text)
        if self._pieces <= _SENT_AT_ONCE:
            self._send()

    def _send(self) -> None:
        if self._unsent:
            text, self._unsent = "".join(self._unsent), []
            self._channel.send("printed", name=self._test, text=text)


class PrintedHere(Printed):
    """For an answer in the tests' own process."""

    def __init__(self, channel: Channel, is_answers: Callable[[FrameType], bool]) -> None:
        """`is_answers` says whether the frame that writes does so for the answer."""
        super().__init__(channel)
        self._is_answers = is_answers

    def begin(self, test: str) -> None:
        """The streams may be others than in the test before, as pytest's are."""
        super().begin(test)
        if self.is_wanted:
            tap_streams(self._hear)

    def _hear(self, text: str) -> bool:
        if not self._has_room():
            return False
        if self._is_answers(_getframe(2)):  # past this function and the tap
            self._add(text)
        return True


class PrintedApart(Printed):
    """For an answer in a process of its own, which copies what it prints to a pipe."""

    def __init__(self, channel: Channel, pipe: int | None = None) -> None:
        """Reading `pipe` must not block."""
        super().__init__(channel)
        self.pipe = pipe  # None once no writer is left

    def end(self) -> None:
        """What is in the pipe was printed before now."""
        self._take_in()
        super().end()

    def listen(self, descriptors: list[int], seconds: float | None = None) -> bool:
        """Wait for the pipe or one of these descriptors. Returns whether to wait on."""
        if self.pipe is None:
            return False
        readable = select([self.pipe, *descriptors], [], [], seconds)[0]
        self._take_in()
        return self.pipe is not None and set(readable).isdisjoint(descriptors)

    def _take_in(self) -> None:
        if self.pipe is None:
            return
        try:
            data = read(self.pipe, 1 << 20)  # more than a pipe holds
        except BlockingIOError:
            return
        if not data:
            self.pipe = None
        elif self._has_room():
            self._add(data.decode(errors="replace"))


class Echo:
    """The answer's end of that pipe. It never waits, and never raises."""

    def __init__(self, pipe: int, allowance: int = _RUN_ALLOWANCE) -> None:
        self._pipe, self._allowance = pipe, allowance

    def __call__(self, text: str) -> bool:
        """Copy the start of a text. Returns whether more is wanted."""
        if self._allowance > 0:
            start = text[: MAX_PRINTED + 1]
            self._allowance -= len(start)
            try:
                write(self._pipe, start.encode(errors="replace"))
            except OSError:  # it is full, or the answer has closed it
                return False
        return self._allowance > 0


def new_pipe() -> tuple[int, int]:
    """The two ends of a pipe for an `Echo`: to read, and to write."""
    return os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)


def tap_streams(listen: Callable[[str], bool]) -> None:
    """Give `listen` each text that goes to standard output or error, until it returns False."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and "write" not in vars(stream):
            _tap(stream, listen)


def _tap(stream: io.TextIOWrapper, listen: Callable[[str], bool]) -> None:
    # A closure, because the guards keep the answer from looking into one of the harness's.
    plain, attributes = stream.write, vars(stream)

    def write(text: str, /) -> int:
        count = plain(text)
        try:
            if type(text) is str and not listen(text) and attributes.get("write") is write:
                del attributes["write"]
        except (RecursionError, MemoryError):  # the answer would not have met these
            pass
        return count

    attributes["write"] = write
