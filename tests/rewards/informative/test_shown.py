import json

import pytest
from helpers import ASSERTS, PYTEST, UNITTEST, WRONG, task
from hypothesis import given
from hypothesis import strategies as st

from murphy.rewards import Task
from murphy.rewards.feedback import describe
from murphy.rewards.informative.shown import shown_tests
from murphy.sandbox.suite import Case, ProgramSuite
from murphy.tasks.analysis.python_suite import PythonSuite

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | st.text("ab '\n\\é", max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.tuples(inner, inner),
    max_leaves=5,
)


def shows(prompt, body, before=""):
    """Whether the prompt shows the one test that has this body."""
    source = f"{before}\ndef test_it():\n    " + body.replace("\n", "\n    ")
    return bool(
        shown_tests(Task("t", prompt, PythonSuite("functions", source, provided=("f", "g"))))
    )


def shown_cases(prompt, cases, function=""):
    cases = tuple(Case(str(number), *case) for number, case in enumerate(cases))
    return sorted(shown_tests(Task("t", prompt, ProgramSuite(cases=cases, function=function))))


@pytest.mark.parametrize(
    "prompt",
    [
        "assert f([1, 2], 'a') == 3",
        'assert f((([0x1,2,])), "a")==3.0',
        "assert 3 == f([1, 2], 'a')",
        ">>> f([1, 2], 'a')\n3",
        ">>> data = [1, 2]\n>>> result = f(data, 'a')\n>>> print(result)\n3",
        "f(items=[1, 2], key='a') ➞ 3",
        "f([1,2], 'a')  # returns 3",
        'Example 1:\nInput: items = [1,2], key = "a"\nOutput: 3',
        "For items = [1, 2] and key = 'a', the output should be 3.",
        "| `[1, 2]` | `'a'` | 3 |",
    ],
)
def test_an_example_is_found_however_the_prompt_writes_it(prompt):
    assert shows(prompt, "assert f([1, 2], 'a') == 3")
    assert not shows(prompt, "assert f([1, 2], 'a') == 4")
    assert not shows(prompt, "assert f([1, 3], 'a') == 3")
    assert not shows(prompt, "assert f([1, 2], 'b') == 3")


@pytest.mark.parametrize(
    "body",
    [
        "assert 7 == f(3, 4)",
        "self.assertEqual(f(3, b=4), 7)",
        "assert abs(f(3, 4) - 7) < 1e-6",
        "assert math.isclose(f(3, 4), 7.0, rel_tol=0.01)",
        "assert f(3, 4) == pytest.approx(7)",
        "a, b = 3, 4\nwanted = 7\ngot = f(a, b)\nassert got == wanted and got",
        "for given, wanted in [((1, 1), 2), ((3, 4), 7)]:\n    assert f(*given) == wanted",
        "for i, (a, n) in enumerate(zip(INPUTS, [2, 7])):\n    assert f(a[0], a[1]) == n",
        "assert all(f(a, b) == n for a, b, n in [(3, 4, 7)])",
        "for row in [{'a': 3, 'n': 7}]:\n    assert f(row['a'], 4) == row['n']",
        "expect(3, 4, wanted=7)",
        "assert alias(3, 4) == 7",
        "agrees(*loads('[3, 4]'))",
    ],
)
def test_an_example_is_found_however_the_test_writes_it(body):
    before = (
        "INPUTS = [[1, 1], [3, 4]]\nalias = f\n"
        "def expect(a, b, wanted):\n    assert f(a, b) == wanted\n"
        "def agrees(*given):\n    if f(*given) != reference(*given):\n        raise AssertionError"
    )
    assert shows(">>> f(3, 4)\n7", body, before)
    assert not shows(">>> f(3, 5)\n7", body, before)


@pytest.mark.parametrize(
    ("prompt", "body"),
    [
        ("assert f('ab')", "assert f('ab') == True"),
        ("f(ab) => False", "assert not f('ab')"),
        (">>> print(f(1))\nodd", "assert f(1) == 'odd'"),
        (">>> f(-1)\nTraceback:\nValueError", "with pytest.raises(ValueError):\n    f(-1)"),
        (">>> f([2, 1])\n>>> items\n[1, 2]", "items = [2, 1]\nf(items)\nassert items == [1, 2]"),
        ("assert f(tree) == 2", "global tree\ntree = Node(1)\nassert f(tree) == 2"),
        ("Input: 3\nOutput: 0.33", "assert abs(f(3) - 0.3333) < 0.01"),
        ("f(6) -> [3, 2]", "assert sorted(f(6)) == [2, 3]"),
        ("f(1) == 1", "assert f(2) == 4\nassert f(1) == 1"),
    ],
)
def test_other_kinds_of_example(prompt, body):
    assert shows(prompt, body)


@pytest.mark.parametrize(
    ("prompt", "body"),
    [
        ("Count from 1. Return True if it is even.", "assert f(1) == True"),
        ("Given a string, return True or False.", "assert f('a') == True"),
        ("Constraints: 0 <= n <= 100", "assert f(0) == 100"),
        ("f('a b') == 1", "assert f('a,  b') == 1"),
        ("f(10) == 0", "assert f(0) == 0"),
        ("f(1, 2) == 2", "assert f(1) == 2"),
        ("f(1, 2) == 2", "assert f(2) == 2"),
        ("f([1, 2]) == 3", "assert f(1, 2) == 3"),
        ("f([[], [1]]) == 1", "assert f([1]) == 1"),
        ("f(1) == False\nf(2) == True", "assert f(1) == True"),
        ("assert f(1) == False", "assert f(1)"),
        ("g(2) == True", "assert f(2) == True\nassert g(3) == True"),
        ("def f():\n    pass", "assert f() == 0"),
    ],
)
def test_values_that_only_occur_somewhere_show_nothing(prompt, body):
    assert not shows(prompt, body)


@pytest.mark.parametrize(
    "prompt",
    [
        "Examples\n\nInput\n\n2\n3 4\n\nOutput\n\n7\n\nNote",
        "Sample Input 1\n\n2\n3 4\n\nSample Output 1\n\n7\n",
        "### Input #1:\n```\n2\n3 4\n```\n### Output #1:\n```text\n7\n```",
    ],
)
def test_a_programs_sample_is_shown_and_parts_of_it_are_not(prompt):
    cases = [("2\n3 4\n", "7\n"), ("3 4\n", "7\n"), ("2\n3\n", "7"), ("2\n3 4", "1"), ("1", "7")]
    assert shown_cases(prompt, cases) == ["0"]


def test_with_a_checker_any_sample_output_shows_its_case():
    cases = (Case("a", "6\n", "2\n"), Case("b", "8\n", "2\n"))
    suite = ProgramSuite(cases=cases, checker="def check(input, expected, output): ...")
    assert shown_tests(Task("t", "Input\n6\nOutput\n3", suite)) == {"a"}


def test_a_call_is_shown_in_json_or_in_python():
    cases = [(json.dumps([["é"], None]), "true"), ('[["e"], null]', "true"), ("[1]", "9" * 5000)]
    assert shown_cases('Input: a = ["é"], b = null\nOutput: true', cases, "f") == ["0"]
    assert shown_cases("f(['é'], None) == True", cases, "f") == ["0"]


@pytest.mark.parametrize(
    "tests", [UNITTEST, PYTEST, ASSERTS], ids=["unittest", "pytest", "asserts"]
)
def test_the_prompt_and_feedback_each_add_their_tests(scorer, tests):
    add = task(tests, prompt="Write add(a, b).\n>>> add(2, 2)\n4")
    assert shown_tests(add) == {add.suite.names[0]}
    feedback = describe(scorer.score(add, WRONG), budget=400)
    quoted = [name for name in add.suite.names if f"{name.rpartition('.')[2]} failed:" in feedback]
    assert len(quoted) == 2
    assert shown_tests(add, [feedback]) == {add.suite.names[0], *quoted}


def test_a_crash_that_shows_only_the_input_gives_nothing_away(scorer):
    cases = [{"input": "1 2\n", "output": "3\n"}, {"input": "2 2\n", "output": "4\n"}]
    program = task(cases, solution="", entry_point="")
    crashed, wrong = (describe(scorer.score(program, code)) for code in ("1 / 0", "print(4)"))
    assert shown_tests(program, [crashed]) == set()
    assert shown_tests(program, [crashed, wrong]) == {"test_1"}


@pytest.mark.slow
def test_every_mbpp_prompt_shows_its_first_test_and_seldom_another(public_tasks):
    shown = [shown_tests(one) for one in public_tasks("mbpp")]
    assert all("test_1" in names for names in shown)
    assert sum(len(names) > 1 for names in shown) == 5  # those repeat the first


def test_tests_that_would_take_for_ever_to_unroll_are_cut_short():
    table = list(range(50))
    loops = "".join(f"{'    ' * depth}for x{depth} in {table}:\n" for depth in range(8))
    assert shows("f(0) == 1", f"{loops}{'    ' * 8}assert f(x7) == 1")
    doubling = "x = [1]\n" + "x = [x, x]\n" * 150
    assert shows("f(0) == 1", f"assert f(0) == 1\n{doubling}assert f(x) == x")


@given(st.lists(VALUES, min_size=1, max_size=3), VALUES)
def test_any_quoted_assertion_is_shown(arguments, expected):
    statement = f"assert f({', '.join(map(repr, arguments))}) == {expected!r}"
    assert shows(f"It must pass this test:\n{statement}", statement)
    assert not shows("Return True, False or None for 0 to 9.", statement)


@given(st.lists(st.sampled_from([*"f()[],'\n\\#1.e-\0\ud83d", "assert ", ">>> ", "==", "1e999"])))
def test_any_text_can_be_searched(pieces):
    assert not shows("".join(pieces), "assert f(2) == 3")
