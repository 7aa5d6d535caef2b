"""Completes what the launcher has set up, and refuses what would be wrong for this trainer."""

from pathlib import Path
from typing import Any

from accelerate import Accelerator, DistributedType

from ...common.errors import InputError

_PLAIN = "neither FSDP nor DeepSpeed"
# The file that shows a checkpoint's optimiser state, by what sharded it.
OPTIMIZER_FILES = {_PLAIN: "optimizer.pt", "FSDP": "optimizer.bin", "DeepSpeed": "latest"}


def join_deepspeed_on_cpus(args: Any) -> None:
    """accelerate does this only on GPUs, and ZeRO-3 needs it before a model loads."""
    if args.deepspeed_plugin and args.use_cpu:
        import deepspeed

        deepspeed.init_distributed("gloo")


def check_launch(args: Any, accelerator: Accelerator, teacher: str | None) -> None:
    """`args` are the trainer's, and `teacher` is the kind that an algorithm asks for."""
    if args.n_gpu > 1:
        raise InputError(
            "several GPUs need one process each: use `accelerate launch`, "
            "or set CUDA_VISIBLE_DEVICES"
        )
    if accelerator.gradient_accumulation_steps != 1:  # as a DeepSpeed config can
        raise InputError(
            "the launcher sets gradient_accumulation_steps, which would scale the gradient; "
            "a step is `prompts_per_step` prompts"
        )
    fsdp = getattr(accelerator.state, "fsdp_plugin", None)
    if fsdp and (fsdp.fsdp_version != 2 or "FULL_STATE_DICT" not in str(fsdp.state_dict_type)):
        raise InputError("FSDP needs `fsdp_version: 2` and `fsdp_state_dict_type: FULL_STATE_DICT`")
    if accelerator.distributed_type != DistributedType.DEEPSPEED:
        return
    if teacher == "ema":
        raise InputError("`teacher: ema` needs DDP or FSDP2; with DeepSpeed, use live or frozen")
    plugin: Any = accelerator.state.deepspeed_plugin
    zero = plugin.deepspeed_config["zero_optimization"]
    if zero["stage"] == 3 and not zero.get("stage3_gather_16bit_weights_on_model_save"):
        raise InputError(
            "ZeRO-3 needs `zero3_save_16bit_model: true` (in DeepSpeed's own config, "
            "`stage3_gather_16bit_weights_on_model_save`), or no model would be saved"
        )


def check_same_sharding(checkpoint: Path, accelerator: Accelerator) -> None:
    """Refuse a whole checkpoint whose optimiser state this launch would not read."""
    names = {DistributedType.FSDP: "FSDP", DistributedType.DEEPSPEED: "DeepSpeed"}
    now = names.get(accelerator.distributed_type, _PLAIN)
    then = next(kind for kind, name in OPTIMIZER_FILES.items() if (checkpoint / name).exists())
    if then != now:
        raise InputError(
            f"{checkpoint} was saved with {then}, and its optimiser state cannot be read with "
            f"{now}; launch the run as before"
        )
    shards = len(list(checkpoint.glob("global_step*/*zero_pp_rank_*_optim_states.pt")))
    if shards not in (0, accelerator.num_processes):
        raise InputError(
            f"DeepSpeed saved {checkpoint} on {shards} ranks, and cannot continue on "
            f"{accelerator.num_processes}; launch the run as before"
        )
