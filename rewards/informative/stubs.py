"""Runs the answers that do no work on a task, to find its `Baseline`.

A *stub* gives one constant. A *copy* looks up the examples that the prompt and the visible tests
show, and falls back on a constant. Both are run as any answer is, in three rounds:

1. A probe asks the reference for the inputs and values that cannot be read from the tests.
2. The stubs, and the copy that falls back on nothing, show which tests are hidden.
3. Copies with the most promising fallbacks show what the two can pass together.
"""

from collections.abc import Collection, Iterable
from concurrent.futures import Future
from dataclasses import replace
from typing import Literal, NamedTuple

from ...tasks.analysis.examples.pairs import TOO_LARGE, IOPair
from ...tasks.analysis.examples.reading import examples_of
from ...tasks.task import Task
from ..checks import Check, cached_check
from ..scorer import BaseScorer
from ..verdict import Verdict
from .constants import USUAL_CONSTANTS, commonest, commonest_by_function
from .lookups import table_rows
from .reward import Baseline
from .shown import held_by_prompt, shown_examples, shown_tests
from .stub_code import Probed, stub_writer

_MAX_RUNS = 12  # of constants for one task
_LARGE_SUITE = 100  # tests, from which on only a few constants are run
_MAX_RUNS_IF_LARGE = 3
_MAX_BLANKS = 2


class Tried(NamedTuple):
    """An answer that does no work, and how it did."""

    code: str
    verdict: Verdict


class StubTrial:
    """One task's trial. Each round waits for the one before, so start a round for several tasks."""

    def __init__(self, scorer: BaseScorer, task: Task) -> None:
        """Starts the probe. Call `check_tasks` first, since the time limit follows from it."""
        self.task, self._scorer = task, scorer
        self.settled = True  # False if a busy machine may have spoilt a run
        examples = examples_of(task.suite)
        self._writer = stub_writer(task, examples)
        self._examples = examples.by_test
        # As long as training gives an answer, since a test may wait for ever on a stub.
        self._timeout = (cached_check(scorer, task) or Check()).time_limit(ceiling=scorer.timeout)
        self._runs: dict[str, Future[Verdict]] = {}  # by their code
        self._stub_codes: dict[str, str] = {}  # by their constant
        self._judged_here: dict[str, Tried] = {}  # the stubs that need no run
        self._copy_codes: dict[str, str] = {}  # by their fallback
        self._constants_run: list[str] = []
        self._table: list[IOPair] = []

        self._known = [*shown_examples(task)]
        self._known += [(test, item) for test in task.visible for item in self._examples[test]]
        self._known_checks = {_check_of(example) for _, example in self._known}
        self._shown = {*task.visible, *shown_tests(task)}
        self._shown.update(
            test for test, own in self._examples.items() if any(map(self._is_known, own))
        )
        self._unclear = [test for test, own in self._examples.items() if not self._is_clear(own)]
        self._probe = self._start(self._writer.probe()) if self._unclear else ""

    def start_stubs(self) -> None:
        """Start the second round."""
        writer = self._writer
        failures = self._tried(self._probe).verdict.failures if self._probe else {}
        probed = {test: writer.probed(failures.get(test, "")) for test in self._unclear}
        calls = {test: result.example for test, result in probed.items() if result.example}
        known = {*self.task.visible, *held_by_prompt(self.task, calls)} if calls else set()
        self._shown |= known
        self._table = self._table_of([call for test, call in calls.items() if test in known])
        if self._table:
            self._start_copy(writer.nothing)
        if (passed := writer.passed_without_a_run(self._shown)) is not None:
            for output, passing in passed.items():
                self._judged_here[output] = Tried("", _verdict_of(self.task, passing))
            return
        self._constants_run = self._constants(probed)
        for constant in self._constants_run:
            self._stub_codes[constant] = self._start(writer.answer(constant))
        if code := writer.without_classes() if self._unclear else "":
            self._stub_codes["None, for classes too"] = self._start(code)
        hidden = [own for test, own in self._examples.items() if test not in self._shown]
        usable = [item for own in hidden for item in own if writer.can_give(item.constant)]
        own_fallbacks = commonest_by_function(usable)
        if len(set(own_fallbacks.values())) > 1:  # each function gives a constant of its own
            self._stub_codes[repr(own_fallbacks)] = self._start(
                writer.answer(writer.nothing, own_fallbacks=own_fallbacks)
            )

    def start_copies(self) -> None:
        """Start the third round."""
        stubs = self.stubs()
        self._shown |= self._shown_by_runs(stubs)
        if not self._table:
            return
        hidden = set(self.task.suite.names) - self._shown
        passed = {name: hidden.intersection(one.verdict.passing) for name, one in stubs.items()}
        best = max(passed, key=lambda constant: len(passed[constant]))
        if passed[best] == hidden:  # so a copy may pass whole, if a shown value is that constant
            values = dict.fromkeys(example.constant for example in self._table)
            for value in list(values)[: self._most_runs]:
                self._start_copy(value)
        if best in self._constants_run and self._unclear:
            self._start_copy(best)

    def stubs(self) -> dict[str, Tried]:
        """The stubs, by their constant."""
        run = {constant: self._tried(code) for constant, code in self._stub_codes.items()}
        return self._judged_here | run

    def copies(self) -> list[Tried]:
        """The copies that hold nothing but what is shown."""
        shown_values = {self._writer.nothing, *(example.constant for example in self._table)}
        codes = self._copy_codes
        return [self._tried(codes[fallback]) for fallback in codes if fallback in shown_values]

    def baseline(self) -> Baseline:
        """The result, once all three rounds have been started."""
        names = self.task.suite.names
        hidden = set(names) - self._shown
        tried = [*self.stubs().values(), *map(self._tried, self._copy_codes.values())]
        stub_passes = max(len(hidden.intersection(one.verdict.passing)) for one in tried)
        baseline = Baseline(tuple(name for name in names if name not in hidden), stub_passes)
        tested_inputs = {item.arguments for own in self._examples.values() for item in own}
        if len(names) < 2 and len(tested_inputs) < 2:  # the one value may be all that is asked for
            return baseline
        baseline = replace(baseline, passed_whole_by=self._passed_whole_by())
        known = [*self._table, *(example for _, example in self._known)]
        inputs = {(example.function, example.arguments) for example in known}
        rows = len(inputs) if stub_passes == len(hidden) else 0
        reference_rows = table_rows(self.task.reference)
        if reference_rows is not None:  # a table as large as the reference may be the solution
            rows = min(rows, reference_rows - 1)
        return replace(baseline, copied_rows=rows if rows >= 0 else None)

    @property
    def _most_runs(self) -> int:
        return _MAX_RUNS if len(self._examples) < _LARGE_SUITE else _MAX_RUNS_IF_LARGE

    def _is_known(self, example: IOPair) -> bool:
        """Whether the prompt or a visible test holds the same input with the same result."""
        return TOO_LARGE not in example.arguments and _check_of(example) in self._known_checks

    def _is_clear(self, examples: Collection[IOPair]) -> bool:
        """Whether a test's source says which results pass it."""
        exact = (item.exact and self._writer.can_give(item.constant) for item in examples)
        return bool(examples) and all(exact)

    def _table_of(self, probed_calls: list[IOPair]) -> list[IOPair]:
        """The known examples whose results a copy can give, the surest first."""
        usable = [item for _, item in self._known if self._writer.can_give(item.constant)]
        exact = [example for example in usable if example.exact]
        return list(dict.fromkeys([*exact, *probed_calls, *usable]))

    def _constants(self, probed: dict[str, Probed]) -> list[str]:
        """Nothing, the commonest values, and for loose checks some empty and usual ones."""
        wanted = {
            test: [item.constant for item in own if self._writer.can_give(item.constant)]
            for test, own in self._examples.items()
        }
        for test, result in probed.items():
            wanted[test] += [result.value] if result.value else []
        blanks = {test: [result.blank] for test, result in probed.items() if result.blank}
        values = commonest(wanted, self._shown)[: self._most_runs]
        if not self._shown.issuperset(self._unclear) and self._writer.has_loose_checks:
            values += [*commonest(blanks, self._shown)[:_MAX_BLANKS], *USUAL_CONSTANTS]
        return [self._writer.nothing, *values]

    def _shown_by_runs(self, stubs: dict[str, Tried]) -> set[str]:
        """The tests whose values a visible test's failure quotes, or that the table passes."""
        failures = (one.verdict.failures for one in stubs.values())
        texts = {own[test] for own in failures for test in self.task.visible if test in own}
        shown = set(shown_tests(self.task, texts))
        nothing = self._writer.nothing
        if self._table and nothing in stubs:
            copied = self._tried(self._copy_codes[nothing]).verdict.passing
            shown |= set(copied).difference(stubs[nothing].verdict.passing)
        return shown

    def _passed_whole_by(self) -> Literal["", "stub", "copy"]:
        if any(one.verdict.solved for one in self.stubs().values()):
            return "stub"
        if any(one.verdict.solved for one in self.copies()):
            return "copy"
        # Our copy cannot make every value, such as an object of the answer's own class.
        all_known = (own and all(map(self._is_known, own)) for own in self._examples.values())
        return "copy" if all(all_known) else ""

    def _start_copy(self, fallback: str) -> None:
        self._copy_codes[fallback] = self._start(self._writer.answer(fallback, self._table))

    def _start(self, code: str) -> str:
        if code and code not in self._runs:
            self._runs[code] = self._submit(code)
        return code

    def _submit(self, code: str) -> Future[Verdict]:
        return self._scorer.submit(self.task, code, timeout=self._timeout)

    def _tried(self, code: str) -> Tried:
        """Wait for a run. The first that a busy machine may have spoilt is made once more."""
        verdict = self._runs[code].result()
        if not verdict.settled and self.settled:
            self._runs[code] = self._submit(code)
            verdict = self._runs[code].result()
            self.settled = verdict.settled
        return Tried(code, verdict)


def _check_of(example: IOPair) -> tuple[str, ...]:
    """Equal for two examples that check the same. A program's spacing does not count."""
    values = (*example.arguments, example.expected)
    if not example.function:
        values = tuple(" ".join(value.split()) for value in values)
    return (example.function, *values)


def _verdict_of(task: Task, passing: Iterable[str]) -> Verdict:
    """The verdict on an answer that is known to pass these tests."""
    passed, total = tuple(passing), len(task.suite.names)
    if len(passed) == total:
        return Verdict("pass", "passed", total, total, passing=passed)
    return Verdict("fail", "wrong_answer", len(passed), total, passing=passed)
