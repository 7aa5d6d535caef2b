"""What an export's folder holds besides the model. Evaluation reads it; export writes it."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ..common.errors import parsing
from ..common.files import write_json
from .records import FORMAT, read_versioned

RECORD = "murphy.json"
# A subfolder, since transformers would apply an adapter in the model's own folder a second time.
ADAPTER = "adapter"
TEMPLATES = "templates.yaml"
RETRY_VIEW = "retry_view.py"  # the user's own, if the run had one
# The training options that say how the model is to be prompted, besides the templates and the view.
PROMPT_OPTIONS = (
    "thinking",
    "max_completion_length",
    "max_context_length",
    "prompt_style",
    "response_prefix",
    "max_tool_calls",
)
# Those that may name the user's own code.
CODE_OPTIONS = ("retry_view", "environment", "environment_factory", "tools")


@dataclass(frozen=True)
class Stage:
    """One of the runs that made a model. It names no local path."""

    method: str
    steps: int
    data: dict[str, str | None]  # each training set's name, and its repository on the hub
    recipe: dict[str, Any]  # the options that decide what is learned, where they are not defaults


@dataclass(frozen=True)
class Result:
    """One evaluation, of the exported model or of the one that its run started from."""

    model: str  # which of the two
    tasks: str
    settings: dict[str, Any]  # the fields of `EvalSettings`
    summary: dict[str, Any]  # as in summary.json


@dataclass(frozen=True)
class ExportRecord:
    """The content of murphy.json."""

    run_id: str
    step: int
    chosen_by: str | None  # the metric by which that step is the run's best
    dtype: str
    source_weights: str | None  # the digest of the run's weights or adapter at that step
    options: dict[str, Any]  # `PROMPT_OPTIONS`, `retry_view` and `seed`
    backbone: str  # the model that the first stage started from
    backbone_on_hub: bool
    license: str | None
    licenses: dict[str, str]  # of the backbone and of each training set, where a card gives one
    stages: list[Stage]  # the earliest first
    results: list[Result]
    versions: dict[str, str]
    files: list[str]  # all that belong to the export
    has_fine_changes: bool = False  # which rounding to the nearest bf16 values would remove

    @property
    def needs_rounding(self) -> bool:
        """Whether it is in float32, with changes that only stochastic rounding would keep."""
        recipe = self.stages[-1].recipe  # which tells it in a record from before that field
        is_fine = self.has_fine_changes or "use_peft" in recipe or "peft_config" in recipe
        return self.dtype == "float32" and is_fine

    def save(self, folder: Path) -> None:
        """Write murphy.json."""
        write_json(folder / RECORD, {"format": FORMAT, **asdict(self)})

    @classmethod
    def find(cls, folder: Path) -> "ExportRecord | None":
        """The record in this folder; None if the folder is no export."""
        if not (folder / RECORD).is_file():
            return None
        fields = read_versioned(folder / RECORD)
        with parsing(folder / RECORD, "not an export's record", KeyError, TypeError):
            stages = [Stage(**stage) for stage in fields.pop("stages")]
            results = [Result(**result) for result in fields.pop("results")]
            record = cls(**fields, stages=stages, results=results)
            inner = (name.removeprefix(f"{ADAPTER}/") for name in record.files)
            if any(Path(name).name != name for name in inner):
                raise TypeError("`files` names one outside its folder")
        return record
