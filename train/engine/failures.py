"""Ends all ranks when one fails alone, as by running out of memory, and says why on each.

The others would wait for it inside a collective call, which nothing interrupts. So a thread on each
rank watches the process group's key-value store, where the first rank to fail leaves its cause.
"""

import contextlib
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.distributed as dist

from ...common.errors import MurphyError
from .ranks import ranks

logger = logging.getLogger(__name__)

GRACE_SECONDS = 15.0  # for a rank that has heard of a failure to end in an orderly way
_POLL_SECONDS = 1.0
_ALLOCATORS_SAY = ("CUDA out of memory", "CUDA error: out of memory", "can't allocate memory")
_REMEDY = (
    "Lower pack_tokens or max_completion_length; with vLLM in process, lower "
    "vllm_gpu_memory_utilization; or set use_peft. `--dry_run` shows what takes the memory."
)


def is_out_of_memory(error: BaseException) -> bool:
    """Whether an allocation failed, on a GPU or on the host."""
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    return isinstance(error, RuntimeError) and any(text in str(error) for text in _ALLOCATORS_SAY)


def first_line(error: BaseException) -> str:
    """An error's type, and the start of its message."""
    lines = str(error).strip().splitlines()
    return ": ".join([type(error).__name__, *lines[:1]])[:400]


@contextlib.contextmanager
def ending_together() -> Iterator[None]:
    """All ranks enter it. If one raises within, the others end too, wherever they are."""
    alarm = _Alarm() if ranks.count > 1 else None
    try:
        yield
        ranks.gather(None)  # or a rank could stop watching before another fails
    except Exception as error:
        who, no_memory = f"rank {ranks.index}" if alarm else "the run", is_out_of_memory(error)
        cause = f"{who} failed: {first_line(error)}"
        if no_memory:
            cause = f"{who} ran out of memory. {_REMEDY}\n{first_line(error)}"
        first_cause = alarm.report(cause) if alarm else cause
        # After another rank's failure, this one's error is most often a closed connection.
        if no_memory or (first_cause != cause and not isinstance(error, MurphyError)):
            raise MurphyError(first_cause) from error
        raise
    finally:
        if alarm:
            alarm.stop()


class _Alarm:
    """This rank's watch for the failure of another."""

    def __init__(self) -> None:
        self._key = f"murphy-failure-{ranks.gather(secrets.token_hex(8))[0]}"
        world: Any = dist.group.WORLD
        self._store = world.get_group_store().clone()  # a connection that no other call blocks
        self._cause = ""
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)
        self._thread.start()

    def report(self, cause: str) -> str:
        """Tell the other ranks, unless one has failed before. Returns the first cause."""
        self.stop()
        with contextlib.suppress(dist.DistError):  # the store ends with the rank that hosts it
            if not self._cause:
                self._hear(self._store.compare_set(self._key, "", cause))
            # So this rank stays until all have heard.
            deadline = time.monotonic() + 5 * _POLL_SECONDS
            while self._heard(0) < ranks.count and time.monotonic() < deadline:
                time.sleep(0.05)
        return self._cause or cause

    def stop(self) -> None:
        """This rank goes on, or ends by itself."""
        self._stopped.set()
        self._thread.join()

    def _watch(self) -> None:
        with contextlib.suppress(dist.DistError):
            while not self._cause and not self._stopped.wait(_POLL_SECONDS):
                if self._store.check([self._key]):
                    self._hear(self._store.get(self._key))
        if self._cause and not self._stopped.wait(GRACE_SECONDS):
            logger.error("murphy: %s", self._cause)
            os._exit(1)

    def _hear(self, cause: bytes) -> None:
        self._cause = cause.decode()
        self._heard(1)

    def _heard(self, more: int) -> int:
        """Add to the count of ranks that know the cause, and return it."""
        return self._store.add(f"{self._key}-heard", more)
