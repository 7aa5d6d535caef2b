"""What a model passes on from its training, whether it lies in its run's folder or is exported."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.pieces import PieceSpec
from ..environments.choosing import choose, load_tools
from ..environments.environment import Tool
from ..rollout.conversation import Prompts
from ..rollout.prompts import Templates
from ..rollout.retry_views import RETRY_VIEWS
from ..tasks.loading import Reading
from .exports import CODE_OPTIONS, PROMPT_OPTIONS, TEMPLATES, ExportRecord
from .licenses import model_license
from .provenance import backbone_of, run_of, stage_of, training_licenses
from .runs import RunFolder


@dataclass(frozen=True)
class Origin:
    """Where a model came from. One that murphy did not train has no run, export or options."""

    model: str
    options: dict[str, Any] = field(default_factory=dict)  # of its training
    run: RunFolder | None = None
    export: ExportRecord | None = None
    folder: Path = Path()  # the export's

    @classmethod
    def of(cls, model: str, revision: str | None = None, *, served: bool = False) -> "Origin":
        """If the model is `served` by an endpoint, its name is not looked up on the hub."""
        folder = Path(os.path.expanduser(model))
        if run := run_of(str(folder)):
            return cls(model, run.read_manifest()["config"], run)
        if not (served or folder.exists()) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", model):
            from ..models.loading import locate

            folder = locate(model, revision, weights=False)
        if not (export := ExportRecord.find(folder)):
            return cls(model)
        options = {name: export.options.get(name) for name in (*PROMPT_OPTIONS, *CODE_OPTIONS)}
        return cls(model, options, export=export, folder=folder)

    @property
    def prompt_options(self) -> dict[str, Any]:
        """Its thinking mode, lengths and prefix, as fields of `EvalSettings`."""
        values = {name: self.options.get(name) for name in PROMPT_OPTIONS}
        return {name: value for name, value in values.items() if value is not None}

    def templates(self, given: str | None = None) -> Templates:
        """Those in the `given` file, else those that it was trained with."""
        if given:
            return Templates.load(given)
        if self.export:
            return Templates.load(str(self.folder / TEMPLATES))
        return trained_templates(self.run) if self.run else Templates()

    def prompts(
        self,
        templates: str | None = None,
        retry_view: Any = None,
        environment: Any = None,
        environment_factory: Any = None,
        tools: Sequence[str | Tool] | None = None,
    ) -> tuple[Prompts, Reading]:
        """How it is asked, and how rows are to be read for that. What is not given is its own."""
        options = self.options
        if retry_view is None:
            trained = options.get("eval_retry_view") or options.get("retry_view")
            retry_view = self._passed_on("retry_view", trained) or "dialogue"
        if environment is None and environment_factory is None:
            environment, environment_factory = (
                self._passed_on(name, options.get(name))
                for name in ("environment", "environment_factory")
            )
        if tools is None:
            tools = [self._passed_on("tools", spec) for spec in options.get("tools") or ()]
        choice = choose(environment, environment_factory)
        prompts = Prompts(
            environment=choice.environment,
            templates=self.templates(templates),
            retry_view=RETRY_VIEWS.build(PieceSpec.parse(retry_view, "--retry-view")),
            tools=load_tools([tool for tool in tools if tool]),
        )
        return prompts, choice.reading

    def _passed_on(self, option: str, stored: Any) -> Any:
        """A piece or a tool of its training. Code that came with an export is never run unasked."""
        if stored is None:
            return None
        flag, what = "--" + option.replace("_", "-"), option.replace("_", " ")
        if str(stored).startswith("<"):
            raise InputError(
                f"the run's {what} was {stored}, so it cannot be loaded; name one with {flag}"
            )
        spec = PieceSpec.parse(stored, flag)
        if self.export and not spec.is_built_in:
            raise InputError(
                f"{self.model} was trained with its own {what}, which is code. To run it, "
                f'pass {flag} "{spec.beside(self.folder)}"; or name another.'
            )
        return stored

    def backbone(self, name: str) -> str:
        """The model that training first started from. `name` serves if it was not trained."""
        if self.export:
            return self.export.backbone
        return backbone_of(self.options.get("model_name_or_path", name))

    def licenses(self, name: str) -> dict[str, str]:
        """Those of its backbone and its training sets."""
        if self.export:
            return self.export.licenses
        data = training_licenses(self.options.get("train_tasks"))
        return model_license(self.backbone(name)) | data

    @property
    def train_seed(self) -> int | None:
        """None for a warm start, which all seeds share."""
        if self.export:
            return self.export.options.get("seed")
        return None if stage_of(self.model) else self.options.get("seed")


def trained_templates(run: RunFolder, path: str | None = None) -> Templates:
    """The templates that a run was trained with.

    Format 1 stored only their path and digest. So they are read from there, or from `path`, and
    refused if they have changed.
    """
    manifest = run.read_manifest()
    if "templates" in manifest and not path:
        return Templates(**manifest["templates"])
    stored = manifest["config"].get("templates")
    path = path or (stored and str(path_in_run(run, stored)))
    remedy = "give the file as it was with --templates"
    if path and not os.path.isfile(path):
        raise InputError(f"the templates of {run.path} are not at {path}; {remedy}")
    templates = Templates.load(path)
    if templates.digest != manifest["identity"].get("templates", templates.digest):
        raise InputError(f"{path} holds other templates than {run.path} was trained with; {remedy}")
    return templates


def path_in_run(run: RunFolder, name: str) -> Path:
    """A path among a run's options, which is relative to the folder that the run was started in.

    A relative `output_dir` tells which folder that was. Otherwise this one is taken.
    """
    output_dir = Path(os.path.normpath(run.read_manifest()["config"]["output_dir"])).parts
    here = Path(os.path.abspath(run.path)).parts
    start = len(here) - len(output_dir)
    path = Path(os.path.expanduser(name))
    beside = Path(*here[:start], path)
    return beside if here[start:] == output_dir and os.path.exists(beside) else path
