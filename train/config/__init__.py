"""The training options: their declarations, checks, recipes and experiments."""

from .murphy_config import MurphyConfig

__all__ = ["MurphyConfig"]
