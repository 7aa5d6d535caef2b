"""How a model came to be: the model that it started from, and each run with its data and recipe."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...common.options import listed
from ...evaluation.exports import Stage
from ...evaluation.licenses import model_license, tasks_license
from ...evaluation.origin import Origin, path_in_run
from ...evaluation.records import Manifest
from ...evaluation.runs import RunFolder
from ...tasks.loading import parse_spec
from ..config.catalog import options_of
from ..config.murphy_config import MurphyConfig
from ..config.options import CODE_OPTIONS, FILE_OPTIONS
from .public_names import hub_id, last_part, public_piece, public_tasks
from .snapshot import final_step

# They may change when a run is continued, and still belong to its recipe.
_ALSO_IN_RECIPE = ("max_steps", "max_train_tasks", "max_eval_tasks", "allow_overlap", "eval_steps")
_ALSO_IN_RECIPE += FILE_OPTIONS


@dataclass(frozen=True)
class Lineage:
    """A backbone, and the runs that have trained it since."""

    backbone: str
    backbone_on_hub: bool
    licenses: dict[str, str]  # of the backbone and of each training set, where one is stated
    stages: list[Stage]  # the earliest first

    @classmethod
    def of(cls, run: RunFolder, step: int) -> "Lineage":
        """That of a run's model at one step."""
        config, recorded = run.read_manifest()["config"], _recorded_licenses(run)
        start = _start_of(run, config["model_name_or_path"], recorded)
        data, licenses = {}, dict(start.licenses)
        for spec in listed(config["train_tasks"]):
            name, repo = tasks_in_run(run, spec)
            data[name] = repo
            if stated := recorded.get(spec) or _tasks_license(run, spec, repo):
                licenses[name] = stated
        stage = Stage(_method(config), step, data, _recipe(run, list(data)))
        return replace(start, licenses=licenses, stages=[*start.stages, stage])


def tasks_in_run(run: RunFolder, spec: str) -> tuple[str, str | None]:
    """The public name and the repository of a task set among a run's options."""
    return public_tasks(spec, path_in_run(run, parse_spec(spec)[0]))


def _start_of(run: RunFolder, name: str, recorded: dict[str, str]) -> Lineage:
    """The lineage of the model that the run started from."""
    path = path_in_run(run, name)
    model = str(path) if path.is_dir() else name
    origin = Origin(model)
    with contextlib.suppress(InputError):  # a whole model can be exported without its start
        origin = Origin.of(model, run.read_manifest()["config"].get("model_revision"))
    if export := origin.export:
        return Lineage(export.backbone, export.backbone_on_hub, export.licenses, export.stages)
    if origin.run and origin.run.path.resolve() != run.path.resolve():
        number = path.name.removeprefix("checkpoint-")
        is_checkpoint = path.name.startswith("checkpoint-") and number.isdecimal()
        return Lineage.of(origin.run, int(number) if is_checkpoint else final_step(origin.run) or 0)
    repo = hub_id(name, path)
    backbone = repo or (last_part(path) if name else "a model given in code")
    stated = recorded.get(name) or model_license(model).get(model)
    return Lineage(backbone, bool(repo), {backbone: stated} if stated else {}, [])


def _recorded_licenses(run: RunFolder) -> dict[str, str]:
    """Those that the run's evaluations noted, when the model and the tasks were at hand."""
    folders = run.evaluations()
    return Manifest.load(folders[-1]).licenses if folders else {}


def _tasks_license(run: RunFolder, spec: str, repo: str | None) -> str | None:
    name = parse_spec(spec)[0]
    path = path_in_run(run, name)
    if repo or name == "starter":
        return tasks_license(spec).get(spec)
    return next(iter(tasks_license(str(path)).values()), None) if path.exists() else None


def _method(config: dict[str, Any]) -> str:
    if config.get("warm_start"):
        return "supervised warm start"
    if algorithms := listed(config.get("algorithm")):
        return " + ".join(map(public_piece, algorithms))
    has_retries = len(config["num_generations"]) > 1 or config.get("allocation")
    return "MURPHY" if has_retries else "GRPO"


def _recipe(run: RunFolder, data: list[str]) -> dict[str, Any]:
    """What decides the result. Addresses and folders may change on resume, so they stay out."""
    manifest = run.read_manifest()
    config, identity = manifest["config"], manifest["identity"]
    start = config["model_name_or_path"]
    recipe: dict[str, Any] = {
        "model_name_or_path": hub_id(start, path_in_run(run, start)) or Path(start).name,
        "train_tasks": data,
        "eval_tasks": config["eval_tasks"] and tasks_in_run(run, config["eval_tasks"])[0],
        **{name: config[name] for name in ("num_generations", "learning_rate", "seed")},
    }
    for name, option in options_of(MurphyConfig).items():
        declared = option.declared
        counts = name in _ALSO_IN_RECIPE or not (declared.may_change or declared.refused)
        if counts and option.is_changed(value := config.get(name, option.default)):
            recipe.setdefault(name, _public_value(name, value))
    # What the trainer was given from Python is in the identity alone.
    in_code = identity.get("reward functions", [])[len(config["reward_funcs"] or []) :]
    given = [f"<{name}, given in code>" for name in in_code]
    recipe["reward_funcs"] = [*recipe.get("reward_funcs", []), *given]
    recipe["peft_config"] = identity.get("peft_config")
    return {name: value for name, value in recipe.items() if value not in (None, [])}


def _public_value(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_public_value(name, item) for item in value]
    if name in CODE_OPTIONS and value:
        return public_piece(value)
    return last_part(value) if name in ("warm_start", *FILE_OPTIONS) else value
