"""Runs untrusted Python against tests. Knows no tasks, models or HTTP."""

from ..common import moved  # noqa: F401  (keeps the released imports working)
