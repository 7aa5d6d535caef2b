"""Takes a program through its cases, holding one case at a time, and judges each on the host.

Each case has its own time limit. The job's limit caps that, and ends a run in which a case has
already failed, so a slow but right answer passes and an endless loop stays cheap. A task's checker
is untrusted too: it gets a run of its own, which the answer cannot reach.
"""

import contextlib
import json
import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Self

from . import outputs
from .exchange import Exchange, bounded
from .job import MAX_OUTPUT, Failure, Job, Output, RunReport
from .stored_cases import Case
from .suite import CHECKER_SECONDS, ProgramSuite

StartRun = Callable[[Job], AbstractContextManager[Exchange]]
_CALLER = "_call_the_checker"
_FULL_MESSAGES = 1000  # failures after these many are told briefly


def run_cases(
    job: Job, suite: ProgramSuite, start_run: StartRun, on_sleep: Callable[[bool], None]
) -> RunReport:
    """Run the job's `suite`. `start_run` gives a fresh confined run each time that it is called."""
    failures = 0
    program = _Program(job, start_run, on_sleep, math.inf if suite.plain else suite.case_timeout)
    with program, _Checker(suite, job.seed, start_run) as checker:
        report = program.report
        for stored in suite.cases:
            case = Case(stored.name, stored.input, stored.output)  # a large one is read only now
            output = program.run(
                case.input, outputs.output_limit(case), hurry=bool(failures) or suite.plain
            )
            report.add_printed(case.name, program.printed)
            if report.failure:
                break
            if output is None:
                late = f"It ran past the time limit of {program.case_seconds:.3g} s for one case."
                failure = outputs.case_failure(suite, case, "timeout", late)
            else:
                report.outputs = {case.name: output}  # only the last, or they would fill memory
                judge = checker.check if suite.checker else outputs.check_output
                failure = judge(suite, case, output)
                failure = failure and bounded(failure, brief=failures >= _FULL_MESSAGES)
                if _is_only_its_result(program.printed, output, failure):
                    report.printed.pop(case.name, None)
            report.end_test(case.name, report.tests.get(case.name) or failure)
            failures += failure is not None
            if failure and job.fail_fast:
                break
    report.disturbed |= checker.report.disturbed
    return report


def _is_only_its_result(printed: str, output: Output, failure: Failure | None) -> bool:
    """Whether a program printed nothing but a right output, or one that its failure quotes."""
    if not printed or printed != output.stdout or output.notes != "{}":
        return False
    return failure is None or f"Got: {printed!r}" in failure.message


class _Program:
    """Runs one program on input after input. A late case ends its run; the next gets a new one."""

    def __init__(
        self, job: Job, start_run: StartRun, on_sleep: Callable[[bool], None], case_seconds: float
    ) -> None:
        self._job, self._start_run, self._on_sleep = job, start_run, on_sleep
        self._cleanup = contextlib.ExitStack()
        self._exchange: Exchange | None = None
        self.report = RunReport(planned=list(job.suite.names))  # of all the runs together
        self.printed = ""  # in the latest case, for `show_output`
        self.case_seconds = min(job.timeout, case_seconds)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        with self._cleanup:
            if kind is None and self._exchange:
                failure = self._end_run().failure
                # Time that ran out after the last case matters only if files were still to come.
                if failure and (failure.reason != "timeout" or self._job.fetch):
                    self.report.failure = failure

    def run(self, given: str, max_output: int, hurry: bool = False) -> Output | None:
        """None if the case was late, or if all is over, which `report.failure` then says.

        With `hurry`, the job's time limit holds for all the cases together.
        """
        report, timeout = self.report, self._job.timeout
        is_first = self._exchange is None
        if self._exchange is None:
            self._on_sleep(False)
            self._exchange = self._cleanup.enter_context(self._start_run(self._job))
        exchange = self._exchange
        output = exchange.run_case(
            given,
            max_output=max_output,
            seconds=self.case_seconds,
            ceiling=timeout - report.charged_seconds if hurry else math.inf,
            on_sleep=self._on_sleep,
        )
        self.printed = exchange.take_printed()
        if output is not None:
            return output
        ended = self._end_run()
        failure = ended.failure or Failure("exited", "The process ended before the tests finished.")
        was_late = failure.reason == "timeout" and not ended.disturbed
        if was_late and not exchange.latest_limit_held and not is_first:
            return self.run(given, max_output, hurry)  # it ended between two cases
        if not was_late or not exchange.latest_limit_held or report.charged_seconds >= timeout:
            report.failure = failure
        return None

    def _end_run(self) -> RunReport:
        assert self._exchange is not None
        ended = self._exchange.follow(self._on_sleep)
        self._exchange = None
        self._cleanup.close()
        self.report.seconds += ended.seconds
        self.report.charged_seconds += ended.charged_seconds
        self.report.disturbed |= ended.disturbed
        self.report.files |= ended.files
        return ended


class _Checker(_Program):
    """A task's `check(input, expected, output)`. Its run starts when it is first needed."""

    def __init__(self, suite: ProgramSuite, seed: int, start_run: StartRun) -> None:
        self._own_suite = ProgramSuite(function=_CALLER, files=suite.files)
        read = "__import__('json').loads" if suite.function else "str"
        # Each text is read by itself, so that an answer cannot slip in a fourth argument.
        code = f"{suite.checker}\ndef {_CALLER}(*texts): return check(*map({read}, texts))\n"
        own_job = Job(code, self._own_suite, CHECKER_SECONDS, seed=seed)
        super().__init__(own_job, start_run, lambda _: None, CHECKER_SECONDS)

    def check(self, suite: ProgramSuite, case: Case, output: Output) -> Failure | None:
        """Only True accepts. A checker that fails on an output, as on a malformed one, refuses."""
        if failure := outputs.check_ending(suite, case, output):
            return failure
        got = outputs.result_of(suite, output)
        accepted, problem = self._call(case.input, case.output, got)
        if accepted:
            return None
        account = f"Got: {outputs.excerpt(got)}\nThe task's checker refused it."
        if problem is None:
            return outputs.case_failure(suite, case, "wrong_answer", account)
        # Only the last line: the others would show the checker's source to the model.
        last_line = problem.message.rpartition("\n")[2]
        account = f"{account} The checker failed: {last_line}"
        reason = "missing_library" if problem.reason == "missing_library" else "wrong_answer"
        return outputs.case_failure(suite, case, reason, account, problem.module)

    def _call(self, *texts: str) -> tuple[bool, Failure | None]:
        """Whether it returned True, and how it failed if it did."""
        self.report.failure = None
        output = self.run(json.dumps(texts), MAX_OUTPUT)
        if output is None:
            return False, self.report.failure or Failure("timeout", "It ran past its time limit.")
        if problem := outputs.check_ending(self._own_suite, Case("", "", ""), output):
            return False, problem
        return outputs.result_of(self._own_suite, output) == "true", None
