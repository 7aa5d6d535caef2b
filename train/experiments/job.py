"""One job of an experiment: what it trains and evaluates, where, and whether it has finished."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from ...common.files import write_json
from ...common.options import listed
from ...evaluation.summary import SUMMARY
from ...evaluation.task_sets import set_folders
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig

BASE = "Base"
WARM_START = "Warm-start"
_DONE = "job.json"  # what the finished job was asked to do


@dataclass(frozen=True)
class Job:
    """Trains one model, unless it is Base, and evaluates it."""

    backbone: str
    method: str
    seed: int | None  # Base has one only under `sample_each_seed`
    folder: Path  # the backbone's
    recipe: dict[str, Any]
    evaluation: dict[str, Any]
    starts_from: "Job | None" = None  # the warm start that must have run first
    controls: dict[str, dict[str, Any]] = field(default_factory=dict)  # each one's `evaluation`
    control: str = ""  # set in the parts of a job that stand for one of its controls

    @property
    def parts(self) -> list["Job"]:
        """The job itself, and then one for each control, which evaluates the same model."""
        controls = (
            replace(self, control=name, evaluation=options, controls={})
            for name, options in self.controls.items()
        )
        return [self, *controls]

    @property
    def row(self) -> str:
        """What the comparison calls the method."""
        return f"{self.method}-{self.control}" if self.control else self.method

    @property
    def label(self) -> str:
        """The method and the seed."""
        return self._with_seed(self.row)

    @property
    def name(self) -> str:
        """What `--job` calls it."""
        return f"{self.backbone}/{self.label}"

    @property
    def run(self) -> Path:
        """Its training run's folder."""
        return self.folder / "runs" / self._with_seed(self.method)

    @property
    def results(self) -> Path:
        """Its evaluation's folder."""
        return self.folder / "evaluations" / self.label

    @property
    def task_sets(self) -> list[str]:
        """Those that it is evaluated on."""
        return list(map(str, listed(self.evaluation["tasks"])))

    @property
    def results_by_set(self) -> dict[str, Path]:
        """`results` itself, or with several sets a folder in it for each."""
        return set_folders(self.task_sets, self.results)

    @property
    def model(self) -> str:
        """What is evaluated. A warm start is merged into a model for the methods to train."""
        if self.method == BASE:
            return self.recipe["model_name_or_path"]
        return str(self.folder / "warm-start" if self.method == WARM_START else self.run)

    @cached_property
    def config(self) -> MurphyConfig:
        """Its training options, for planning."""
        return MurphyConfig(**self.recipe, dry_run=True)

    @property
    def asked(self) -> dict[str, Any]:
        """What it is to do, as that reads back from JSON."""
        training = None if self.method == BASE else self.recipe
        asked = {"training": training, "evaluation": self.evaluation}
        if self.starts_from:
            asked["warm_start"] = self.starts_from.recipe
        return _essentials(json.loads(json.dumps(asked)))

    @property
    def asked_before(self) -> dict[str, Any]:
        """What it was to do when it finished; empty if it has not."""
        marker = self.results / _DONE
        return _essentials(json.loads(marker.read_text())) if marker.exists() else {}

    @property
    def is_evaluated(self) -> bool:
        """If its settings have changed, it runs again, and is told there what may not change."""
        summaries = (folder / SUMMARY for folder in self.results_by_set.values())
        return self.asked_before == self.asked and all(map(Path.exists, summaries))

    @property
    def is_done(self) -> bool:
        """Whether it is evaluated, with all its controls."""
        return all(part.is_evaluated for part in self.parts)

    def mark_evaluated(self) -> None:
        """Note what it was asked to do."""
        write_json(self.results / _DONE, self.asked)

    def eval_arguments(self) -> list[str]:
        """The arguments of its `murphy eval`."""
        own = {"out": self.results, "name": self.label, "method": self.row}
        words = [self.model]
        for name, value in (self.evaluation | own).items():
            if values := listed(value):
                words += [f"--{name}", *map(str, values)]
        return words

    def _with_seed(self, name: str) -> str:
        is_shared = self.seed is None or self.method == WARM_START
        return name if is_shared else f"{name}-seed{self.seed}"


def _essentials(asked: dict[str, Any]) -> dict[str, Any]:
    """Without the hardware, and without options that a recipe sets to their defaults."""
    defaults = {name: option.default for name, option in options_of(MurphyConfig).items()}
    for key in ("training", "warm_start"):
        if recipe := asked.get(key):
            kept = [name for name in recipe if recipe[name] != defaults.get(name)]
            asked[key] = {name: recipe[name] for name in kept if name != "gpus"}
    return asked
