"""The socket between the judge and the answer, which carries messages of a stated length."""

from collections.abc import Callable
from os import _exit, getpid, read, write  # bound now, because an answer may patch the module

from .kinds import MAX_BYTES, CodecError

# A judge exits with this when the answer is gone, and the worker reports how the answer ended.
LOST_PEER = 97
_HEADER = 4
_FIRST_READ = 1 << 14


class Link:
    """One end of the socket. The process ends with `exit_code` as soon as the other end closes."""

    def __init__(self, descriptor: int, exit_code: int) -> None:
        self._descriptor, self._exit_code = descriptor, exit_code
        self._pid = getpid()
        # Called until it returns False, before each read. It is given what to wait for.
        self.meanwhile: Callable[[list[int]], bool] | None = None

    def send(self, message: bytes) -> None:
        """Write one message."""
        if getpid() != self._pid:  # a fork of the code under test has wandered into the harness
            _exit(0)
        data = len(message).to_bytes(_HEADER, "big") + message
        try:
            while data:
                data = memoryview(data)[write(self._descriptor, data) :]
        except OSError:
            _exit(self._exit_code)

    def receive(self) -> bytes:
        """Wait for one message. The two sides take turns, so nothing may follow it."""
        start = self._read(_FIRST_READ)
        while len(start) < _HEADER:
            start += self._read(_FIRST_READ)
        length = int.from_bytes(start[:_HEADER], "big")
        missing = _HEADER + length - len(start)
        if length > MAX_BYTES or missing < 0:
            raise CodecError("a message has the wrong length")
        chunks = [start[_HEADER:]]
        while missing:
            chunks.append(self._read(min(missing, 1 << 18)))
            missing -= len(chunks[-1])
        return b"".join(chunks)

    def _read(self, size: int) -> bytes:
        while self.meanwhile and self.meanwhile([self._descriptor]):
            continue
        try:
            return read(self._descriptor, size) or _exit(self._exit_code)
        except OSError:
            _exit(self._exit_code)
