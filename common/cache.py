"""Where murphy keeps what it can rebuild: the task environment, downloaded task sets, and reference checks."""

import os
from pathlib import Path


def cache_folder() -> Path:
    if folder := os.environ.get("MURPHY_CACHE"):
        return Path(folder).absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "murphy"
