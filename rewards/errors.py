"""Errors of scoring that concern one task, so that a caller can go on with the others."""

from ..common.errors import InputError


class TaskTooLargeError(InputError):
    """A task's tests are past a limit of the reward server. Other tasks are not affected."""
