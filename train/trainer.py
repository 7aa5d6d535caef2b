"""The trainer: what `transformers.Trainer` needs in order to run the steps of train/step.py.

`Trainer` brings the optimiser, sharding and a checkpoint's content. One of its batches is one step.
"""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader
from transformers import PrinterCallback, ProgressCallback, Trainer, TrainerCallback, set_seed
from transformers.trainer_utils import TrainOutput

from ..common.errors import InputError
from ..rewards.scorer import BaseScorer
from ..rollout.reward_functions import RewardFunction
from ..rollout.samplers.base import Sampler
from .config import MurphyConfig
from .engine.failures import ending_together
from .engine.internals import UNUSED_METHODS, HookedTrainer, models_built_whole
from .engine.launch import check_launch, join_deepspeed_on_cpus
from .engine.ranks import main_rank_logger, ranks
from .engine.restore import restore_weights
from .export.upload import check_upload, upload_run
from .run.given import Given, TaskSource
from .run.models import Models
from .run.plan import Plan
from .run.session import Session
from .step import take_step
from .trl_arguments import also_as_in_trl

logger = main_rank_logger(__name__)


class MurphyTrainer(HookedTrainer):
    """Trains a model on its own scored attempts. Run again, it continues where it was saved.

    Everything but `args` is optional, and replaces what `args` would load or start. Arguments
    may also be given by place in the order of `trl.GRPOTrainer`.

    Args:
        model: A hub id, a folder, or a loaded model.
        args: The run's options.
        train_tasks: A task set's name or path, a list of tasks or of rows, or a `Dataset`.
        eval_tasks: The same, for evaluation along the run.
        train_dataset: In place of `train_tasks`. With `reward_funcs` and no `environment` it has
            TRL's meaning: only `prompt` is read of a row, and only those functions give reward.
        eval_dataset: Another name for `eval_tasks`.
        processing_class: The tokenizer.
        peft_config: A LoRA adapter to train in place of the whole model.
        reward_funcs: One function or several, whose values are added to each answer's reward.
        tools: Functions that the model may call. Each needs type hints and a docstring.
        environment_factory: A class in TRL's shape, with `reset`, or a dict of such classes.
        scorer: Runs the tests. By default the run starts a reward server of its own.
        sampler: Samples the answers. By default the options choose one.
        callbacks: As for `transformers.Trainer`.
        optimizers: An optimiser and its scheduler, as for `transformers.Trainer`.

    Example:
        ```python
        args = MurphyConfig(train_tasks="starter:train", output_dir="runs/first")
        MurphyTrainer("Qwen/Qwen3-0.6B", args).train()
        ```
    """

    args: MurphyConfig  # pyright: ignore[reportIncompatibleVariableOverride]

    @also_as_in_trl
    def __init__(
        self,
        model: Any = None,
        args: MurphyConfig | None = None,
        *,
        train_tasks: TaskSource = None,
        eval_tasks: TaskSource = None,
        train_dataset: TaskSource = None,
        eval_dataset: TaskSource = None,
        processing_class: Any = None,
        peft_config: Any = None,
        reward_funcs: RewardFunction | Sequence[RewardFunction] | None = None,
        tools: Sequence[Callable[..., Any]] | None = None,
        environment_factory: Any = None,
        scorer: BaseScorer | None = None,
        sampler: Sampler | None = None,
        callbacks: list[TrainerCallback] | None = None,
        optimizers: Any = (None, None),
    ) -> None:
        self._refuse_unused_overrides()
        given = Given(
            model=model,
            processing_class=processing_class,
            peft_config=peft_config,
            train_tasks=train_tasks,
            eval_tasks=eval_tasks,
            train_dataset=train_dataset,
            eval_dataset=eval_dataset,
            reward_funcs=reward_funcs,
            tools=tools,
            environment_factory=environment_factory,
        )
        self.plan = plan = Plan(args or MurphyConfig(), given)
        self._given_scorer, self._given_sampler = scorer, sampler
        join_deepspeed_on_cpus(plan.args)
        set_seed(plan.args.seed)
        with ending_together():
            self.models = Models(plan, model, peft_config)
            super().__init__(
                self.models.policy,
                plan.args,
                processing_class=plan.facts.tokenizer,
                callbacks=callbacks,
                optimizers=optimizers,
            )
            check_launch(self.args, self.accelerator, teacher=plan.pieces.teacher[0])
            self.models.place(self.accelerator)
        self.remove_callback(PrinterCallback)
        self.remove_callback(ProgressCallback)

    def train(  # pyright: ignore[reportIncompatibleMethodOverride]
        self, resume_from_checkpoint: str | bool | None = None, **_: Any
    ) -> TrainOutput:
        """Start the run in `output_dir`, or continue it from its last checkpoint.

        Args:
            resume_from_checkpoint: Never needed. A path must be that last checkpoint's.
        """
        self._refuse_unused_overrides()
        store = self.plan.store
        if store.config["push_to_hub"]:
            ranks.on_main(lambda: check_upload(store.config))
        output = TrainOutput(self.args.max_steps, 0.0, {})
        resume = resume_from_checkpoint or self.args.resume_from_checkpoint
        with contextlib.ExitStack() as stack, ending_together():
            stack.enter_context(store.claim())
            first_step = ranks.on_main(lambda: store.first_step(resume))
            if first_step is not None:
                with models_built_whole():  # a sampler's model is never sharded
                    given = self._given_scorer, self._given_sampler
                    self.session = Session(self, self.plan, self.models, first_step, stack, *given)
                with self.session.running() as checkpoint:
                    output = super().train(checkpoint)
        logger.info("The model, its metrics and its trees are in %s", store.folder.path)
        if store.config["push_to_hub"]:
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

        Args:
            commit_message: By default it names the run and its step.
            blocking: If false, the URL comes in a future. That is done already.
            token: For the hub. By default the one that is logged in.
            revision: The branch. By default `hub_revision`.
            **kwargs: Not used, since the export writes its own model card.
        """
        if kwargs:
            logger.warning("The export writes its own model card, without %s.", ", ".join(kwargs))
        config = self.plan.store.config | ({"hub_revision": revision} if revision else {})
        with models_built_whole():
            url = ranks.on_main(lambda: upload_run(config, commit_message, token))
        done: Future[str] = Future()
        done.set_result(url)
        return url if blocking else done

    def get_train_dataloader(self) -> DataLoader[Any]:
        """A step makes its own examples, so the batches only count the steps."""
        steps: Any = [{}] * self.args.max_steps
        return DataLoader(steps, batch_size=None)

    def read_weights(self, checkpoint: Path) -> None:
        """Put the checkpoint's weights, or its adapter, into the policy."""
        restore_weights(self.models.policy, checkpoint)

    def on_weights_ready(self) -> None:
        """Evaluate before the first step, now that the sampler can have the weights."""
        self.state.compute_steps(self.args, self.args.max_steps)  # not the checkpoint's intervals
        self.models.start_teacher(self.state.global_step)
        self.session.evaluate_if_due(self.state.global_step)
        self.session.saver.keep_best(self.state.global_step)

    def training_step(
        self, model: Any, inputs: Any, num_items_in_batch: Any = None
    ) -> torch.Tensor:
        """Run a step until its gradient is ready."""
        self._step = take_step(self.session, model)
        return next(self._step)

    def after_optimizer_step(self, grad_norm: float, learning_rate: float) -> None:
        """Run the rest of that step."""
        with contextlib.suppress(StopIteration):
            self._step.send((grad_norm, learning_rate))

    def evaluate(self, *_: Any, **__: Any) -> dict[str, float]:  # pyright: ignore[reportIncompatibleMethodOverride]
        """Refused: there is no data set to loop over."""
        raise InputError(
            "evaluation runs within train() when eval_tasks is set; "
            "evaluate a saved model with `murphy eval`"
        )

    def _refuse_unused_overrides(self) -> None:
        for name, remedy in UNUSED_METHODS.items():
            if name in vars(self) or getattr(type(self), name) is not getattr(Trainer, name):
                raise InputError(f"overriding `{name}` would change nothing here: {remedy}")
        if getattr(self, "compute_loss_func", None):
            raise InputError(f"compute_loss_func is not used: {UNUSED_METHODS['compute_loss']}")
