"""The measured results that a card may state: those of the exported weights, and of their start."""

import json
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ...common.errors import InputError
from ...evaluation.exports import Result
from ...evaluation.records import MANIFEST, Manifest
from ...evaluation.summary import SUMMARY
from .lineage import tasks_in_run
from .snapshot import Snapshot

BEFORE, THIS = "Before training", "This model"


def results_in_run(snapshot: Snapshot) -> list[Result]:
    """The run's evaluations at step 0 and at the snapshot's step."""
    folders = {BEFORE: snapshot.run.evaluation(0), THIS: snapshot.run.evaluation(snapshot.step)}
    return [
        _result(snapshot, label, folder)
        for label, folder in folders.items()
        if (folder / SUMMARY).exists()
    ]


def results_in(
    folders: Sequence[Path], snapshot: Snapshot, digests: Collection[str]
) -> list[Result]:
    """Those of `murphy eval`. `digests` are the ones by which it may know the snapshot."""
    results = []
    for given in folders:
        of_several_sets = sorted(path.parent for path in given.glob(f"*/{MANIFEST}"))
        for folder in of_several_sets or [given]:
            if not (folder / SUMMARY).exists():
                raise InputError(f"{folder} holds no finished evaluation")
            manifest = Manifest.load(folder)
            is_start = manifest.model == snapshot.manifest["config"]["model_name_or_path"]
            if not (is_start or manifest.weights in digests):
                raise InputError(
                    f"{folder} evaluated {manifest.model}, which held neither the weights of step "
                    f"{snapshot.step} nor those that the run started from"
                )
            results.append(_result(snapshot, BEFORE if is_start else THIS, folder))
    return results


def _result(snapshot: Snapshot, label: str, folder: Path) -> Result:
    manifest = Manifest.load(folder)
    settings: dict[str, Any] = asdict(manifest.protocol)
    for piece in ("retry_view", "environment"):
        settings[piece] = _bare_name(settings[piece])
    settings["tools"] = [_bare_name(tool) for tool in settings["tools"]]
    if settings["environment"] == "auto" and not settings["tools"]:  # these say nothing then
        del settings["environment"], settings["tools"], settings["max_tool_calls"]
    settings["stop"] = list(settings["stop"])  # as it reads back from JSON
    summary = json.loads((folder / SUMMARY).read_text())
    tasks, _ = tasks_in_run(snapshot.run, manifest.tasks)
    return Result(label, tasks, settings, summary)


def _bare_name(recorded: str) -> str:
    """Without a digest, and without arguments, which could hold a key or a path."""
    return recorded.partition("(")[0].partition(" ")[0]
