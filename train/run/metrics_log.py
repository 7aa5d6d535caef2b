"""Writes each row of metrics to metrics.jsonl, to W&B and to the log.

The file is the record. W&B's own step is a row's number in it, so a resumed run sends exactly
what W&B lacks.
"""

import logging
from itertools import islice
from pathlib import Path
from typing import Any, Self

from transformers import TrainingArguments

from ...common.files import append_journal
from ...common.tracking import start_wandb
from .alerts import Alerts
from .store import RunStore
from .task_sets import interval_in_steps

logger = logging.getLogger(__name__)

_TOTALS = {
    "rollouts": "rollouts/total",
    "tokens/generated": "tokens/generated_total",
    "tokens/trained": "tokens/trained_total",
}
_LOGGED = (
    "reward solve_rate/turn_1 repair_rate tools/calls no_signal loss kl entropy length time/step"
)
_TREE_COLUMNS = "id turn status reason reward credit advantage pruned response feedback"
_TABLE_EVERY = 10
_TREES_SHOWN = 2


class MetricsLog:
    """A run's curves. Only the main rank has one."""

    def __init__(self, store: RunStore) -> None:
        folder, config, run_id = store.folder, store.config, store.manifest["id"]
        self._folder, self._last_step, self._alerts = folder, config["max_steps"], Alerts(store)
        self._logs_every = interval_in_steps(config["logging_steps"], self._last_step)
        rows = folder.read_metrics()
        self._totals = {
            total: max((row.get(total, 0) for row in rows), default=0) for total in _TOTALS.values()
        }
        uses_wandb = "wandb" in (config["report_to"] or ())
        self._tracker: Any = _start_tracker(folder.path, config, run_id) if uses_wandb else None
        self._rows, self._sent = 0, self._tracker.step if self._tracker else 0
        for row in rows:
            self._send(row)
        if self._tracker and not self._sent:
            self._alerts.send_again(self._tracker)

    def write(self, step: int, metrics: dict[str, float]) -> None:
        """Add a row, with the running totals. After a step, warn of any new fault."""
        row = {"step": step, **metrics}
        for name, total in _TOTALS.items():
            if name in metrics:
                self._totals[total] += metrics[name]
                row[total] = self._totals[total]
        append_journal(self._folder.metrics, row)
        self._send(row)
        evaluated = [name for name in metrics if name.startswith("eval/iter")]
        if evaluated or step % self._logs_every == 0 or step == self._last_step:
            names = evaluated or [name for name in _LOGGED.split() if name in metrics]
            figures = "  ".join(f"{name} {metrics[name]:.3g}" for name in names)
            logger.info("step %d/%d  %s", step, self._last_step, figures)
        if "loss" in metrics:
            self._alerts.check(step, self._tracker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._tracker:
            self._tracker.finish(exit_code=int(failure is not None))

    def _send(self, row: dict[str, Any]) -> None:
        if self._tracker and self._rows >= self._sent:
            step = row["step"]
            is_due = "reward" in row and (step == 1 or step % _TABLE_EVERY == 0)
            if is_due and self._folder.trees(step).exists():
                row = row | {"trees": self._table(step)}
            self._tracker.log(row, step=self._rows, commit=True)
        self._rows += 1

    def _table(self, step: int) -> Any:
        import wandb

        trees = islice(self._folder.read_trees(step, tokens=False), _TREES_SHOWN)
        columns = _TREE_COLUMNS.split()
        rows: list[Any] = [
            [step, tree.task_id, *(getattr(node, name) for name in columns)]
            for _, tree in trees
            for node in tree.nodes
        ]
        return wandb.Table(columns=["step", "task_id", *columns], data=rows)


def _start_tracker(folder: Path, config: dict[str, Any], run_id: str) -> Any:
    superseded = folder / "wandb" / "superseded"
    for path in list((folder / "wandb").glob(f"offline-run-*-{run_id}")):
        superseded.mkdir(exist_ok=True)  # the new offline run will hold all that this one did
        path.rename(superseded / path.name.removeprefix("offline-run-"))
    project = config["project"]
    tracker = start_wandb(
        name=config["run_name"] or folder.resolve().name,
        directory=folder,
        project=None if project == TrainingArguments.project else project,
        group=config["wandb_group"],
        run_id=run_id,
        job_type="train",
        config=config,
    )
    tracker.define_metric("step")
    tracker.define_metric("*", step_metric="step")
    return tracker
