"""Starts Weights & Biases runs the same way for training, evaluation and comparison."""

import netrc
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from .files import writing

DEFAULT_PROJECT = "murphy-rl"


def start_wandb(
    *,
    name: str,
    directory: Path,
    group: str | None = None,
    run_id: str | None = None,
    job_type: str,
    config: Mapping[str, Any] | None = None,
    project: str | None = None,
) -> Any:
    """Start or resume a run, in `project`, else in WANDB_PROJECT or the default one.

    It never prompts: without a login it logs offline, for a later `wandb sync`.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # read when wandb is imported
    with writing(directory):
        directory.mkdir(parents=True, exist_ok=True)
    if not os.access(Path.home(), os.W_OK):  # as on many compute nodes
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            os.environ.setdefault(name, str(directory.absolute() / "wandb" / "home"))
    import wandb

    mode: Any = os.environ.get("WANDB_MODE") or ("online" if _logged_in() else "offline")
    return wandb.init(
        project=project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT,
        name=name,
        dir=str(directory.absolute()),
        group=group,
        id=run_id,
        resume="allow" if run_id else None,
        job_type=job_type,
        config=dict(config or {}),
        mode=mode,
    )


def _logged_in() -> bool:
    """Whether W&B would find a login, so that starting online cannot prompt for one."""
    if os.environ.get("WANDB_API_KEY") or os.environ.get("WANDB_IDENTITY_TOKEN_FILE"):
        return True
    host = urlsplit(os.environ.get("WANDB_BASE_URL") or "https://api.wandb.ai").netloc
    try:
        return host in netrc.netrc(os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")).hosts
    except (OSError, UnicodeError, netrc.NetrcParseError):
        return False
