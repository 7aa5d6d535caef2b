"""The refinement loop, its settings, and the results that it stores."""

from ..common import moved  # noqa: F401  (keeps the released imports working)
