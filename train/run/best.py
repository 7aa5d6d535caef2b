"""Chooses the best checkpoint by an evaluation's metric, and names it in the run's best.json.

The choice follows from metrics.jsonl and the checkpoints alone, so a kill cannot lose it.
"""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

from ...common.errors import InputError, refusing
from ...common.files import read_text, write_json
from ...evaluation.runs import RunFolder
from .integrity import damage

logger = logging.getLogger(__name__)

_FILE = "best.json"


@dataclass(frozen=True)
class Best:
    """The checkpoint whose evaluation was the best."""

    step: int
    metric: str
    value: float
    loaded: bool = False  # whether the run's final model is this checkpoint's


def read_best(folder: RunFolder) -> Best | None:
    """The best checkpoint so far; None if the run does not choose one."""
    path = folder.path / _FILE
    with refusing(f"{path} does not name a best checkpoint", json.JSONDecodeError, TypeError):
        return Best(**json.loads(read_text(path))) if path.exists() else None


def write_best(folder: RunFolder, best: Best | None) -> None:
    """Store the choice, or remove one that no longer holds."""
    if best:
        write_json(folder.path / _FILE, asdict(best))
    else:
        (folder.path / _FILE).unlink(missing_ok=True)


def choose_best(folder: RunFolder, config: Mapping[str, Any], current_step: int) -> Best | None:
    """Among the whole checkpoints and the current step, which can still be saved."""
    saved = folder.checkpoint_steps()
    for one in ranked(folder, config):
        is_whole = one.step in saved and not damage(folder.checkpoint(one.step))
        if is_whole or one.step == current_step > 0:
            return one
    return None


def ranked(folder: RunFolder, config: Mapping[str, Any]) -> list[Best]:
    """The evaluations, the best first. Of equal ones the earliest wins, as in transformers."""
    metric = config["metric_for_best_model"]
    if metric is None:
        return []
    rows = [row for row in folder.read_metrics() if "eval/iter_1" in row]
    if rows and metric not in rows[0]:
        names = ", ".join(name for name in rows[0] if name.startswith("eval/"))
        raise InputError(f"metric_for_best_model is {metric}, but eval_tasks give only {names}")
    found = [Best(row["step"], metric, row[metric]) for row in rows]
    return sorted(found, key=lambda one: one.value, reverse=bool(config["greater_is_better"]))


def announce(best: Best, top: Best) -> None:
    """Log the choice, and warn if `top`, whose weights are not at hand, did better."""
    role = "The final model is the best checkpoint" if best.loaded else "The best checkpoint"
    logger.info("%s: step %d, with %s %.4g", role, best.step, best.metric, best.value)
    if top.value != best.value:
        which = f"Step {top.step}, which has no whole checkpoint,"
        which = which if top.step else "The model before training"
        logger.warning("%s did better, with %s %.4g.", which, top.metric, top.value)
