"""Tells a failed write to standard output from other errors. Python's own names no file."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO

from ..common.errors import MurphyError


class OutputError(MurphyError):
    """Standard output takes no more. It is no `OSError`, which argparse and rich would swallow."""


class ClosedPipe(OutputError):
    """The program that read standard output has had enough, as `head` does."""


class _NamedStream:
    """A text stream whose failed writes raise `OutputError`."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._naming_errors():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._naming_errors():
            self._stream.flush()

    @contextlib.contextmanager
    def _naming_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            discard_output(self._stream)
            kind = ClosedPipe if isinstance(error, BrokenPipeError) else OutputError
            raise kind(f"cannot write to standard output: {error.strerror}") from None


@contextlib.contextmanager
def named_stdout() -> Iterator[None]:
    """Within it, a failed write raises `OutputError`. What is buffered is written at its end."""
    if sys.stdout is None:  # the process was started without one
        yield
        return
    stream: Any = _NamedStream(sys.stdout)
    with contextlib.redirect_stdout(stream):
        try:
            yield
        finally:
            stream.flush()


def discard_output(stream: TextIO) -> None:
    """Let a broken stream take what is left, so that Python's last flush does not fail too."""
    with open(os.devnull, "w") as nowhere:
        os.dup2(nowhere.fileno(), stream.fileno())
