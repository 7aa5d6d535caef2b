"""Reads an experiment into jobs: every method, on every backbone with every seed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from ...common.errors import InputError
from ...common.options import listed
from ...common.urls import without_credentials
from ...common.yaml_files import read_yaml
from ...evaluation.official import NOT_INHERITED
from ...evaluation.task_sets import set_folders
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from ..config.pieces import build_pieces
from ..config.recipes import CONFIGS, find_config, resolve
from .overrides import COMMAND_LINE, Overrides

EXPERIMENTS = CONFIGS / "experiments"
BASE = "Base"
WARM_START = "Warm-start"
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
# Passed on only where they are set, so that jobs which release 0.1 finished still count as done.
_PASSED_WHERE_SET = ("model_revision", "judge", "response_prefix")
# Of the options for all methods, these are about RL, so that a warm start does not take them.
_RL_ONLY = ("task_sampler", "allocation", "algorithm", "loss", "num_iterations", "max_steps")
_RL_ONLY += (
    "num_train_epochs",
    "repeat_penalty",
    "vllm_sample_ahead",
    "max_staleness",
    "eval_steps",
)
# A control is compared with the other evaluations, task by task and at every iteration.
_FIXED_FOR_CONTROLS = ("tasks", "limit", "task_ids", "iterations")


class _Control(BaseModel):
    """Whom to evaluate once more. Its other keys are the options of `murphy eval` that differ."""

    model_config = ConfigDict(extra="allow")

    methods: list[str] | str | None = None  # None: all, and Base

    def holds_for(self, method: str) -> bool:
        """Whether that method gets this control."""
        return self.methods is None or method in listed(self.methods)


class _Spec(BaseModel):
    """The keys of an experiment's file."""

    model_config = ConfigDict(extra="forbid")

    output_dir: Path
    seeds: list[int] = Field([1], min_length=1)
    train: _Recipe = {}
    backbones: dict[_Name, _Recipe] = Field({"model": {}}, min_length=1)
    warm_start: _Recipe | None = None
    methods: dict[_Name, _Recipe] = Field(min_length=1)
    evaluation: dict[str, Any]
    sample_each_seed: bool = False  # else every evaluation draws the same random numbers
    controls: dict[_Name, _Control] = {}
    launcher: list[str] = []
    published: str | None = None


@dataclass(frozen=True)
class Job:
    """Trains one model, unless it is Base, and evaluates it."""

    backbone: str
    method: str
    seed: int | None  # Base has one only under `sample_each_seed`
    folder: Path  # the backbone's
    recipe: _Recipe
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

    def eval_arguments(self) -> list[str]:
        """The arguments of its `murphy eval`."""
        options = {
            **self.evaluation,
            "out": self.results,
            "name": self.label,
            "method": self.row,
        }
        words = [self.model]
        for name, value in options.items():
            if value not in (None, []):
                words += [f"--{name}", *map(str, value if isinstance(value, list) else [value])]
        return words

    def _with_seed(self, name: str) -> str:
        is_shared = self.seed is None or self.method == WARM_START
        return name if is_shared else f"{name}-seed{self.seed}"


@dataclass(frozen=True)
class Experiment:
    """The jobs, and how to start and report them."""

    folder: Path
    jobs: list[Job]
    launcher: list[str]
    published: Path | None

    @property
    def group(self) -> str:
        """The W&B group."""
        return self.folder.resolve().name

    @classmethod
    def load(
        cls, name: str, output_dir: Path | None = None, overrides: Sequence[str] = ()
    ) -> "Experiment":
        """From a file, or from one that ships. Methods that could not be compared are refused."""
        path = find_config(name, EXPERIMENTS)
        content, origins = _read(path)
        spec = _validated(content | ({"output_dir": output_dir} if output_dir else {}), path)
        changes = Overrides(spec.model_dump(), overrides)
        spec = _validated(changes.content, COMMAND_LINE)
        if len(set(spec.seeds)) < len(spec.seeds) or {BASE, WARM_START} & spec.methods.keys():
            raise InputError(
                f"{path}: seeds must differ, and no method may be called {BASE} or {WARM_START}"
            )
        if spec.sample_each_seed and "seed" in spec.evaluation:
            raise InputError(f"{path}: sample_each_seed sets each evaluation's seed, so give none")
        _check_controls(spec, path)
        origins = dict.fromkeys(_Spec.model_fields, path) | origins
        beside = origins["published"].parent
        published = spec.published and find_config(spec.published, EXPERIMENTS, beside)
        return cls(
            folder=spec.output_dir,
            jobs=[
                job
                for backbone in spec.backbones
                for job in _jobs(spec, backbone, path, origins, changes)
            ],
            launcher=[word.replace("{configs}", str(CONFIGS)) for word in spec.launcher],
            published=published or None,
        )


def _validated(content: dict[str, Any], source: object) -> _Spec:
    try:
        spec = _Spec.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        raise InputError(f"{source}: {key}: {problem['msg']}") from None
    spec.evaluation = _underscored(spec.evaluation)
    for name, control in spec.controls.items():
        methods = None if control.methods is None else listed(control.methods)
        spec.controls[name] = _Control(methods=methods, **_underscored(control.model_extra or {}))
    return spec


def _underscored(options: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in options.items()}


def _check_controls(spec: _Spec, path: Path) -> None:
    methods = [BASE, *([] if spec.warm_start is None else [WARM_START]), *spec.methods]
    rows = set(methods)
    for name, control in spec.controls.items():
        where, options = f"{path}: the control {name}", control.model_extra
        if not options:
            raise InputError(f"{where} changes nothing; give it options such as retry_view: blind")
        if fixed := [option for option in _FIXED_FOR_CONTROLS if option in options]:
            raise InputError(f"{where} may not change {fixed[0]}, or it could not be compared")
        for method in methods if control.methods is None else dict.fromkeys(control.methods):
            if method not in methods:
                raise InputError(f"{where} names {method}; the methods are {', '.join(methods)}")
            if f"{method}-{name}" in rows:
                raise InputError(f"{where} makes a second {method}-{name}; rename it")
            rows.add(f"{method}-{name}")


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


def _jobs(
    spec: _Spec, backbone: str, path: Path, origins: dict[str, Path], changes: Overrides
) -> list[Job]:
    """A key's relative paths are looked for beside its file among `origins`."""
    folder = spec.output_dir / backbone
    shared = resolve(spec.train, origins["train"])
    shared |= resolve(spec.backbones[backbone], origins["backbones"])
    shared |= changes.training(backbone)
    recipes = {
        method: shared | resolve(recipe, origins["methods"]) | changes.training(backbone, method)
        for method, recipe in spec.methods.items()
    }
    configs = {method: MurphyConfig(**recipe, dry_run=True) for method, recipe in recipes.items()}
    first = next(iter(configs.values()))
    if not first.model_name_or_path or not spec.evaluation.get("tasks"):
        raise InputError(
            f"{path}: {backbone} needs a model_name_or_path, and evaluation needs tasks"
        )
    try:
        _check_comparable(configs)
        evaluation = _evaluation(configs, spec.evaluation)
        controls = {
            name: _evaluation(configs, _with_control(spec.evaluation, control))
            for name, control in spec.controls.items()
        }
    except InputError as error:
        raise InputError(f"{path}: {error}") from None

    def job(method: str, seed: int | None, recipe: _Recipe, start: Job | None = None) -> Job:
        def for_its_model(options: dict[str, Any]) -> dict[str, Any]:
            if spec.sample_each_seed:
                options = {"seed": seed} | options
            # A revision is the backbone's, and a merged warm start has none.
            return {key: options[key] for key in options if not (start and key == "model_revision")}

        own = {
            name: for_its_model(options)
            for name, options in controls.items()
            if spec.controls[name].holds_for(method)
        }
        return Job(backbone, method, seed, folder, recipe, for_its_model(evaluation), start, own)

    base_seeds = spec.seeds if spec.sample_each_seed else [None]
    jobs = [job(BASE, seed, next(iter(recipes.values()))) for seed in base_seeds]
    start, from_start = None, {}
    if spec.warm_start is not None:
        recipe = _warm_start_recipe(shared, resolve(spec.warm_start, origins["warm_start"]), path)
        start = job(WARM_START, spec.seeds[0], recipe)
        from_start = {"model_name_or_path": start.model, "model_revision": None}
        jobs.append(start)
    return jobs + [
        job(method, seed, recipe | from_start, start)
        for seed in spec.seeds
        for method, recipe in recipes.items()
    ]


def _with_control(given: dict[str, Any], control: _Control) -> dict[str, Any]:
    """`resample` is a retry view by another name, so a control's either replaces the other."""
    own, kept = control.model_extra or {}, dict(given)
    if own.get("feedback") == "resample":
        kept.pop("retry_view", None)
    if "retry_view" in own and kept.get("feedback") == "resample":
        del kept["feedback"]
    return kept | own


def _warm_start_recipe(shared: _Recipe, own: _Recipe, path: Path) -> _Recipe:
    options = options_of(MurphyConfig)
    kept = [name for name in shared if name not in _RL_ONLY and not options[name].declared.piece]
    recipe: _Recipe = {name: shared[name] for name in kept} | {"warm_start": ["references"]} | own
    try:
        MurphyConfig(**recipe, dry_run=True)
    except InputError as error:
        raise InputError(f"{path}: warm_start: {error}") from None
    return recipe


def _check_comparable(configs: dict[str, MurphyConfig]) -> None:
    same = ("model_name_or_path", "train_tasks", "train_task_ids", "max_train_tasks")
    for option in (*same, *_PASSED_TO_EVALUATION, *_PASSED_WHERE_SET):
        if len({repr(getattr(config, option)) for config in configs.values()}) > 1:
            raise InputError(f"the methods differ in {option}, so they could not be compared")
    urls = [url for config in configs.values() for url in config.reward_urls]
    if any(url != without_credentials(url) for url in urls):
        raise InputError(
            "a token in reward_urls would be stored with each job; leave it out, and set "
            "MURPHY_TOKEN unless the server is yours and on this machine"
        )
    servers = [url for config in configs.values() for url in listed(config.vllm_server_base_url)]
    if any(url != without_credentials(url) for url in servers):
        raise InputError("a password in vllm_server_base_url would be stored with each job")
    if any(config.push_to_hub for config in configs.values()):
        raise InputError(
            "push_to_hub would mix the runs up; upload one with `murphy export --push`"
        )
    budgets = {method: _budget(config) for method, config in configs.items()}
    if len(set(budgets.values())) > 1:
        each = "; ".join(f"{method}: {budget}" for method, budget in budgets.items())
        raise InputError(
            f"the methods' rollout budgets differ ({each}); even out num_generations, "
            "rollout_budget, prompts_per_step and max_steps"
        )


def _evaluation(configs: dict[str, MurphyConfig], given: dict[str, Any]) -> dict[str, Any]:
    """The options of `murphy eval`, which are the same for Base and for every method."""
    first, options = next(iter(configs.values())), options_of(MurphyConfig)
    inherited = {name: getattr(first, name) for name in (*_PASSED_TO_EVALUATION, *_SCORER)}
    for name in _PASSED_WHERE_SET:
        if options[name].is_changed(getattr(first, name)):
            inherited[name] = getattr(first, name)
    views = {config.eval_retry_view or config.retry_view for config in configs.values()}
    chosen = "retry_view" in given or given.get("feedback") == "resample"
    if len(views) > 1 and not chosen:
        raise InputError("the methods differ in retry_view, so name one for all under evaluation")
    if views != {"dialogue"} and not chosen:
        inherited["retry_view"] = views.pop()
    if given.get("protocol") == "official":
        inherited = {name: inherited[name] for name in inherited if name not in NOT_INHERITED}
    return inherited | given


def most_rollouts_a_tree(config: MurphyConfig) -> int:
    """With those of the trees that dynamic sampling may replace."""
    rounds = getattr(build_pieces(config, "task_sampler")[0], "max_rounds", 1)
    return build_pieces(config, "allocation")[0].budget * rounds


def _budget(config: MurphyConfig) -> str:
    """The most rollouts that a run may sample."""
    a_tree = most_rollouts_a_tree(config)
    if config.max_steps > 0:
        trees = config.prompts_per_step * math.ceil(config.max_steps / config.num_iterations)
        return f"{a_tree * trees} in all"
    return f"{a_tree * config.num_train_epochs:g} a task"
