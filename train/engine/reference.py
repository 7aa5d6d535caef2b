"""The reference: the model that training started from, for KL terms."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

from accelerate import Accelerator, DistributedType
from accelerate.utils import fsdp2_prepare_model

from .internals import prepare_deepspeed
from .policy import prepare


def frozen_copy(model: Any, load_again: Callable[[], Any], temperature: float) -> Any:
    """A copy that takes packed rows. Make it before a checkpoint loads or vLLM starts."""
    partitioned = any(hasattr(parameter, "ds_id") for parameter in model.parameters())  # ZeRO-3
    frozen = load_again() if partitioned else copy.deepcopy(model)
    return prepare(frozen, temperature).requires_grad_(False).eval()


def place(frozen: Any, accelerator: Accelerator) -> Any:
    """Shard the copy as the policy will be, or move it to this rank's device."""
    if accelerator.distributed_type == DistributedType.DEEPSPEED:
        return prepare_deepspeed(frozen, accelerator)
    if accelerator.distributed_type == DistributedType.FSDP:
        return fsdp2_prepare_model(accelerator, frozen)
    return frozen.to(accelerator.device)


@contextlib.contextmanager
def without_adapter(wrapped: Any, accelerator: Accelerator) -> Iterator[Any]:
    """With LoRA the reference needs no copy: it is the policy with its adapter turned off."""
    with accelerator.unwrap_model(wrapped).disable_adapter():
        yield wrapped
