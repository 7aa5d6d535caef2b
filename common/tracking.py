"""Starts Weights & Biases runs the same way for training, evaluation and comparison."""

import contextlib
import logging
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .errors import InputError
from .files import writing

logger = logging.getLogger(__name__)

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

    It never prompts: without a login it logs offline, for a later `wandb sync`. One line of ours
    says where the run is. W&B prints its own only with WANDB_SILENT=false.
    """
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # read when wandb is imported
    with writing(directory):
        directory.mkdir(parents=True, exist_ok=True)
    if not os.access(os.path.expanduser("~"), os.W_OK):  # as on many compute nodes
        # Not WANDB_CONFIG_DIR: it is only read, and names the server that the user logged in to.
        for variable in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            os.environ.setdefault(variable, str(directory.absolute() / "wandb" / "home"))
    import wandb

    mode: Any = os.environ.get("WANDB_MODE") or ("online" if _logged_in() else "offline")
    with _arguments_hidden():
        run = wandb.init(
            project=project or os.environ.get("WANDB_PROJECT") or DEFAULT_PROJECT,
            name=name,
            dir=str(directory.absolute()),
            group=group,
            id=run_id,
            resume="allow" if run_id else None,
            job_type=job_type,
            config=dict(config or {}),
            mode=mode,
            settings=None if "WANDB_SILENT" in os.environ else {"silent": True},
        )
    if wandb.run and wandb.run.offline:
        logger.info("W&B is offline. To upload later: wandb sync %s", Path(run.dir).parent)
    elif wandb.run and not wandb.run.disabled:
        logger.info("W&B: %s", run.url)
    return run


def _logged_in() -> bool:
    """Whether W&B has a login for the server that it is set to use. After `wandb offline`, no."""
    import wandb
    from wandb.errors import AuthenticationError

    if wandb.run is not None:  # `login` then answers False, whatever it has
        return not wandb.run.offline
    try:
        return wandb.login(prompt=False, verify=False)
    except AuthenticationError as error:
        raise InputError(f"W&B cannot use its login: {error}") from None


@contextlib.contextmanager
def _arguments_hidden() -> Iterator[None]:
    """W&B would store the command line, which may hold a token. The config has the options."""
    arguments, sys.argv = sys.argv, sys.argv[:1]
    try:
        yield
    finally:
        sys.argv = arguments
