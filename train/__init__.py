"""The trainer, its options, and the pieces that decide what it learns."""

from ..common import moved  # noqa: F401  (keeps the released imports working)
from .config.options import MurphyConfig
from .trainer import MurphyTrainer

__all__ = ["MurphyConfig", "MurphyTrainer"]
