"""The run's line to the host: the job comes in, and results go out as they happen."""

import builtins
import json
import os
from os import _exit, fstat, getpid, write  # bound now, because tests mock these modules
from typing import Any, NoReturn

# Code under test shares this process. Nothing that it can replace may see a line on its way out.
__builtins__ = vars(builtins).copy()
_encode = json.encoder.c_make_encoder(  # pyright: ignore
    None, None, json.encoder.encode_basestring_ascii, None, ":", ",", False, False, True
)


class Channel:
    """Holds the job, and the token that marks a line as the harness's."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._pid, self._inode = getpid(), fstat(descriptor).st_ino
        chunks = []
        while chunk := os.read(descriptor, 1 << 20):
            chunks.append(chunk)
            if chunk.endswith(b"\n"):  # the job is one line; a program's inputs follow it later
                break
        self.job: dict[str, Any] = json.loads(b"".join(chunks))
        self._token: str = self.job.pop("token")

    def is_ours(self) -> bool:
        """False in a fork of the code under test."""
        return getpid() == self._pid

    def send(self, event: str, **fields: Any) -> None:
        """Report one event, as a line of JSON."""
        # A fork has wandered into the harness, or the descriptor now leads to an eavesdropper.
        if not self.is_ours() or fstat(self.descriptor).st_ino != self._inode:
            _exit(0)
        line = "".join(_encode({"event": event, **fields}, 0))
        data = memoryview(f"\n{self._token}{line}\n".encode())
        while data:
            data = data[write(self.descriptor, data) :]

    def close(self) -> NoReturn:
        """Say that the run finished, and end the process."""
        self.send("done")
        _exit(0)
