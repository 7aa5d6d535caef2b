"""`murphy train`, which is also what `accelerate launch train_grpo.py` runs."""

from collections.abc import Sequence

from ..reports.before_and_after import print_before_and_after
from ..train.config.recipes import parse_config
from ..train.run.estimate import dry_run
from ..train.trainer import MurphyTrainer


def main(argv: Sequence[str]) -> None:
    """Train, or with `--dry_run` only describe the run."""
    args = parse_config(argv)
    is_main = args.process_index == 0
    if not args.dry_run:
        trainer = MurphyTrainer(args=args)
        trainer.train()
        if is_main:
            print_before_and_after(trainer.plan.store.folder)
    elif is_main:
        print(dry_run(args))
