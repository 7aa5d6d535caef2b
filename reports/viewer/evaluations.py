"""Evaluations for the page, also unfinished ones: their scores, their tasks and their attempts."""

import time
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

from ...common.errors import InputError
from ...evaluation.pass_rates import ALPHA
from ...evaluation.records import EPISODES, MANIFEST, Attempt, Manifest
from ..alignment import align
from ..conclusions import p_text
from ..freshness import until_changed
from ..results import Results
from ..sources import read_evaluation
from ..standings import rate_matrix
from ..statistics import paired_test
from ..transcript import transcript
from .diffs import diff_from

_KEPT_WHOLE, _KEPT_IN_OUTLINE = 4, 1024  # evaluations


def _files(folder: Path) -> list[Path]:
    return [folder / MANIFEST, *folder.glob(f"{EPISODES}*")]


@dataclass
class Outlines:
    """As many evaluations' outlines as could be read in a moment."""

    by_id: dict[str, dict[str, Any]] = field(default_factory=dict)
    pending: int = 0  # evaluations that the next request will go on with
    problems: list[str] = field(default_factory=list)


def catalogue(folders: Mapping[str, Path]) -> tuple[list[dict[str, Any]], list[str]]:
    """What each evaluation is of, and the problems of those that cannot be read."""
    entries, problems = [], []
    for name, folder in folders.items():
        try:
            entries.append({"id": name, **_label(folder)})
        except InputError as error:
            problems.append(str(error))
    uses = Counter(entry["name"] for entry in entries)
    for entry in entries:
        if uses[entry["name"]] > 1:
            entry["name"] = entry["id"]
    return entries, problems


def outlines(folders: Mapping[str, Path], seconds: float = 0.25) -> Outlines:
    """Reads until one evaluation has taken longer than what is left of `seconds`."""
    found, deadline = Outlines(), time.monotonic() + seconds
    for done, (name, folder) in enumerate(folders.items(), 1):
        try:
            found.by_id[name] = outline(folder)
        except InputError as error:
            found.problems.append(str(error))
        if time.monotonic() >= deadline:
            found.pending = len(folders) - done
            break
    return found


@until_changed(_files, keys=_KEPT_IN_OUTLINE)
def outline(folder: Path) -> dict[str, Any]:
    """An evaluation without its texts. `trails` has each task's outcomes, by repeat and attempt."""
    results = _results(folder)
    manifest = results.manifest
    assert manifest is not None
    return {
        "iterations": manifest.protocol.iterations,
        "episodes": sum(results.samples.values()),
        "planned": len(manifest.task_ids) * manifest.protocol.repeats,
        "pass1": [fmean(rates) for rates in zip(*results.rates.values(), strict=True)],
        "trails": {
            task_id: [list(map(_outcome, episode.attempts)) for episode in episodes]
            for task_id, episodes in results.episodes.items()
        },
    }


def difference(a: Path, b: Path, iteration: int) -> dict[str, Any]:
    """Whether `b` differs from `a` beyond noise on the tasks that both have, and in protocol."""
    inputs = [_results(a), _results(b)]
    if not all(results.rates for results in inputs):
        raise InputError("One of these evaluations has no episodes yet.")
    tasks, differences = align(inputs, allow_differences=True)
    iteration = min(iteration, *(results.iterations for results in inputs))
    before, after = rate_matrix(inputs, tasks, iteration)
    p_value = paired_test(after - before)
    return {"p_value": p_text(p_value), "significant": p_value < ALPHA, "differences": differences}


def episodes_of(folder: Path, task_id: str) -> list[dict[str, Any]]:
    """One task's episodes, in which each retry has its diff from the attempt before."""
    shown = []
    for episode in _results(folder).episodes.get(task_id, []):
        attempts = list(map(_describe, episode.attempts, [None, *episode.attempts]))
        shown.append({"repeat": episode.repeat, "prompt": episode.prompt, "attempts": attempts})
    return shown


@until_changed(lambda folder: [folder / MANIFEST], keys=_KEPT_IN_OUTLINE)
def _label(folder: Path) -> dict[str, Any]:
    manifest = Manifest.load(folder)
    return {
        "name": manifest.name,
        "method": manifest.method,
        "backbone": manifest.backbone,
        "tasks": manifest.tasks,
        "blind": manifest.protocol.retry_view == "blind",
    }


@until_changed(_files, keys=_KEPT_WHOLE)
def _results(folder: Path) -> Results:
    return read_evaluation(folder, allow_unfinished=True)


def _describe(attempt: Attempt, earlier: Attempt | None) -> dict[str, Any]:
    shown = {key: value for key, value in vars(attempt).items() if key != "messages"}
    return shown | {"diff": diff_from(earlier, attempt), "transcript": transcript(attempt.messages)}


def _outcome(attempt: Attempt) -> str:
    return "passed" if attempt.solved else attempt.reason or attempt.status
