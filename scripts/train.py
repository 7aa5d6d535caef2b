"""`murphy train`, which is also what `murphy launch` and train_grpo.py run."""

import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from ..common.console import say
from ..reports.before_and_after import print_before_and_after
from ..train.config.recipes import parse_config
from ..train.planning.default_recipe import default_recipe
from ..train.run.estimate import dry_run
from ..train.trainer import MurphyTrainer


def main(argv: Sequence[str]) -> None:
    """Train, or with `--dry_run` only describe the run."""
    # transformers passes that option to torch, so the user could do nothing about this warning.
    warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
    args = parse_config(argv, _announced_recipe)
    is_main = args.process_index == 0
    if not args.dry_run:
        trainer = MurphyTrainer(args=args)
        trainer.train()
        if is_main:
            print_before_and_after(trainer.plan.store.folder)
    elif is_main:
        print(dry_run(args))


def _announced_recipe(flags: Mapping[str, Any]) -> str:
    name, machine = default_recipe(flags)
    if os.environ.get("RANK", "0") == "0":
        say(f"No recipe or model is named. For {machine}, this is `--config {name}`.")
    return name
