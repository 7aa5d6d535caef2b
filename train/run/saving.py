"""Decides when a run is saved, which checkpoints stay, and which becomes its final model."""

import time
from dataclasses import replace

from ..engine.internals import HookedTrainer
from ..engine.ranks import ranks
from .best import Best, announce, choose_best, ranked, write_best
from .checkpoints import PieceState, remove_old, staged, write_pieces
from .integrity import write_manifest
from .models import Models
from .plan import Plan


class Saver:
    """Keeps the checkpoints of one call of `train`. All ranks call each method together."""

    piece_state: PieceState  # as the latest whole step left it

    def __init__(self, trainer: HookedTrainer, plan: Plan, models: Models, first_step: int) -> None:
        self._trainer, self._args, self._models = trainer, plan.args, models
        self._config, self._folder = plan.store.config, plan.store.folder
        self.saved_step, self._saved_at = first_step, time.monotonic()
        self._best: Best | None = None

    def is_due(self, step: int, is_last: bool) -> bool:
        """By steps, by the main rank's clock, or because a callback asks for it."""
        args, every = self._args, self._trainer.state.save_steps
        by_steps = args.save_strategy == "steps" and step // every > self.saved_step // every
        by_time = 0 < 60 * args.save_minutes < time.monotonic() - self._saved_at
        is_due = args.save_strategy != "no" and (by_steps or by_time or is_last)
        return ranks.gather(is_due)[0] or self._trainer.control.should_save

    def save(self, step: int) -> None:
        """The checkpoint appears whole or not at all."""
        trainer = self._trainer
        with staged(self._folder) as staging:
            checkpoint = staging / self._folder.checkpoint(step).name
            trainer.write_checkpoint(staging)
            write_pieces(checkpoint, self.piece_state)
            if self._models.average:
                self._models.average.save(checkpoint)
            ranks.gather(None)
            ranks.on_main(lambda: write_manifest(checkpoint))
        self.saved_step, self._saved_at = step, time.monotonic()
        self._remove_old()
        trainer.control = trainer.callback_handler.on_save(
            trainer.args, trainer.state, trainer.control
        )

    def keep_best(self, step: int) -> None:
        """Choose among the evaluations so far. If the best is this step's, see that it is saved."""
        best = ranks.on_main(lambda: choose_best(self._folder, self._config, step))
        if best and best.step > self.saved_step:
            self.save(step)
        self._best = best
        ranks.on_main(lambda: write_best(self._folder, best))
        if best:
            self._remove_old()  # only now that nothing names the best before this one
            state = self._trainer.state
            state.best_metric, state.best_global_step = best.value, best.step
            state.best_model_checkpoint = str(self._folder.checkpoint(best.step))

    def save_final(self, last_step: int) -> int:
        """Write the final model into the run's folder, and return the step of its weights."""
        best, model_step = self._best, last_step
        if best and self._config["load_best_model_at_end"]:
            best, model_step = replace(best, loaded=True), best.step
            if model_step != last_step:
                self._trainer.read_weights(self._folder.checkpoint(model_step))
        with staged(self._folder) as staging:
            self._trainer.save_model(str(staging))
        if best:
            ranks.on_main(lambda: write_best(self._folder, best))
            ranks.on_main(lambda: announce(best, top=ranked(self._folder, self._config)[0]))
        return model_step

    def _remove_old(self) -> None:
        limit, best = self._args.save_total_limit, self._best and self._best.step
        ranks.on_main(lambda: remove_old(self._folder, limit, best))
