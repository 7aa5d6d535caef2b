"""What the viewer was pointed at: runs, evaluations, or an experiment with several of each."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...evaluation.records import MANIFEST
from ...evaluation.runs import RunFolder
from ..sources import find_results


@dataclass
class Contents:
    """The runs and the evaluations in some folders. An id is the path from their common folder."""

    name: str
    runs: dict[str, RunFolder] = field(default_factory=dict)
    evaluations: dict[str, Path] = field(default_factory=dict)
    owners: dict[str, str] = field(default_factory=dict)  # the run that made an evaluation
    main_run: str | None = None  # the only run, if its own folder was named

    def evaluations_of(self, *runs: str | None) -> dict[str, Path]:
        """Those that these runs made as they trained. None stands for `murphy eval`."""
        return {
            name: path for name, path in self.evaluations.items() if self.owners.get(name) in runs
        }


def look_into(folders: Sequence[Path]) -> Contents:
    """What the folders hold now. Requests name only these, so they reach no other path."""
    roots = [folder.resolve() for folder in folders]
    common = Path(os.path.commonpath(roots))
    contents = Contents(name=", ".join(root.name for root in roots))
    for path in (path for root in roots for path in _results_in(root)):
        name = os.path.relpath(path, common)
        if (path / MANIFEST).exists():
            contents.evaluations[name] = path
            continue
        run = contents.runs[name] = RunFolder(path)
        for own in run.evaluations():
            own_name = os.path.relpath(own, common)
            contents.evaluations[own_name], contents.owners[own_name] = own, name
    if len(contents.runs) == 1:
        ((name, run),) = contents.runs.items()
        contents.main_run = name if run.path in roots else None
    return contents


def check_folder(path: Path) -> None:
    """Refuses a folder that is not a run, and neither is nor holds an evaluation."""
    if not any((found / MANIFEST).exists() for found in _results_in(path)):
        RunFolder.open(path)


def _results_in(root: Path) -> list[Path]:
    """A folder of trees counts as a run also without its manifest, and so does an empty one."""
    if (root / "trees").is_dir():
        return [root]
    return [path for path in find_results(root) if path.is_dir()] or [root]
