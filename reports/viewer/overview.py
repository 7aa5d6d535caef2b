"""A run at a glance: its settings, its curves, and what the diagnosis finds."""

import math
import threading
from statistics import fmean
from typing import Any

from ...common.errors import InputError
from ...evaluation.runs import RunFolder
from ..diagnosis import Diagnoser
from ..freshness import stamp, until_changed
from ..spending import rows_by_step

MAX_POINTS = 100  # of one curve
_SETTINGS = (
    *("model_name_or_path", "train_tasks", "num_generations", "allocation", "algorithm", "reward"),
    *("environment", "environment_factory", "tools"),
    *("prompts_per_step", "max_completion_length", "learning_rate"),
)
_PATIENCE = 0.3  # seconds that a request waits for the diagnosis


@until_changed(lambda run: [run.manifest, run.metrics], keys=8)
def overview(run: RunFolder) -> dict[str, Any]:
    """It reads no trees, so its time does not depend on how many there are."""
    manifest = run.read_manifest() if run.manifest.exists() else {}
    config = manifest.get("config") or {}
    if config.get("environment_factory") or config.get("environment") == "answer":
        config.pop("reward", None)  # it says how tests are paid, and there are none
    rows = rows_by_step(run)
    curves: dict[str, list[tuple[int, float]]] = {}
    for step, row in rows.items():
        for name in row.keys() - {"step"}:
            curves.setdefault(name, []).append((step, row[name]))
    return {
        "step": max(rows, default=0),
        "finished": bool(manifest.get("finished")),
        "settings": {name: config[name] for name in _SETTINGS if config.get(name)},
        "curves": {name: thinned(points) for name, points in sorted(curves.items())},
    }


def thinned(points: list[tuple[int, float]]) -> list[tuple[int, float]]:
    """At most MAX_POINTS: each is the mean of a stretch of steps, and stands at its last."""
    size = math.ceil(len(points) / MAX_POINTS) or 1
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    return [(part[-1][0], fmean(value for _, value in part)) for part in stretches]


class Findings:
    """Diagnoses a run in a thread, so that neither the page nor Ctrl-C has to wait for it."""

    def __init__(self, run: RunFolder) -> None:
        self._diagnoser = Diagnoser(run)
        self._files = run.manifest, run.metrics, run.trees(1).parent
        self._diagnosed = ""  # the stamp of those files when the last diagnosis began
        self._lock = threading.Lock()
        self._thread = threading.Thread()
        self._latest: dict[str, Any] = {"pending": True, "findings": [], "problems": []}

    def latest(self) -> dict[str, Any]:
        """The last diagnosis that has ended, which is `pending` until there is one."""
        with self._lock:
            now = stamp(*self._files)
            if now != self._diagnosed and not self._thread.is_alive():
                self._diagnosed = now
                self._thread = threading.Thread(target=self._diagnose, daemon=True)
                self._thread.start()
        self._thread.join(_PATIENCE)
        return self._latest

    def _diagnose(self) -> None:
        found = {"findings": [], "problems": ["The diagnosis failed; see the viewer's terminal."]}
        try:
            found = self._diagnoser.diagnose().to_json()
        except (InputError, OSError) as error:
            found["problems"] = [str(error)]
        finally:
            self._latest = {**found, "pending": False}
