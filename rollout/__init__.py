"""Samplers, prompts, and the tree of attempts."""

from ..common import moved  # noqa: F401  (keeps the released imports working)
