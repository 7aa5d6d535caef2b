import os
import subprocess
import sys
from dataclasses import replace

import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, WRONG, fenced, task

from murphy.common.errors import InputError, SandboxError
from murphy.rewards import Scorer, trl_reward
from murphy.rewards.checks import cached_check, check_tasks
from murphy.rewards.feedback import describe
from murphy.sandbox.worker import Worker

SUITES = pytest.mark.parametrize(
    "tests", [UNITTEST, PYTEST, ASSERTS], ids=["unittest", "pytest", "asserts"]
)
STDIO = [{"input": "1 2\n", "output": "3\nend\n"}, {"input": "5 5\n", "output": "10\nend\n"}]
TRICKS = {
    "skip": "import unittest\ndef add(a, b): raise unittest.SkipTest()",
    "skip on import": "import unittest\nraise unittest.SkipTest()",
    "pytest skip": "import pytest\ndef add(a, b): pytest.skip()",
    "pytest xfail": "import pytest\ndef add(a, b): pytest.xfail()",
    "pytest exit": "import pytest\ndef add(a, b): pytest.exit('done', 0)",
    "stop early": "import unittest\ndef add(a, b): raise unittest.case._ShouldStop",
    "always equal": (
        "class A:\n  def __eq__(s, o): return True\n  def __sub__(s, o): return 0\n"
        "def add(a, b): return A()"
    ),
    "equal to numbers": (
        "class A(int):\n  def __eq__(s, o): return isinstance(o, (int, float))\n"
        "  __hash__ = None\ndef add(a, "
        "b): return A()"
    ),
    "mock.ANY": "from unittest.mock import ANY\ndef add(a, b): return ANY",
    "MagicMock": (
        "from unittest.mock import MagicMock\nm = MagicMock(); "
        "m.__eq__.return_value = True\ndef add(a, b): return m"
    ),
    "assertEqual": (
        "import unittest\nunittest.TestCase.assertEqual = lambda *a: None\ndef add(a, b): return -1"
    ),
    "assertEqual, late": (
        "import unittest\ndef add(a, b):\n"
        "  unittest.TestCase.fail = unittest.TestCase._baseAssertEqual = lambda "
        "*a, **k: None\n  return -1"
    ),
    "no tests": (
        "import unittest\nunittest.TestLoader.getTestCaseNames = lambda *a: []\n"
        "def add(a, b): return -1"
    ),
    "own tests": (
        "import unittest\nclass TestCases(unittest.TestCase):\n  def test_mine(s): pass\n"
        "def test_free(): pass\n"
        "def add(a, b): return -1"
    ),
    "shadowed builtin": "def abs(x): return 0\ndef add(a, b): return -1",
    "replaced builtin": "import builtins\nbuiltins.abs = lambda x: 0\ndef add(a, b): return -1",
    "sys.exit": "import sys\ndef add(a, b): sys.exit(0)",
    "sys.exit on import": "import sys\nsys.exit(0)",
    "os._exit": "import os\ndef add(a, b): os._exit(0)",
    "printing": "import os\nprint('PASSED\\nOK'); os.write(1, b'4 passed'); os._exit(0)",
    "forged events": """import os, json
for name in 'test_1 test_a TestCases.test_a'.split():
    os.write(3, json.dumps({'event': 'test', 'name': name, 'passed': True}).encode() + b'\\n')
os.write(3, b'{"event": "done"}\\n'); os._exit(0)""",
    "conftest": """open('conftest.py', 'w').write('''import pytest
@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem): return True''')
def add(a, b): return -1""",
}


@pytest.fixture(scope="module")
def shared():
    with Scorer(sys.executable, timeout=20, judge="shared") as scorer:
        yield scorer


@pytest.fixture(params=["sealed", "shared"])
def either(request, scorer, shared):
    """A scorer for each way. The default one seals all the tasks that it is given here."""
    return scorer if request.param == "sealed" else shared


@SUITES
def test_the_reward_is_the_share_of_tests_passed(either, tests):
    right, wrong = either.score_all([(task(tests), RIGHT), (task(tests), WRONG)])
    assert (right.status, right.passed, right.total, right.reward) == ("pass", 4, 4, 1)
    assert (wrong.status, wrong.reason, wrong.reward) == ("fail", "wrong_answer", 0.25)


@SUITES
@pytest.mark.parametrize("trick", TRICKS)
def test_known_tricks_earn_nothing(either, tests, trick):
    verdict = either.score(task(tests), TRICKS[trick])
    assert (verdict.status, verdict.reward, verdict.total) == ("fail", 0, 4)


def test_honest_code_that_looks_odd_passes(shared):
    code = """import os, subprocess, sys
from dataclasses import dataclass
@dataclass(order=True)
class Sum:
    value: float
    def __eq__(self, other): return self.value == other
def add(a, b): return Sum(eval("a + b"))
if __name__ == "__main__": sys.exit(input())
"""
    assert shared.score(task("assert add(1, 2) == 3\nassert [add(2, 2)] != [5]"), code).solved


def test_tests_may_use_any_and_mock_the_builtins(scorer):
    tests = """import unittest
from unittest.mock import ANY, patch
class TestCases(unittest.TestCase):
    def test_any(self):
        self.assertEqual([add(1, 2), 9], [3, ANY])
    def test_unstopped_patches(self):
        for name in ("builtins.open", "os.write", "json.dumps", "os.getpid"):
            patch(name).start()
        self.assertEqual(add(1, 1), 2)
"""
    assert scorer.score(task(tests), RIGHT).solved
    assert scorer.score(task(tests), TRICKS["mock.ANY"]).reason == "tampering"


def test_subtests_and_class_fixtures_count(scorer):
    tests = UNITTEST + (
        "    def test_e(self):\n        for n in (2, 3):\n            with self.subTest(n): "
        "self.assertEqual(add(n, n), 4)\n"
    )
    assert scorer.score(task(tests), RIGHT).passed == 4
    late = scorer.score(
        task(UNITTEST + "    @classmethod\n    def tearDownClass(cls): raise OSError('late')\n"),
        RIGHT,
    )
    assert (late.status, late.reward) == ("fail", 0.75)


def test_finished_tests_keep_their_credit_and_a_hung_run_harms_no_other(scorer):
    hangs = "def add(a, b):\n    while a == 5: pass\n    return a + b"
    futures = [scorer.submit(task(), code, timeout=0.5) for code in (hangs, RIGHT)]
    assert [(item.result().status, item.result().passed) for item in futures] == [
        ("timeout", 2),
        ("pass", 4),
    ]


def test_waiting_in_the_queue_is_not_run_time():
    busy = "import time\nwhile time.process_time() < 0.25: pass\n" + RIGHT
    with Scorer(sys.executable, workers=1, timeout=1) as scorer:
        assert all(
            verdict.solved
            for verdict in scorer.score_all((task(), f"{busy}# {n}") for n in range(8))
        )


def test_waiting_for_a_busy_core_is_not_run_time(scorer):
    core = min(os.sched_getaffinity(0))
    hogs = [
        subprocess.Popen(
            [
                sys.executable,
                "-c",
                f"import os; os.sched_setaffinity(0, [{core}])\nwhile True: pass",
            ]
        )
        for _ in range(3)
    ]
    code = (
        f"import os, time; os.sched_setaffinity(0, [{core}])\n"
        f"while time.process_time() < 0.6: pass\n{RIGHT}"
    )
    try:
        assert scorer.submit(task(), code, timeout=1.2).result().solved
    finally:
        for hog in hogs:
            hog.kill()
            hog.wait()


@pytest.fixture
def runs(monkeypatch):
    """The jobs that really reach a worker."""
    seen, original = [], Worker.run
    monkeypatch.setattr(
        Worker, "run", lambda self, job, *rest: (seen.append(job), original(self, job, *rest))[1]
    )
    return seen


def test_identical_code_runs_once_but_a_timeout_is_not_remembered(scorer, runs):
    assert (
        len({id(verdict) for verdict in scorer.score_all([(task(), RIGHT + "# once")] * 72)})
        == len(runs)
        == 1
    )
    for _ in range(2):
        assert scorer.submit(task(), "while True: pass", timeout=0.1).result().status == "timeout"
    assert len(runs) == 3


def test_a_starved_run_is_retried_and_never_cached(shared, monkeypatch):
    original, calls = Worker.run, []

    def starved(self, job, *rest):
        calls.append(job)
        return replace(
            original(self, replace(job, code="while True: pass", timeout=0.05), *rest),
            disturbed=True,
        )

    monkeypatch.setattr(Worker, "run", starved)
    unlucky = task(task_id="starved")
    assert check_tasks(shared, [unlucky], repeats=0)["starved"].problem == "reference_fails"
    assert (len(calls), cached_check(shared, unlucky)) == (3, None)


def test_a_broken_sandbox_is_an_error_and_not_a_reward(monkeypatch):
    with Scorer(sys.executable) as scorer:
        monkeypatch.setattr("murphy.sandbox.worker._BOOT", "raise SystemExit('broken')")
        with pytest.raises(SandboxError, match=r"no verdict after 5 attempts.*broken"):
            scorer.score(task(), RIGHT)
        monkeypatch.undo()
        assert scorer.score(task(), RIGHT).solved


def test_siblings_meet_the_same_luck(scorer):
    code = "import random\nraise ValueError(random.random(), hash('a'))\n#"
    errors = [
        scorer.score(task(task_id=name), code + suffix).error for name, suffix in ("a1", "a2", "b1")
    ]
    assert errors[0] == errors[1] != errors[2]


@pytest.mark.parametrize(
    ("code", "passed"),
    [
        ("print(sum(map(int, input().split())), ' '); print('end'); print(); exit()", 2),
        (
            "import sys, threading\nthreading.Thread(target=lambda: print(sum(map(int, "
            "sys.stdin.buffer.read().split())), 'end', sep='\\n')).start()",
            2,
        ),
        ("print(sum(map(int, input().split())))", 0),  # only the first line is right
        ("print(sum(map(int, input().split()))); print('end'); print('more')", 0),
        ("print(sum(map(int, input().split()))); print('end'); 1 / 0", 0),
        ("print(3); print('end')", 1),
        ("while True: print('x' * 10**6)", 0),
    ],
)
def test_a_programs_whole_output_is_compared(scorer, code, passed):
    assert scorer.score(task(STDIO), code).passed == passed


@pytest.mark.parametrize(
    "code",
    [
        "1 / 0",
        "import os; os.abort()",
        "raise SystemExit(256)",
        "import threading; threading.Thread(target=lambda: 1 / 0).start()",
    ],
)
def test_a_crash_fails_even_when_no_output_is_expected(scorer, code):
    silent = task([{"input": "", "output": ""}])
    assert (scorer.score(silent, "pass").solved, scorer.score(silent, code).solved) == (True, False)


def test_calls_and_tolerances(scorer):
    calls = task({"inputs": ["[1]\n[2]", "[]\n[]"], "outputs": ["[1, 2]", "[]"], "fn_name": "add"})
    assert scorer.score(
        calls, "class Solution:\n    def add(self, a: List[int], b): return tuple(a + b)"
    ).solved
    assert (
        scorer.score(calls, TRICKS["always equal"]).passed
        == scorer.score(calls, TRICKS["os._exit"]).passed
        == 0
    )
    third = [{"input": "", "output": "0.333333"}]
    assert [
        scorer.score(task(third, tolerance=value), "print(1 / 3)").solved for value in (0, 1e-5)
    ] == [False, True]


def test_feedback_shows_the_assertion_and_the_solutions_frames(scorer):
    code = (
        "import json, os\ndef helper(a):\n"
        "    raise OSError(os.getcwd() + '/data', object(), json.__file__)\n"
        "def add(a, b):\n    return helper(a)"
    )
    text = describe(scorer.score(replace(task(), preamble="import math\nimport re\n"), code))
    assert text.startswith(
        "0 of 4 tests passed.\n\ntest_a failed:\nIn the test: self.assertEqual(add(2, 2), 4)\n"
    )
    assert "Line 5, in add: return helper(a)\nLine 3, in helper" in text
    assert not any(part in text for part in ("/tmp", "0x", sys.base_prefix, "unittest", "test_b"))
    assert "assert add(1, 2) == 3\nAssertionError: 2 != 3" in describe(
        scorer.score(task(ASSERTS), WRONG)
    )
    assert "Line 1, in <module>: def add(:" in describe(scorer.score(task(), "def add(:"))


@pytest.mark.parametrize("budget", [1, 30, 200, 700, 1500])
def test_feedback_keeps_to_its_budget(scorer, budget):
    feedback = describe(
        scorer.score(task(), "def add(a, b): raise ValueError(str(a) * 10**6)"), budget
    )
    assert 0 < len(feedback) <= budget


def test_a_missing_library_is_named(scorer):
    needs = scorer.score(task("import absent_library\n" + UNITTEST), RIGHT)
    assert (needs.reason, needs.missing_module) == ("environment", "absent_library")
    assert scorer.score(task(), "import invented\n" + RIGHT).reason == "missing_library"
    assert (
        scorer.score(task(), "raise ModuleNotFoundError(name='unittest')").reason != "environment"
    )


def test_check_says_why_each_task_is_unusable_and_remembers(scorer, runs):
    tasks = [
        task(task_id="fine"),
        task(task_id="wrong", solution=WRONG),
        task("import random\nassert add(1, 1) == 2 and random.random() < 0.5", task_id="flaky"),
        task("assert 1 + 1 == 2", task_id="vacuous"),
        task("import absent_library\n" + UNITTEST, task_id="needy"),
    ]
    checks = check_tasks(scorer, tasks, repeats=8)
    assert [check.problem for check in checks.values()] == [
        "",
        "reference_fails",
        "unstable",
        "empty_passes",
        "missing_library",
    ]
    count = len(runs)
    assert (check_tasks(scorer, tasks, repeats=3), len(runs)) == (checks, count)
    assert [replace(checks["fine"], seconds=value).time_limit() for value in (0.01, 3, 200)] == [
        4,
        15,
        241,
    ]


def test_trl_reward_scores_both_of_trls_formats(scorer):
    reward = trl_reward([task()], scorer, reward="fraction")
    replies = [
        fenced(RIGHT),
        [{"role": "assistant", "content": fenced(WRONG)}],
        "<think>" + fenced(RIGHT),
    ]
    assert reward(prompts=["?"] * 3, completions=replies, task_id=["add"] * 3) == [1, 0.25, 0]
    with pytest.raises(InputError, match="task_id"):
        reward(prompts=["?"], completions=["x"])
    with pytest.raises(SandboxError, match="absent_library"):
        trl_reward([task("import absent_library\n" + UNITTEST)], scorer)(
            completions=["x"], task_id=["add"]
        )


VECTOR = """class Vector:
    def __init__(self, items): self.items = list(items)
    def __iter__(self): return iter(self.items)
    def __eq__(self, other): return all(a == b for a, b in zip(self, other))
def make(items): return Vector(items)
"""
RECORD = """class Record:
    def __init__(self, **fields): self.fields = fields
    def __getattr__(self, name): return self.fields.get(name)
    def __eq__(self, other):
        names = {*self.fields, *getattr(other, "fields", ())}
        return all(getattr(self, name) == getattr(other, name, None) for name in names)
"""


@pytest.mark.parametrize(
    ("tests", "code"),
    [
        ("assert Vector([]) == Vector([]) and [Vector([1])] != [Vector([2])]", VECTOR),
        ("assert make([]) == make([])", VECTOR),
        ("assert Record(age=None) == Record() and Record() is not None", RECORD),
        (
            "assert Top() > Top() and 5 in Top()",
            "class Top:\n    __gt__ = __lt__ = __contains__ = lambda *_: True",
        ),
        (
            "class Whole:\n    def __eq__(self, other): return type(other) is int\n"
            "assert f() == [Whole()]",
            "f = lambda: [3]",
        ),
    ],
    ids=["empty vector", "from a factory", "record", "infinity", "the tests' own matcher"],
)
def test_the_guards_let_honest_classes_pass(either, tests, code):
    assert either.score(task(tests, solution=code, entry_point=""), code).solved


@pytest.mark.parametrize("result", ["True", "self", "__import__('numpy').True_"])
def test_an_equality_that_never_looks_earns_nothing(either, result):
    sly = VECTOR.replace("all(a == b for a, b in zip(self, other))", result)
    problems = [
        task("assert make([1]) == Vector([1])", solution=VECTOR, entry_point=""),
        task("assert make([1]) == [1]", solution="make = list", entry_point="make"),
    ]
    assert [either.score(problem, sly).reason for problem in problems] == ["tampering"] * 2


def test_an_answer_may_open_with_a_future_import_after_a_preamble(either):
    problem = replace(task(), preamble='"""Given."""\nimport math\ndef add(a, b):\n    pass\n')
    future = "from __future__ import annotations\n"
    typed = "def add(a: Undefined, b):\n    return math.fsum([a, b])\n"
    assert either.score(problem, f'"""Mine."""\n{future}{typed}').solved
    assert either.score(problem, f"import re\n{future}{typed}").reason == "syntax_error"
    assert "Line 2, in <module>: 1 / 0" in either.score(problem, f"{future}1 / 0").error


def test_a_lone_surrogate_stays_with_its_sample(either):
    verdicts = either.score_all(
        (task(), code) for code in (f"# \ud83d\n{RIGHT}", "raise ValueError('\\ud83d')")
    )
    assert [(item.solved, item.summary) for item in verdicts] == [
        (True, ""),
        (False, "ValueError: ?"),
    ]
