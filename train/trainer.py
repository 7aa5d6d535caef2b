"""The trainer: it takes a step's examples from the session, and has the engine train on them.

`transformers.Trainer` brings the optimiser, sharding and a checkpoint's content. One of its
batches is one step.
"""

import contextlib
import copy
import math
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from peft import PeftModel
from torch.utils.data import DataLoader
from transformers import (
    AutoConfig,
    PrinterCallback,
    ProgressCallback,
    Trainer,
    TrainerCallback,
    set_seed,
)
from transformers.trainer_utils import TrainOutput
from trl import get_peft_config

from ..common.errors import InputError, MurphyError
from ..common.hashing import stable_hash
from ..models.attention import why_not_packed
from ..models.lora_layers import round_outputs_once
from ..rewards.scorer import BaseScorer
from ..rollout.reward_functions import RewardFunction
from ..rollout.samplers.base import Sampler, SamplerError
from .config import MurphyConfig
from .engine import policy, reference
from .engine.cpu_head import preferred_row
from .engine.failures import ending_together, is_out_of_memory
from .engine.internals import UNUSED_METHODS, HookedTrainer, models_built_whole
from .engine.launch import check_launch, check_same_sharding, join_deepspeed_on_cpus
from .engine.ranks import Ranks, main_rank_logger
from .engine.restore import restore_weights
from .engine.teacher import AverageTeacher
from .engine.update import OtherModel, Update
from .export.upload import check_upload, upload_run
from .run.checkpoints import PieceState, write_pieces
from .run.integrity import set_aside_after
from .run.plan import Plan
from .run.saving import Saver, ranking_of
from .run.session import Session, open_session
from .run.task_sets import TaskSource

logger = main_rank_logger(__name__)


class MurphyTrainer(HookedTrainer):
    """Trains a model on its own scored attempts. Run again, it continues where it was saved."""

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
        self._refuse_unused_overrides()
        if isinstance(model, MurphyConfig):
            model, args = None, model
        self.plan = plan = Plan.make(
            args or MurphyConfig(),
            model=model,
            tokenizer=processing_class,
            train_tasks=train_tasks,
            eval_tasks=eval_tasks,
            reward_funcs=reward_funcs,
            peft_config=peft_config,
        )
        self._given_scorer, self._given_sampler = scorer, sampler
        self._ranking = ranking_of(plan)
        # `Trainer` would load the best checkpoint under the wrong names, and delete the last.
        plan.args.load_best_model_at_end = False
        join_deepspeed_on_cpus(plan.args)
        set_seed(plan.args.seed)
        with ending_together():
            super().__init__(
                self._load_models(model, peft_config),
                plan.args,
                processing_class=plan.facts.tokenizer,
                callbacks=callbacks,
                optimizers=optimizers,
            )
            check_launch(self.args, self.accelerator, teacher=plan.pieces.teacher[0])
            self._check_policy()
            if self.reference_model is not None:
                self.reference_model = reference.place(self.reference_model, self.accelerator)
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)
        self._why_not_packed = why_not_packed(plan.facts.config)
        if self._why_not_packed:
            logger.warning(
                "Rows are not packed, which is slower but gives the same gradient: %s.",
                self._why_not_packed,
            )
        self._session: Session
        self._update: Update | None = None  # kept while its rollout has steps left
        self._metrics: dict[str, float] = {}

    def train(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, resume_from_checkpoint: str | bool | None = None, **_: Any
    ) -> TrainOutput:
        """Start the run in `output_dir`, or continue it from its last checkpoint."""
        self._refuse_unused_overrides()
        config = self.plan.store.config
        if config["push_to_hub"]:
            Ranks().on_main(lambda: check_upload(config))
        opening = open_session(
            self.plan,
            model=self._unwrapped,
            sharded=self.is_fsdp_enabled or self.is_deepspeed_enabled,
            scorer=self._given_scorer,
            sampler=self._given_sampler,
            resume=resume_from_checkpoint or self.args.resume_from_checkpoint,
        )
        output = TrainOutput(self.args.max_steps, 0.0, {})
        with contextlib.ExitStack() as stack:
            with ending_together(), models_built_whole():  # a sampler's model is never sharded
                session = stack.enter_context(opening)
            if session:
                with ending_together():
                    output = self._run(session)
        logger.info("The model, its metrics and its trees are in %s", self.plan.store.folder.path)
        if config["push_to_hub"]:
            self.push_to_hub()
        return output

    def push_to_hub(  # pyright: ignore[reportIncompatibleMethodOverride]
        self,
        commit_message: str | None = None,
        blocking: bool = True,
        token: str | None = None,
        revision: str | None = None,
        **kwargs: Any,
    ) -> str | Future[str]:
        """Export the run and upload that. Returns the repository's URL. Call it on all ranks.

        It always waits for the upload, so without `blocking` the future is already done.
        """
        if kwargs:
            logger.warning("The export writes its own model card, without %s.", ", ".join(kwargs))
        config = self.plan.store.config | ({"hub_revision": revision} if revision else {})
        with models_built_whole():
            url = Ranks().on_main(lambda: upload_run(config, commit_message, token))
        done: Future[str] = Future()
        done.set_result(url)
        return url if blocking else done

    def get_train_dataloader(self) -> DataLoader[Any]:
        """The examples come from the session, so the batches only count the steps."""
        steps: Any = [{}] * self.args.max_steps
        return DataLoader(steps, batch_size=None)

    def read_weights(self, checkpoint: Path) -> None:
        """Put the checkpoint's weights, or its adapter, into the policy."""
        restore_weights(self._unwrapped(), checkpoint)

    def on_weights_ready(self) -> None:
        """Evaluate before the first step, now that the sampler can have the weights."""
        self.state.compute_steps(self.args, self.args.max_steps)  # not the checkpoint's intervals
        kind, rate = self.plan.pieces.teacher
        self._average = AverageTeacher(self._unwrapped(), rate) if kind == "ema" else None
        if self._average and self._saver.saved_step:
            self._average.load(self.plan.store.folder.checkpoint(self._saver.saved_step))
        self._session.evaluate_if_due(self.state.global_step)
        self._keep_best()

    def training_step(
        self, model: Any, inputs: Any, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """Accumulate one step's gradient, from a new rollout unless the last has steps left."""
        args, session, step = self.args, self._session, self.state.global_step
        self._started, self._metrics = time.perf_counter(), {}
        is_fresh = self._update is None
        with self._saving_on_error() if is_fresh else contextlib.nullcontext():
            if self._update is None:
                examples, self._metrics = session.source.examples(step)
                self._update = Update(
                    examples,
                    self.accelerator,
                    pack_tokens=args.pack_tokens,
                    preferred_tokens=preferred_row(self._unwrapped()),
                    share=not self._why_not_packed,
                    max_sampler_ratio=session.max_sampler_ratio,
                )
            torch.manual_seed(stable_hash(args.seed, step, args.process_index))
            loss, metrics = self._update.backward(
                model,
                reference=self._reference(),
                teacher=self._teacher(),
                before_row=session.check_stop if is_fresh else lambda: None,
            )
        self._check_update(loss, metrics)
        self._metrics |= metrics
        self._updated = time.perf_counter()
        return loss

    def after_optimizer_step(self, loss: float, grad_norm: float, learning_rate: float) -> None:
        """Log the step. Between rollouts, also save and evaluate if that is due."""
        args, session, step = self.args, self._session, self.state.global_step
        now = time.perf_counter()
        if not math.isfinite(grad_norm) and not args.fp16:
            raise MurphyError(
                f"the gradient of step {step} is not finite, although the loss "
                f"{type(self.plan.pieces.loss).__name__} was; the last checkpoint is from before it"
            )
        if self._average:
            self._average.update()
        with session.rollouts.held():
            metrics = self._metrics | session.hooks.metrics()
        metrics |= {
            "loss": fmean(session.ranks.gather(loss)),
            "grad_norm": grad_norm,
            "learning_rate": learning_rate,
            "time/optimizer": now - self._updated,
            "time/step": now - self._started,
        }
        self.add_to_train_loss(metrics["loss"])
        session.record(step, metrics)
        self.log(dict(metrics))
        is_last = step == args.max_steps or self.control.should_training_stop
        if step % args.num_iterations and not is_last:  # a rollout in use is not in a checkpoint
            return
        self._update = None
        self._note_piece_state(rollout_in_use=step % args.num_iterations > 0)
        if self._saver.is_due(step, self.state.save_steps, is_last) or self.control.should_save:
            self._saver.save(step)
        with self._saving_on_error():
            evaluated = session.evaluate_if_due(step, is_last)
        if evaluated:
            self.log(dict(evaluated))
            self._keep_best()

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Refused: there is no data set to loop over."""
        raise InputError(
            "evaluation runs within train() when eval_tasks is set; "
            "evaluate a saved model with `murphy eval`"
        )

    def _run(self, session: Session) -> TrainOutput:
        store, first_step = self.plan.store, session.first_step
        self._session, self._update = session, None
        self._saver = Saver(
            self.plan, self._ranking, session.ranks, first_step, self._write_step, self._on_saved
        )
        if first_step:
            check_same_sharding(store.folder.checkpoint(first_step), self.accelerator)
        session.ranks.on_main(lambda: set_aside_after(store.folder, first_step))
        self._note_piece_state(rollout_in_use=False)  # a state that cannot be saved fails at once
        try:
            output = super().train(str(store.folder.checkpoint(first_step)) if first_step else None)
        except _Abandoned as abandoned:
            if self.state.global_step > self._saver.saved_step:
                self._unwrapped().zero_grad()
                self._saver.save(self.state.global_step)
            if self._saver.saved_step:
                logger.warning("The run is saved at step %d.", self._saver.saved_step)
            session.ranks.gather(None)  # a rank that is still saving is not one that hangs
            raise abandoned.cause from abandoned.cause.__cause__
        self._finish()
        return output

    def _finish(self) -> None:
        """Write the final model into the run's folder, and mark the run as finished."""
        store, ranks, last_step = self.plan.store, self._session.ranks, self.state.global_step
        model_step = self._saver.save_final(last_step, self.read_weights, self.save_model)
        if self.args.vllm_server_base_url:  # it outlives the run
            self._session.rollouts.sync(model_step)
        ranks.on_main(lambda: store.finish(last_step))

    def _load_models(self, model: Any, peft_config: Any) -> Any:
        """Returns the policy, and sets `reference_model` where one is needed and LoRA is not it."""
        plan, args = self.plan, self.plan.args
        peft_config = copy.deepcopy(peft_config) or get_peft_config(args)  # PEFT would change it

        def load(frozen: bool = True) -> Any:
            return policy.load_model(plan.weights_path(), args, frozen)

        if model is None or isinstance(model, str | Path):
            model = load(frozen=peft_config is not None)
        elif peft_config is None and self._trains_in_float32():
            policy.widen(model)
        if peft_config is not None and args.model_revision:
            peft_config.revision = args.model_revision
        self._has_adapter = peft_config is not None or isinstance(model, PeftModel)
        self.reference_model = None
        temperature = 1.0 if args.warm_start else args.temperature  # its tokens were not sampled
        if not self._has_adapter and plan.pieces.needs_reference:
            self.reference_model = reference.frozen_copy(
                model, load, temperature, policy.frozen_dtype(args)
            )
        model = policy.prepare(model, temperature, peft_config)
        round_outputs_once(model)
        return model

    def _trains_in_float32(self) -> bool:
        """Not if the run began with narrower weights. DeepSpeed keeps float32 ones of its own."""
        args, folder = self.plan.args, self.plan.store.folder
        configs = (folder.checkpoint(step) / "config.json" for step in folder.checkpoint_steps())
        began_narrow = any(
            AutoConfig.from_pretrained(path).dtype != torch.float32
            for path in configs
            if path.exists()
        )
        return args.dtype == "float32" and not (began_narrow or args.deepspeed_plugin)

    def _reference(self) -> OtherModel | None:
        if self._has_adapter:
            return lambda: reference.without_adapter(self.model_wrapped, self.accelerator)
        if self.reference_model is not None:
            return lambda: contextlib.nullcontext(self.reference_model)
        return None

    def _teacher(self) -> OtherModel | None:
        """None stands for the policy itself."""
        if average := self._average:
            return lambda: average.in_place_of(self.model_wrapped)
        return self._reference() if self.plan.pieces.teacher[0] == "frozen" else None

    def _refuse_unused_overrides(self) -> None:
        for name, remedy in UNUSED_METHODS.items():
            if name in vars(self) or getattr(type(self), name) is not getattr(Trainer, name):
                raise InputError(f"overriding `{name}` would change nothing here: {remedy}")
        if getattr(self, "compute_loss_func", None):
            raise InputError(f"compute_loss_func is not used: {UNUSED_METHODS['compute_loss']}")

    def _check_policy(self) -> None:
        if self.args.vllm_sync == "adapter" and policy.adapts_parameters(self.model):
            raise InputError(
                "`vllm_sync: adapter` cannot send LoRA on experts or their router; use `folder` or "
                "`nccl`, or name only attention layers in lora_target_modules"
            )
        if not self.is_deepspeed_enabled:  # which keeps float32 weights of its own
            policy.warn_about_precision(self.model)

    def _check_update(self, loss: torch.Tensor, metrics: dict[str, float]) -> None:
        losses = self._session.ranks.gather(loss.item())
        if not all(map(math.isfinite, [*losses, *metrics.values()])):
            raise MurphyError(
                f"the loss of step {self.state.global_step + 1} is not finite; "
                "lower learning_rate and start again"
            )
        gap = metrics.get("sampler/fresh_logprob_gap", 0.0)
        if gap > self.args.max_logprob_gap:
            raise SamplerError(
                f"the sampler's log-probs differ from the trainer's by {gap:.2f} a token, more "
                "than max_logprob_gap: it holds other weights, or samples another distribution"
            )

    def _note_piece_state(self, rollout_in_use: bool) -> None:
        """Taken now, because a step that is abandoned later has already moved the pieces on."""
        session = self._session
        source = session.source.state_dict(rollout_in_use)
        with session.rollouts.held():
            self._piece_state = PieceState(source, session.hooks.snapshot())

    def _write_step(self, checkpoint: Path) -> None:
        ranks = self._session.ranks
        self.write_checkpoint(checkpoint.parent)
        write_pieces(checkpoint, self._piece_state, ranks)
        if self._average:
            self._average.save(checkpoint, writes=ranks.is_main)

    def _on_saved(self) -> None:
        self.control = self.callback_handler.on_save(self.args, self.state, self.control)

    def _keep_best(self) -> None:
        state = self.state
        if best := self._saver.keep_best(state.global_step):
            state.best_metric, state.best_global_step = best.value, best.step
            state.best_model_checkpoint = str(self.plan.store.folder.checkpoint(best.step))

    @contextlib.contextmanager
    def _saving_on_error(self) -> Iterator[None]:
        """Errors for users reach all ranks together. A lack of memory does if there is only one."""
        try:
            yield
        except Exception as error:
            is_alone = self._session.ranks.count == 1 and not self.is_deepspeed_enabled
            if isinstance(error, MurphyError) or (is_alone and is_out_of_memory(error)):
                raise _Abandoned(error) from None
            raise

    def _unwrapped(self) -> Any:
        return self.accelerator.unwrap_model(self.model)


class _Abandoned(Exception):
    """All ranks have left a step together, with the weights untouched, so they can still save."""

    def __init__(self, cause: Exception) -> None:
        self.cause = cause
