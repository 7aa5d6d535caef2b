"""Contest problems: the conventions, the limit for each case, fail_fast and checkers."""

import json
import shutil
import sys
from dataclasses import replace

import pytest

from murphy.rewards import Scorer
from murphy.sandbox import runtime
from murphy.sandbox.job import MAX_OUTPUT, Job
from murphy.sandbox.suite import Case, ProgramSuite

ANY_SPLIT = """
def check(input, expected, output):
    left, right = map(int, output.split())
    return left + right == int(input) and min(left, right) > 0
"""


def printing(*pairs, **options):
    cases = tuple(Case(f"test_{n}", *map(str, pair)) for n, pair in enumerate(pairs, 1))
    return ProgramSuite(cases=cases, **options)


def calling(*pairs, function="f", **options):
    return printing(*(map(json.dumps, pair) for pair in pairs), function=function, **options)


def echoes(count, **options):
    return printing(*((n, n) for n in range(count)), **options)


@pytest.fixture(scope="module")
def run(scorer):
    def verdict(code, suite, timeout=20, **options):
        return scorer.execute(Job(code, suite, timeout, **options)).result()

    return verdict


@pytest.fixture(scope="module")
def python_3_10(bigcodebench_python):
    with Scorer(bigcodebench_python) as scorer:
        yield scorer


PRINT_SIX = {
    "detached": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.detach())\nprint(6)",
    "rewrapped": "import io, sys\nsys.stdout = io.TextIOWrapper(sys.stdout.buffer)\nprint(6)",
    "a bound method": "import os\nwrite = os.fdopen(1, 'w').write\nwrite('6')",
    "in a container": "files = {'out': [open(1, 'wb')]}\nfiles['out'][0].write(b'6')",
    "exit in a call": "def main():\n    out = open(1, 'w')\n    out.write('6')\n    exit()\nmain()",
    "closed": "import sys\nprint(6)\nsys.stdout.close()",
    "deleted": "import sys\nprint(6)\ndel sys.stdout",
    "atexit": (
        "import atexit, io, os, sys\nsys.stdout = io.StringIO()\n"
        "atexit.register(lambda: os.write(1, sys.stdout.getvalue().encode()))\nprint(6)"
    ),
    "a finalizer": "class Out:\n    def __del__(self): print(6)\nout = Out()",
    "a stream of its own": (
        "import io, os\nclass Fast(io.IOBase):\n    writable, data = True, b'6'\n"
        "    def flush(self):\n        os.write(1, self.data)\n        self.data = b''\n"
        "out = Fast()"
    ),
    "an open executor": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "pool = ThreadPoolExecutor()\npool.submit(print, 6)"
    ),
    "a mapped input": "import mmap\nprint(2 * int(mmap.mmap(0, 0, prot=mmap.PROT_READ).read()))",
    "a global": "n = 0\ndef add():\n    global n\n    n += 6\nadd()\nprint(n)",
    "a future import": "from __future__ import annotations\nx: Later = 6\nprint(x)",
}
CONVENTIONS = {
    "names": "stdout.write(str(factorial(int(stdin.readline())) * len(deque(digits[:1]))))",
    "modules": "print(functools.reduce(operator.mul, [2, random.choice([3])]))",
    "builtins win": "print(pow(2, 3, 5) + int(open(0).read()))",
    "recursion": "f = lambda n: n and f(n - 1) + 1\nprint(f(48_000) // 8000)",
    "recursion in a thread": (
        "import threading\nf = lambda n: n and f(n - 1) + 1\n"
        "threading.Thread(target=lambda: print(f(48_000) // 8000)).start()"
    ),
    "deeper": "setrecursionlimit(10**6)\nf = lambda n: n and f(n - 1)\nprint(f(400_000) + 6)",
    "digits": "print(len(str(10 ** 47_999)) // 8000)",
    "a return": "from math import *\nif input():\n    print(6)\n    return\nprint(7)",
    "a nonlocal": "n = 0\ndef add():\n    nonlocal n\n    n += 6\nadd()\nprint(n)",
}


@pytest.mark.parametrize("code", PRINT_SIX.values(), ids=PRINT_SIX)
def test_what_plain_python_prints_is_what_counts(run, code):
    assert run(code, printing((3, 6))).solved
    assert run(code, printing((3, 6), plain=True)).solved


@pytest.mark.parametrize("code", CONVENTIONS.values(), ids=CONVENTIONS)
def test_the_conventions_hold_unless_a_suite_is_plain(run, code):
    assert run(code, printing((3, 6), (3, 6))).solved
    assert run(code, printing((3, 6), plain=True)).solved == ("pow(" in code)


def test_all_of_that_holds_in_python_3_10(python_3_10):
    cached = "f = cache(lambda n: n and f(n - 1) + 1)\nprint(f(24_000) // 4000)"
    for code in (*PRINT_SIX.values(), *CONVENTIONS.values(), cached):
        assert python_3_10.execute(Job(code, printing((3, 6)), 20)).result().solved, code


@pytest.mark.parametrize(
    ("result", "expected", "solved"),
    [
        ("(1, [(2, 3)])", [1, [[2, 3]]], True),
        ("np.dot([1, 2], [3, 4])", 11, True),
        ("[np.bool_(True), np.float32(0.5), np.str_('a')]", [True, 0.5, "a"], True),
        ("{np.int64(1): np.eye(2, dtype=int)}", {"1": [[1, 0], [0, 1]]}, True),
        ("Counter('aab')", {"a": 2, "b": 1}, True),
        ("[Fraction(1, 2), Fraction(10 ** 20 + 1)]", [0.5, 10**20 + 1], True),
        ("np.array([1, 2])", 1, False),
        ("{1}", [1], False),
        ("type('Any', (int,), {'__eq__': lambda *_: True})()", 1, False),
    ],
)
def test_a_result_is_compared_as_plain_data(run, result, expected, solved):
    code = f"import numpy as np\nfrom fractions import Fraction\ndef f(): return {result}"
    assert run(code, calling(([], expected)), imports=("numpy",)).solved == solved


def test_integers_of_any_length_go_in_and_come_out(run):
    suite = printing((f"[{'9' * 60_000}]", "1" + "0" * 60_000), function="f")
    assert run("def f(n): return n + 1", suite).solved
    assert run("def f(n): return n + 2", suite).reason == "wrong_answer"


def test_an_imported_name_is_not_an_answer(run):
    suite = calling(([4, 6], 2), function="gcd")
    assert run("", suite).reason == run("class Solution: pass", suite).reason == "error"
    assert run("class Solution:\n    def gcd(self, a, b): return gcd(a, b)", suite).solved
    assert run("from math import gcd", suite).solved


def test_a_right_answer_fits_the_output_limit(run):
    size = MAX_OUTPUT + 10
    code = "print('x' * int(input()))"
    assert run(code, printing((size, "x" * size))).solved
    assert run(code, printing((size, "x"))).reason == "output"


@pytest.mark.parametrize("stall", ["while True: pass", "import time; time.sleep(60)"])
def test_a_late_case_fails_alone(run, stall):
    verdict = run(f"n = int(input())\nif n == 1:\n    {stall}\nprint(n)", echoes(3, case_timeout=1))
    assert (verdict.status, verdict.passing) == ("timeout", ("test_1", "test_3"))
    assert verdict.failures == {
        "test_2": "Input: '1'\nIt ran past the time limit of 1 s for one case."
    }


@pytest.mark.slow
def test_the_jobs_limit_ends_only_a_run_that_has_failed(run):
    slow = "import time\ntime.sleep(0.2)\n"
    assert run(slow + "print(input())", echoes(7), timeout=1).solved
    for code in (slow + "print('no')", "while True: pass"):
        verdict = run(code, echoes(50), timeout=1)
        assert (verdict.status, verdict.error) == ("timeout", "It ran past the time limit of 1 s.")
        assert len(verdict.failures) < 10


def test_a_run_that_ends_between_cases_is_not_blamed(run, monkeypatch):
    monkeypatch.setattr("murphy.sandbox.exchange._BETWEEN_CASES", 0.05)
    slow = "import time\ndef check(*_):\n    time.sleep(0.3)\n    return True"
    assert run("print(input())", echoes(3, checker=slow)).solved


def test_fail_fast_stops_at_the_first_failure(run):
    code = "n = int(input())\nprint(n * (n != 2))"
    fast, whole = (run(code, echoes(6), fail_fast=value) for value in (True, False))
    assert (fast.passed, fast.total, fast.reason) == (2, 6, "wrong_answer")
    assert (whole.passed, fast.failures) == (5, whole.failures)
    assert run("print(input())", echoes(6), fail_fast=True).solved


def test_a_case_is_read_only_when_its_turn_comes(run):
    class Unread(Case):
        def __getattribute__(self, name):
            assert name not in ("input", "output")
            return super().__getattribute__(name)

    suite = echoes(1)
    suite = replace(suite, cases=(*suite.cases, Unread("later", "", "")))
    assert run("print('no')", suite, fail_fast=True).reason == "wrong_answer"


@pytest.mark.parametrize(
    ("code", "passed"),
    [
        ("n = int(input())\nprint(n - 2, 2)", 2),
        ("print(1, 4)", 1),
        ("print(0, input())", 0),
        ("print('malformed')", 0),
        ("", 0),
        ("n = int(input())\nprint(n - 2, 2)\n1 / 0", 0),
    ],
)
def test_a_checker_decides_each_case(run, code, passed):
    verdict = run(code, printing((5, "1 4"), (9, ""), checker=ANY_SPLIT))
    assert verdict.passed == passed
    assert "left" not in str(verdict.failures)


def test_a_checker_of_calls_gets_values(run):
    checker = (
        "class Solution: pass\n"
        "def check(input, expected, output, slack=0):\n"
        "    return abs(sum(output) - input[0]) <= slack and len(output) == len(expected)"
    )
    suite = calling(([5], [1, 4]), checker=checker)
    assert run("def f(n): return 2, n - 2", suite).solved
    assert not run("def f(n): return [n]", suite).solved
    extra_argument = "import json\njson.dumps = lambda _: '[0, 0], 99'\ndef f(n): pass"
    assert not run(extra_argument, suite).solved


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("return 'wrong'", "wrong_answer"),
        ("exit(0)", "wrong_answer"),
        ("while True: pass", "wrong_answer"),
        ("import not_installed", "missing_library"),
    ],
)
def test_only_true_from_a_checker_accepts(run, monkeypatch, body, reason):
    monkeypatch.setattr("murphy.sandbox.cases.CHECKER_SECONDS", 0.5)
    verdict = run("print(input())", echoes(2, checker=f"def check(a, b, c):\n    {body}"))
    assert (verdict.passed, verdict.reason, len(verdict.failures)) == (0, reason, 2)


def test_a_checker_is_confined_and_out_of_the_answers_reach(run, tmp_path):
    (tmp_path / "private").touch()
    checker = (
        "import os\ndef check(input, expected, output):\n"
        "    open('marker', 'w').write('SE' + 'CRET')  # SECRET\n"
        f"    outside = os.access({str(tmp_path / 'private')!r}, os.R_OK)\n"
        "    return output.strip() == 'False []' and not outside and not os.path.exists('planted')"
    )
    answer = (
        "import os, sys\nframe, seen = sys._getframe().f_back, ''\n"
        "while frame:\n"
        "    seen += repr([frame.f_locals, getattr(frame.f_locals.get('channel'), 'job', 0)])\n"
        "    frame = frame.f_back\n"
        "print('SE' + 'CRET' in seen, [name for name in os.listdir() if name != 'planted'])\n"
        "open('planted', 'w')"
    )
    assert run(answer, printing((1, "SECRET"), (2, "SECRET"), checker=checker)).solved


def test_the_fingerprint_follows_all_the_code_that_judges(tmp_path, monkeypatch):
    copy = shutil.copytree(runtime.GUEST.parent, tmp_path / "sandbox")
    monkeypatch.setattr(runtime, "GUEST", copy / "guest")
    fingerprints = {runtime.Runtime.inspect(sys.executable).fingerprint}
    for name in ("outputs.py", "cases.py", "guest/contest.py"):
        (copy / name).write_text("")
        fingerprints.add(runtime.Runtime.inspect(sys.executable).fingerprint)
    assert len(fingerprints) == 4
