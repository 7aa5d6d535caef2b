"""Lets a run of an earlier format go on as it began, where defaults and rules have changed."""

from collections.abc import Collection, Mapping
from typing import Any

import torch
from transformers import AutoConfig

from ...evaluation.runs import RunFolder
from ...models.chat_format import ChatFormat
from ...models.chat_template import NoThinkingMode
from ...models.model_facts import ModelFacts
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from ..engine.ranks import main_rank_logger

logger = main_rank_logger(__name__)

INFORMATIVE_FORMULA = 2  # a run that stores none began with the first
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


def chat_format_of_run(args: MurphyConfig, facts: ModelFacts, run: RunFolder) -> ChatFormat:
    """A new run is refused `thinking` if its model has no such mode. To a begun one it is moot."""
    length, context = args.max_completion_length, args.max_context_length
    try:
        return facts.chat_format(length, args.thinking, context)
    except NoThinkingMode:
        if not run.has_begun():
            raise
        return facts.chat_format(length, False, context)


def began_with_narrow_weights(run: RunFolder) -> bool:
    """Whether the run has trained a given model in 16 bits. A new run widens it to float32."""
    configs = (run.checkpoint(step) / "config.json" for step in run.checkpoint_steps())
    dtypes = {AutoConfig.from_pretrained(path).dtype for path in configs if path.exists()}
    return bool(dtypes - {torch.float32})


def takes_answer_rows(run: RunFolder) -> bool:
    """False if the run began when a file's rows with a final answer, and no tests, were skipped."""
    if not (run.manifest.exists() and run.has_begun()):
        return True
    return run.read_manifest().get("answer_rows", False)


def keeps_flawed_tasks(manifest: Mapping[str, Any]) -> bool:
    """Whether the run began with flawed tasks in its list, and those that need no work."""
    return not manifest.get("strict_tasks", not manifest["checks"])


def warn_of_mended_formula(
    manifest: Mapping[str, Any], config: Mapping[str, Any], step: int
) -> None:
    """Say so if a run that continues from this step was paid by an earlier formula."""
    is_earlier = manifest.get("informative") != INFORMATIVE_FORMULA
    if step and is_earlier and config["reward"] == "informative":
        logger.warning(
            "From step %d on, `informative` has its mended formula: a reward no longer "
            "depends on what feedback has shown. Its curve may jump there.",
            step + 1,
        )
