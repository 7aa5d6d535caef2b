"""Writes each row of metrics to metrics.jsonl and to W&B.

The file is the record. W&B's own step is a row's number in it, so a resumed run sends exactly what W&B lacks.
"""

from pathlib import Path
from typing import Any

from ...common.files import append_journal, read_journal
from ...common.tracking import start_wandb
from ...evaluation.runs import RunFolder
from ...rollout.tree import Tree
from ..config.options import MurphyConfig

_TOTALS = {
    "rollouts": "rollouts/total",
    "tokens/generated": "tokens/generated_total",
    "tokens/trained": "tokens/trained_total",
}
_TREE_COLUMNS = (
    "id",
    "turn",
    "status",
    "reason",
    "reward",
    "credit",
    "advantage",
    "pruned",
    "response",
    "feedback",
)
_TABLE_EVERY = 10
_TREES_SHOWN = 2


class MetricsLog:
    def __init__(self, folder: RunFolder, args: MurphyConfig, run_id: str, use_wandb: bool) -> None:
        self._folder = folder
        rows = folder.read_metrics()
        self._totals = {
            total: max((row.get(total, 0) for row in rows), default=0) for total in _TOTALS.values()
        }
        self._count, self._sent = 0, 0
        self._tracker: Any = None
        if use_wandb:
            earlier = list((folder.path / "wandb").glob(f"offline-run-*-{run_id}"))
            for path in earlier:  # the new offline run will hold all that they did
                (folder.path / "wandb" / "superseded").mkdir(exist_ok=True)
                path.rename(
                    folder.path / "wandb" / "superseded" / path.name.removeprefix("offline-run-")
                )
            name = args.run_name or Path(str(args.output_dir)).resolve().name
            self._tracker = start_wandb(
                name=name,
                directory=folder.path,
                group=args.wandb_group,
                run_id=run_id,
                job_type="train",
                config=args.to_dict(),
            )
            self._tracker.define_metric("step")
            self._tracker.define_metric("*", step_metric="step")
            self._sent = self._tracker.step
        for row in rows:
            self._send(row)

    def write(self, step: int, metrics: dict[str, float]) -> None:
        row = {"step": step, **metrics}
        for name, total in _TOTALS.items():
            if name in metrics:
                row[total] = self._totals[total] = self._totals[total] + metrics[name]
        append_journal(self._folder.metrics, row)
        self._send(row)

    def close(self, failed: bool) -> None:
        if self._tracker:
            self._tracker.finish(exit_code=int(failed))

    def _send(self, row: dict[str, Any]) -> None:
        if self._tracker and self._count >= self._sent:
            shows_trees = "reward" in row and (row["step"] == 1 or row["step"] % _TABLE_EVERY == 0)
            self._tracker.log(
                row | ({"trees": self._table(row["step"])} if shows_trees else {}),
                step=self._count,
                commit=True,
            )
        self._count += 1

    def _table(self, step: int) -> Any:
        import wandb

        trees = map(Tree.from_json, read_journal(self._folder.trees(step))[:_TREES_SHOWN])
        rows: list[Any] = [
            [step, tree.task_id, *(getattr(node, name) for name in _TREE_COLUMNS)]
            for tree in trees
            for node in tree.nodes
        ]
        return wandb.Table(columns=["step", "task_id", *_TREE_COLUMNS], data=rows)
