"""The run's line to the host: the job comes in, and results go out as they happen."""

import json
import os
from os import _exit, getpid, write  # bound now, because tests mock these modules
from typing import Any, NoReturn

_encode = json.JSONEncoder().encode


class Channel:
    """Holds the job, and the token that marks a line as the harness's."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._pid = getpid()
        chunks = []
        while chunk := os.read(descriptor, 1 << 20):
            chunks.append(chunk)
            if chunk.endswith(b"\n"):  # the job is one line; a program's inputs follow it later
                break
        self.job: dict[str, Any] = json.loads(b"".join(chunks))
        self._token: str = self.job.pop("token")

    def send(self, event: str, **fields: Any) -> None:
        """Report one event, as a line of JSON."""
        if getpid() != self._pid:  # a fork of the code under test has wandered into the harness
            _exit(0)
        data = memoryview(f"\n{self._token}{_encode({'event': event, **fields})}\n".encode())
        while data:
            data = data[write(self.descriptor, data) :]

    def close(self) -> NoReturn:
        """Say that the run finished, and end the process."""
        self.send("done")
        _exit(0)
