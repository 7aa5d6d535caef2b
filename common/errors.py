"""Errors that a user can act on. The command line prints them without a traceback."""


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
