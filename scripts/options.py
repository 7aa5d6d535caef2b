"""Options that several subcommands share."""

import argparse
from collections.abc import Callable, Collection
from dataclasses import MISSING, dataclass
from typing import Any

from pydantic import PositiveInt

from ..common.flags import add_flags, positional
from ..common.options import declared_options, option
from ..evaluation.records import EvalSettings
from ..rewards.options import ScorerOptions

TASKS_HELP = "A set's name, a hub id, a file or a folder; NAME:SPLIT takes one split."
MODEL_HELP = "A hub model, a run, a checkpoint, an adapter, an export, or an endpoint's URL."


@dataclass(kw_only=True)
class TaskSetOptions(ScorerOptions):
    """One set of tasks, and how its tests are run."""

    tasks: str = option(MISSING, TASKS_HELP)


@dataclass(kw_only=True)
class ModelOptions(ScorerOptions):
    """The model to sample from, here or on a server, and how its answers are tested."""

    model: str = positional("MODEL", MODEL_HELP)
    model_revision: str | None = option(None, "Of a hub model, or of an adapter's base.")
    endpoint: str | None = option(None, "MODEL's OpenAI-style server; its key is OPENAI_API_KEY.")
    concurrency: PositiveInt = option(32, "Requests to an endpoint at once.")
    use_vllm: bool | None = option(None, "Default: where there is a GPU.")
    seed: int = option(0, "Of sampling.")


@dataclass(kw_only=True)
class _FactoryOption:
    environment_factory: str | None = option(
        None, "In place of an environment, a class in TRL's shape, as `file.py:Class`."
    )


def add_settings(parser: argparse.ArgumentParser, without: Collection[str] = ()) -> None:
    """A flag for each of `EvalSettings`. One that is not given is None, so a model's own holds."""
    left_out = {"timeout", *without}  # the scorer's options have that
    settings = (declared_options(EvalSettings) | declared_options(_FactoryOption)).values()
    add_flags(parser, [item for item in settings if item.name not in left_out], default=None)


def add_command(
    commands: Any, name: str, options: type, run: Callable[[Any], object]
) -> argparse.ArgumentParser:
    """Add a subcommand of `murphy tasks`, which the docstring of its options describes."""
    parser = commands.add_parser(name, help=options.__doc__, description=options.__doc__)
    add_flags(parser, declared_options(options).values())
    parser.set_defaults(run=run, options=options)
    return parser
