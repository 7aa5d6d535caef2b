"""Errors that a user can act on. The command line prints them without a traceback."""

import contextlib
from collections.abc import Iterator


class MurphyError(Exception):
    """The message names the cause and, where there is one, the remedy."""

    exit_code = 1


class InputError(MurphyError, ValueError):
    """A file, option or request is wrong."""


class SandboxError(MurphyError, RuntimeError):
    """No verdict could be reached. It is not the answer's fault, so it is never a reward."""


class WriteError(MurphyError, OSError):
    """A file could not be written, as on a full disk. It has the `errno` and the `filename`."""

    def __str__(self) -> str:
        return f"cannot write {self.filename}: {self.strerror}"


@contextlib.contextmanager
def refusing(heading: str, *kinds: type[Exception], brief: bool = False) -> Iterator[None]:
    """Within this, an error of these kinds becomes an `InputError`: `heading: cause`.

    With `brief`, the cause is the error's first line. Some libraries add a page of advice.
    """
    try:
        yield
    except kinds as error:
        cause = str(error).partition("\n")[0] if brief else error
        raise InputError(f"{heading}: {cause}") from None


@contextlib.contextmanager
def parsing(place: object, problem: str, *kinds: type[Exception]) -> Iterator[None]:
    """Within this, an error of these kinds becomes an `InputError`: `place: problem (cause)`.

    Example:
        with parsing(path, "not an export's record", KeyError, TypeError):
            record = ExportRecord(**fields)
    """
    try:
        yield
    except kinds as error:
        raise InputError(f"{place}: {problem} ({error})") from None
