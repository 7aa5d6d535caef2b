"""Measures a piece of work on a GPU or a CPU: its seconds, or its tensors' bytes."""

import gc
import itertools
import time
from collections.abc import Callable
from typing import Any

import torch


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Until the device has finished it."""
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    started = time.perf_counter()
    work()
    synchronize()
    return time.perf_counter() - started


def peak_bytes(work: Callable[[], object], device: torch.device) -> int:
    """The most that torch's allocator held at once, beyond what it held before."""
    gc.collect()  # earlier garbage that was freed during the work would count against it
    if device.type == "cuda":
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        work()
        return torch.cuda.max_memory_allocated() - before
    profile: Any = torch.autograd.profiler.profile(profile_memory=True, use_kineto=True)
    with profile:
        work()
    events = [event for event in profile.kineto_results.events() if event.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return max(itertools.accumulate(event.nbytes() for event in events))
