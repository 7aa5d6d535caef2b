"""Measures what each reward pays for a stub, and for a copy of the values that the prompt shows."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from statistics import fmean

from ..common.hashing import stable_hash
from ..tasks.task import Task
from .informative import REWARDS, check_reward_name, reward_of
from .scorer import BaseScorer
from .shown import shown_examples, shown_tests
from .stubs import StubResults, StubTrial, load_cached, save_cached, stub_results
from .verdict import Verdict

WARNING_SAMPLE = 16  # tasks that are tried before training
_TASKS_AT_ONCE = 32  # few enough that what was read and run for the stubs is still remembered


@dataclass(frozen=True)
class Shortcuts:
    """What a first answer to one task earns without solving it."""

    shown: tuple[str, ...]  # the tests that the prompt shows
    stub: dict[str, float]  # under each reward, the most that None or a constant earns
    copy: dict[str, float]  # under each reward, what a table of the prompt's examples earns


def measure_shortcuts(
    scorer: BaseScorer,
    tasks: Sequence[Task],
    *,
    refresh: bool = False,
    on_done: Callable[[], None] = lambda: None,
) -> dict[str, Shortcuts]:
    """Try the stubs and the copy on each task. Results are cached, and given by the task's id."""
    measured = {}
    for start in range(0, len(tasks), _TASKS_AT_ONCE):
        batch = tasks[start : start + _TASKS_AT_ONCE]
        stubs = stub_results(scorer, batch, refresh=refresh, on_done=on_done)
        copies = _copy_results(scorer, batch, refresh)
        for task in batch:
            measured[task.task_id] = _earnings(task, stubs[task.task_id], copies[task.task_id])
    return measured


def shortcut_warning(scorer: BaseScorer, tasks: Sequence[Task], reward: str) -> str:
    """What to tell a user whose reward pays for stubs or copying; empty if it does not.

    It tries at most `WARNING_SAMPLE` of the tasks, the same ones each time. Passing every test is
    worth 1 under any reward, so only `fraction` is tried, and the others cost nothing.
    """
    check_reward_name(reward)
    if reward != "fraction":
        return ""
    sample = sorted(tasks, key=lambda task: stable_hash(task.task_id))[:WARNING_SAMPLE]
    measured = measure_shortcuts(scorer, sample).values()
    paying = sum(bool(task.stub[reward] or task.copy[reward]) for task in measured)
    if not paying:
        return ""
    stub = fmean(task.stub[reward] for task in measured)
    copy = fmean(task.copy[reward] for task in measured)
    return (
        f"`reward: {reward}` pays for answers that solve nothing, in {paying} of the {len(sample)} "
        f"tasks tried: on average a stub that returns a constant earns {stub:.2f}, and a copy of "
        f"the values that the prompt shows earns {copy:.2f}. A model can learn that while its pass "
        "rate falls. Use `reward: informative` or `binary`; `murphy check` tries every task."
    )


def _copy_results(
    scorer: BaseScorer, tasks: Sequence[Task], refresh: bool
) -> dict[str, Sequence[str]]:
    """The tests that each task's copy passes."""
    results: dict[str, Sequence[str]] = {}
    trials = []
    for task in tasks:
        known = {} if refresh else load_cached(scorer, task, "copy") or {}
        results[task.task_id] = known.get("copy", ())
        if not known and shown_examples(task):
            trials.append(StubTrial(scorer, task))
    started = [(trial.task, future) for trial in trials if (future := trial.start_copy())]
    for task, future in started:
        verdict = future.result()
        results[task.task_id] = verdict.passing
        if verdict.settled:
            save_cached(scorer, task, "copy", {"copy": list(verdict.passing)})
    return results


def _earnings(task: Task, stubs: StubResults, copied: Collection[str]) -> Shortcuts:
    names, shown = task.suite.names, shown_tests(task)

    def earned(passing: Collection[str], kind: str) -> float:
        solved = {*passing} >= {*names}
        verdict = Verdict(
            status="pass" if solved else "fail",
            reason="passed" if solved else "wrong_answer",
            passed=len(passing),
            total=len({*names, *passing}),
            passing=tuple(passing),
        )
        return reward_of(kind, verdict, shown, stubs)

    return Shortcuts(
        shown=tuple(name for name in names if name in shown),
        stub={
            kind: max((earned(tests, kind) for tests in stubs.values()), default=0.0)
            for kind in REWARDS
        },
        copy={kind: earned(copied, kind) for kind in REWARDS},
    )
