"""Lets a stored run go on with the defaults that it began with, where those have changed since."""

from collections.abc import Collection
from typing import Any

from ...evaluation.runs import RunFolder
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from ..engine.ranks import main_rank_logger

logger = main_rank_logger(__name__)

_FORMER_DEFAULTS = {"reward": "fraction", "train_feedback": "all"}


def former_defaults_of(run: RunFolder, named: Collection[str]) -> dict[str, Any]:
    """The former defaults that this run has trained with, but for the options that are `named`."""
    if not (run.manifest.exists() and run.has_begun()):
        return {}
    stored = run.read_manifest().get("config", {})
    return {
        name: value
        for name, value in _FORMER_DEFAULTS.items()
        if stored.get(name) == value and name not in named
    }


def keep_former_defaults(args: MurphyConfig) -> None:
    """Put them into `args`, if its `output_dir` holds such a run and the user asks for no other."""
    options = options_of(type(args))
    for name, value in former_defaults_of(RunFolder(str(args.output_dir)), args.named).items():
        default = options[name].default
        if getattr(args, name) == default != value:
            logger.warning(
                "This run goes on with `%s: %s`, as it began. New runs take `%s`.",
                *(name, value, default),
            )
            setattr(args, name, value)
