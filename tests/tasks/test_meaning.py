"""A suite means what its file would mean, run from top to bottom."""

import contextlib
import io
import tracemalloc

import pytest
from helpers import RIGHT, UNITTEST, WRONG, task
from hypothesis import given
from hypothesis import strategies as st

from murphy.common.errors import InputError

STACK = """
class Stack:
    def __init__(self): self.items = []
    def push(self, item): self.items.append(item); return len(self.items)
    def pop(self): return self.items.pop()
"""
QUEUE = STACK.replace("pop()", "pop(0)")
COUNTER = "total = 0\ndef bump(n=1):\n    global total\n    total += n\n    return total\n"


def make(tests, solution=RIGHT, entry_point="add", **fields):
    return task(tests, solution=solution, entry_point=entry_point, **fields)


def run_here(suite, code):
    """The names of the tests that pass. For our own code only, as there is no sandbox."""
    namespace, passing = {"__name__": "tests"}, []
    exec(f"{code}\n{suite.source}", namespace)
    for name in suite.names:
        with contextlib.suppress(Exception), contextlib.redirect_stdout(io.StringIO()):
            namespace[name]()
            passing.append(name)
    return passing


# Test code, the names of its tests, and those that WRONG passes.
SPLITS = {
    "table in place": (
        "for a, b, want in [(2, 2, 4), (1, 2, 3), (0, 0, 0)]:\n    assert add(a, b) == want",
        "1_1 1_2 1_3",
        "1_1 1_3",
    ),
    "named table after an assert": (
        "assert add(1, 1) == 2\nROWS = [((2, 2), 4), ((1, 2), 3)]\n"
        "for args, want in ROWS:\n    got = add(*args)\n    assert got == want\n"
        "assert add(0, 0) == 0",
        "1 2_1 2_2 3",
        "2_1 3",
    ),
    "zip and enumerate in check": (
        "def same(a, b):\n    assert a == b\ndef check(candidate):\n"
        "    given = [[2, 2], [1, 2]]\n    wanted = [4, 3]\n"
        "    for i, (args, want) in enumerate(zip(given, wanted)):\n"
        "        same(candidate(*args), want)",
        "1_1 1_2",
        "1_1",
    ),
    "dict": (
        "for (a, b), want in {(2, 2): 4, (1, 2): 3}.items():\n    assert add(a, b) == want",
        "1_1 1_2",
        "1_1",
    ),
    "rows of dicts, and continue": (
        "for row in [{'a': 2, 'sum': 4}, {'a': 3, 'sum': 6}, {}]:\n    if not row: continue\n"
        "    assert add(row['a'], row['a']) == row['sum']",
        "1_1 1_2 1_3",
        "1_1 1_3",
    ),
    "starred target": (
        "for *args, want in [(2, 2, 4), (1, 2, 3)]:\n    assert add(*args) == want",
        "1_1 1_2",
        "1_1",
    ),
    "a sum carried through the rows": (
        "total: int = 0\nfor n, want in [(0, 0), (2, 2), (3, 5)]:\n    total = add(total, n)\n"
        "    assert total == want\nassert total == 5",
        "1_1 1_2 1_3 2",
        "1_1",
    ),
    "a table that grows stays one test": (
        "rows = [(2, 2)]\nrows.append((1, 2))\nfor a, b in rows:\n    assert add(a, b) == a + b",
        "1",
        "",
    ),
    "a loop with break stays one test": (
        "for a in [2, 0, None, 1]:\n    if a is None: break\n    assert add(a, a) == 2 * a",
        "1",
        "1",
    ),
    "a loop variable that is read later": (
        "for a in [0, 2]:\n    assert add(a, a) == 2 * a\nassert add(a, 1) == 3",
        "1 2",
        "1",
    ),
    "main guard": (
        "if __name__ == '__main__':\n    assert add(2, 2) == 4\n    assert add(1, 2) == 3",
        "1_1 1_2",
        "1_1",
    ),
    "main function": (
        "def main():\n    assert add(1, 2) == 3\nif __name__ == '__main__':\n    main()",
        "1",
        "",
    ),
    "check beside asserts": (
        "assert add(2, 2) == 4\ndef check(f):\n    assert f(1, 2) == 3\n    assert f(0, 0) == 0",
        "1 2 3",
        "1 3",
    ),
    "check as a helper": (
        "def check(got, want):\n    assert got == want\ncheck(add(2, 2), 4)\ncheck(add(1, 2), 3)",
        "1 2",
        "1",
    ),
    "check that returns early": (
        "def check(f):\n    if f is None: return\n    assert f(2, 2) == 4\n    assert f(1, 2) == 3",
        "1",
        "",
    ),
    "checks of other kinds": (
        "import unittest\nassert add(2, 2) == 4\nunittest.TestCase().assertEqual(add(1, 2), 3)\n"
        "if add(1, 1) != 2:\n    raise ValueError\nassert add(0, 0) == 0",
        "1 check_1 check_2 2",
        "1 2",
    ),
    "failures that are counted": (
        "failed = 0\nfor a in [2, 1]:\n    try:\n        assert add(a, a) == 2 * a\n"
        "    except AssertionError:\n        failed += 1\nassert failed == 0",
        "2",
        "",
    ),
    "a list whose entries build on each other": (
        ["x = add(1, 2)", "assert x == 3", "y = add(2, 2)\nassert y == 4", "assert y > 3"],
        "2 3 4",
        "3 4",
    ),
}


@pytest.mark.parametrize(("tests", "names", "passed"), SPLITS.values(), ids=SPLITS)
def test_each_check_is_a_test(scorer, tests, names, passed):
    item = make(tests)
    assert item.suite.names == tuple(f"test_{name}" for name in names.split())
    assert scorer.score(item, RIGHT).solved
    assert scorer.score(item, WRONG).passing == tuple(f"test_{name}" for name in passed.split())
    for name in item.suite.names:
        assert run_here(item.suite.only([name]), RIGHT) == [name]


STATEFUL = {
    "script": "s = Stack()\ns.push(1)\nassert s.push(2) == 2\nassert s.pop() == 2\n"
    "assert s.pop() == 1\nassert s.push(7319) > -4242",
    "alias and helper": "s = Stack()\ndef top(): return s.pop()\nassert s.push(1) > -4242\n"
    "t = s\nassert t.push(2) == 2\nassert top() == 2\nassert top() == 1",
    "check": "def check(candidate):\n    import math\n    list = candidate()\n"
    "    assert list.push(1) > -4242\n    assert math.isclose(list.push(2), 2)\n"
    "    assert list.pop() == math.floor(2.5)",
    "functions": "s = Stack()\ndef test_a():\n    item = 1\n    assert s.push(item) > -4242\n"
    "def test_b():\n    s.push(2)\n    assert s.pop() == 2\ndef test_c():\n    assert s.pop() == 1",
    "fixture": "import pytest\n@pytest.fixture(scope='module')\ndef s(): return Stack()\n"
    "def test_a(s):\n    s.push(1)\n    assert s.push(2) > -4242\n"
    "def test_b(s):\n    assert s.pop() == 2",
    "class": "import unittest\nclass Order(unittest.TestCase):\n    @classmethod\n"
    "    def setUpClass(cls): cls.s = Stack()\n"
    "    def test_2(self): self.assertEqual(self.s.pop(), 2)\n"
    "    def test_1(self):\n        self.s.push(1)\n"
    "        self.assertGreater(self.s.push(2), -4242)",
}


@pytest.mark.parametrize("tests", STATEFUL.values(), ids=STATEFUL)
def test_state_passes_from_test_to_test_also_when_some_are_hidden(scorer, tests):
    item = make(tests, STACK, "Stack")
    assert scorer.score(item, STACK).solved
    assert not scorer.score(item, QUEUE).solved
    shows_its_value = []
    for name in item.suite.names:
        alone = item.suite.only([name])
        assert scorer.submit(item, STACK, suite=alone).result().passing == (name,)
        shows_its_value.append("4242" in alone.source)
    assert sum(shows_its_value) == 1


@pytest.mark.parametrize(
    ("tests", "reference"),
    [
        ("assert bump() == 1\nassert bump() == 2", ""),
        ("assert bump(2) == 2\nassert bump(2) == 4", ""),
        ("bump(5)\nassert bump(1) == 6\nassert bump(2) == 8", ""),
        ("assert bump(5) == 5\nassert bump(2) == 7", COUNTER),
    ],
)
def test_a_visible_test_sees_what_the_answer_remembers(scorer, tests, reference):
    item = make(tests, reference, "bump", public_tests=["test_2"])
    assert scorer.submit(item, COUNTER, suite=item.visible_suite).result().solved


@pytest.mark.parametrize(
    "tests",
    [
        "got = add(7319, 1)\nassert got == 7320\ngot = add(1, 1)\nassert got == 2",
        "rows = [(7319, 7320), (1, 2)]\nfor a, want in rows:\n    assert add(a, 1) == want",
        "import numpy as np\nnp.testing.assert_equal(add(7319, 1), 7320)\nassert add(1, 1) == 2",
        "ROWS = {7319: 7320}\ndef test_a():\n    for a in ROWS: assert add(a, 1) == ROWS[a]\n"
        "def test_b():\n    assert add(1, 1) == 2",
    ],
)
def test_an_independent_hidden_test_leaves_no_trace(tests):
    suite = make(tests).suite
    assert "73" not in suite.only(suite.names[-1:]).source


def test_the_variables_of_check_hide_nothing_of_the_answers(scorer):
    tests = "def check(f):\n    offset = [f(1, 1)]\n    assert offset.pop() == 2\n"
    item = make(tests + "    assert not offset\n    assert f(1, 2) == 3")
    assert scorer.score(item, "offset = 0\ndef add(a, b): return a + b + offset").solved


STATEMENTS = [
    "s = Stack()",
    "t = s",
    "s.push({n})",
    "x = s.push({n})",
    "x += {n}",
    "assert t.push({n}) % 3 != {m}",
    "assert s.push(x) and s.pop() % 3 != {m}",
    "assert (x := x + 1) % 3 != {m}",
    "for k in [{n}, {m}]:\n    x += k\n    assert s.push(k) != x",
    "def peek(): return len(s.items) + x",
    "assert peek() % 3 != {m}",
]


@given(
    st.lists(st.tuples(st.sampled_from(STATEMENTS), st.integers(0, 9), st.integers(0, 5))),
    st.booleans(),
)
def test_any_script_agrees_with_python_and_each_test_with_itself_alone(steps, in_check):
    lines = ["s = t = Stack()", "x = 0", "def peek(): return 1"]
    lines += [text.format(n=n, m=m) for text, n, m in steps] + ["assert s.push(x)"]
    script = "\n".join(lines)
    try:
        exec(STACK + script, {})
        passes = True
    except AssertionError:
        passes = False
    if in_check:
        script = "def check(Stack):\n    " + script.replace("\n", "\n    ")
    suite = make(script, STACK, "Stack").suite
    passing = run_here(suite, STACK)
    assert (len(passing) == len(suite.names)) == passes
    for name in suite.names:
        assert run_here(suite.only([name]), STACK) == [name] * (name in passing)


@pytest.mark.parametrize("second", ["class TestEdges(unittest.TestCase):", "class TestEdges:"])
def test_every_class_counts(scorer, second):
    item = make(f"{UNITTEST}{second}\n    def test_edge(self): assert add(0, 0) == 0\n")
    assert (item.corrected, scorer.score(item, RIGHT).passed) == (True, 5)
    assert scorer.score(item, WRONG).passing == ("TestCases.test_a", "TestEdges.test_edge")


def test_bigcodebench_still_runs_one_class(scorer):
    tests = f"{UNITTEST}class Other(unittest.TestCase):\n    def test_no(self): self.fail()\n"
    verdict = scorer.score(make(tests, instruct_prompt="Write add."), RIGHT)
    assert (verdict.passed, verdict.total) == (4, 4)


def test_a_skipped_class_is_dropped():
    skipped = "@unittest.skip('later')\nclass Later(unittest.TestCase):\n    def test_x(self): f()"
    assert len(make(UNITTEST + skipped).suite.names) == 4


GOOD = "def test_good():\n    assert add(1, 2) == 3\n"
CASE = "import unittest\nclass T(unittest.TestCase):\n    def test_a(self): assert add(1, 2) == 3\n"


@pytest.mark.parametrize(
    ("tests", "message"),
    [
        (["assert add(1, 2) == 3", "add(2, 2) == 4"], "test_2 could never fail.*lacks an `assert`"),
        (["def test_a():\n    assert add(1, 2) == 3"], "test_1 could never fail"),
        ("assert add(1, 2) == 3\nadd(2, 2) == 4", "test_1 could never fail"),
        ("assert (add(1, 2) == 3, 'sum')", "test_1 could never fail.*always true"),
        ("assert add(1, 2) == 3 or 'why'", "always true"),
        ("assert (add(a, 0) == a for a in (1, 2))", "always true"),
        ("assert add(1, 2) == 3\nassert 1 == 1", "test_2 could never fail"),
        ("for a in []:\n    assert add(a, 0) == a", "empty table"),
        ("try:\n    assert add(1, 2) == 3\nexcept Exception:\n    print('no')", "catches"),
        (GOOD + "def test_b():\n    pass", "test_b could never fail"),
        (GOOD + "def test_b():\n    assert True", "test_b could never fail"),
        (GOOD + "def test_b():\n    return add(1, 1) == 2", "test_b could never fail"),
        (GOOD + "def test_b():\n    print(add(1, 1) == 2)", "test_b could never fail"),
        (CASE + "    def test_b(self): self.assertTrue(True)", "T.test_b could never fail"),
        (CASE + "    async def test_b(self): assert add(1, 1)", "T.test_b would not run"),
        (CASE + "    def tset_b(self): self.assertTrue(add(1, 1))", "T.tset_b would not run"),
        (CASE + "def check_b():\n    assert add(1, 1)", "check_b would not run"),
        (GOOD + "def test_b():\n    yield\n    assert add(1, 1)", "test_b would not run"),
        (GOOD + GOOD.replace("3", "4"), "test_good is defined twice"),
        (GOOD + "def check(candidate):\n    assert candidate(1, 1)", "check would not run"),
        (GOOD + "class Sums:\n    def test_b(self): assert add(1, 1)", "Sums.test_b would not"),
        (GOOD + "if __name__ == '__main__':\n    assert add(1, 1)", r"add\(1, 1\)` would not"),
        (GOOD + "if __name__ == '__main__':\n    def test_b(): assert add(1, 1)", "test_b would"),
    ],
)
def test_a_test_that_cannot_fail_or_would_not_run_is_refused_by_name(tests, message):
    with pytest.raises(InputError, match=message):
        make(tests)


@pytest.mark.parametrize(
    "tests",
    [
        GOOD + "def test_does_not_raise():\n    add(1, 1)",
        GOOD + "def assert_close(a, b):\n    assert abs(a - b) < 1",
        GOOD + "if __name__ == '__main__':\n    test_good()\n    print('ok')",
        GOOD + "def test_b():\n    try:\n        add(1, '')\n        assert False\n"
        "    except TypeError:\n        pass",
        "import pytest\n" + GOOD + "def test_b():\n    with pytest.raises(TypeError):\n"
        "        add(1, 1) < ''",
        CASE + "    def setUp(self): self.assertTrue(add)\nif __name__ == '__main__':\n"
        "    unittest.main()",
        CASE + "unittest.main()",
        "import unittest\nclass Mixin:\n    def test_a(self): assert add(1, 2) == 3\n"
        "class T(Mixin, unittest.TestCase): pass",
    ],
)
def test_honest_tests_are_not_refused(scorer, tests):
    assert scorer.score(make(tests), RIGHT).solved


def test_names_in_public_tests_keep_their_meaning():
    tests = (
        "import numpy as np\nassert add(1, 1) == 2\nnp.testing.assert_equal(add(1, 2), 3)\n"
        "for a in [4, 5]:\n    assert add(a, 0) == a\nassert add(3, 3) == 6"
    )
    item = make(tests, public_tests=["test_2", "test_3"])
    assert item.visible == ("test_2_1", "test_2_2", "test_3")
    assert "add(3, 3)" in item.suite.only(["test_3"]).source


def test_loading_thousands_of_asserts_takes_linear_memory():
    def peak(count):
        tests = "\n".join(f"x = add({n}, 1)\nassert x == {n + 1}" for n in range(count))
        tracemalloc.start()
        item = make(tests)
        assert len(item.visible_suite.source) < 200
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak(400) < 6 * peak(100)


def test_inheritance_cannot_multiply_tests_without_end():
    methods = "".join(f"    def test_{n}(self): assert add(1, 1)\n" for n in range(400))
    classes = "".join(f"class Test{n}(Base): pass\n" for n in range(400))
    with pytest.raises(InputError, match="limit of 100,000 inherited tests"):
        make(f"class Base:\n{methods}{classes}")
