"""Measures what each task gives away to answers that do no work. Results are cached on disk."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from statistics import fmean

from pydantic.dataclasses import dataclass

from ...common.hashing import stable_hash
from ...tasks.task import Task
from ..decisions import recall, remember
from ..scorer import BaseScorer
from .reward import REWARDS, Baseline, reward_of
from .shown import shown_tests
from .stubs import StubTrial, Tried

WARNING_SAMPLE = 16  # tasks that are tried before training with `fraction`
_TASKS_AT_ONCE = 32  # enough to keep the sandbox busy, and few enough to hold in memory
_CACHE = "shortcuts-3"  # the number is that of the way in which stubs are chosen


@dataclass(frozen=True)
class Shortcuts:
    """What an answer to one task earns without solving it."""

    baseline: Baseline
    shown: list[str]  # the tests that the prompt shows
    stub: dict[str, float]  # under each reward, the most that a constant earns
    copy: dict[str, float]  # under each reward, what a table of the shown examples earns


def measure_shortcuts(
    scorer: BaseScorer,
    tasks: Sequence[Task],
    *,
    refresh: bool = False,
    on_done: Callable[[], None] = lambda: None,
) -> dict[str, Shortcuts]:
    """Try the stubs and the copies on each task, and give the results by the task's id.

    Call `check_tasks` first, so that each run's time limit follows from the reference's time.
    """
    measured, untried = {}, []
    for task in tasks:
        if known := None if refresh else recall(_CACHE, Shortcuts, scorer, task):
            measured[task.task_id] = known
            on_done()
        else:
            untried.append(task)
    for start in range(0, len(untried), _TASKS_AT_ONCE):
        trials = [StubTrial(scorer, task) for task in untried[start : start + _TASKS_AT_ONCE]]
        for trial in trials:
            trial.start_stubs()
        for trial in trials:
            trial.start_copies()
        for trial in trials:
            shortcuts = measured[trial.task.task_id] = _shortcuts_of(trial)
            if trial.settled:
                remember(_CACHE, shortcuts, scorer, trial.task)
            on_done()
    return {task.task_id: measured[task.task_id] for task in tasks}


def baselines_of(
    scorer: BaseScorer, tasks: Sequence[Task], on_done: Callable[[], None] = lambda: None
) -> dict[str, Baseline]:
    """What `reward_of` needs to know of each task, by its id."""
    measured = measure_shortcuts(scorer, tasks, on_done=on_done)
    return {task_id: shortcuts.baseline for task_id, shortcuts in measured.items()}


def fraction_warning(scorer: BaseScorer, tasks: Sequence[Task]) -> str:
    """What to tell a user who has chosen `fraction`; empty if it pays nothing for no work.

    It tries at most `WARNING_SAMPLE` of the tasks, the same ones each time.
    """
    sample = sorted(tasks, key=lambda task: stable_hash(task.task_id))[:WARNING_SAMPLE]
    measured = measure_shortcuts(scorer, sample).values()
    paying = sum(bool(task.stub["fraction"] or task.copy["fraction"]) for task in measured)
    if not paying:
        return ""
    stub = fmean(task.stub["fraction"] for task in measured)
    copy = fmean(task.copy["fraction"] for task in measured)
    return (
        f"`reward: fraction` pays for answers that solve nothing, in {paying} of the {len(sample)} "
        f"tasks tried: on average a stub that returns a constant earns {stub:.2f}, and a copy of "
        f"the shown values earns {copy:.2f}. A model can learn that while its pass rate falls. "
        "The default reward pays for neither."
    )


def _shortcuts_of(trial: StubTrial) -> Shortcuts:
    task, baseline = trial.task, trial.baseline()
    by_tests_alone = replace(baseline, copied_rows=None)  # as for a table that is not plain

    def most_earned(kind: str, answers: Collection[Tried]) -> float:
        rewards = (
            reward_of(kind, task, code, verdict, by_tests_alone) for code, verdict in answers
        )
        return max(rewards, default=0.0)

    in_prompt = shown_tests(task)
    stubs, copies = trial.stubs().values(), trial.copies()
    return Shortcuts(
        baseline=baseline,
        shown=[name for name in task.suite.names if name in in_prompt],
        stub={kind: most_earned(kind, stubs) for kind in REWARDS},
        copy={kind: most_earned(kind, copies) for kind in REWARDS},
    )
