import json
import tarfile

import pytest
from helpers import PYTEST, RIGHT, UNITTEST, fenced, task
from rescore import is_constant, read_answers, rescore

from murphy.common.errors import InputError
from murphy.evaluation.runs import RunFolder
from murphy.rewards import Task, Verdict, load_tasks, trl_reward
from murphy.rewards.feedback import describe
from murphy.rewards.informative import informative_reward
from murphy.rewards.shortcuts import measure_shortcuts, shortcut_warning
from murphy.rewards.shown import shown_tests
from murphy.rewards.stub_code import is_constant_answer
from murphy.rewards.stubs import stub_results
from murphy.sandbox.suite import Case, Suite

PAIRS = [(1, 2), (0, 5), (5, 0), (2, 3), (4, 4), (7, 2), (1, 9)]  # three add up to 5
SUMS = "".join(f"assert add({a}, {b}) == {a + b}\n" for a, b in PAIRS)
PROMPT = "Write add(a, b).\n>>> add(1, 2)\n3"
NOT_FOR_NINE = "def add(a, b):\n    return a + b if b != 9 else 0"


def verdict(passing, total=6):
    status = "pass" if len(passing) == total else "fail"
    return Verdict(status, "", len(passing), total, passing=tuple(passing))


def stubs_of(scorer, one):
    return stub_results(scorer, [one])[one.task_id]


def counts(stubs):
    return {constant.strip(): len(tests) for constant, tests in stubs.items()}


@pytest.mark.parametrize(
    ("passing", "shown", "expected"),
    [
        ("abcdef", "abcdef", 1),
        ("abcde", "", (5 - 3) / (6 - 3)),
        ("abcde", "a", (4 - 2) / (5 - 2)),
        ("abcde", "abc", (2 - 1) / (3 - 1)),  # now the other stub is the best
        ("abc", "", 0),
        ("a", "", 0),
        ("abcdf", "abcde", 1),
        ("bcdef", "abcef", 0),  # a stub passes all that is left
        ("abcde", "abcdef", 0),
    ],
)
def test_the_formula(passing, shown, expected):
    stubs = {"0": ["a", "b", "c"], "1": ["d"]}
    assert informative_reward(verdict(passing), shown, stubs) == pytest.approx(expected)


def test_a_run_that_fails_after_its_last_test_has_not_the_full_reward():
    crashed = Verdict("fail", "exited", 3, 4, passing=tuple("abcd"), error="It ended.")
    assert informative_reward(crashed, "", {}) == 0.75


def test_stubs_are_run_once_and_stored_as_json(scorer, monkeypatch):
    add = task(SUMS, prompt=PROMPT)
    stubs = stubs_of(scorer, add)
    assert counts(stubs) == {"5": 3, "3": 1, "8": 1, "9": 1, "10": 1}
    monkeypatch.setattr(scorer, "submit", None)
    assert stubs_of(scorer, add) == stubs == json.loads(json.dumps(stubs))


@pytest.mark.parametrize(
    ("tests", "solution", "expected"),
    [
        (UNITTEST, RIGHT, {"4": 1, "3": 1, "1.5": 1, "11": 1}),
        (PYTEST, RIGHT, {"4": 1, "11": 1, "1.5": 1}),
        ("assert add(1, 1)\nassert add(2, 1)\nassert not add(0, 0)", RIGHT, {"True": 2, "None": 1}),
        (
            "from collections import deque\nassert add(deque([1]), deque()) == deque([1])",
            RIGHT,
            {"deque([1])": 1},
        ),
        (  # only the reference can tell these values
            "def both(x):\n    return 2 * x\n"
            "def test_a():\n    assert add(2, 2) == both(2)\n"
            "def test_b():\n    assert add(1, 3) == both(2)",
            RIGHT,
            {"4": 2},
        ),
        (
            "assert add().of(1, 1) == 2\nassert add().of(2, 0) == 2",
            "class add:\n    def of(self, a, b):\n        return a + b",
            {"2": 2},
        ),
    ],
    ids=["unittest", "pytest", "truth", "import", "computed", "class"],
)
def test_constants_are_found_in_every_kind_of_test(scorer, tests, solution, expected):
    found = counts(stubs_of(scorer, task(tests, solution=solution)))
    assert found.items() >= expected.items()


def test_a_large_suite_runs_few_stubs_and_still_knows_the_rest(scorer, monkeypatch):
    add = task("".join(f"assert add({n % 40}, 0) == {n % 40}\n" for n in range(120)))
    submitted, submit = [], scorer.submit
    monkeypatch.setattr(scorer, "submit", lambda *a, **k: submitted.append(a) or submit(*a, **k))
    assert counts(stubs_of(scorer, add)) == {str(n): 3 for n in range(40)}
    assert len(submitted) == 4


@pytest.mark.parametrize("function", ["", "add"])
def test_a_programs_stubs_pass_what_they_would_if_run(scorer, function):
    outputs = [0.5, 0.5000001, 2.5, 0.5, 7.0]
    cases = [{"input": [n] if function else f"{n}", "output": x} for n, x in enumerate(outputs)]
    program = task(cases, solution="", entry_point="", fn_name=function, tolerance=1e-3)
    stubs = stubs_of(scorer, program)
    assert counts(stubs) == {"0.5": 3, "0.5000001": 3, "2.5": 1, "7.0": 1}
    for constant, tests in stubs.items():
        code = f"def add(n):\n    return {constant}" if function else f"print({constant})"
        assert set(scorer.score(program, code).passing) == set(tests)


def test_where_a_checker_decides_the_stubs_are_run(scorer):
    checker = "def check(input, expected, output):\n    return int(input) % int(output) == 0"
    cases = (Case("a", "4", "2"), Case("b", "6", "3"), Case("c", "9", "3"), Case("d", "10", "5"))
    divisor = Task("divisor", "Print a divisor.", Suite("program", cases=cases, checker=checker))
    assert stubs_of(scorer, divisor) == {"2": ["a", "b", "d"], "3": ["b", "c"], "5": ["d"]}


def test_a_constant_that_no_stub_tried_earns_nothing(scorer):
    add = task("assert add(1, 1) % 2 == 0 < add(1, 1) % 3\nassert add(1, 2) % 7 < 4\n" + SUMS)
    code = "def add(a, b):\n    return 14"
    scored = scorer.score(add, code)
    assert scored.passed == 2
    assert informative_reward(scored, (), {}) > 0 == informative_reward(scored, (), {}, code)


@pytest.mark.parametrize(
    ("code", "constant"),
    [
        ("def f(x):\n    'Doc.'\n    y = [1, -2]\n    return y\nprint(1)", True),
        ("class A:\n    def f(self):\n        return float('inf')", True),
        ("print('YES')", True),
        ("from typing import List\ndef f(x: List[int]) -> int:\n    return 0", True),
        ("def f(x):\n    return x", False),
        ("x = 1\ndef f(x):\n    return x", False),
        ("def f(x):\n    x.sort()", False),
        ("def f(x):\n    if x:\n        return 1\n    return 1 - 1", False),
        ("print(int(input()))", False),
        ("from math import gcd", False),
        ("", False),
    ],
)
def test_only_plain_constants_count_as_stubs(code, constant):
    assert is_constant_answer(code) == constant


def test_copying_feedback_earns_nothing_and_honest_work_does(scorer):
    add = task(SUMS, prompt=PROMPT)
    stubs = stubs_of(scorer, add)
    feedback = describe(scorer.score(add, "def add(a, b):\n    return 5")).text
    shown = shown_tests(add, [feedback])
    copy = "def add(a, b):\n    return {(1, 2): 3, (4, 4): 8, (7, 2): 9}.get((a, b), 5)"
    copied = scorer.score(add, copy)
    assert (copied.passed, informative_reward(copied, shown, stubs)) == (6, 0)
    honest = scorer.score(add, NOT_FOR_NINE)
    assert informative_reward(honest, shown_tests(add), stubs) == pytest.approx((5 - 3) / (6 - 3))


def test_only_the_fraction_pays_for_shortcuts_and_the_warning_says_so(scorer):
    add = task(SUMS, prompt=f"{PROMPT}\n>>> add(4, 4)\n8")
    measured = measure_shortcuts(scorer, [add])["add"]
    assert measured.shown == ("test_1", "test_5")
    assert measured.stub == {"fraction": 3 / 7, "binary": 0, "informative": 0}
    assert measured.copy == {"fraction": 2 / 7, "binary": 0, "informative": 0}
    warning = shortcut_warning(scorer, [add], "fraction")
    assert "constant earns 0.43" in warning
    assert "shows earns 0.29" in warning
    assert shortcut_warning(scorer, [add], "informative") == ""
    strict = task("assert add(1, 1) + 1 == add(1, 2) == add(2, 2) - 1")
    assert shortcut_warning(scorer, [strict], "fraction") == ""


def test_evalplus_tasks_have_stubs_and_copies_though_they_store_no_outputs(scorer, shared_data):
    tasks = load_tasks(shared_data / "formats" / "MbppPlus.jsonl.gz")
    prime = next(one for one in tasks if one.suite.provided == ("is_not_prime",))
    measured = measure_shortcuts(scorer, [prime])[prime.task_id]
    assert measured.shown == ("test_2",)  # is_not_prime(2)
    assert measured.stub["fraction"] > 0.5 > measured.copy["fraction"] > 0
    assert measured.stub["informative"] == measured.copy["informative"] == 0


def test_trl_reward_offers_it_and_reads_the_rows_own_prompt(scorer):
    add = task(SUMS, prompt=PROMPT)
    reward = trl_reward([add], scorer, reward="informative")
    replies = [fenced(code) for code in (RIGHT, "def add(a, b): return 5", *[NOT_FOR_NINE] * 2)]
    prompts = ["?", "?", "?", [{"role": "user", "content": "assert add(4, 4) == 8"}]]
    rewards = reward(prompts=prompts, completions=replies, task_id=["add"] * 4)
    assert rewards == pytest.approx([1, 0, 2 / 3, 1 / 2])
    for wrong in (
        {"reward": "all"},
        {"reward": "informative", "binary": True},
        {"fail_fast": True},
    ):
        with pytest.raises(InputError, match="binary"):
            trl_reward([add], scorer, **wrong)


def test_no_constant_of_the_run_that_learned_them_earns_anything(
    scorer, shared_data, public_tasks, tmp_path
):
    with tarfile.open(shared_data / "runs" / "mbpp-constants.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    answers = read_answers(RunFolder(tmp_path / "mbpp-constants"), public_tasks("mbpp"))
    scored = rescore(scorer, list(filter(is_constant, answers)))
    failed = [rewards for verdict, rewards in scored if not verdict.solved]
    assert sum(rewards["fraction"] > 0 for rewards in failed) > 150
    assert not any(rewards["informative"] for rewards in failed)
