"""An experiment: every method, trained on every backbone with every seed, then evaluated. Reads it into jobs."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...common.errors import InputError
from ...common.yaml_files import read_yaml
from ...rollout.growth import max_rollouts
from .options import MurphyConfig
from .recipes import CONFIGS, find_config, resolve

EXPERIMENTS = CONFIGS / "experiments"
BASE = "Base"
_Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]  # it becomes a folder's name
_Recipe = dict[str, Any]
# Evaluation takes these from training, so Base and every method must agree on them.
_PASSED_TO_EVALUATION = (
    "thinking",
    "max_completion_length",
    "max_context_length",
    "prompt_style",
    "templates",
)
_SCORER = ("python", "isolation", "reward_urls", "use_vllm")


class _Spec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    output_dir: Path
    seeds: list[int] = Field([1], min_length=1)
    train: _Recipe = {}
    backbones: dict[_Name, _Recipe] = Field({"model": {}}, min_length=1)
    methods: dict[_Name, _Recipe] = Field(min_length=1)
    evaluation: dict[str, Any]
    launcher: list[str] = []
    published: str | None = None


@dataclass(frozen=True)
class Job:
    """Trains one model, unless it is Base, and evaluates it."""

    backbone: str
    method: str
    seed: int | None
    folder: Path  # the backbone's
    recipe: _Recipe
    evaluation: dict[str, Any]

    @property
    def label(self) -> str:
        return self.method if self.seed is None else f"{self.method}-seed{self.seed}"

    @property
    def name(self) -> str:
        return f"{self.backbone}/{self.label}"

    @property
    def run(self) -> Path:
        return self.folder / "runs" / self.label

    @property
    def results(self) -> Path:
        return self.folder / "evaluations" / self.label

    def eval_arguments(self) -> list[str]:
        model = self.recipe["model_name_or_path"] if self.seed is None else self.run
        options = {
            **self.evaluation,
            "out": self.results,
            "name": self.label,
            "method": self.method,
        }
        words = [str(model)]
        for name, value in options.items():
            if value not in (None, []):
                words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
        return words


@dataclass(frozen=True)
class Experiment:
    folder: Path
    jobs: list[Job]
    launcher: list[str]
    published: Path | None

    @property
    def group(self) -> str:
        return self.folder.resolve().name

    @classmethod
    def load(cls, name: str, output_dir: Path | None = None) -> "Experiment":
        path = find_config(name, EXPERIMENTS)
        try:
            spec = _Spec.model_validate(
                _read(path) | ({"output_dir": output_dir} if output_dir else {})
            )
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                f"{path}: {'.'.join(map(str, problem['loc']))}: {problem['msg']}"
            ) from None
        if len(set(spec.seeds)) < len(spec.seeds) or BASE in spec.methods:
            raise InputError(
                f"{path}: seeds must differ, and {BASE} is evaluated without being listed under methods"
            )
        jobs = [job for backbone in spec.backbones for job in _jobs(spec, backbone, path)]
        published = (
            find_config(spec.published, EXPERIMENTS, path.parent) if spec.published else None
        )
        return cls(
            spec.output_dir,
            jobs,
            [word.replace("{configs}", str(CONFIGS)) for word in spec.launcher],
            published,
        )


def _read(path: Path, within: tuple[Path, ...] = ()) -> dict[str, Any]:
    if path.resolve() in within:
        raise InputError(f"{path} extends itself")
    content = read_yaml(path)
    parent = content.pop("extends", None)
    return (
        _read(find_config(str(parent), EXPERIMENTS, path.parent), (*within, path.resolve()))
        if parent
        else {}
    ) | content


def _jobs(spec: _Spec, backbone: str, path: Path) -> list[Job]:
    folder = spec.output_dir / backbone
    shared = resolve(spec.train, path) | resolve(spec.backbones[backbone], path)
    recipes = {method: shared | resolve(recipe, path) for method, recipe in spec.methods.items()}
    configs = {method: MurphyConfig(**recipe, dry_run=True) for method, recipe in recipes.items()}
    for option in ("model_name_or_path", "train_tasks", "max_train_tasks", *_PASSED_TO_EVALUATION):
        if len({getattr(config, option) for config in configs.values()}) > 1:
            raise InputError(
                f"{path}: the methods differ in {option}, so they could not be compared"
            )
    first = next(iter(configs.values()))
    if not first.model_name_or_path or "tasks" not in spec.evaluation:
        raise InputError(
            f"{path}: {backbone} needs a model_name_or_path, and evaluation needs tasks"
        )
    budgets = {method: _budget(config) for method, config in configs.items()}
    if len(set(budgets.values())) > 1:
        listed = "; ".join(f"{method}: {budget}" for method, budget in budgets.items())
        raise InputError(
            f"{path}: the methods' rollout budgets differ ({listed}); even out num_generations, "
            "prompts_per_step and max_steps"
        )
    evaluation = {
        name: getattr(first, name) for name in (*_PASSED_TO_EVALUATION, *_SCORER)
    } | spec.evaluation
    jobs = [Job(backbone, BASE, None, folder, next(iter(recipes.values())), evaluation)]
    return jobs + [
        Job(backbone, method, seed, folder, recipes[method], evaluation)
        for seed in spec.seeds
        for method in recipes
    ]


def _budget(config: MurphyConfig) -> str:
    """The most rollouts that a run may sample."""
    rollouts = max_rollouts(config.num_generations)
    if config.max_steps > 0:
        return f"{rollouts * config.prompts_per_step * math.ceil(config.max_steps / config.num_iterations)} in all"
    return f"{rollouts * config.num_train_epochs:g} a task"
