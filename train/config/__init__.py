"""The training options: their declarations, checks, recipes and experiments."""

from .options import MurphyConfig

__all__ = ["MurphyConfig"]
