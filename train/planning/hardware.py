"""The devices that a run has or is planned for, and how its launcher divides the model on them."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import torch

from ...common.errors import InputError
from ...common.yaml_files import read_yaml
from ..config.murphy_config import MurphyConfig

GIB = 1 << 30
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


@dataclass(frozen=True)
class Hardware:
    """Equal devices, with one process on each."""

    count: int
    size: float  # bytes on each
    is_gpu: bool = True

    @classmethod
    def parse(cls, text: str) -> "Hardware":
        """From count x GiB, such as `8x80`."""
        pattern = r"(\d{1,5}) ?[x×] ?(\d{1,5}(?:\.\d+)?) ?(?:gi?b?)?"
        found = re.fullmatch(pattern, text.strip().lower())
        if not found or not int(found[1]) or not float(found[2]):
            raise InputError(f"gpus must be count x GiB, such as 1x24 or 8x80, not {text!r}")
        return cls(int(found[1]), float(found[2]) * GIB)

    @classmethod
    def of(cls, args: MurphyConfig) -> "Hardware":
        """What `gpus` names, or else what is present. A real run has one device a process."""
        processes = args.world_size
        if args.gpus:
            named = cls.parse(args.gpus)
            return named if args.dry_run else cls(processes, named.size)
        if args.use_cpu:
            return cls(processes, _ram() / int(os.environ.get("LOCAL_WORLD_SIZE", 1)), is_gpu=False)
        count = torch.cuda.device_count() if args.dry_run and processes == 1 else processes
        return cls(count, torch.cuda.get_device_properties(args.device).total_memory)

    def __str__(self) -> str:
        size = f"{self.size / GIB:.4g}"
        return f"{self.count}x{size}" if self.is_gpu else f"a CPU with {size} GiB a process"


@dataclass(frozen=True)
class Sharding:
    """Which of a model's state each process holds only a share of, or keeps off its GPU."""

    name: Literal["none", "DDP", "FSDP2", "ZeRO-0", "ZeRO-1", "ZeRO-2", "ZeRO-3"]
    offloads_optimizer: bool = False
    offloads_weights: bool = False

    @classmethod
    def of(cls, args: MurphyConfig, devices: int, launcher: Sequence[str] = ()) -> "Sharding":
        """That of a `launcher` command, or of this process. A plan for others assumes FSDP2."""
        if config_file := re.search(r"\0--config[_-]file[\0=]([^\0]+)", "\0".join(launcher)):
            return cls._of_accelerate_config(read_yaml(Path(config_file[1])), devices)
        if plugin := getattr(args, "deepspeed_plugin", None):
            return cls._of_zero(plugin.deepspeed_config.get("zero_optimization", {}))
        if (fsdp := args.fsdp_plugin_args) or os.environ.get("ACCELERATE_USE_FSDP") == "true":
            offloads = os.environ.get("FSDP_OFFLOAD_PARAMS") == "true"
            offloads |= bool(fsdp and fsdp.get("cpu_offload"))
            return cls("FSDP2", offloads, offloads)
        if devices == 1:
            return cls("none")
        return cls("DDP" if args.world_size > 1 or launcher else "FSDP2")

    @classmethod
    def _of_accelerate_config(cls, config: Mapping[str, Any], devices: int) -> "Sharding":
        kind, zero = config.get("distributed_type"), config.get("deepspeed_config") or {}
        if kind == "FSDP":
            offloads = bool((config.get("fsdp_config") or {}).get("fsdp_offload_params"))
            return cls("FSDP2", offloads, offloads)
        if kind != "DEEPSPEED":
            return cls("DDP" if devices > 1 else "none")
        if file := zero.get("deepspeed_config_file"):
            return cls._of_zero(read_yaml(Path(file)).get("zero_optimization", {}))
        parts = ("offload_optimizer", "offload_param")
        offloads = {part: {"device": zero.get(f"{part}_device")} for part in parts}
        return cls._of_zero({"stage": zero.get("zero_stage", 2), **offloads})

    @classmethod
    def _of_zero(cls, zero: Mapping[str, Any]) -> "Sharding":
        """From the `zero_optimization` of a DeepSpeed config."""

        def offloads(part: str) -> bool:
            return (zero.get(part) or {}).get("device") in ("cpu", "nvme")

        name: Any = f"ZeRO-{zero.get('stage', 0)}"
        return cls(name, offloads("offload_optimizer"), offloads("offload_param"))

    @property
    def is_deepspeed(self) -> bool:
        """Whether DeepSpeed holds the model, in the type that it computes in."""
        return self.name.startswith("ZeRO")

    @property
    def stage(self) -> int:
        """As ZeRO counts: 1 divides the optimiser, 2 also the gradients, and 3 also the weights."""
        return int(self.name[-1]) if self.is_deepspeed else 3 if self.name == "FSDP2" else 0


def _ram() -> int:
    """The machine's memory, or a container's share of it."""
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    return min(physical, int(limit)) if limit.isdecimal() else physical
