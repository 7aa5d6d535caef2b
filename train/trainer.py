"""The trainer. `transformers.Trainer` brings the optimiser, sharding and checkpoint contents; one batch is one step."""

import contextlib
import copy
import math
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import fsdp2_prepare_model
from peft import PeftModel
from torch.utils.data import DataLoader
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, set_seed
from transformers.trainer_utils import TrainOutput
from trl import get_peft_config
from trl.models.utils import prepare_deepspeed

from ..common.console import say
from ..common.errors import InputError, MurphyError
from ..common.files import write_jsonl
from ..common.hashing import stable_hash
from ..rewards.scorer import BaseScorer
from ..rollout.growth import RewardFunction
from ..rollout.samplers.attention import why_not_shared
from ..rollout.samplers.base import Sampler, SamplerError
from .algorithms.metrics import tree_metrics
from .config.options import MurphyConfig
from .engine import policy
from .engine.update import Update, judge
from .run.checkpoints import STAGING, remove_old, staged
from .run.curriculum import TaskSource
from .run.evaluations import print_before_and_after
from .run.plan import Plan
from .run.session import Session, open_session


class MurphyTrainer(Trainer):
    args: MurphyConfig  # pyright: ignore[reportIncompatibleVariableOverride]

    def __init__(
        self,
        model: Any = None,
        args: MurphyConfig | None = None,
        *,
        train_tasks: TaskSource = None,
        eval_tasks: TaskSource = None,
        processing_class: Any = None,
        peft_config: Any = None,
        reward_funcs: Sequence[RewardFunction] = (),
        scorer: BaseScorer | None = None,
        sampler: Sampler | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: Any = (None, None),
    ) -> None:
        """Everything but `args` is optional, and replaces what `args` would load or start."""
        if isinstance(model, MurphyConfig):
            model, args = None, model
        self.plan = plan = Plan.make(
            args or MurphyConfig(), model, processing_class, train_tasks, eval_tasks, reward_funcs
        )
        args = plan.args
        self._given = scorer, sampler
        set_seed(args.seed)
        if model is None or isinstance(model, str | Path):
            model = policy.load_model(plan.weights_path(), args)
        peft_config = peft_config or get_peft_config(args)
        adapted = peft_config is not None or isinstance(model, PeftModel)
        self.reference_model = None
        if args.beta and not adapted:  # made now, before a checkpoint loads or vLLM starts
            partitioned = any(hasattr(parameter, "ds_id") for parameter in model.parameters())
            frozen = (
                policy.load_model(plan.weights_path(), args)
                if partitioned
                else copy.deepcopy(model)
            )
            self.reference_model = (
                policy.prepare(frozen, args.temperature).requires_grad_(False).eval()
            )
        model = policy.prepare(model, args.temperature, peft_config)
        super().__init__(
            model,
            args,
            processing_class=plan.facts.tokenizer,
            callbacks=callbacks,
            optimizers=optimizers,
        )
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        if args.n_gpu > 1:
            raise InputError(
                "several GPUs need one process each: use `accelerate launch`, or set CUDA_VISIBLE_DEVICES"
            )
        fsdp = getattr(self.accelerator.state, "fsdp_plugin", None)
        if fsdp and (fsdp.fsdp_version != 2 or "FULL_STATE_DICT" not in str(fsdp.state_dict_type)):
            raise InputError(
                "FSDP needs `fsdp_version: 2` and `fsdp_state_dict_type: FULL_STATE_DICT`"
            )
        if not self.is_deepspeed_enabled:  # which keeps float32 weights of its own
            policy.warn_about_precision(model)
        self._unshared = why_not_shared(plan.facts.config)
        if self._unshared and self.is_world_process_zero():
            say(
                f"Prompts are not shared, which is slower but gives the same gradient: {self._unshared}."
            )
        self._place_reference()
        self._session: Session
        self._update: Update | None = None
        self._metrics: dict[str, float] = {}

    def train(self, resume_from_checkpoint: str | bool | None = None, **_: Any) -> TrainOutput:  # pyright: ignore
        """Start the run in `output_dir`, or continue it from its last checkpoint."""
        plan, folder = self.plan, self.plan.store.folder
        sharded = self.is_fsdp_enabled or self.is_deepspeed_enabled
        with open_session(
            plan,
            self._unwrapped,
            sharded,
            *self._given,
            resume_from_checkpoint or self.args.resume_from_checkpoint,
        ) as session:
            output = TrainOutput(plan.args.max_steps, 0.0, {})
            if session is not None:
                self._session, self._saved_step, self._saved_at = (
                    session,
                    session.first_step,
                    time.monotonic(),
                )
                try:
                    output = super().train(
                        str(folder.checkpoint(session.first_step)) if session.first_step else None
                    )
                except _Abandoned as abandoned:
                    raise self._save_and_explain(abandoned.cause) from None
                with staged(folder, session.ranks) as staging:
                    self.save_model(str(staging))
                session.finish(self.state.global_step)
        if self.is_world_process_zero():
            print_before_and_after(folder)
            say(f"The model, its metrics and its trees are in {folder.path}")
        return output

    def get_train_dataloader(self) -> DataLoader[Any]:
        """The tasks follow from the step, so the batches only count the steps."""
        return DataLoader([{}] * self.args.max_steps, batch_size=None)  # pyright: ignore[reportArgumentType]

    def training_step(
        self, model: Any, inputs: Any, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        args, session, step = self.args, self._session, self.state.global_step
        fresh = step % args.num_iterations == 0
        self._started, self._metrics = time.perf_counter(), {}
        with _abandoning():
            if fresh or self._update is None:
                trees, self._metrics = session.rollouts.trees(step, args.max_steps)
                for tree in trees:
                    judge(tree, args)
                session.ranks.on_main(
                    lambda: write_jsonl(
                        self.plan.store.folder.trees(step + 1), (tree.to_json() for tree in trees)
                    )
                )
                self._metrics |= tree_metrics(trees)
                self._update = Update(
                    trees, args, session.objective, self.accelerator, not self._unshared
                )
            torch.manual_seed(stable_hash(args.seed, step, args.process_index))
            loss, metrics = self._update.backward(
                model, self._reference, session.check_stop if fresh else lambda: None
            )
        self._metrics |= metrics
        gap = metrics.get("sampler/logprob_gap", 0.0)
        if not all(map(math.isfinite, metrics.values())):
            raise MurphyError(
                f"the loss of step {step + 1} is not finite; lower learning_rate and start again"
            )
        if gap > args.max_logprob_gap:
            raise SamplerError(
                f"the sampler's log-probs differ from the trainer's by {gap:.2f} a token, more than max_logprob_gap: "
                "it holds other weights, or samples another distribution"
            )
        self._updated = time.perf_counter()
        return loss

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:  # pyright: ignore[reportIncompatibleMethodOverride]
        raise InputError(
            "evaluation runs within train() when eval_tasks is set; evaluate a saved model with `murphy eval`"
        )

    def _prepare_for_training(self, *args: Any, **kwargs: Any) -> Any:
        """By its end the weights are sharded and restored, so the sampler can have them."""
        prepared = super()._prepare_for_training(*args, **kwargs)
        self._session.evaluate_if_due(self.state.global_step)
        return prepared

    def _maybe_log_save_evaluate(
        self,
        tr_loss: torch.Tensor,
        grad_norm: Any,
        *_: Any,
        learning_rate: float | None = None,
        **__: Any,
    ) -> None:  # pyright: ignore
        args, session, step = self.args, self._session, self.state.global_step
        if not self._metrics:  # Trainer calls again at the end
            return
        loss = sum(session.ranks.gather(tr_loss.item())) / session.ranks.count
        tr_loss -= tr_loss
        self._total_loss_scalar += loss
        now = time.perf_counter()
        metrics = {
            **self._metrics,
            "loss": loss,
            "grad_norm": float(grad_norm or 0),
            "learning_rate": learning_rate or 0.0,
        }
        metrics |= {"time/optimizer": now - self._updated, "time/step": now - self._started}
        self._metrics = {}
        if not math.isfinite(metrics["grad_norm"]) and not args.fp16:
            raise MurphyError(
                f"the gradient of step {step} is not finite; the last checkpoint is from before it"
            )
        session.record(step, metrics)
        self.log(dict(metrics))
        last = step == args.max_steps or self.control.should_training_stop
        if step % args.num_iterations and not last:  # a rollout in use is not in a checkpoint
            return
        self._update = None
        overdue = args.save_minutes and time.monotonic() - self._saved_at > 60 * args.save_minutes
        due = (
            step // self.state.save_steps > self._saved_step // self.state.save_steps
            or overdue
            or last
        )
        if session.ranks.gather(due and args.save_strategy != "no")[0] or self.control.should_save:
            self._save_step()
        with _abandoning():
            if evaluated := session.evaluate_if_due(step, last):
                self.log(dict(evaluated))

    def _save_step(self) -> None:
        folder, ranks = self.plan.store.folder, self._session.ranks
        with staged(folder, ranks):
            self._save_checkpoint(self._unwrapped(), None)
        ranks.on_main(lambda: remove_old(folder, self.args.save_total_limit))
        self._saved_step, self._saved_at = self.state.global_step, time.monotonic()
        self.control = self.callback_handler.on_save(self.args, self.state, self.control)

    def _get_output_dir(self, trial: Any) -> str:
        return str(self.plan.store.folder.path / STAGING)

    def _save_and_explain(self, cause: Exception) -> Exception:
        if self.state.global_step > self._saved_step:
            self._unwrapped().zero_grad()
            self._save_step()
        if self._saved_step and self.is_world_process_zero():
            say(f"The run is saved at step {self._saved_step}.")
        return cause

    def _unwrapped(self) -> Any:
        return self.accelerator.unwrap_model(self.model)

    def _place_reference(self) -> None:
        if self.reference_model is not None:
            if self.is_deepspeed_enabled:
                self.reference_model = prepare_deepspeed(self.reference_model, self.accelerator)
            elif self.is_fsdp_enabled:
                self.reference_model = fsdp2_prepare_model(self.accelerator, self.reference_model)
            else:
                self.reference_model.to(self.accelerator.device)

    @contextlib.contextmanager
    def _reference(self) -> Iterator[Any]:
        if self.reference_model is not None:
            yield self.reference_model
        else:
            with self._unwrapped().disable_adapter():
                yield self.model_wrapped


class _Abandoned(Exception):
    """All ranks have left a step together, with the weights untouched, so that they can still save."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause


@contextlib.contextmanager
def _abandoning() -> Iterator[None]:
    try:
        yield
    except MurphyError as error:
        raise _Abandoned(error) from None
