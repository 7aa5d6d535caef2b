"""Where a training run keeps what. The trainer writes it; the report and the viewer read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.files import read_journal
from .records import read_versioned


@dataclass(frozen=True)
class RunFolder:
    """The paths in a run's `output_dir`."""

    path: Path

    @property
    def manifest(self) -> Path:
        """The options, identity and state of the run."""
        return self.path / "run.json"

    @property
    def metrics(self) -> Path:
        """A row for each step and each evaluation."""
        return self.path / "metrics.jsonl"

    def trees(self, step: int) -> Path:
        """One tree a line. It appears whole, and is replaced if a resumed run repeats the step."""
        return self.path / "trees" / f"step-{step:06d}.jsonl"

    def evaluation(self, step: int) -> Path:
        """The folder of the evaluation after that step."""
        return self.path / "evaluations" / f"step-{step:06d}"

    def tree_steps(self) -> list[int]:
        """The steps whose trees are stored, in order."""
        return _numbers(self.path / "trees", "step-*.jsonl")

    def evaluation_steps(self) -> list[int]:
        """The steps that have an evaluation, in order."""
        return _numbers(self.path / "evaluations", "step-*")

    def checkpoint_steps(self) -> list[int]:
        """The steps that have a whole checkpoint, in order."""
        return _numbers(self.path, "checkpoint-*")

    def checkpoint(self, step: int) -> Path:
        """The folder of that step's checkpoint."""
        return self.path / f"checkpoint-{step}"

    def read_manifest(self) -> dict[str, Any]:
        """Refuses a manifest of an unknown format."""
        return read_versioned(self.manifest)

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows that are whole, also while the run writes."""
        return read_journal(self.metrics)


def _numbers(folder: Path, pattern: str) -> list[int]:
    suffixes = (path.stem.partition("-")[2] for path in folder.glob(pattern))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())
