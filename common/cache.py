"""Where murphy keeps what it can rebuild: the runtime, task sets and reference checks."""

import os
from pathlib import Path


def cache_folder() -> Path:
    """`MURPHY_CACHE`, or else `murphy` in the user's cache. It may not exist yet."""
    if folder := os.environ.get("MURPHY_CACHE"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "murphy"
