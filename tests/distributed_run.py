"""Trains under torchrun on CPUs.

Takes a JSON list of runs: `options`; `sharding`, which is `ddp`, `fsdp2`, `zero2` or `zero3`;
`stop_at` to stop once first; and `fault`, the name of one to bring about in the second step.
"""

import contextlib
import json
import os
import signal
import sys
import time
import zlib
from unittest.mock import patch

import torch
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin, PartialState
from accelerate.state import AcceleratorState
from transformers import TrainerCallback
from transformers.integrations.deepspeed import unset_hf_deepspeed_config

from murphy.common.calling import inline
from murphy.common.errors import MurphyError
from murphy.rewards import Scorer
from murphy.rollout.samplers.base import SamplerError
from murphy.train import Code, MurphyConfig, MurphyTrainer
from murphy.train.engine import failures
from murphy.train.engine.shards import is_sharded
from murphy.train.run.stopping import Stopped


class LuckyScorer(Scorer):
    """While this is open, some of a random model's replies count as right, so trees are uneven."""

    def __enter__(self):
        extract = Code.extract

        @inline
        def extract_luckily(environment, trial):
            is_lucky = zlib.crc32(repr(trial.answer).encode()) % 3 == 0
            return trial.task.reference if is_lucky else extract(environment, trial)

        self._luck = patch.object(Code, "extract", extract_luckily)
        self._luck.start()
        return super().__enter__()

    def __exit__(self, *failure):
        self._luck.stop()
        return super().__exit__(*failure)


class Watch(TrainerCallback):
    def __init__(self, run, stop_at):
        self.run, self.stop_at = run, stop_at

    def on_step_end(self, args, state, control, model, **_):
        assert args.world_size == torch.distributed.get_world_size() == 2
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        assert set(map(is_sharded, trained)) == {self.run["sharding"] in ("fsdp2", "zero3")}
        others = self.trainer.models.frozen.parameters() if self.trainer.models.frozen else ()
        frozen = [item for item in (*model.parameters(), *others) if not item.requires_grad]
        assert {item.dtype for item in frozen} <= {torch.bfloat16 if args.bf16 else torch.float32}
        if args.process_index == 1:  # one rank alone
            if state.global_step == self.stop_at:
                signal.raise_signal(signal.SIGTERM)
            if "fault" in self.run:
                FAULTS[self.run["fault"]](self.trainer, model)


def break_the_sync(trainer, model):
    """Half-way, while the other rank goes on gathering shards."""

    def load(weights, version):
        next(weights.tensors())
        raise Exception("NCCL error: remote process exited")

    trainer.session.rollouts.sampler.load = load


def exhaust_memory(trainer, model):
    model.model.layers[1].register_forward_pre_hook(lambda *_: torch.empty(1 << 60))


FAULTS = {"sync": break_the_sync, "memory": exhaust_memory}


def use_fsdp(args):
    """On a CPU, accelerate would silently fall back to DDP."""
    Accelerator(cpu=True, mixed_precision=args.mixed_precision)
    plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        state_dict_type="FULL_STATE_DICT",
        reshard_after_forward=True,
    )
    if args.bf16:
        plugin.set_mixed_precision("bf16")
    for state in (AcceleratorState._shared_state, PartialState._shared_state):
        state.update(distributed_type=DistributedType.FSDP, fsdp_plugin=plugin)


def zero_config(stage):
    zero = {"stage": stage, "stage3_gather_16bit_weights_on_model_save": True}
    # As in a real model, only the norms are small enough to stay whole.
    zero |= {"stage3_param_persistence_threshold": 1000, "stage3_prefetch_bucket_size": 1 << 15}
    zero |= {"reduce_bucket_size": 1 << 16, "allgather_bucket_size": 1 << 16}
    automatic = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    automatic += ("train_batch_size", "gradient_clipping")
    return dict.fromkeys(automatic, "auto") | {
        "zero_optimization": zero,
        "bf16": {"enabled": "auto"},
    }


def train(run, scorer, stop_at):
    sharding = run["sharding"]
    os.environ.pop("ACCELERATE_USE_DEEPSPEED", None)  # these two outlive a run
    unset_hf_deepspeed_config()
    if sharding.startswith("zero"):
        import deepspeed

        deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # it would be compiled first
        args = MurphyConfig(**run["options"], deepspeed=zero_config(int(sharding[-1])))
    else:
        args = MurphyConfig(**run["options"])
        if sharding == "fsdp2":
            use_fsdp(args)
    watch = Watch(run, stop_at)
    watch.trainer = MurphyTrainer(args=args, scorer=scorer, callbacks=[watch])
    watch.trainer.train()


def train_into_fault(run, scorer):
    try:
        train(run, scorer, None)
    except SamplerError as error:
        print(f"rank {os.environ['RANK']} raised: {error}", flush=True)
    except MurphyError as error:
        print(f"rank {os.environ['RANK']} raised: {error}", flush=True)
        time.sleep(600)  # so that no closed connection tells the other rank, as under NCCL


if __name__ == "__main__":
    os.environ["DS_ACCELERATOR"] = "cpu"
    failures.GRACE_SECONDS = 5
    with LuckyScorer(sys.executable) as scorer:
        for run in json.loads(sys.argv[1]):
            if "fault" in run:
                train_into_fault(run, scorer)
                continue
            for stop_at in dict.fromkeys([run.get("stop_at"), None]):
                with contextlib.suppress(Stopped):
                    train(run, scorer, stop_at)
                    assert stop_at is None
    torch.distributed.destroy_process_group()
