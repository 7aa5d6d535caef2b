"""Environments: what a model is asked, which tools it has, and how its attempt is judged."""

from .answer import Answer
from .code import Code
from .environment import Environment
from .trial import Outcome, Trial

__all__ = ["Answer", "Code", "Environment", "Outcome", "Trial"]
