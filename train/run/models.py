"""A run's models: the policy, and the reference and the teacher that losses may read."""

import contextlib
import copy
from functools import partial
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from peft import PeftModel
from trl import get_peft_config

from ...common.errors import InputError
from ...models.attention import why_not_packed
from ...models.lora_layers import round_outputs_once
from ..engine import policy, reference
from ..engine.internals import adapters_bypassed
from ..engine.ranks import main_rank_logger
from ..engine.teacher import AverageTeacher
from ..engine.update import OtherModel
from .old_options import began_with_narrow_weights
from .plan import Plan

logger = main_rank_logger(__name__)


class Models:
    """Loads them. `Trainer` shards the policy in place, so `policy` stays the one that trains."""

    def __init__(self, plan: Plan, model: Any, peft_config: Any) -> None:
        """`model` and `peft_config` are as the trainer was given them."""
        self._plan, args = plan, plan.args
        peft_config = copy.deepcopy(peft_config) or get_peft_config(args)  # PEFT would change it
        if peft_config is not None and args.model_revision:
            peft_config.revision = args.model_revision

        def load(frozen: bool = True) -> Any:
            return policy.load_model(plan.weights_path(), args, frozen)

        needs_float32 = args.dtype == "float32" and not args.deepspeed_plugin  # which has its own
        if model is None or isinstance(model, str | Path):
            model = load(frozen=peft_config is not None)
        elif needs_float32 and not (peft_config or began_with_narrow_weights(plan.store.folder)):
            policy.widen(model)

        temperature = 1.0 if args.warm_start else args.temperature  # its tokens were not sampled
        self.frozen: Any = None  # a copy of the model as it began. An adapter makes it needless.
        if plan.pieces.needs_reference and not (peft_config or isinstance(model, PeftModel)):
            self.frozen = reference.frozen_copy(model, load, temperature, policy.frozen_dtype(args))
        self.policy = policy.prepare(model, temperature, peft_config)
        round_outputs_once(self.policy)
        self.average: AverageTeacher | None = None
        self.vocabulary: int = self.policy.get_input_embeddings().num_embeddings

        reason = why_not_packed(plan.facts.config)
        self.is_packed = not reason
        if reason:
            logger.warning(
                "Rows are not packed, which is slower but gives the same gradient: %s.", reason
            )
        if args.vllm_sync == "adapter" and policy.adapts_parameters(self.policy):
            raise InputError(
                "`vllm_sync: adapter` cannot send LoRA on experts or their router; use `folder` or "
                "`nccl`, or name only attention layers in lora_target_modules"
            )
        if not args.deepspeed_plugin:
            policy.warn_about_precision(self.policy)

    def place(self, accelerator: Accelerator) -> None:
        """Put the frozen copy where the policy will be."""
        if self.frozen is not None:
            self.frozen = reference.place(self.frozen, accelerator)

    def start_teacher(self, step: int) -> None:
        """Begin the moving average, or continue that step's. The policy must be sharded by now."""
        kind, rate = self._plan.pieces.teacher
        self.average = AverageTeacher(self.policy, rate) if kind == "ema" else None
        if self.average and step:
            self.average.load(self._plan.store.folder.checkpoint(step))

    def reference(self, wrapped: Any) -> OtherModel | None:
        """The model that training started from. With LoRA, that is the policy less its adapter."""
        if isinstance(self.policy, PeftModel):
            return partial(adapters_bypassed, wrapped)
        return None if self.frozen is None else partial(contextlib.nullcontext, self.frozen)

    def teacher(self, wrapped: Any) -> OtherModel | None:
        """None stands for the policy itself."""
        if self.average:
            return partial(self.average.in_place_of, wrapped)
        return self.reference(wrapped) if self._plan.pieces.teacher[0] == "frozen" else None
