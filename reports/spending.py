"""What a training run really spent, and its curves."""

import math
from dataclasses import dataclass
from itertools import accumulate
from operator import mul
from typing import Any

from ..common.errors import InputError
from ..common.options import listed
from ..evaluation.runs import RunFolder

_CURVES = ("reward", "solve_rate/", "repair_rate", "eval/iter_")
_Rows = dict[int, dict[str, float]]  # the metrics of each step


@dataclass
class Point:
    """One value of a training curve."""

    step: int
    tokens: float | None  # generated up to this step
    value: float


@dataclass
class Training:
    """A run's budget, what it used of that, and its curves. None stands for not recorded."""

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
    allocation: str | None = None  # the run's own, which takes the place of `num_generations`


def read_training(run: RunFolder, until: int | None = None) -> Training:
    """Read a run. `until` leaves out the steps after an evaluation made during training."""
    manifest = run.read_manifest()
    config = manifest.get("config") or {}
    rows = rows_by_step(run, until)
    allocation = config.get("allocation")
    widths = listed(config.get("num_generations"))
    fixed_budget = (widths[0], sum(accumulate(widths, mul))) if widths else (None, None)
    fewest, most = manifest.get("rollouts_per_prompt") or fixed_budget
    rollouts, prompts = _total(rows, "rollouts", "rollouts/total"), _prompts(rows, config)
    return Training(
        train_tasks=", ".join(map(str, listed(config.get("train_tasks")))) or None,
        num_generations=widths,
        min_rollouts_per_prompt=fewest,
        max_rollouts_per_prompt=most,
        rollouts_per_prompt=rollouts / prompts if rollouts and prompts else None,
        steps=max(rows, default=0),
        finished=bool(manifest.get("finished")),
        rollouts=rollouts,
        tokens_generated=_total(rows, "tokens/generated", "tokens/generated_total"),
        tokens_trained=_total(rows, "tokens/trained", "tokens/trained_total"),
        curves=_curves(rows),
        allocation=str(allocation) if allocation else None,
    )


def _prompts(rows: _Rows, config: dict[str, Any]) -> float:
    """The trees that were grown. A step that logs no count grew a whole batch, or reused one."""
    batch, reuse = config.get("prompts_per_step") or 0, config.get("num_iterations") or 1
    logged = {step: row["prompts"] for step, row in rows.items() if "prompts" in row}
    sampling_steps = range(1, max(rows, default=0) + 1, reuse)
    unlogged = len(sampling_steps) - sum(step in sampling_steps for step in logged)
    return sum(logged.values()) + batch * unlogged


def rows_by_step(run: RunFolder, until: int | None = None) -> _Rows:
    """A step's training and evaluation rows as one, with only the finite numbers.

    Where a resumed run repeated a step, the last row wins.
    """
    rows: _Rows = {}
    for number, row in enumerate(run.read_metrics(), 1):
        if not isinstance(row, dict) or not isinstance(row.get("step"), int):
            raise InputError(
                f"{run.metrics}, row {number}: expected an object with a whole-number step"
            )
        if until is None or row["step"] <= until:
            numbers = {key: value for key, value in row.items() if _finite(value)}
            rows.setdefault(row["step"], {}).update(numbers)
    return dict(sorted(rows.items()))


def _finite(value: Any) -> bool:
    return isinstance(value, int | float) and math.isfinite(value)


def _running(rows: _Rows, each: str, total: str) -> dict[int, float | None]:
    """The sum up to each step: the logged `total` where there is one, else that of `each`."""
    running: dict[int, float | None] = {}
    so_far = None
    for step, row in rows.items():
        if total in row or each in row:
            so_far = row[total] if total in row else (so_far or 0) + row[each]
        running[step] = 0 if so_far is None and step == 0 else so_far
    return running


def _total(rows: _Rows, each: str, total: str) -> float | None:
    return _running(rows, each, total)[max(rows)] if rows else None


def _curves(rows: _Rows) -> dict[str, list[Point]]:
    tokens = _running(rows, "tokens/generated", "tokens/generated_total")
    curves: dict[str, list[Point]] = {}
    for step, row in rows.items():
        for key, value in row.items():
            if key.startswith(_CURVES):
                curves.setdefault(key, []).append(Point(step, tokens[step], value))
    return curves
