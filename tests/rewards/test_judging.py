"""Which way a task is judged, how that is kept, `fail_fast`, and faults of a single task."""

import json
import sys
from concurrent.futures import Future
from dataclasses import asdict, replace

import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, WRONG, task

from murphy.common.errors import InputError
from murphy.rewards import Scorer, decisions, load_tasks
from murphy.rewards.checks import Check, cached_check, check_tasks
from murphy.rewards.judging import Judging
from murphy.sandbox.job import JobError
from murphy.tasks.analysis.sealing import why_shared

STACK = "class Stack:\n    def size(self): return 0\n"


def with_test(body, parameters="", **fields):
    lines = body.replace("\n", "\n    ")
    return task(f"def test_it({parameters}):\n    {lines}\n    assert add(1, 2) == 3", **fields)


@pytest.fixture
def jobs(scorer, monkeypatch):
    """The jobs that the scorer executes."""
    seen, execute = [], scorer.execute
    monkeypatch.setattr(
        scorer, "execute", lambda job, *rest: seen.append(job) or execute(job, *rest)
    )
    return seen


@pytest.mark.parametrize(
    ("problem", "why"),
    [
        (with_test("from unittest.mock import patch"), "mock"),
        (with_test("import unittest; unittest.mock"), "mock"),
        (with_test("pass", "monkeypatch"), "mock"),
        (with_test("import random; random.seed(1)"), "seed"),
        (with_test("from numpy.random import seed"), "seed"),
        (with_test("import inspect"), "inspect"),
        (with_test("import time; time.sleep = print"), "replace `time.sleep`"),
        (with_test("open('data', 'w')"), "open"),
        (with_test("pass", "caplog"), "logs"),
        (with_test("assert add.__code__.co_argcount == 2"), "fails when sealed"),
        (with_test("import pathlib; add(pathlib.Path('a').parts, ()); add(pathlib.Path(), 1)"), ""),
        (with_test("assert add.__code__", solution=""), "no reference"),
        (with_test("import pathlib", solution=""), "import `pathlib`"),
        (with_test("assert pd.Series([3]).sum() == 3", solution=""), "objects of `pd`"),
        (with_test("assert add('a', '') is add('', 'a')", solution=""), "identities"),
        (with_test("assert Money(1) == 1", solution="", prompt="A class, and add."), "plain data"),
        (with_test("assert calls == 0", solution=""), "`calls`"),
        (task("RATE = 2\nassert add(1, 1) == 4", solution="", prompt="add, by RATE"), "`RATE`"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_tests_that_need_one_process_stay_shared(scorer, problem, why):
    judging = scorer.judging(problem).result()
    assert judging.judge == "shared"
    assert why in judging.why


@pytest.mark.parametrize(
    "body",
    [
        "seed = 'mock, seed and open are only words here'",
        "import random; random.Random(3).random()",
        "import io, sys; sys.stdout = io.StringIO()",
        "assert type(add(1, 2)) is int and add(1, 2) is not None",
        "exec('x = 1', {})",
    ],
)
def test_plain_tests_are_sealed_even_without_a_reference(scorer, body):
    verdict = scorer.score(with_test(body, solution=""), RIGHT)
    assert (verdict.judge, verdict.solved) == ("sealed", True)


def test_a_tasks_files_are_the_judges_unless_the_answer_needs_them(scorer):
    def with_file(**fields):
        problem = with_test("import want; assert add(2, 2) == want.SUM", **fields)
        return replace(problem, suite=replace(problem.suite, files={"want.py": "U1VNID0gNA=="}))

    verdict = scorer.score(with_file(), "import want\n" + RIGHT)
    assert (verdict.judge, verdict.missing_module) == ("sealed", "want")
    assert scorer.score(with_file(prompt="Use want."), "import want\n" + RIGHT).solved


def test_the_reference_runs_once_and_no_answer_has_a_say(scorer, jobs):
    problem = task(ASSERTS, task_id="decided once")
    codes = ["import inspect, unittest.mock", WRONG, RIGHT]
    verdicts = scorer.score_all((problem, code) for code in codes)
    verdicts.append(scorer.submit_reply(problem, "No code.")[1].result())
    assert {verdict.judge for verdict in verdicts} == {"sealed"}
    assert [job.code for job in jobs] == [RIGHT, *codes[:2]]


def test_submitting_does_not_wait_for_the_decision(scorer, monkeypatch):
    trial, execute = Future(), scorer.execute
    monkeypatch.setattr(scorer, "execute", lambda *_: trial)
    pending = scorer.submit(task(task_id="undecided"), WRONG)
    assert not pending.done()
    monkeypatch.setattr(scorer, "execute", execute)
    trial.set_result(scorer.score(task(), RIGHT))
    assert pending.result().passed == 1


def test_a_stored_decision_is_pinned_and_outweighs_the_caches(scorer, jobs):
    problem = task("assert Stack().size() == 0", entry_point="Stack", solution=STACK)
    check = check_tasks(scorer, [problem], repeats=1)["add"]
    stored = json.loads(json.dumps({"check": asdict(check), "judging": asdict(check.judging)}))
    assert Check(**stored["check"]).judging == Judging.from_json(stored["judging"]) == check.judging
    assert (check.judge, check.handles, check.problem) == ("sealed", (".size", "Stack()"), "")
    assert scorer.score(problem, STACK).judge == "sealed"
    scorer.pin(problem, Check().judging)  # as format 1 stored it
    assert scorer.score(problem, STACK).judge == "shared"
    assert check_tasks(scorer, [problem], repeats=1)["add"].judge == "shared"
    with pytest.raises(InputError, match="'sealed' or 'shared'"):
        Judging.from_json({"judge": "auto"})


def test_a_chosen_judge_holds_for_every_test_suite():
    inspects = with_test("assert add.__code__")
    program = task([{"input": "", "output": "1"}], solution="print(1)", task_id="program")
    for judge, problem in (("sealed", "reference_fails"), ("shared", "")):
        with Scorer(sys.executable, judge=judge) as scorer:
            checks = check_tasks(scorer, [inspects, program], repeats=0)
            assert (checks["add"].judge, checks["add"].problem) == (judge, problem)
            assert checks["program"].judge == scorer.score(program, "").judge == "sealed"
    with pytest.raises(InputError, match="auto, sealed, shared"):
        Scorer(sys.executable, judge="strict")


def test_no_check_outlives_the_rules_that_made_it(scorer, monkeypatch):
    problem = task(task_id="corrected")
    check_tasks(scorer, [problem], repeats=0)
    assert cached_check(scorer, problem)
    monkeypatch.setattr(decisions, "RULES_DIGEST", 0)
    assert cached_check(scorer, problem) is None


@pytest.mark.parametrize(
    "tests", [UNITTEST, PYTEST, ASSERTS], ids=["unittest", "pytest", "asserts"]
)
@pytest.mark.parametrize("judge", ["sealed", "shared"])
def test_fail_fast_stops_at_the_first_failure_and_is_cached_apart(scorer, tests, judge):
    problem = task(tests, task_id=f"fast and {judge}")
    scorer.pin(problem, Judging(judge, ()))
    code = "def add(a, b): return a + b if a != 1 else 0"
    fast, whole = (scorer.submit(problem, code, fail_fast=on).result() for on in (True, False))
    assert (fast.fail_fast, fast.passed, fast.total, fast.error) == (True, 1, 4, "")
    assert (whole.fail_fast, whole.passed, whole.failures) == (False, 3, fast.failures)
    assert scorer.submit(problem, RIGHT, fail_fast=True).result().solved


def test_a_task_that_cannot_be_sent_harms_no_other(scorer, monkeypatch):
    huge, execute = task(ASSERTS + "assert add(0, 0) == 0", task_id="huge"), scorer.execute

    def refuse_the_huge(job, *rest):
        if job.suite is not huge.suite:
            return execute(job, *rest)
        (refusal := Future()).set_exception(JobError("its tests are too large"))
        return refusal

    monkeypatch.setattr(scorer, "execute", refuse_the_huge)
    checks = check_tasks(scorer, [huge, task()])
    assert checks["huge"].explanation == "it cannot be scored: its tests are too large"
    assert (checks["add"].problem, cached_check(scorer, huge)) == ("", None)
    verdict = scorer.score(huge, RIGHT)
    assert (verdict.reason, verdict.settled, verdict.total) == ("unscorable", False, 5)


def test_bigcodebench_stays_shared(public_tasks):
    assert all(map(why_shared, public_tasks("bigcodebench")))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "share"), [("humaneval", 0.98), ("mbpp", 0.95), ("kodcode", 0.85)]
)
def test_the_public_sets_are_sealed(scorer, public_tasks, shared_data, name, share):
    """On every eighth task. `benchmarks/judging.py` counts them all."""
    kodcode = shared_data / "kodcode" / "kodcode_demo.jsonl.gz"
    tasks = (load_tasks(kodcode) if name == "kodcode" else public_tasks(name))[::8]
    judges = [future.result().judge for future in [scorer.judging(item) for item in tasks]]
    assert judges.count("sealed") >= share * len(tasks)
