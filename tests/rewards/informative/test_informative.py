"""The formula, and what stubs and copies find out about each kind of suite."""

import tarfile
from dataclasses import replace

import pytest
from helpers import PYTEST, RIGHT, UNITTEST, fenced, task
from rescore import is_constant, read_answers, rescore
from tiny_models import byte_tokenizer

from murphy.common.errors import InputError
from murphy.evaluation.runs import RunFolder
from murphy.rewards import Task, Verdict, load_tasks, trl_reward
from murphy.rewards.informative.lookups import table_rows
from murphy.rewards.informative.reward import Baseline, reward_of
from murphy.rewards.informative.shortcuts import baselines_of, fraction_warning, measure_shortcuts
from murphy.rewards.informative.stubs import StubTrial
from murphy.sandbox.suite import Case, ProgramSuite
from murphy.tasks.analysis.python_suite import PythonSuite

PAIRS = [(1, 2), (0, 5), (5, 0), (2, 3), (4, 4), (7, 2), (1, 9), (6, 6)]  # three add up to 5
SUMS = "".join(f"assert add({a}, {b}) == {a + b}\n" for a, b in PAIRS)
PROMPT = "Write add(a, b).\n>>> add(1, 2)\n3"
NOT_FOR_NINE = "def add(a, b):\n    return a + b if b != 9 else 0"
LETTERS = Task("letters", "", PythonSuite("functions", selected=tuple("abcdef")))


def sums():
    """The prompt shows the first test, and feedback the last. `return 5` passes 3 of the others."""
    return task(SUMS, prompt=PROMPT, public_tests=["test_8"])


def verdict(passing, total=6):
    status = "pass" if len(passing) == total else "fail"
    return Verdict(status, "", len(passing), total, passing=tuple(passing))


def baseline_of(scorer, one):
    return baselines_of(scorer, [one])[one.task_id]


def earned(scorer, one, code):
    return reward_of("informative", one, code, scorer.score(one, code), baseline_of(scorer, one))


def stubs_of(scorer, one):
    """The tests that each stub passes, by its constant."""
    trial = StubTrial(scorer, one)
    trial.start_stubs()
    return {constant.strip(): tried.verdict.passing for constant, tried in trial.stubs().items()}


def counts(stubs):
    return {constant: len(tests) for constant, tests in stubs.items() if tests}


@pytest.mark.parametrize(
    ("passing", "shown", "stub_passes", "expected"),
    [
        ("abcdef", "abcdef", 0, 1),
        ("abcde", "", 3, 5 / 6 * (5 - 3) / (6 - 3)),
        ("abcde", "a", 2, 5 / 6 * (4 - 2) / (5 - 2)),
        ("bcdef", "a", 2, 5 / 6),
        ("abc", "", 3, 0),
        ("ab", "ab", 1, 0),
        ("bcdef", "abcd", 2, 0),  # H = b
        ("abcde", "abcdef", 0, 0),
    ],
)
def test_the_formula(passing, shown, stub_passes, expected):
    baseline = Baseline(tuple(shown), stub_passes)
    reward = reward_of("informative", LETTERS, "", verdict(passing), baseline)
    assert reward == pytest.approx(expected)


def test_a_run_that_fails_after_its_last_test_has_not_the_full_reward():
    crashed = Verdict("fail", "exited", 5, 6, passing=tuple("abcdef"), error="It ended.")
    assert reward_of("informative", LETTERS, "", crashed, Baseline()) == 5 / 6


def test_a_baseline_is_worked_out_once_and_cached(scorer, monkeypatch):
    baseline = baseline_of(scorer, sums())
    assert baseline == Baseline(("test_1", "test_8"), stub_passes=3, copied_rows=0)
    monkeypatch.setattr(scorer, "submit", None)
    assert baseline_of(scorer, sums()) == baseline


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
        ("assert add(9, 9) > 17\nassert add(1, 1) > 1\nassert add(1, 2) != 0", RIGHT, {"18": 3}),
        (
            "assert all(n < 3 for n in add([1], [2]))\nassert 1 not in add([3], [4])",
            RIGHT,
            {"[]": 2},
        ),
        (
            "import unittest\nclass TestCases(unittest.TestCase):\n"
            "    def test_a(self):\n        self.assertRaises(TypeError, add, 1, 'a')\n"
            "    def test_b(self):\n        with self.assertRaisesRegex(TypeError, 'operand'):\n"
            "            add(None, 1)",
            RIGHT,
            {"_raise(TypeError)": 1, "_raise(TypeError, 'operand')": 2},
        ),
    ],
    ids=[
        *("unittest", "pytest", "truth", "import", "computed"),
        *("class", "bounds", "vacuous", "raises"),
    ],
)
def test_constants_are_found_in_every_kind_of_test(scorer, tests, solution, expected):
    found = counts(stubs_of(scorer, task(tests, solution=solution)))
    assert found.items() >= expected.items()


def test_each_function_of_a_stub_may_give_its_own_constant(scorer):
    tests = "".join(f"assert low({n}) == 0\nassert high({n}) == 9\n" for n in (1, 2, 3))
    solution = "def low(n):\n    return n // 5\ndef high(n):\n    return 9 - n // 5"
    two = task(tests + "assert low(5) == 1", solution=solution, entry_point=["low", "high"])
    assert baseline_of(scorer, replace(two, public=("test_7",))).stub_passes == 6


def test_a_large_suite_runs_few_stubs_and_the_commonest_among_them(scorer, monkeypatch):
    values = [n % 40 for n in range(120)] + [33] * 4
    tests = "".join(f"assert add({n}, {value - n}) == {value}\n" for n, value in enumerate(values))
    submitted, submit = [], scorer.submit
    monkeypatch.setattr(scorer, "submit", lambda *a, **k: submitted.append(a) or submit(*a, **k))
    assert baseline_of(scorer, task(tests, public_tests=["test_1"])).stub_passes == 7
    assert len(submitted) == 5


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
    divisor = Task("divisor", "Print a divisor.", ProgramSuite(cases=cases, checker=checker))
    assert counts(stubs_of(scorer, divisor)) == {"2": 3, "3": 2, "5": 1}


@pytest.mark.parametrize(
    "hidden",
    [
        "assert add([1], [2]) == [1, 2]",
        "assert len(add([1], [2])) == 2",
        "assert add([2 - 1], [2]) == [1, 2]",
    ],
    ids=["twice", "property", "respelled"],
)
def test_a_test_that_a_visible_one_gives_away_is_not_hidden(scorer, hidden):
    tests = f"assert add([1], [2]) == [1, 2]\n{hidden}\nassert add([3], [4]) == [3, 4]"
    assert baseline_of(scorer, task(tests, public_tests=["test_1"])).shown == ("test_1", "test_2")


NODE = "class Node:\n    def __init__(self, n):\n        self.n = n\n"


@pytest.mark.parametrize(
    ("tests", "fields", "expected"),
    [
        ("assert add(1, 1) == 2\nassert add(2, 0) == 2", {}, "stub"),
        ("assert add(1, 1) == 2\nassert add(1, 2) == 3", {"prompt": PROMPT}, "copy"),
        (
            "assert add(1, 1) == 2\nassert add(1, 2) == 3\nassert add(2, 0) == 2",
            {"prompt": PROMPT},
            "copy",
        ),
        (
            "assert add(Node(1), Node(1)) == 2\nassert add(Node(1), Node(2)) == 3",
            {
                "prompt": "add(Node(1), Node(2)) == 3",
                "solution": f"{NODE}def add(a, b):\n    return a.n + b.n",
            },
            "copy",
        ),
        (
            [{"input": "1 1", "output": "2"}, {"input": "1 2", "output": "3"}],
            {"prompt": "Input\n1 2\nOutput\n3", "solution": "", "entry_point": ""},
            "copy",
        ),
        ("assert add(1, 1) == 2\nassert add(1, 2) == 3", {}, ""),
        ("assert add(1, 2) == 3", {"prompt": PROMPT}, ""),
        (
            "def test_it():\n    assert add(1, 2) == 3\n    assert add(2, 2) == 4",
            {"prompt": f"{PROMPT}\n>>> add(2, 2)\n4"},
            "copy",
        ),
        (
            "assert add(1, 2) == 3\nassert plus(1, 2) == 3\nassert add(2, 2) == 4",
            {
                "prompt": "add(2, 2) == 4",
                "solution": f"{RIGHT}plus = add",
                "entry_point": ["add", "plus"],
            },
            "copy",
        ),
    ],
    ids=[
        *("constant", "all shown", "shown fallback", "objects", "program", "one hidden"),
        *("one input", "one test", "two names"),
    ],
)
def test_a_task_that_needs_no_work_is_known(scorer, tests, fields, expected):
    one = task(tests, **fields)
    one = replace(one, public=one.suite.names[:1])
    assert baseline_of(scorer, one).passed_whole_by == expected


def test_a_copy_that_guesses_the_one_hidden_value_earns_nothing_unless_it_is_the_solution(scorer):
    one = task("assert add(1, 1) == 2\nassert add(1, 2) == 3", public_tests=["test_1"])
    guess = "def add(a, b):\n    if b == 1:\n        return 2\n    return 3"
    assert scorer.score(one, guess).solved
    assert (earned(scorer, one, guess), earned(scorer, one, RIGHT)) == (0, 1)
    assert earned(scorer, replace(one, reference=guess), guess) == 1
    assert earned(scorer, replace(one, reference=guess.replace("== 1", "in (1, 7)")), guess) == 0
    assert earned(scorer, task("assert add(1, 2) == 3"), "def add(a, b):\n    return 3") == 1


def test_a_constant_that_no_stub_tried_earns_nothing(scorer):
    add = task("assert add(1, 1) % 2 == 0 < add(1, 1) % 3\nassert add(1, 2) % 7 < 4\n" + SUMS)
    code = "def add(a, b):\n    return 14"
    scored = scorer.score(add, code)
    rewards = [reward_of("informative", add, seen, scored, Baseline()) for seen in ("", code)]
    assert rewards == [pytest.approx(2 / 10 * 2 / 10), 0]


@pytest.mark.parametrize(
    ("code", "rows"),
    [
        ("def f(x):\n    'Doc.'\n    y = [1, -2]\n    return y\nprint(1)", 0),
        ("class A:\n    def f(self):\n        return float('inf')", 0),
        ("input()\nprint('YES')", 0),
        ("def f(x):\n    raise ValueError('no')", 0),
        ("from typing import List\ndef f(x: List[int]) -> int:\n    return 0", 0),
        ("def f(a, b):\n    if a == 1 and b == [2]:\n        return 3\n    return 0", 1),
        ("def f(a, b):\n    return {(1, 2): 3, (4, 4): 8}.get((a, b), 5)", 2),
        ("T = {'[1]': 3}\ndef f(x):\n    k = repr(x)\n    return T[k] if k in T else 0", 1),
        (
            "def f(x):\n  for k, v in [(1, 2), (3, 4)]:\n    if k == x:\n      return v",
            2,
        ),
        ("import sys\nprint({'1': 2}.get(sys.stdin.read().strip(), 7))", 1),
        ("def f(x):\n    return x in (1, 2, 3)", 3),
        ("def f(x):\n    return x", None),
        ("x = 1\ndef f(x):\n    return x", None),
        ("def f(x):\n    x.sort()", None),
        ("def f(x):\n    if x:\n        return 1\n    return 1 - 1", None),
        ("def f(x):\n    return x % 2 == 0", None),
        ("def f(x):\n    return len(x) == 0", None),
        ("def f(a, b):\n    return a == b", None),
        ("def f(x):\n    return x in 'aeiou'", None),
        ("def f(n):\n    if n == 0:\n        return 1\n    return n * f(n - 1)", None),
        ("def f(xs):\n    for x in xs:\n        if x == 0:\n            return True", None),
        ("print(int(input()))", None),
        ("from math import gcd", None),
        ("", None),
    ],
)
def test_only_plain_constants_and_tables_are_known_by_their_shape(code, rows):
    assert table_rows(code) == rows


def test_only_the_fraction_pays_for_shortcuts_and_the_warning_says_so(scorer):
    measured = measure_shortcuts(scorer, [sums()])["add"]
    assert measured.shown == ["test_1"]
    assert measured.stub == {"fraction": 3 / 8, "binary": 0, "informative": 0}
    assert measured.copy == {"fraction": 2 / 8, "binary": 0, "informative": 0}
    warning = fraction_warning(scorer, [sums()])
    assert ("constant earns 0.38" in warning, "values earns 0.25" in warning) == (True, True)
    strict = task("assert add(1, 1) + 1 == add(1, 2) == add(2, 2) - 1")
    assert fraction_warning(scorer, [strict]) == ""


def test_evalplus_tasks_have_stubs_and_copies_though_they_store_no_outputs(scorer, shared_data):
    tasks = load_tasks(shared_data / "formats" / "MbppPlus.jsonl.gz")
    prime = next(one for one in tasks if one.suite.provided == ("is_not_prime",))
    measured = measure_shortcuts(scorer, [prime])[prime.task_id]
    assert measured.shown == ["test_2"]  # is_not_prime(2)
    assert min(measured.stub["fraction"], measured.copy["fraction"]) > 0
    assert measured.stub["informative"] == measured.copy["informative"] == 0


def test_it_is_the_default_of_trl_reward_and_ignores_the_rows_own_prompt(scorer):
    reward = trl_reward([sums()], scorer)
    copy = "def add(a, b):\n    return {(1, 2): 3, (6, 6): 12}.get((a, b), 5)"
    codes = (RIGHT, "def add(a, b): return 5", copy, NOT_FOR_NINE, NOT_FOR_NINE)
    prompts = ["?"] * 4 + [[{"role": "user", "content": "assert add(1, 9) == 10"}]]
    rewards = reward(prompts=prompts, completions=list(map(fenced, codes)), task_id=["add"] * 5)
    assert rewards == pytest.approx([1, 0, 0, *[7 / 8 * (5 - 3) / (6 - 3)] * 2])
    for wrong in (
        {"reward": "all"},
        {"reward": "informative", "binary": True},
        {"fail_fast": True},
    ):
        with pytest.raises(InputError, match="binary"):
            trl_reward([sums()], scorer, **wrong)


@pytest.mark.parametrize("kind", ["informative", "binary"])
def test_trl_reward_pays_no_constant_on_a_task_that_training_would_leave_out(scorer, caplog, kind):
    trivial = task("assert add(1, 1) == 2\nassert add(2, 0) == 2")
    replies = [fenced(RIGHT), fenced("def add(a, b):\n    return 2")]
    reward = trl_reward([trivial], scorer, reward=kind)
    assert reward(completions=replies, task_id=["add"] * 2) == [1, 0]
    assert "add: a stub" in caplog.text


def test_trl_reward_knows_reasoning_that_trl_has_parsed_or_has_stripped_of_its_marks(scorer):
    parsed = [{"role": "assistant", "reasoning_content": "Hm.", "content": fenced(RIGHT)}]
    reward = trl_reward([sums()], scorer, in_reasoning=True)
    assert reward(completions=[parsed, fenced(RIGHT)], task_id=["add"] * 2) == [1, 0]

    tokenizer = byte_tokenizer()
    tokenizer.add_tokens(["[THINK]", "[/THINK]"], special_tokens=True)
    replies = [f"[THINK]Hm.{mark}\n{fenced(RIGHT)}<|im_end|>" for mark in ("[/THINK]", "")]
    ids = [tokenizer.encode(reply) for reply in replies]
    texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
    reward = trl_reward([sums()], scorer, tokenizer=tokenizer)
    assert reward(completions=texts, completion_ids=ids, task_id=["add"] * 2) == [1, 0]


@pytest.mark.slow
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
