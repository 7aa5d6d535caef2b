"""Finds the tests that an answer passes by returning None or a constant.

The constants are the tests' own expected values, the commonest first; where a test computes that
value, the reference is asked for it. Each stub is run as an answer would be, up to a limit. A
program's output is judged on the host, so its stubs need no run unless the task has a checker.
Results are cached for each environment and judge.
"""

import contextlib
import hashlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import replace
from pathlib import Path

from ..common.cache import cache_folder
from ..common.files import write_json
from ..sandbox.job import Output
from ..sandbox.outputs import check_output
from ..sandbox.suite import Case, Suite
from ..tasks.task import Task
from .checks import Check, cached_check
from .examples import MAX_CASE_CHARACTERS, examples_of
from .feedback import shorten
from .scorer import BaseScorer
from .shown import shown_examples, shown_tests
from .stub_code import StubWriter, probed_value
from .verdict import Verdict

StubResults = dict[str, list[str]]  # a constant, as the tests write it: the tests that it passes

MAX_CONSTANTS = 64  # whose results are kept for one task
_MAX_RUNS = 16  # of constants for one task
_LARGE_SUITE = 100  # tests, from which on only a few constants are run
_MAX_RUNS_IF_LARGE = 3
_MAX_LABEL = 100  # characters of a constant that are kept in its result
_TASKS_AT_ONCE = 32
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
        trials = []
        for task in tasks[start : start + _TASKS_AT_ONCE]:
            known = None if refresh else load_cached(scorer, task, "stubs")
            if known is None and task.suite.runner == "program" and not task.suite.checker:
                known = _judge_outputs(task)
                save_cached(scorer, task, "stubs", known)
            if known is None:
                trials.append(StubTrial(scorer, task))
            else:
                results[task.task_id] = known
                on_done()
        started = [(trial, trial.start_stubs()) for trial in trials]
        for trial, futures in started:
            results[trial.task.task_id] = trial.finish_stubs(futures)
            on_done()
    return {task.task_id: results[task.task_id] for task in tasks}


class StubTrial:
    """Runs the answers that do no work on one task.

    Making one starts the probe of the reference, so make several before using any.
    """

    def __init__(self, scorer: BaseScorer, task: Task) -> None:
        self.task, self._scorer = task, scorer
        examples = examples_of(task.suite)
        self._writer = StubWriter(task, examples)
        # As long as training gives an answer, since a test may wait for ever on a stub.
        self._timeout = (cached_check(scorer, task) or Check()).time_limit(ceiling=scorer.timeout)
        self._wanted = {
            test: [item.constant for item in own if self._writer.can_give(item.constant)]
            for test, own in examples.by_test.items()
        }
        probe = "" if all(self._wanted.values()) else self._writer.probe()
        self._probe = self._submit(probe) if probe else None

    def start_stubs(self) -> dict[str, Future[Verdict]]:
        """Start the stub that does nothing, and those of the commonest constants."""
        limit = _MAX_RUNS if len(self._wanted) < _LARGE_SUITE else _MAX_RUNS_IF_LARGE
        constants = dict.fromkeys([_nothing(self.task.suite), *[*self._tests_wanting()][:limit]])
        return {constant: self._submit(self._writer.stub(constant)) for constant in constants}

    def finish_stubs(self, started: Mapping[str, Future[Verdict]]) -> StubResults:
        """Wait for the stubs, and cache what they pass.

        If each passed all the tests that want its constant, the other constants are taken to do so.
        """
        wanting = self._tests_wanting()
        verdicts = {constant: future.result() for constant, future in started.items()}
        passing: dict[str, Sequence[str]] = {
            constant: verdict.passing for constant, verdict in verdicts.items()
        }
        if all({*wanting.get(constant, ())} <= {*tests} for constant, tests in passing.items()):
            passing = {**wanting, **passing}
        results = _labelled(passing)
        probed = [self._probe.result()] if self._probe else []
        if all(verdict.settled for verdict in [*probed, *verdicts.values()]):
            save_cached(self._scorer, self.task, "stubs", results)
        return results

    def start_copy(self) -> Future[Verdict] | None:
        """Start an answer that knows only the prompt's examples; None if it shows no value."""
        returned = self._returned()
        examples = [
            example if example.expected else replace(example, constant=returned.get(test, ""))
            for test, example in shown_examples(self.task)
        ]
        code = self._writer.copy(examples)
        return self._submit(code) if code else None

    def _submit(self, code: str) -> Future[Verdict]:
        return self._scorer.submit(self.task, code, timeout=self._timeout)

    def _returned(self) -> dict[str, str]:
        """For each test, what the reference returns when that first calls it."""
        failures = self._probe.result().failures if self._probe else {}
        values = {test: probed_value(failure) for test, failure in failures.items()}
        return {test: value for test, value in values.items() if self._writer.can_give(value)}

    def _tests_wanting(self) -> dict[str, list[str]]:
        """The commonest constants, each with the tests that expect it."""
        returned = self._returned()
        tests_of: dict[str, list[str]] = {}
        for test, constants in self._wanted.items():
            for constant in dict.fromkeys(constants or filter(None, [returned.get(test)])):
                tests_of.setdefault(constant, []).append(test)
        return {constant: tests_of[constant] for constant in _commonest(self.task, tests_of)}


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


def _nothing(suite: Suite) -> str:
    """The constant of a stub that does nothing."""
    if suite.runner == "program":
        return "null" if suite.function else ""
    return "None"


def _commonest(task: Task, tests_of: Mapping[str, Collection[str]]) -> list[str]:
    """The expected values that the most unshown tests want.

    Feedback shows the first tests that fail, so among equals the later ones stay useful longer.
    """
    shown = shown_tests(task)

    def demand(constant: str) -> tuple[int, int]:
        return len({*tests_of[constant]} - shown), len(tests_of[constant])

    return sorted(tests_of, key=demand)[::-1][:MAX_CONSTANTS]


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
    passing: dict[str, Sequence[str]] = {}
    for constant in dict.fromkeys([_nothing(suite), *_commonest(task, tests_of)]):
        if constant in long_outputs:
            passing[constant] = tests_of[constant]
        else:
            matched = (output for output in short_outputs if _matches(suite, constant, output))
            passing[constant] = [test for output in matched for test in tests_of[output]]
    return _labelled(passing)


def _matches(suite: Suite, given: str, expected: str) -> bool:
    """Whether a program that prints or returns `given` passes a case that expects the other."""
    if suite.function:
        output = Output(exit_code=0, stdout="", stderr="", notes=f'{{"returned": {given}}}')
    else:
        output = Output(exit_code=0, stdout=given, stderr="", notes="{}")
    return check_output(suite, Case(name="", input="", output=expected), output) is None


def _labelled(passing: Mapping[str, Sequence[str]]) -> StubResults:
    """The stubs that pass anything, under short names that differ."""
    results: StubResults = {}
    for number, (constant, tests) in enumerate(passing.items()):
        if tests:
            label = shorten(constant, _MAX_LABEL)
            results[f"{label} #{number}" if label in results else label] = list(tests)
    return results
