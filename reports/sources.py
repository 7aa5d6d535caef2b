"""Finds the results behind each path that `murphy compare` is given."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..common.errors import InputError
from ..evaluation.records import EPISODES, MANIFEST, Manifest, read_episodes
from ..evaluation.runs import RunFolder
from .results import SCORE_RESULTS, Results, read_results_file

_OFFICIAL = "eval_results.json"  # how the names of the official evaluator's files end


class UnfinishedEvaluation(InputError):
    """Some episodes have yet to run."""


def load_results(paths: Sequence[Path]) -> list[Results]:
    """Every model under `paths`, in order, each with a name of its own.

    A run gives its last evaluation, and also its first if nothing else is named.

    Args:
        paths: Folders of evaluations, runs or scores, folders of those, or files of verdicts.

    Example:
        ```python
        for results in load_results([Path("evals")]):
            print(results.name, len(results.rates), "tasks")
        ```
    """
    sources: dict[Path, Path] = {}
    for source in (source for path in paths for source in _sources(path)):
        sources.setdefault(source.resolve(), source)
    found: list[Results] = []
    for source in sources.values():
        if not source.is_dir():
            found += read_results_file(source)
        elif (source / MANIFEST).exists():
            found.append(read_evaluation(source))
        else:
            found += _read_run(RunFolder(source), with_first=len(sources) == 1)
    _tell_names_apart(found)
    return found


def _sources(path: Path) -> list[Path]:
    """The files and folders that hold results, at or under this path."""
    if not path.is_dir():
        return [path]
    found = list(find_results(path))
    # An experiment keeps its runs beside its evaluations, and the runs' own are on other tasks.
    found = [source for source in found if not RunFolder(source).manifest.exists()] or found
    if not found:
        raise InputError(
            f"{path}: holds no evaluation ({MANIFEST}), training run (run.json) or {SCORE_RESULTS}"
        )
    return found


def find_results(root: Path) -> Iterator[Path]:
    """Folders with a manifest, and files of verdicts. A result's own folder is not searched."""
    seen: set[Path] = set()
    for name, children, files in os.walk(root, followlinks=True):
        folder, below = Path(name), sorted(child for child in children if not child.startswith("."))
        children.clear()
        if folder.resolve() in seen:
            continue
        seen.add(folder.resolve())
        if MANIFEST in files or RunFolder(folder).manifest.name in files:
            yield folder
        elif scored := [file for file in (SCORE_RESULTS, f"{SCORE_RESULTS}.gz") if file in files]:
            yield folder / scored[0]
        else:
            official = (file for file in files if file.removesuffix(".gz").endswith(_OFFICIAL))
            yield from (folder / file for file in sorted(official))
            children.extend(below)


def _read_run(run: RunFolder, *, with_first: bool) -> list[Results]:
    """A run's last finished evaluation, after its first if that is wanted."""
    last = _first_finished(run.evaluations()[::-1])
    if last is None:
        raise InputError(
            f"{run.path}: this run has no finished evaluation; run `murphy eval` on its model first"
        )
    first = _first_finished(run.evaluations()) if with_first else None
    return [first, last] if first and first.source != last.source else [last]


def _first_finished(evaluations: Sequence[Path]) -> Results | None:
    for folder in evaluations:
        with contextlib.suppress(UnfinishedEvaluation):
            return read_evaluation(folder)
    return None


def read_evaluation(folder: Path, *, allow_unfinished: bool = False) -> Results:
    """The results of an evaluation folder, in the order of its tasks."""
    manifest = Manifest.load(folder)
    repeats = range(manifest.protocol.repeats)
    wanted = [(task, repeat) for task in manifest.task_ids for repeat in repeats]
    if not wanted or manifest.protocol.iterations < 1:
        raise InputError(
            f"{folder / MANIFEST}: an evaluation needs at least one task, repeat and iteration"
        )
    episodes = {(episode.task_id, episode.repeat): episode for episode in read_episodes(folder)}
    done = [episodes[key] for key in wanted if key in episodes]
    if len(done) < len(wanted) and not allow_unfinished:
        raise UnfinishedEvaluation(
            f"{folder}: the evaluation is unfinished ({len(done)} of {len(wanted)} episodes). "
            "Run the same `murphy eval` command again to finish it"
        )
    if empty := next((episode for episode in done if not episode.attempts), None):
        raise InputError(f"{folder / EPISODES}: the episode of {empty.task_id!r} has no attempts")
    results = Results.from_episodes(manifest.name, folder, done, manifest.protocol.iterations)
    results.manifest, results.benchmark = manifest, manifest.tasks
    results.run, results.step = _run_of(folder.resolve(), manifest)
    return results


def _run_of(folder: Path, manifest: Manifest) -> tuple[RunFolder | None, int | None]:
    """The run that trained an evaluation's model, and the step if the run itself made it."""
    owner = RunFolder(folder.parent.parent)
    for step in owner.evaluation_steps() if owner.manifest.exists() else ():
        if owner.evaluation(step) == folder:
            return owner, step
    return None if manifest.run is None else RunFolder((folder / manifest.run).resolve()), None


def _tell_names_apart(found: list[Results]) -> None:
    """Models that share a name get the shortest end of their paths that differs."""
    for name, count in Counter(results.name for results in found).items():
        if count == 1:
            continue
        twins = [results for results in found if results.name == name]
        paths = [results.source.resolve().parts for results in twins]
        depths = range(1, max(map(len, paths)) + 1)
        depth = next((n for n in depths if len({parts[-n:] for parts in paths}) == count), None)
        if depth is None:
            raise InputError(f"{twins[0].source}: named twice, once through its run; name it once")
        for results, parts in zip(twins, paths, strict=True):
            results.name = f"{name} ({Path(*parts[-depth:])})"
