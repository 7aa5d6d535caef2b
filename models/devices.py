"""What this machine's GPU can do, so that work never moves to the CPU unannounced."""

import os
import subprocess
import warnings
from typing import Any

import torch

from ..common.errors import InputError

_OLDEST_DRIVER = {"12": 525, "13": 580}  # by CUDA's major version


def has_bf16() -> bool:
    """Whether there is a GPU that computes in bf16 itself. vLLM refuses one that emulates it."""
    return torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)


def driver_version() -> str | None:
    """The NVIDIA driver's version, such as `580.65.06`; None without a driver that has a GPU."""
    command = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        listed = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return next(iter(listed.stdout.split()), None)


def why_gpu_is_unusable() -> str | None:
    """The cause and the remedy; None if torch has a GPU, or if there is none for it to have."""
    if torch.cuda.is_available() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return None
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() == "true":  # `accelerate launch --cpu`
        return None
    driver, cuda = driver_version(), torch.version.cuda
    if not driver and not torch.cuda.device_count():  # torch counts without starting CUDA
        return None
    if cuda is None:
        return f"torch {torch.__version__} is built for CPUs only. Install a CUDA build"
    major, own = cuda.partition(".")[0], (driver or "").partition(".")[0]
    oldest = _OLDEST_DRIVER.get(major)
    if oldest and own.isdecimal() and int(own) < oldest:
        return (
            f"its driver, {driver}, is too old for torch's CUDA {cuda}. Update the driver to "
            f"{oldest} or later, or install builds of torch and vLLM for an older CUDA"
        )
    needs = f" (for driver {oldest} or later)" if oldest else ""
    return f"CUDA {cuda}{needs} does not start. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"


def describe_gpus() -> dict[str, Any]:
    """The `free_gib` of each GPU that torch can use, and a `text` that names them or the lack."""
    if not torch.cuda.is_available():
        why = why_gpu_is_unusable()
        text = f"there is one, but {why}" if why else "torch sees none, so training uses the CPU"
        return {"free_gib": [], "text": f"{text}."}
    free_gib, names = [], []
    for index in range(torch.cuda.device_count()):
        free, total = (size / (1 << 30) for size in torch.cuda.mem_get_info(index))
        free_gib.append(free)
        names.append(f"{torch.cuda.get_device_name(index)} ({free:.1f} of {total:.1f} GiB free)")
    versions = f"driver {driver_version()}, CUDA {torch.version.cuda}"
    return {"free_gib": free_gib, "text": f"{', '.join(names)}; {versions}"}


def check_gpu_is_usable(only_warn: bool = False) -> None:
    """Refuse to fall back to the CPU. With a build of torch for CPUs, that may be meant: warn."""
    if why := why_gpu_is_unusable():
        message = f"this machine has a GPU, but {why}. To use the CPU, set CUDA_VISIBLE_DEVICES=-1"
        if torch.version.cuda and not only_warn:
            raise InputError(message)
        warnings.warn(message, stacklevel=2)
