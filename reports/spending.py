"""What a training run really spent, and its curves."""

import math
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Any

from ..common.errors import InputError
from ..evaluation.runs import RunFolder

_CURVES = ("reward", "solve_rate/", "repair_rate", "eval/iter_")


@dataclass
class Point:
    step: int
    tokens: float | None  # generated up to this step
    value: float


@dataclass
class Training:
    train_tasks: str | None
    num_generations: list[int]
    min_rollouts_per_prompt: int | None
    max_rollouts_per_prompt: int | None
    rollouts_per_prompt: float | None
    steps: int
    finished: bool
    rollouts: float | None
    tokens_generated: float | None
    tokens_trained: float | None
    curves: dict[str, list[Point]]


def read_training(run: RunFolder, until: int | None = None) -> Training:
    """`until` leaves out the steps after an evaluation that was made during training."""
    manifest = run.read_manifest()
    config = manifest.get("config") or {}
    rows = _rows_by_step(run, until)
    widths = config.get("num_generations") or []
    widths = [widths] if isinstance(widths, int) else list(widths)
    steps = max(rows, default=0)
    rollouts, prompts = (
        _total(rows, "rollouts", "rollouts/total"),
        steps * (config.get("prompts_per_step") or 0),
    )
    return Training(
        train_tasks=str(config["train_tasks"]) if config.get("train_tasks") else None,
        num_generations=widths,
        min_rollouts_per_prompt=widths[0] if widths else None,
        max_rollouts_per_prompt=sum(accumulate(widths, mul)) if widths else None,
        rollouts_per_prompt=rollouts / prompts if rollouts and prompts else None,
        steps=steps,
        finished=bool(manifest.get("finished")),
        rollouts=rollouts,
        tokens_generated=_total(rows, "tokens/generated", "tokens/generated_total"),
        tokens_trained=_total(rows, "tokens/trained", "tokens/trained_total"),
        curves=_curves(rows),
    )


def _rows_by_step(run: RunFolder, until: int | None) -> dict[int, dict[str, float]]:
    """A step's training and evaluation rows as one, with only the finite numbers. A repeated step's last row wins."""
    rows: dict[int, dict[str, float]] = {}
    for number, row in enumerate(run.read_metrics(), 1):
        if not isinstance(row, dict) or not isinstance(row.get("step"), int):
            raise InputError(
                f"{run.metrics}, row {number}: expected an object with a whole-number step"
            )
        if until is None or row["step"] <= until:
            rows.setdefault(row["step"], {}).update(
                {key: value for key, value in row.items() if _finite(value)}
            )
    return dict(sorted(rows.items()))


def _finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _running(rows: dict[int, dict[str, float]], each: str, total: str) -> dict[int, float | None]:
    running: dict[int, float | None] = {}
    so_far = None
    for step, row in rows.items():
        if total in row or each in row:
            so_far = row[total] if total in row else (so_far or 0) + row[each]
        running[step] = 0 if so_far is None and step == 0 else so_far
    return running


def _total(rows: dict[int, dict[str, float]], each: str, total: str) -> float | None:
    return _running(rows, each, total)[max(rows)] if rows else None


def _curves(rows: dict[int, dict[str, float]]) -> dict[str, list[Point]]:
    tokens = _running(rows, "tokens/generated", "tokens/generated_total")
    curves: dict[str, list[Point]] = {}
    for step, row in rows.items():
        for key, value in row.items():
            if key.startswith(_CURVES):
                curves.setdefault(key, []).append(Point(step, tokens[step], value))
    return curves
