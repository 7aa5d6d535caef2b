"""Reads an experiment into jobs: every method, on every backbone with every seed."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field

from ...common.errors import InputError
from ...common.options import listed, located, validated
from ...common.yaml_files import read_yaml
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from ..config.options import ENVIRONMENT_OPTIONS
from ..config.recipes import COMMAND_LINE, CONFIGS, find_config, overridden, resolve
from .comparable import check_comparable, shared_evaluation
from .job import BASE, WARM_START, Job
from .overrides import Overrides

EXPERIMENTS = CONFIGS / "experiments"
_Name = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]  # it becomes a folder's name
_Recipe = dict[str, Any]
_Flags = dict[Annotated[str, BeforeValidator(lambda name: str(name).replace("-", "_"))], Any]
# Of the options for all methods, these are about RL, so that a warm start does not take them.
_RL_ONLY = {"task_sampler", "allocation", "algorithm", "loss", "num_iterations", "repeat_penalty"}
_RL_ONLY |= {"max_steps", "num_train_epochs", "eval_steps", "vllm_sample_ahead", "max_staleness"}
# A control is compared with the other evaluations, task by task and at every iteration.
_FIXED_FOR_CONTROLS = ("tasks", "limit", "task_ids", "iterations")


class _Spec(BaseModel, extra="forbid"):
    """The keys of an experiment's file."""

    output_dir: Path
    seeds: Annotated[list[int], BeforeValidator(listed)] = Field([1], min_length=1)
    train: _Recipe = {}
    backbones: dict[_Name, _Recipe] = Field({"model": {}}, min_length=1)
    warm_start: _Recipe | None = None
    methods: dict[_Name, _Recipe] = Field(min_length=1)
    evaluation: _Flags
    sample_each_seed: bool = False  # else every evaluation draws the same random numbers
    controls: dict[_Name, _Flags] = {}  # what differs in each, and any `methods` that get it
    launcher: Annotated[list[str], BeforeValidator(listed)] = []
    published: str | None = None


@dataclass(frozen=True)
class Experiment:
    """The jobs, and how to start and report them."""

    group: str  # in W&B
    jobs_by_backbone: list[list[Job]]
    launcher: list[str]
    published: Path | None

    @property
    def jobs(self) -> list[Job]:
        """All, in the order in which they are numbered."""
        return [job for jobs in self.jobs_by_backbone for job in jobs]

    @classmethod
    def load(
        cls, name: str, output_dir: Path | None = None, overrides: Sequence[str] = ()
    ) -> "Experiment":
        """From a file, or from one that ships. Methods that could not be compared are refused."""
        path = find_config(name, EXPERIMENTS)
        content, origins = _read(path)
        origins = dict.fromkeys(_Spec.model_fields, path) | origins
        spec = validated(_Spec, content | ({"output_dir": output_dir} if output_dir else {}), path)
        changes = Overrides(spec.model_dump(), overrides)
        spec = validated(_Spec, changes.content, COMMAND_LINE)
        with located(path):
            _check(spec)
        jobs = [_jobs(spec, backbone, origins, changes) for backbone in spec.backbones]
        launcher = [word.replace("{configs}", str(CONFIGS)) for word in spec.launcher]
        beside = origins["published"].parent
        published = find_config(spec.published, EXPERIMENTS, beside) if spec.published else None
        return cls(spec.output_dir.resolve().name, jobs, launcher, published)


def _check(spec: _Spec) -> None:
    if len(set(spec.seeds)) < len(spec.seeds) or {BASE, WARM_START} & spec.methods.keys():
        raise InputError(f"seeds must differ, and no method may be called {BASE} or {WARM_START}")
    if spec.sample_each_seed and "seed" in spec.evaluation:
        raise InputError("sample_each_seed sets each evaluation's seed, so give none")
    methods = [BASE, *([] if spec.warm_start is None else [WARM_START]), *spec.methods]
    rows = set(methods)
    for name, control in spec.controls.items():
        where = f"the control {name}"
        if control.keys() <= {"methods"}:
            raise InputError(f"{where} changes nothing; give it options such as retry_view: blind")
        if fixed := [option for option in _FIXED_FOR_CONTROLS if option in control]:
            raise InputError(f"{where} may not change {fixed[0]}, or it could not be compared")
        for method in dict.fromkeys(map(str, _methods_of(control, methods))):
            if method not in methods:
                raise InputError(f"{where} names {method}; the methods are {', '.join(methods)}")
            if f"{method}-{name}" in rows:
                raise InputError(f"{where} makes a second {method}-{name}; rename it")
            rows.add(f"{method}-{name}")


def _methods_of(control: _Flags, all_methods: list[str]) -> list[str]:
    return all_methods if control.get("methods") is None else listed(control["methods"])


def _read(path: Path, within: tuple[Path, ...] = ()) -> tuple[dict[str, Any], dict[str, Path]]:
    """The file's keys, over those of the experiment that it extends, and the file of each key."""
    if path.resolve() in within:
        raise InputError(f"{path} extends itself")
    content = read_yaml(path)
    inherited, origins = {}, {}
    if parent := content.pop("extends", None):
        parent_path = find_config(str(parent), EXPERIMENTS, path.parent)
        inherited, origins = _read(parent_path, (*within, path.resolve()))
    return inherited | content, origins | dict.fromkeys(content, path)


def _jobs(spec: _Spec, backbone: str, origins: dict[str, Path], changes: Overrides) -> list[Job]:
    """A key's relative paths are looked for beside its file among `origins`."""
    shared = resolve(spec.train, origins["train"])
    shared = overridden(shared, resolve(spec.backbones[backbone], origins["backbones"]))
    shared = overridden(shared, changes.training(backbone))
    recipes = {}
    for method, own in spec.methods.items():
        recipe = overridden(shared, resolve(own, origins["methods"]))
        recipes[method] = overridden(recipe, changes.training(backbone, method))
    configs = {method: MurphyConfig(**recipe, dry_run=True) for method, recipe in recipes.items()}
    first_recipe = next(iter(recipes.values()))
    with located(origins["methods"]):
        if not first_recipe.get("model_name_or_path") or not spec.evaluation.get("tasks"):
            raise InputError(f"{backbone} needs a model_name_or_path, and evaluation needs tasks")
        check_comparable(configs)

    def job(method: str, seed: int | None, recipe: _Recipe, start: Job | None = None) -> Job:
        def evaluation(control: _Flags) -> _Flags:
            options = shared_evaluation(configs, _with_control(spec.evaluation, control))
            if start:  # a revision is the backbone's, and a merged warm start has none
                options.pop("model_revision", None)
            return {"seed": seed} | options if spec.sample_each_seed else options

        controls = {
            name: evaluation(control)
            for name, control in spec.controls.items()
            if method in _methods_of(control, [method])
        }
        folder = spec.output_dir / backbone
        return Job(backbone, method, seed, folder, recipe, evaluation({}), start, controls)

    base_seeds = spec.seeds if spec.sample_each_seed else [None]
    jobs = [job(BASE, seed, first_recipe) for seed in base_seeds]
    start, from_start = None, {}
    if spec.warm_start is not None:
        own = resolve(spec.warm_start, origins["warm_start"])
        start = job(WARM_START, spec.seeds[0], _warm_start_recipe(shared, own))
        from_start = {"model_name_or_path": start.model, "model_revision": None}
        jobs.append(start)
    for seed in spec.seeds:
        jobs += [job(name, seed, recipe | from_start, start) for name, recipe in recipes.items()]
    return jobs


def _with_control(given: _Flags, control: _Flags) -> _Flags:
    """A control's view or environment replaces the evaluation's, however each is spelt."""
    kept = dict(given)
    if control.get("feedback") == "resample":
        kept.pop("retry_view", None)
    if "retry_view" in control and kept.get("feedback") == "resample":
        del kept["feedback"]
    if any(map(control.get, ENVIRONMENT_OPTIONS)):
        kept = {name: kept[name] for name in kept if name not in ENVIRONMENT_OPTIONS}
    return kept | {name: value for name, value in control.items() if name != "methods"}


def _warm_start_recipe(shared: _Recipe, own: _Recipe) -> _Recipe:
    options = options_of(MurphyConfig)
    kept = [name for name in shared if name not in _RL_ONLY and not options[name].declared.piece]
    recipe: _Recipe = {name: shared[name] for name in kept} | {"warm_start": ["references"]} | own
    with located("warm_start"):
        MurphyConfig(**recipe, dry_run=True)
    return recipe
