"""Warns of each of the diagnosis's findings as it arises in training, once in a run's life."""

import logging
import shlex
from typing import Any

from ...reports.diagnosis import Diagnoser, Finding
from .store import RunStore

logger = logging.getLogger(__name__)

# A check reads all the metrics so far. To keep that from slowing a long run more and more, checks
# come at every second step from step 200, at every third from step 300, and so on.
_STEPS_PER_INTERVAL = 100


class Alerts:
    """Tells the log and W&B. What has been told is kept in run.json, for a resumed run."""

    def __init__(self, store: RunStore) -> None:
        self._store, self._diagnoser = store, Diagnoser(store.folder)
        self._has_failed = False
        self._given: list[dict[str, Any]] = store.manifest.get("warnings", [])

    def check(self, step: int, tracker: Any) -> None:
        """Diagnose the run after this step. `tracker` is the W&B run, if there is one."""
        interval = max(1, step // _STEPS_PER_INTERVAL)
        if step % interval and step != self._store.config["max_steps"]:
            return
        told = {warning["kind"] for warning in self._given}
        for finding in self._findings():
            if finding.kind not in told:
                text = self._text(finding)
                warning = {"kind": finding.kind, "step": step, "title": finding.title, "text": text}
                self._given.append(warning)
                self._store.update(warnings=self._given)
                logger.warning("warning: %s. %s", finding.title, text)
                if tracker:
                    _send(warning, tracker)

    def send_again(self, tracker: Any) -> None:
        """For a W&B run that starts empty, as an offline one does each time."""
        for warning in self._given:
            _send(warning, tracker)

    def _findings(self) -> list[Finding]:
        """Advice is not worth a run: a failure to give it is logged once, and training goes on."""
        if not self._has_failed:
            try:
                return self._diagnoser.diagnose().findings
            except Exception:
                self._has_failed = True
                logger.exception("The diagnosis failed, so training goes on without its warnings.")
        return []

    def _text(self, finding: Finding) -> str:
        command = f"murphy diagnose {shlex.quote(str(self._store.folder.path))}"
        return f"{finding.message} {finding.remedy} For examples: {command}"


def _send(warning: dict[str, Any], tracker: Any) -> None:
    tracker.alert(title=warning["title"], text=warning["text"], level="WARN")
