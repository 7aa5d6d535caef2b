"""Credit, pruning, packing, the loss and the trainer."""

from .config import MurphyConfig
from .trainer import MurphyTrainer

__all__ = ["MurphyConfig", "MurphyTrainer"]
