"""Reads a run, and puts all the checks' findings together."""

import os
from dataclasses import dataclass
from pathlib import Path

from ...evaluation.runs import RunFolder
from ..spending import rows_by_step
from .findings import Diagnosis
from .history import History, StepCounts
from .remedies import KINDS, finding_of, time_advice
from .shares import TaskRecords, share_symptoms
from .timing import seconds_by_phase, time_symptom
from .trends import trend_symptoms


def diagnose(run: str | os.PathLike[str] | RunFolder) -> Diagnosis:
    """What is wrong with the run in this folder. It may be of any release, and still training."""
    return Diagnoser(run if isinstance(run, RunFolder) else RunFolder.open(Path(run))).diagnose()


@dataclass(frozen=True)
class _ReadStep:
    version: tuple[int, int, int]  # of its file
    counts: StepCounts
    problems: list[str]


class Diagnoser:
    """Diagnoses one run again and again, and reads only the steps that are new or replaced."""

    def __init__(self, run: RunFolder) -> None:
        self._run = run
        self._steps: dict[int, _ReadStep] = {}

    def diagnose(self) -> Diagnosis:
        """The run as it stands now."""
        history = self._history()
        tasks, seconds = TaskRecords(history), seconds_by_phase(history)
        symptoms = [
            *share_symptoms(history),
            *trend_symptoms(history),
            *tasks.symptoms(),
            *filter(None, [time_symptom(history)]),
        ]
        symptoms.sort(key=lambda symptom: list(KINDS).index(symptom.kind))
        return Diagnosis(
            findings=[finding_of(symptom, history.config) for symptom in symptoms],
            steps=len({*self._steps, *history.curve("loss")}),
            nodes=sum(step.counts["answers"] for step in history.steps),
            seconds=seconds,
            time_advice=time_advice(next(iter(seconds), ""), history.config),
            tasks=len(tasks.outcomes),
            never_solved=tasks.never,
            always_solved=tasks.always,
            problems=[problem for step in self._steps.values() for problem in step.problems],
        )

    def _history(self) -> History:
        run = self._run
        read = ((step, self._read(step)) for step in run.tree_steps())
        self._steps = {step: found for step, found in read if found}
        config = run.read_manifest().get("config", {}) if run.manifest.exists() else {}
        return History(config, rows_by_step(run), [step.counts for step in self._steps.values()])

    def _read(self, step: int) -> _ReadStep | None:
        try:
            stat = self._run.trees(step).stat()
            version = stat.st_ino, stat.st_size, stat.st_mtime_ns
            if (known := self._steps.get(step)) and known.version == version:
                return known
            problems: list[str] = []
            trees = self._run.read_trees(step, tokens=False, on_problem=problems.append)
            return _ReadStep(version, StepCounts.of(step, trees), problems)
        except FileNotFoundError:  # a resumed run has just dropped it
            return None
