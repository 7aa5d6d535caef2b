"""Where a training run keeps what. The trainer writes it; the report and the viewer read it."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..common.errors import InputError
from ..common.files import DAMAGED, read_journal, read_lines, write_jsonl
from ..rollout.tree import Tree
from .records import MANIFEST, read_versioned

RUN_FORMAT = 2  # format 1 kept its trees as plain text
_DEPTHS = ("*", "*/*", "*/*/*")  # at which to look for a run to suggest
# Most of a plain tree's bytes, and slow to parse. Inside a JSON string a quote is escaped, so
# model output cannot match.
_TOKEN_LIST = re.compile(rb'("(?:completion_ids|sampler_logprobs)": ?)\[([^\]]*)\]')
_NOT_A_TREE = (ValueError, KeyError, TypeError, AttributeError, RecursionError)


@dataclass(frozen=True)
class RunFolder:
    """The paths in a run's `output_dir`.

    Args:
        path: That folder. `RunFolder.open` also checks that it holds a run.

    Example:
        ```python
        run = RunFolder.open("runs/example")
        for _, tree in run.read_trees(run.tree_steps()[-1]):
            print(tree.task_id, [node.reward for node in tree.nodes])
        ```
    """

    path: Path

    def __init__(self, path: Path | str) -> None:
        object.__setattr__(self, "path", Path(path))

    @classmethod
    def open(cls, path: Path | str) -> "RunFolder":
        """The run in this folder. If there is none, the error suggests one that lies below it."""
        run = cls(path)
        path = run.path
        if not path.is_dir():
            raise InputError(f"{path}: no such folder; name a training run's output_dir")
        if run.manifest.exists():
            run.read_manifest()  # refuses another format
        elif not run.tree_steps():
            manifests = (found for depth in _DEPTHS for found in path.glob(f"{depth}/run.json"))
            inside = sorted(manifest.parent for manifest in manifests)
            hint = f"try {inside[0]}" if inside else "name the output_dir of one"
            raise InputError(f"{path}: not a training run (no run.json or trees); {hint}")
        return run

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
        plain = self.path / "trees" / f"step-{step:06d}.jsonl"
        return plain if plain.exists() else plain.with_suffix(".jsonl.gz")

    def evaluation(self, step: int) -> Path:
        """The folder of the evaluation after that step."""
        return self.path / "evaluations" / f"step-{step:06d}"

    def tree_steps(self) -> list[int]:
        """The steps whose trees are stored, in order."""
        return _numbers(self.path / "trees", "step-*.jsonl", "step-*.jsonl.gz")

    def evaluation_steps(self) -> list[int]:
        """The steps that have an evaluation, in order."""
        return _numbers(self.path / "evaluations", "step-*")

    def evaluations(self) -> list[Path]:
        """The folders of the evaluations that have got as far as their manifest, in order."""
        folders = map(self.evaluation, self.evaluation_steps())
        return [folder for folder in folders if (folder / MANIFEST).exists()]

    def checkpoint_steps(self) -> list[int]:
        """The steps that have a whole checkpoint, in order."""
        return _numbers(self.path, "checkpoint-*")

    def checkpoint(self, step: int) -> Path:
        """The folder of that step's checkpoint."""
        return self.path / f"checkpoint-{step}"

    def has_begun(self) -> bool:
        """Whether the run has logged or saved anything, so that its options are fixed."""
        return bool(self.checkpoint_steps() or self.read_metrics())

    def read_manifest(self) -> dict[str, Any]:
        """Refuses a manifest of an unknown format."""
        return read_versioned(self.manifest, newest=RUN_FORMAT)

    def read_metrics(self) -> list[dict[str, Any]]:
        """The rows that are whole, also while the run writes."""
        return read_journal(self.metrics)

    def write_trees(self, step: int, trees: Iterable[Tree]) -> None:
        """Store a step's trees. Log-probs keep 32 bits, which is all that a model gives."""
        write_jsonl(self.trees(step), (tree.to_json(packed=True) for tree in trees))

    def read_trees(
        self, step: int, *, tokens: bool = True, on_problem: Callable[[str], None] | None = None
    ) -> Iterator[tuple[int, Tree]]:
        """A step's trees, one at a time, each after its number: its line in the file, from 0.

        Without `tokens` this is much faster, and nodes have only the lengths of their token lists.
        What cannot be read raises an `InputError`, or is told to `on_problem` and left out.
        """
        path = self.trees(step)

        def report(problem: str) -> None:
            if on_problem is None:
                raise InputError(f"{path}{problem}") from None
            on_problem(f"{path.name}{problem}")

        try:
            for number, line in enumerate(read_lines(path)):
                if line.isspace():
                    continue
                try:
                    tree = _parse(line, tokens)
                except _NOT_A_TREE as error:
                    report(f", line {number + 1}: not a tree ({error!r:.120})")
                else:
                    yield number, tree
        except DAMAGED as error:
            report(f": damaged or cut short ({error})")

    def read_tree(self, step: int, number: int) -> Tree | None:
        """One tree with its tokens; None if it is not there, or cannot be read."""
        try:
            lines = enumerate(read_lines(self.trees(step)))
            return next((_parse(line, True) for index, line in lines if index == number), None)
        except (FileNotFoundError, *DAMAGED, *_NOT_A_TREE):
            return None


def _parse(line: bytes, tokens: bool) -> Tree:
    if not tokens and not line.startswith(b'{"packed"'):
        line = _TOKEN_LIST.sub(_with_length, line)
    return Tree.from_json(json.loads(line), tokens)


def _with_length(match: re.Match[bytes]) -> bytes:
    key, items = match.groups()
    return b"%s%d" % (key, items.count(b",") + 1 if items else 0)


def _numbers(folder: Path, *patterns: str) -> list[int]:
    names = (path.name for pattern in patterns for path in folder.glob(pattern))
    suffixes = (name.removesuffix(".gz").removesuffix(".jsonl").partition("-")[2] for name in names)
    return sorted({int(suffix) for suffix in suffixes if suffix.isdecimal()})
