"""Stands between `accelerate launch` and a check, since accelerate shards only on GPUs."""

import sys

from distributed_run import use_fsdp

from murphy.train.checkup import runs
from murphy.train.checkup.__main__ import main


def sharded_trainer(args, trainer=runs.MurphyTrainer, **given):
    use_fsdp(args)
    return trainer(args=args, **given)


if __name__ == "__main__":
    runs.MurphyTrainer = sharded_trainer
    main(*sys.argv[2:])
