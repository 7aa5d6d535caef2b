"""Opens all that a run needs while it trains, and saves the run however its steps end."""

import contextlib
from collections.abc import Iterator
from dataclasses import asdict

from ...common.errors import MurphyError
from ...rewards.scorer import BaseScorer
from ...rollout.samplers.base import Sampler
from ...rollout.samplers.transformers_sampler import TransformersSampler
from ..engine.failures import is_out_of_memory
from ..engine.internals import HookedTrainer
from ..engine.launch import check_same_sharding
from ..engine.ranks import main_rank_logger, ranks
from ..engine.update import Update
from .checkpoints import PIECES, PieceState, read_pieces
from .evaluations import Evaluations
from .integrity import MANIFEST, set_aside_after
from .metrics_log import MetricsLog
from .missing import MissingWatch
from .models import Models
from .old_checkpoints import place_in_order
from .piece_hooks import PieceHooks
from .plan import Plan
from .rollouts import Rollouts
from .saving import Saver
from .services import open_sampler, open_scorer
from .stopping import StopRequest
from .task_pool import TaskPool
from .task_queue import TaskQueue

logger = main_rank_logger(__name__)


class Session:
    """What is open during one call of `train`. The `stack` closes it."""

    def __init__(
        self,
        trainer: HookedTrainer,
        plan: Plan,
        models: Models,
        first_step: int,
        stack: contextlib.ExitStack,
        scorer: BaseScorer | None,
        sampler: Sampler | None,
    ) -> None:
        """A `scorer` or a `sampler` that is given is used as it is, and stays open."""
        args = plan.args
        self.trainer, self.plan, self.models = trainer, plan, models
        self.update: Update | None = None  # kept while its examples have steps left
        self._stop = StopRequest()
        stack.enter_context(self._stop.listening())
        for algorithm in plan.pieces.algorithms:
            vars(algorithm)["prompter"] = plan.prompter
        self.hooks = PieceHooks([*plan.pieces, ("environment", plan.setup.environment)])

        scorer = open_scorer(plan, scorer, stack)
        pool = TaskPool(plan, scorer, self._stop)
        pool.fill(is_new_run=first_step == 0)
        self.queue = TaskQueue(plan, pool.usable)
        self.missing = MissingWatch(
            last_rollout=args.max_steps - args.num_iterations,
            samples=plan.pieces.allocation.first_answers > 0,
        )

        is_sharded = trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled
        sampler = open_sampler(plan, sampler, models.policy, is_sharded, stack)
        self.rollouts = Rollouts(
            plan, models.policy, sampler, scorer, pool, self._stop, lambda: trainer.state
        )
        stack.callback(self.rollouts.close)
        # The transformers sampler computes as the policy does, so only staleness needs correcting.
        differs = plan.args.steps_ahead > 0 or not isinstance(sampler, TransformersSampler)
        is_corrected = differs and args.vllm_importance_sampling_correction
        self.max_sampler_ratio = args.vllm_importance_sampling_clip_max if is_corrected else None

        self._evaluations = Evaluations(plan, scorer, self.rollouts) if plan.eval_tasks else None
        self.saver = Saver(trainer, plan, models, first_step)
        if first_step:
            self._restore(first_step)

        allocation = plan.pieces.allocation
        facts = {
            "scorer": scorer.description,
            "fingerprint": scorer.fingerprint,
            **pool.facts(),
            "judgings": self._evaluations.manifest.judgings if self._evaluations else {},
            "rollouts_per_prompt": [int(allocation.first_answers), int(allocation.budget)],
            "answer_rows": plan.takes_answer_rows,
            "environments": plan.setup.summary(plan.train_tasks),
            "templates": asdict(plan.templates),
        }
        ranks.on_main(lambda: plan.store.begin(first_step, **facts))
        self._log = stack.enter_context(MetricsLog(plan.store)) if ranks.is_main else None

    @contextlib.contextmanager
    def running(self) -> Iterator[str | None]:
        """The steps run within this. It yields the checkpoint that they continue from, if any."""
        store, saver = self.plan.store, self.saver
        ranks.on_main(lambda: set_aside_after(store.folder, saver.saved_step))
        self.note_piece_state(rollout_in_use=False)  # a state that cannot be saved fails at once
        try:
            yield str(store.folder.checkpoint(saver.saved_step)) if saver.saved_step else None
        except _Abandoned as abandoned:
            if self.trainer.state.global_step > saver.saved_step:
                self.models.policy.zero_grad()
                saver.save(self.trainer.state.global_step)
            if saver.saved_step:
                logger.warning("The run is saved at step %d.", saver.saved_step)
            ranks.gather(None)  # a rank that is still saving is not one that hangs
            cause = abandoned.args[0]
            raise cause from cause.__cause__
        last_step = self.trainer.state.global_step
        model_step = saver.save_final(last_step)
        if self.plan.args.vllm_server_base_url:  # it outlives the run
            self.rollouts.sync(model_step)
        ranks.on_main(lambda: store.update(finished=True, step=last_step))

    @contextlib.contextmanager
    def saving_on_error(self) -> Iterator[None]:
        """Have the run saved after an error that reaches all ranks together.

        Errors for users do so. A lack of memory does if there is only one rank.
        """
        try:
            yield
        except Exception as error:
            is_alone = ranks.count == 1 and not self.trainer.is_deepspeed_enabled
            if isinstance(error, MurphyError) or (is_alone and is_out_of_memory(error)):
                raise _Abandoned(error) from None
            raise

    def check_stop(self) -> None:
        """Raise `Stopped` on all ranks if a signal has reached any."""
        ranks.each(self._stop.check)

    def record(self, step: int, metrics: dict[str, float]) -> None:
        """Add a row to the run's log."""
        ranks.on_main(lambda: self._log and self._log.write(step, metrics))

    def evaluate_if_due(self, step: int, last: bool = False) -> dict[str, float]:
        """The figures, which are also recorded; empty if there was nothing to do."""
        if not (self._evaluations and self._evaluations.is_due(step, last)):
            return {}
        metrics = self._evaluations.run(step)
        self.record(step, metrics)
        return metrics

    def note_piece_state(self, rollout_in_use: bool) -> None:
        """Take it between steps, because one that is abandoned has already moved the pieces on."""
        source = self.queue.state_dict(rollout_in_use) | {"has_rewards": self.missing.has_rewards}
        with self.rollouts.held():
            self.saver.piece_state = PieceState(source, self.hooks.snapshot())

    def _restore(self, step: int) -> None:
        """Continue the order of tasks, and the pieces, from that step's checkpoint."""
        checkpoint = self.plan.store.folder.checkpoint(step)
        check_same_sharding(checkpoint, self.trainer.accelerator)
        if not ((checkpoint / MANIFEST).exists() or (checkpoint / PIECES).exists()):
            self.queue.load_state_dict(place_in_order(step, self.plan.store.config))
            return
        saved = ranks.own(lambda: read_pieces(checkpoint))
        self.queue.load_state_dict(saved.source)
        self.missing.has_rewards = saved.source.get("has_rewards", True)
        ranks.own(lambda: self.hooks.restore(saved.pieces))


class _Abandoned(Exception):
    """All ranks have left a step together, with the weights untouched, so they can still save.

    Its one argument is the error that ended the step.
    """
