"""Imports a project as tasks: traces its suite once, and then tries each function's task."""

import logging
import textwrap
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.util import decode_source
from pathlib import Path
from typing import Literal

from ..common.console import listing, progress
from ..common.errors import InputError
from ..rewards.checks import Check
from ..rewards.scorer import MAX_TIMEOUT, Scorer
from ..rewards.server.limits import MAX_JSON_KEYS, MAX_REQUEST_BYTES
from ..rewards.verdict import Verdict
from ..sandbox.job import Failure, Job
from ..sandbox.project import Project
from ..sandbox.suite import GuestSuite
from ..tasks.imported import Dropped, Manifest, Row, TaskMaker
from ..tasks.task import imports_of
from .functions import Function, Module, functions_of
from .layout import Layout
from .leaks import CopyFinder, held_out
from .prompts import PromptWriter
from .trace import TestChooser, Trace

logger = logging.getLogger(__name__)

DEFAULT_MAX_TESTS = 20
DEFAULT_TEST_SHARE = 0.2
DEFAULT_SUITE_SECONDS = 1800
NOT_REACHED = "no test reaches it"
_STUB_PASSES = "a stub passes its tests"
_MAX_TASK_BYTES = MAX_REQUEST_BYTES // 2  # of the packed files, which each request carries
_MIN_TRIAL_SECONDS = 20.0
_ROUNDS = 3  # of trials, each without the tests that the reference failed in the one before
_SEARCHED_TESTS = 200  # beyond the cap, for one that a stub fails
_TRACE = "trace"
_RAISES, _RETURNS = "raise NotImplementedError", "return"


@dataclass(frozen=True)
class Imported:
    """All that `write_imported` stores."""

    maker: TaskMaker
    rows: list[Row]
    dropped: list[Dropped]


def import_project(
    layout: Layout,
    scorer: Scorer,
    folder: Path,
    *,
    max_tests: int = DEFAULT_MAX_TESTS,
    test_share: float = DEFAULT_TEST_SHARE,
    suite_seconds: float = DEFAULT_SUITE_SECONDS,
) -> Imported:
    """The tasks that are to be kept in `folder`. It is an InputError if there are none."""
    whole = layout.project()
    trace = _traced(layout, whole, scorer, suite_seconds)
    maker = _task_maker(layout, whole, trace, scorer, folder)
    modules, dropped = _parsed(layout, maker.project)
    functions = [function for module in modules for function in functions_of(module)]
    copies = CopyFinder({path: layout.files[path] for path in maker.project.files}, trace.opened)
    trials = _Trials(scorer, maker, TestChooser(trace), PromptWriter(modules), copies, max_tests)
    results = trials.run_all(functions)
    rows = [result for result in results if isinstance(result, Row)]
    dropped += [result for result in results if isinstance(result, Dropped)]
    if not rows:
        reasons = {item.function: f"{item.reason}. {item.detail}".strip() for item in dropped}
        cause = "no function became a task:" if reasons else "its tests use none of its functions"
        raise InputError(listing(f"{layout.folder}: {cause}", reasons))
    by_name = {function.name: function for function in functions}
    for_testing = held_out([maker.task(row) for row in rows], by_name, test_share)
    for row in rows:
        row.split = "test" if row.task_id in for_testing else "train"
    return Imported(maker, rows, dropped)


def _traced(layout: Layout, project: Project, scorer: Scorer, seconds: float) -> Trace:
    """Run the whole suite. What does not pass is named, and it is an error if nothing does."""
    suite = GuestSuite(_runner(scorer), selected=(), project=project)
    name = layout.about.name
    logger.info("Tracing the tests of %s with %s in %s", name, suite.runner, scorer.description)
    report = scorer.sandbox.submit(Job("", suite, seconds, fetch=(_TRACE,))).result()
    if report.failure or _TRACE not in report.files:
        failure = report.failure or Failure("error", "Its trace is too large to bring back.")
        during = f" in {[*report.tests][-1]}" if report.tests else ""
        remedy = " --timeout allows more." if failure.reason == "timeout" else ""
        raise InputError(
            f"{layout.folder}: the test suite stopped{during}: {_last_words(failure)}{remedy}"
            + _missing_libraries([failure], scorer)
        )
    trace = Trace.unpack(report.files[_TRACE])
    causes = {name: _last_words(failure) for name, failure in trace.failures.items()}
    missing = _missing_libraries([*trace.failures.values()], scorer)
    passed = sum(not case.failure for case in trace.cases)
    if not passed and not causes:
        hint = "" if suite.runner == "pytest" else " Install pytest there if they need it."
        raise InputError(
            f"{layout.folder}: the project has no tests: {suite.runner} finds none with "
            f"{scorer.sandbox.runtime.python}.{hint} They belong in files such as test_*.py, "
            "which a source distribution may leave out."
        )
    if not passed:
        heading = f"{layout.folder}: no test of the suite passes:"
        raise InputError(listing(heading, causes) + missing)
    if causes:
        count = Counter(failure.reason == "skipped" for failure in trace.failures.values())
        heading = (
            f"{passed} tests pass. Left out are {count[False]} that fail and "
            f"{count[True]} that are skipped:"
        )
        failing_first = sorted(causes, key=lambda name: trace.failures[name].reason == "skipped")
        logger.warning(listing(heading, {name: causes[name] for name in failing_first}) + missing)
    else:
        logger.info("All %d tests pass.", passed)
    return trace


def _runner(scorer: Scorer) -> Literal["pytest", "unittest"]:
    return "pytest" if "pytest" in scorer.sandbox.runtime.installed else "unittest"


def _last_words(failure: Failure) -> str:
    """The error, without the frames before it, on one line."""
    lines = (line for line in failure.message.split("\n") if not line.startswith("In the test:"))
    return textwrap.shorten(" ".join(lines), 300, placeholder=" ...")


def _missing_libraries(failures: Sequence[Failure], scorer: Scorer) -> str:
    """A last line for a message, if any of the failures is for want of a module."""
    names = sorted({item.module for item in failures if item.reason == "missing_library"} - {""})
    if not names:
        return ""
    return (
        f"\nA dependency is missing: {scorer.sandbox.runtime.python} cannot import "
        f"{', '.join(names)}. Install what the project and its tests need there, or name another "
        "interpreter with --python. A module of the project's own must be built in its folder."
    )


def _task_maker(
    layout: Layout, whole: Project, trace: Trace, scorer: Scorer, folder: Path
) -> TaskMaker:
    """For tasks that have only those files of the project that its tests need."""
    files = {path: whole.files[path] for path in layout.needed(trace.opened)}
    if len(files) > MAX_JSON_KEYS or sum(map(len, files.values())) > _MAX_TASK_BYTES:
        raise InputError(
            f"{layout.folder}: the packages and their tests exceed the limit of {MAX_JSON_KEYS:,} "
            f"files or {_MAX_TASK_BYTES >> 20} MiB compressed; the largest file is "
            f"{max(files, key=lambda path: len(files[path]))}"
        )
    runtime = scorer.sandbox.runtime
    texts = (layout.files[path].decode(errors="replace") for path in files if path.endswith(".py"))
    named = {name.partition(".")[0] for text in texts for name in imports_of(text)}
    own = {name.partition(".")[0] for name in whole.packages}
    manifest = Manifest(
        about=layout.about,
        source=str(layout.folder),
        python=runtime.python,
        runner=_runner(scorer),
        roots=whole.roots,
        packages=whole.packages,
        test_files=tuple(path for path in whole.test_files if path in files),
        options=trace.options,
        libraries=tuple(sorted((named & trace.modules & runtime.installed) - own)),
        left_out={name: _last_words(failure) for name, failure in trace.failures.items()},
    )
    return TaskMaker(manifest, files, folder)


def _parsed(layout: Layout, project: Project) -> tuple[list[Module], list[Dropped]]:
    """The project's modules other than tests, and those of them that cannot be read."""
    modules, dropped = [], []
    for path in project.files:
        if path.endswith(".py") and path not in project.test_files:
            try:
                module = Module(path, layout.module_of(path), decode_source(layout.files[path]))
                modules += [module] if module.tree.body else []
            except (SyntaxError, ValueError, RecursionError) as error:
                dropped.append(Dropped(path, "murphy's own Python cannot parse it", str(error)))
    return modules, dropped


@dataclass(frozen=True)
class _Trials:
    """Decides for each function whether it makes a task, and with which tests."""

    scorer: Scorer
    maker: TaskMaker
    chooser: TestChooser
    prompts: PromptWriter
    copies: CopyFinder
    max_tests: int

    def run_all(self, functions: Sequence[Function]) -> list[Row | Dropped]:
        """The result for each function, in their order."""
        results = []
        pool = ThreadPoolExecutor(2 * self.scorer.sandbox.cores)
        try:
            with progress("functions", len(functions)) as advance:
                for result in pool.map(self._try, functions):
                    results.append(result)
                    advance()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return results

    def _try(self, function: Function) -> Row | Dropped:
        if not self.chooser.is_reached(function):
            return Dropped(function.name, NOT_REACHED)
        if function.is_empty:
            return Dropped(function.name, "it has no body to write")
        if test := self.chooser.failing_test(function):
            return Dropped(function.name, "a test of it fails", test)
        if not (ranked := self.chooser.ranked(function)):
            return Dropped(function.name, "no test that reaches it passes")
        spare, needed = self.copies.copies(function)
        if needed:
            return Dropped(function.name, "an answer could read a copy of its body", needed[0])
        row = self._row(function, withheld=spare)
        tests = self.chooser.first(ranked, self.max_tests)
        result = self._verified(function, row, tests)
        if isinstance(result, Dropped) and result.reason == _STUB_PASSES:
            others = self.chooser.first([t for t in ranked if t not in tests], _SEARCHED_TESTS)
            if others and (failed := self._run_empty(function, row, others).failures):
                result = self._verified(function, row, [*failed, *tests][: self.max_tests])
        return result

    def _verified(self, function: Function, row: Row, tests: list[str]) -> Row | Dropped:
        """The row with those tests that need the function and that its reference passes."""
        cause = ""
        for _ in range(_ROUNDS):
            # A test that passes although the function raises would pay an answer that does nothing.
            idle = self._run(row, tests, function.stub(_RAISES)).passing
            if not (tests := [test for test in tests if test not in idle]):
                return Dropped(function.name, _STUB_PASSES, f"`{_RAISES}`")
            verdict = whole = self._run(row, tests, function.source)
            task, tried = self.maker.task(self._with_tests(row, tests)), tests
            if whole.solved and task.visible:  # these run alone for feedback, so must need no other
                pending = self.scorer.submit(task, function.source, suite=task.visible_suite)
                verdict, tried = pending.result(), task.visible
            if verdict.solved:
                if self._run_empty(function, row, tests, whole.seconds).solved:
                    return Dropped(function.name, _STUB_PASSES, "`return None`")
                return self._with_tests(row, tests)
            cause = verdict.summary
            if not (tests := [t for t in tests if t in verdict.passing or t not in tried]):
                break
        return Dropped(function.name, "its reference fails", cause)

    def _run(self, row: Row, tests: list[str], code: str) -> Verdict:
        task = self.maker.task(self._with_tests(row, tests))
        timeout = min(MAX_TIMEOUT, max(_MIN_TRIAL_SECONDS, 5 * self.chooser.seconds(tests)))
        return self.scorer.submit(task, code, timeout=timeout).result()

    def _run_empty(
        self, function: Function, row: Row, tests: list[str], seconds: float | None = None
    ) -> Verdict:
        """Try a body that returns None, up to its first failure. Tests may wait for ever on it."""
        task = self.maker.task(self._with_tests(row, tests))
        timeout = Check(seconds=seconds).time_limit()
        code = function.stub(_RETURNS)
        return self.scorer.submit(task, code, timeout=timeout, fail_fast=True).result()

    def _with_tests(self, row: Row, tests: list[str]) -> Row:
        """They stand in the order of the suite."""
        files = {test: file for test, file in self.chooser.files.items() if test in tests}
        return row.model_copy(update={"reached_by": files})

    def _row(self, function: Function, withheld: list[str]) -> Row:
        indent = function.module.lines[function.node.lineno - 1][: function.node.col_offset]
        return Row(
            task_id=function.name,
            name=function.node.name,
            module=function.module.name,
            file=function.module.path,
            first_line=function.first_line,
            last_line=function.last_line,
            prompt=self.prompts.prompt(function),
            reference=function.source,
            heading=function.heading,
            placeholder=textwrap.indent(function.stub(_RAISES), indent).rstrip(),
            withheld=tuple(withheld),
        )
