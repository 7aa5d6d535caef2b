"""Environments: what a model is asked, which tools it has, and how its attempt is judged."""

from .answer import Answer
from .code import Code
from .edit import Edit
from .environment import Environment
from .trial import Outcome, Trial

__all__ = ["Answer", "Code", "Edit", "Environment", "Outcome", "Trial"]
