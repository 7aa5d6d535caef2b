"""Every use of a private or undocumented part of transformers, TRL and accelerate.

tests/train/engine/test_internals.py fails when one of them moves, or when another file uses one.
"""

import contextlib
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from accelerate import Accelerator
from transformers import Trainer
from trl.models.utils import prepare_deepspeed
from trl.trainer.utils import add_fused_lm_head

__all__ = [
    "HookedTrainer",
    "add_fused_lm_head",
    "attention_in_use",
    "head_tiles_of",
    "mark_last_backward",
    "prepare_deepspeed",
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

    _checkpoint_parent: Path

    def on_weights_ready(self) -> None:
        """Called once the weights are sharded and restored, before the first step."""

    def after_optimizer_step(self, loss: float, grad_norm: float, learning_rate: float) -> None:
        """Called in place of Trainer's logging, saving and evaluating. `loss` is this rank's."""

    def write_checkpoint(self, parent: Path) -> None:
        """Have all ranks write `checkpoint-STEP` under `parent`."""
        self._checkpoint_parent = parent
        self._save_checkpoint(self.accelerator.unwrap_model(self.model), None)

    def add_to_train_loss(self, loss: float) -> None:
        """Count a step's loss towards the mean that `train` returns."""
        self._total_loss_scalar += loss

    def _get_output_dir(self, trial: Any) -> str:
        # Trainer also lists this folder at the end, when a staging folder is long gone.
        return str(getattr(self, "_checkpoint_parent", self.args.output_dir))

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
        loss = tr_loss.item()
        tr_loss.zero_()
        self.after_optimizer_step(loss, float(grad_norm or 0), learning_rate or 0.0)


def attention_in_use(model: Any) -> str:
    """The name of the attention function that a model calls."""
    return model.config._attn_implementation


def mark_last_backward(accelerator: Accelerator, last: bool) -> None:
    """Say whether the next backward pass ends the step. DeepSpeed updates the weights if so."""
    accelerator.gradient_state._set_sync_gradients(last)


def head_tiles_of(words: int) -> contextlib.AbstractContextManager[Any]:
    """Within it, TRL's fused head goes through the vocabulary this many words at a time."""
    return patch("trl.trainer.utils._CHUNKED_LOGPROB_CHUNK_SIZE", words)
