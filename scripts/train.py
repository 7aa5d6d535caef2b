"""`murphy train`, which is also what `accelerate launch train_grpo.py` runs."""

from collections.abc import Sequence

from ..train.config.recipes import parse_config
from ..train.run.estimate import describe
from ..train.run.plan import Plan
from ..train.trainer import MurphyTrainer


def main(argv: Sequence[str]) -> None:
    args = parse_config(argv)
    if not args.dry_run:
        MurphyTrainer(args=args).train()
    elif args.process_index == 0:
        print(describe(Plan.make(args)))
