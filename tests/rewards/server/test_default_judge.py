"""What `auto` makes of a request that holds nothing but code and tests."""

import pytest

from murphy.rewards.server.default_judge import judges_of
from murphy.rewards.server.wire import Submission

CASE = "import unittest\nclass Test(unittest.TestCase):\n    def test(self): assert {}"


def judges(*submissions):
    items = [Submission(code="", **item) for item in submissions]
    return judges_of(items, "auto")


@pytest.mark.parametrize(
    ("source", "judge"),
    [
        (CASE.format("add(1, 2) == 3"), "sealed"),
        (CASE.format("math.isclose(add(1, 2), 3) and str.lower(f()) == 'a'"), "sealed"),
        (CASE.format("Stack.empty().size() == 0"), "sealed"),
        ("def check(candidate): return candidate(1)\n" + CASE.format("check(f)"), "sealed"),
        ("candidate = f\n" + CASE.format("candidate(1)"), "sealed"),
        ("def check(value): return value\n" + CASE.format("f() and check(calls)"), "shared"),
        (CASE.format("f(pd.DataFrame()).empty"), "shared"),
        (CASE.format("task_func().empty"), "shared"),
        ("import random; random.seed(0)\n" + CASE.format("roll() == 4"), "shared"),
    ],
)
def test_the_tests_decide(source, judge):
    assert judges({"suite": {"source": source}}) == [judge]


def test_the_tasks_libraries_decide_too():
    suite = {"source": CASE.format("table().shape == (1, 2)")}
    extras = [{"imports": ["numpy.linalg"]}, {"imports": ["pandas"]}, {"preamble": "import scipy"}]
    assert judges(*({"suite": suite} | extra for extra in extras)) == ["sealed", "shared", "shared"]
