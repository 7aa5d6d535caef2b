"""Every use of a private or undocumented part of transformers, TRL, PEFT and accelerate.

tests/train/engine/test_internals.py fails when one of them moves, or when another file uses one.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from accelerate import Accelerator
from peft.tuners.lora import LoraLayer
from transformers import Trainer
from transformers.core_model_loading import revert_weight_conversion
from trl.kernels import ChunkedLogProbFunction
from trl.models.utils import prepare_deepspeed as prepare_deepspeed
from trl.trainer.utils import add_fused_lm_head as add_fused_lm_head

# From hidden states, the head's weight, labels and a temperature to log-probs and entropies.
PlainHead = Callable[
    [torch.Tensor, torch.Tensor, torch.Tensor, float], tuple[torch.Tensor, torch.Tensor] | None
]

# Trainer's methods that this trainer never calls, so that overriding one would change nothing.
UNUSED_METHODS = {
    "compute_loss": "subclass murphy.train.Loss, and pass it as the option `loss`",
    "compute_loss_context_manager": "subclass murphy.train.Loss, and pass it as the option `loss`",
    "_get_train_sampler": "subclass murphy.train.TaskSampler, and pass it as `task_sampler`",
    "_prepare_inputs": "subclass murphy.train.Algorithm, and pass it as `algorithm`",
    "get_eval_dataloader": "evaluation is the refinement loop over `eval_tasks`",
    "evaluation_loop": "evaluation is the refinement loop over `eval_tasks`",
    "prediction_step": "evaluation is the refinement loop over `eval_tasks`",
}


class HookedTrainer(Trainer):
    """A `Trainer` with public hooks in the places where it has only private methods."""

    _checkpoint_parent = Path(os.devnull)

    def read_weights(self, checkpoint: Path) -> None:
        """Called in place of Trainer's loading of the weights; DeepSpeed loads its own."""

    def on_weights_ready(self) -> None:
        """Called once the weights are sharded and restored, before the first step."""

    def after_optimizer_step(self, grad_norm: float, learning_rate: float) -> None:
        """Called in place of Trainer's logging, saving and evaluating."""

    def write_checkpoint(self, parent: Path) -> None:
        """Have all ranks write `checkpoint-STEP` under `parent`."""
        self._checkpoint_parent = parent
        # Under FSDP, Trainer would gather and write the weights a second time, which nothing reads.
        with patch("transformers.trainer.save_fsdp_model", lambda *_, **__: None):
            model: Any = self.accelerator.unwrap_model(self.model)
            self._save_checkpoint(model, None)

    def _get_output_dir(self, trial: Any) -> str:
        # Trainer deletes checkpoints from this folder, so it must never be the run's.
        return str(self._checkpoint_parent)

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self.read_weights(Path(resume_from_checkpoint))

    def _prepare_for_training(self, *args: Any, **kwargs: Any) -> Any:
        prepared = super()._prepare_for_training(*args, **kwargs)
        self._step_reported = self.state.global_step
        self.on_weights_ready()
        return prepared

    def _maybe_log_save_evaluate(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        tr_loss: torch.Tensor,
        grad_norm: Any,
        *_: Any,
        learning_rate: float | None = None,
        **__: Any,
    ) -> None:
        if self.state.global_step == self._step_reported:  # Trainer calls again at the end
            return
        self._step_reported = self.state.global_step
        self.after_optimizer_step(float(grad_norm or 0), learning_rate or 0.0)


def attention_in_use(model: Any) -> str:
    """The name of the attention function that a model calls."""
    return model.config._attn_implementation


def as_saved(model: Any, name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
    """One of a model's tensors as its checkpoint holds it: perhaps renamed, or cut into several."""
    return revert_weight_conversion(model, {name: tensor})


@contextlib.contextmanager
def adapters_bypassed(model: Any) -> Iterator[Any]:
    """Like PEFT's `disable_adapter`, but the adapter's weights go on requiring gradients.

    FSDP sets itself up in the first forward pass, and would take them for frozen ever after.
    """
    layers = [module for module in model.modules() if isinstance(module, LoraLayer)]
    for layer in layers:
        layer._disable_adapters = True
    try:
        yield model
    finally:
        for layer in layers:
            layer._disable_adapters = False


def models_built_whole() -> contextlib.AbstractContextManager[Any]:
    """Under ZeRO-3, transformers partitions every model that it builds. Within this it does not."""
    return patch("transformers.integrations.deepspeed._hf_deepspeed_config_weak_ref", None)


def mark_last_backward(accelerator: Accelerator, last: bool) -> None:
    """Say whether the next backward pass ends the step. DeepSpeed updates the weights if so."""
    accelerator.gradient_state._set_sync_gradients(last)


@contextlib.contextmanager
def other_head(plain_head: PlainHead, tile: int) -> Iterator[None]:
    """Within it, TRL's fused head offers its work to `plain_head`, if that is a product alone.

    What is left to its own function goes through the vocabulary `tile` words at a time.
    """

    def apply(*arguments: Any) -> Any:
        hidden, weight, bias, labels, temperature, _, soft_cap, scale, *_ = arguments
        is_plain = bias is None and soft_cap is None and scale == 1
        if is_plain and (outputs := plain_head(hidden, weight, labels, temperature)):
            return *outputs, None, None, None, None
        return ChunkedLogProbFunction.apply(*arguments)

    with patch.multiple(
        "trl.trainer.utils",
        _ChunkedLogProbFunction=SimpleNamespace(apply=apply),
        _CHUNKED_LOGPROB_CHUNK_SIZE=tile,
    ):
        yield
