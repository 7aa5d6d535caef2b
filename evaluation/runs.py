"""Where a training run keeps what. The trainer writes it; the report and the viewer read it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.files import read_journal
from .records import read_versioned


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def manifest(self) -> Path:
        return self.path / "run.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    def trees(self, step: int) -> Path:
        """One tree a line. The file appears whole, and is replaced when a resumed run repeats the step."""
        return self.path / "trees" / f"step-{step:06d}.jsonl"

    def evaluation(self, step: int) -> Path:
        return self.path / "evaluations" / f"step-{step:06d}"

    def tree_steps(self) -> list[int]:
        return _numbers(self.path / "trees", "step-*.jsonl")

    def evaluation_steps(self) -> list[int]:
        return _numbers(self.path / "evaluations", "step-*")

    def checkpoint_steps(self) -> list[int]:
        return _numbers(self.path, "checkpoint-*")

    def checkpoint(self, step: int) -> Path:
        return self.path / f"checkpoint-{step}"

    def read_manifest(self) -> dict[str, Any]:
        return read_versioned(self.manifest)

    def read_metrics(self) -> list[dict[str, Any]]:
        return read_journal(self.metrics)


def _numbers(folder: Path, pattern: str) -> list[int]:
    suffixes = (path.stem.partition("-")[2] for path in folder.glob(pattern))
    return sorted(int(suffix) for suffix in suffixes if suffix.isdecimal())
