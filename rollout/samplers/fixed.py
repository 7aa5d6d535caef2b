"""Until its importers name `rollout.fixed_sampler`."""

from ..fixed_sampler import open_fixed_sampler

__all__ = ["open_fixed_sampler"]
