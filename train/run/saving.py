"""Decides when a run is saved, which checkpoints stay, and which becomes its final model."""

import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...common.errors import InputError
from ..engine.ranks import Ranks
from .best import Best, Ranking, write_best
from .checkpoints import remove_old, staged
from .integrity import write_manifest
from .plan import Plan


def ranking_of(plan: Plan) -> Ranking:
    """How the run's evaluations are ordered."""
    metric = plan.args.metric_for_best_model
    if metric and not plan.eval_tasks:
        raise InputError("choosing the best checkpoint needs eval_tasks")
    return Ranking(plan.store.folder, metric, bool(plan.args.greater_is_better))


class Saver:
    """Keeps the checkpoints of one call of `train`. All ranks call each method together."""

    def __init__(
        self,
        plan: Plan,
        ranking: Ranking,
        ranks: Ranks,
        first_step: int,
        write: Callable[[Path], None],
        on_saved: Callable[[], None],
    ) -> None:
        """`write` is given the path of a checkpoint, and fills it from the current step."""
        self._plan, self._folder, self._ranks = plan, plan.store.folder, ranks
        self._ranking = ranking
        self._write, self._on_saved = write, on_saved
        self.saved_step, self._saved_at = first_step, time.monotonic()
        self._best: Best | None = None

    def is_due(self, step: int, every: int, is_last: bool) -> bool:
        """By steps, or by the main rank's clock."""
        args = self._plan.args
        by_steps = args.save_strategy == "steps" and step // every > self.saved_step // every
        by_time = 0 < 60 * args.save_minutes < time.monotonic() - self._saved_at
        is_due = args.save_strategy != "no" and (by_steps or by_time or is_last)
        return self._ranks.gather(is_due)[0]

    def save(self, step: int) -> None:
        """The checkpoint appears whole or not at all."""
        with staged(self._folder, self._ranks) as staging:
            checkpoint = staging / self._folder.checkpoint(step).name
            self._write(checkpoint)
            self._ranks.gather(None)
            self._ranks.on_main(lambda: write_manifest(checkpoint))
        self.saved_step, self._saved_at = step, time.monotonic()
        self._remove_old()
        self._on_saved()

    def keep_best(self, step: int) -> Best | None:
        """Choose among the evaluations so far. If the best is this step's, see that it is saved."""
        best = self._ranks.on_main(lambda: self._ranking.best(step))
        if best and best.step > self.saved_step:
            self.save(step)
        self._best = best
        self._ranks.on_main(lambda: write_best(self._folder, best))
        if best:
            self._remove_old()  # only now that nothing names the best before this one
        return best

    def save_final(
        self, last_step: int, read: Callable[[Path], None], write: Callable[[str], None]
    ) -> int:
        """Write the final model into the run's folder, and return the step of its weights."""
        best, model_step = self._best, last_step
        if best and self._plan.store.config["load_best_model_at_end"]:
            best, model_step = replace(best, loaded=True), best.step
            if model_step != last_step:
                read(self._folder.checkpoint(model_step))
        with staged(self._folder, self._ranks) as staging:
            write(str(staging))
        if best:
            self._ranks.on_main(lambda: write_best(self._folder, best))
            self._ranks.on_main(lambda: self._ranking.announce(best))
        return model_step

    def _remove_old(self) -> None:
        limit, best = self._plan.args.save_total_limit, self._best and self._best.step
        self._ranks.on_main(lambda: remove_old(self._folder, limit, best))
