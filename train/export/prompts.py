"""The prompts that a run was trained with, in the form in which they travel with its export."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from ...common.errors import InputError
from ...common.files import read_text
from ...common.pieces import PieceSpec
from ...evaluation.exports import PROMPT_OPTIONS, RETRY_VIEW, TEMPLATES
from ...evaluation.origin import path_in_run
from ...evaluation.runs import RunFolder
from ...rollout.prompts import Templates
from .public_names import public_piece


def prompt_files(run: RunFolder, templates: Templates) -> dict[str, str]:
    """Each file's text. Every template is spelled out, since a later default may differ."""
    # Training has checked that they show what they should, or that an omission was meant.
    fields = asdict(templates) | {"omit": ["prompt", "feedback"]}
    files = {TEMPLATES: yaml.safe_dump(fields, sort_keys=False, allow_unicode=True, width=100)}
    view = _view_of(run.read_manifest()["config"])
    if view.runs_anew:
        path = path_in_run(run, view.target.rpartition(":")[0])
        if not Path(path).is_file():
            raise InputError(f"the run's retry view was in {path}; put that file back")
        files[RETRY_VIEW] = read_text(path)
    return files


def prompt_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """What `murphy eval` and `murphy solve` take from the export, besides its templates."""
    view = _view_of(config)
    if view.runs_anew:
        view = PieceSpec(f"{RETRY_VIEW}:{view.target.rpartition(':')[2]}", view.arguments)
    name = public_piece(str(view)) if str(view).startswith("<") else str(view)
    options = {option: config[option] for option in PROMPT_OPTIONS if option in config}
    # The user's environment and tools are named, but not shipped: they may hold data or keys.
    for option in ("environment", "environment_factory"):
        if config.get(option):
            options[option] = public_piece(config[option])
    if config.get("tools"):
        options["tools"] = [public_piece(tool) for tool in config["tools"]]
    return options | {"retry_view": name, "seed": config["seed"]}


def _view_of(config: Mapping[str, Any]) -> PieceSpec:
    name = config.get("eval_retry_view") or config.get("retry_view") or "dialogue"
    return PieceSpec.parse(name, "retry_view")
