"""Reads a run, and puts all the checks' findings together."""

import os
from pathlib import Path

from ...evaluation.runs import RunFolder
from ..spending import rows_by_step
from ..step_summaries import StepSummaries
from .findings import Diagnosis
from .history import History, StepCounts
from .remedies import KINDS, finding_of, time_advice
from .shares import TaskRecords, share_symptoms
from .timing import seconds_by_phase, time_symptom
from .trends import trend_symptoms


def diagnose(run: str | os.PathLike[str] | RunFolder) -> Diagnosis:
    """What is wrong with a run. It only reads, so the run may still be training.

    Args:
        run: The run's `output_dir`.

    Example:
        ```python
        for finding in diagnose("runs/first").findings:
            print(finding.title, finding.message, finding.remedy)
        ```
    """
    return Diagnoser(run if isinstance(run, RunFolder) else RunFolder.open(Path(run))).diagnose()


class Diagnoser:
    """Diagnoses one run again and again, and reads only the steps that are new or replaced."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._counts = StepSummaries(run, StepCounts.of)

    def diagnose(self) -> Diagnosis:
        """The run as it stands now."""
        self._counts.refresh()
        run, steps = self._run, self._counts.steps
        config = run.read_manifest().get("config", {}) if run.manifest.exists() else {}
        history = History(config, rows_by_step(run), [step.summary for step in steps.values()])
        tasks, seconds = TaskRecords(history), seconds_by_phase(history)
        symptoms = [
            *share_symptoms(history),
            *trend_symptoms(history),
            *tasks.symptoms(),
            *filter(None, [time_symptom(history)]),
        ]
        symptoms.sort(key=lambda symptom: list(KINDS).index(symptom.kind))
        return Diagnosis(
            findings=[finding_of(symptom, history) for symptom in symptoms],
            steps=len({*steps, *history.curve("loss")}),
            nodes=history.total("answers"),
            seconds=seconds,
            time_advice=time_advice(next(iter(seconds), ""), history),
            tasks=len(tasks.outcomes),
            never_solved=tasks.never,
            always_solved=tasks.always,
            problems=[problem for step in steps.values() for problem in step.problems],
        )
