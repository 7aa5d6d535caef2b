"""Finds the tests that an answer passes by returning None or a constant.

The constants come from the tests' own expected values, the commonest first, and each is run as an
answer would be. A program's output is judged on the host, so its stubs need no run unless the task
has a checker. Results are cached for each environment and judge.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from itertools import islice
from pathlib import Path

from ..common.cache import cache_folder
from ..common.files import write_json
from ..sandbox.job import Output
from ..sandbox.outputs import check_output
from ..sandbox.suite import Case, Suite
from ..tasks.task import Task
from .checks import Check, cached_check
from .examples import examples_of
from .examples.reading import MAX_CASE_CHARACTERS
from .feedback import shorten
from .scorer import BaseScorer
from .shown import shown_tests
from .stub_code import StubWriter
from .verdict import Verdict

StubResults = dict[str, list[str]]  # a constant, as the tests write it: the tests that it passes

MAX_STUBS = 16  # constants that are run for one task, beside None
_MAX_OUTPUTS = 64  # that are judged for a program without a run
_MAX_LABEL = 100  # characters of a constant that are kept in its result
_TASKS_AT_ONCE = 64
_VERSION = 1  # of the way that stubs are chosen, so that no cache serves an older one's


def stub_results(
    scorer: BaseScorer,
    tasks: Sequence[Task],
    *,
    refresh: bool = False,
    on_done: Callable[[], None] = lambda: None,
) -> dict[str, StubResults]:
    """For each task's id, the tests that each stub passes. A stub that passes none is left out.

    Call `check_tasks` first, so that each run's time limit follows from the reference's time.
    """
    results: dict[str, StubResults] = {}
    for start in range(0, len(tasks), _TASKS_AT_ONCE):
        running: list[tuple[Task, dict[str, Future[Verdict]]]] = []
        for task in tasks[start : start + _TASKS_AT_ONCE]:
            known = None if refresh else load_cached(scorer, task, "stubs")
            if known is None and task.suite.runner == "program" and not task.suite.checker:
                known = _judge_outputs(task)
                save_cached(scorer, task, "stubs", known)
            if known is None:
                running.append((task, _start_stubs(scorer, task)))
            else:
                results[task.task_id] = known
                on_done()
        for task, futures in running:
            verdicts = {constant: future.result() for constant, future in futures.items()}
            passing = {constant: verdict.passing for constant, verdict in verdicts.items()}
            results[task.task_id] = _labelled(passing)
            if all(verdict.settled for verdict in verdicts.values()):
                save_cached(scorer, task, "stubs", results[task.task_id])
            on_done()
    return {task.task_id: results[task.task_id] for task in tasks}


def time_limit_of(scorer: BaseScorer, task: Task) -> float:
    """As long as training gives an answer, since a test may wait for ever on a stub."""
    return (cached_check(scorer, task) or Check()).time_limit(ceiling=scorer.timeout)


def load_cached(scorer: BaseScorer, task: Task, kind: str) -> StubResults | None:
    """What `save_cached` stored of this kind; None if nothing readable is there."""
    try:
        stored = json.loads(_path(scorer, task, kind).read_text())
        return {label: [*tests] for label, tests in stored.items()}
    except (OSError, ValueError, TypeError, AttributeError):
        return None


def save_cached(scorer: BaseScorer, task: Task, kind: str, results: StubResults) -> None:
    """Remember which tests some answers pass, unless the cache is read-only."""
    with contextlib.suppress(OSError):
        write_json(_path(scorer, task, kind), results)


def _path(scorer: BaseScorer, task: Task, kind: str) -> Path:
    folder = cache_folder() / "stubs" / f"{scorer.fingerprint}-{scorer.judge}-{_VERSION}"
    return folder / f"{task.digest}.{kind}.json"


def _start_stubs(scorer: BaseScorer, task: Task) -> dict[str, Future[Verdict]]:
    examples = examples_of(task.suite)
    writer, timeout = StubWriter(task, examples), time_limit_of(scorer, task)
    tests_of: dict[str, set[str]] = {}
    for test, own in examples.by_test.items():
        for example in own:
            tests_of.setdefault(example.constant, set()).add(test)
    constants = islice(filter(writer.can_give, _commonest_first(task, tests_of)), MAX_STUBS)
    return {
        constant: scorer.submit(task, writer.stub(constant), timeout=timeout)
        for constant in dict.fromkeys([_nothing(task.suite), *constants])
    }


def _nothing(suite: Suite) -> str:
    """The constant of a stub that does nothing."""
    if suite.runner == "program":
        return "null" if suite.function else ""
    return "None"


def _commonest_first(task: Task, tests_of: Mapping[str, Collection[str]]) -> list[str]:
    """Expected values, by the number of unshown tests that want each.

    Feedback shows the first tests that fail, so among equals the later ones stay useful longer.
    """
    shown = shown_tests(task)

    def demand(constant: str) -> tuple[int, int]:
        return len({*tests_of[constant]} - shown), len(tests_of[constant])

    return sorted(tests_of, key=demand)[::-1]


def _judge_outputs(task: Task) -> StubResults:
    """What a program earns by giving one of the expected outputs for every input."""
    suite = task.suite
    tests_of: dict[str, list[str]] = {}
    long_outputs: set[str] = set()
    for case in suite.cases:
        output = case.output
        if len(output) > MAX_CASE_CHARACTERS:  # only an equal output is taken to match it
            words = " ".join(output.split()).encode(errors="replace")
            output = f"a long output, SHA-256 {hashlib.sha256(words).hexdigest()}"
            long_outputs.add(output)
        tests_of.setdefault(output, []).append(case.name)
    short_outputs = [output for output in tests_of if output not in long_outputs]
    commonest = _commonest_first(task, tests_of)[:_MAX_OUTPUTS]
    passing: dict[str, Sequence[str]] = {}
    for constant in dict.fromkeys([_nothing(suite), *commonest]):
        if constant in long_outputs:
            passing[constant] = tests_of[constant]
        else:
            matched = (output for output in short_outputs if _matches(suite, constant, output))
            passing[constant] = [test for output in matched for test in tests_of[output]]
    return _labelled(passing)


def _matches(suite: Suite, given: str, expected: str) -> bool:
    if suite.function:
        output = Output(exit_code=0, stdout="", stderr="", notes=f'{{"returned": {given}}}')
    else:
        output = Output(exit_code=0, stdout=given, stderr="", notes="{}")
    return check_output(suite, Case("", "", expected), output) is None


def _labelled(passing: Mapping[str, Sequence[str]]) -> StubResults:
    """The stubs that pass anything, under short names that differ."""
    results: StubResults = {}
    for number, (constant, tests) in enumerate(passing.items()):
        if tests:
            label = shorten(constant, _MAX_LABEL)
            results[f"{label} #{number}" if label in results else label] = list(tests)
    return results
