"""Trains under torchrun on CPUs.

Takes a JSON list of runs: `options`, `fsdp`, and `stop_at` to stop once first.
"""

import contextlib
import json
import signal
import sys
import zlib

import torch
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin, PartialState
from accelerate.state import AcceleratorState
from torch.distributed.tensor import DTensor
from transformers import TrainerCallback

from murphy.rewards import Scorer
from murphy.train import MurphyConfig, MurphyTrainer
from murphy.train.run.stopping import Stopped


class LuckyScorer(Scorer):
    """A random model solves nothing. Calling some replies solved makes the trees uneven."""

    def submit_reply(self, task, reply, **options):
        lucky = zlib.crc32(repr(reply).encode()) % 3 == 0
        return super().submit_reply(
            task, f"```python\n{task.reference}\n```" if lucky else reply, **options
        )


class Watch(TrainerCallback):
    def __init__(self, fsdp, stop_at):
        self.fsdp, self.stop_at = fsdp, stop_at

    def on_step_end(self, args, state, control, model, **_):
        assert args.world_size == torch.distributed.get_world_size() == 2
        assert all(
            isinstance(parameter, DTensor) == self.fsdp
            for parameter in model.parameters()
            if parameter.requires_grad
        )
        if state.global_step == self.stop_at and args.process_index == 1:  # one rank alone hears it
            signal.raise_signal(signal.SIGTERM)


def use_fsdp():
    """On a CPU, accelerate would silently fall back to DDP."""
    Accelerator(cpu=True)
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        state_dict_type="FULL_STATE_DICT",
        reshard_after_forward=True,
    )
    for state in (AcceleratorState._shared_state, PartialState._shared_state):
        state.update(distributed_type=DistributedType.FSDP, fsdp_plugin=plugin)


if __name__ == "__main__":
    with LuckyScorer(sys.executable) as scorer:
        for run in json.loads(sys.argv[1]):
            for stop_at in dict.fromkeys([run.get("stop_at"), None]):
                args = MurphyConfig(**run["options"])
                if run["fsdp"]:
                    use_fsdp()
                with contextlib.suppress(Stopped):
                    MurphyTrainer(
                        args=args, scorer=scorer, callbacks=[Watch(run["fsdp"], stop_at)]
                    ).train()
                    assert stop_at is None
    torch.distributed.destroy_process_group()
