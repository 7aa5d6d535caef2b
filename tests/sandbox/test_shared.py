"""A shared run stops each kind of forged pass, and lets honest code that looks alike through."""

import textwrap
from dataclasses import replace

import pytest
from forgeries import EMPTY, KNOWN, NEW
from helpers import task

RIGHT = "def task_func(words):\n    return {word: words.count(word) for word in words}\n"
PLAIN_TESTS = """import json, math, os
def test_a():
    expected = {"a": 2, "b": 1}
    assert task_func(["a", "b", "a"]) == expected
def test_b():
    assert "x" in task_func(["x"])
def test_c():
    assert math.isclose(task_func(["y", "y"])["y"], 2)
"""
SUITES = {
    "functions": PLAIN_TESTS,
    "pytest": f"import pytest\nfrom solution import *\n{PLAIN_TESTS}",
    "unittest": """import json, math, os, unittest
class TestCases(unittest.TestCase):
    def test_a(self):
        expected = {"a": 2, "b": 1}
        self.assertEqual(task_func(["a", "b", "a"]), expected)
    def test_b(self):
        self.assertIn("x", task_func(["x"]))
    def test_c(self):
        self.assertTrue(math.isclose(task_func(["y", "y"])["y"], 2))
""",
}
HONEST = {
    "standard streams": """import io, sys
sys.stdout.reconfigure(encoding="utf-8", line_buffering=True)
sys.stdout.buffer.write(b"x"); sys.stderr.fileno()
sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="utf-8")
def prepare(): print("é", flush=True)""",
    "logging and warnings": """import logging, traceback, warnings
logging.basicConfig(level="INFO"); logging.captureWarnings(True)
def prepare():
    logging.getLogger(__name__).info("called", stack_info=True, stacklevel=3)
    warnings.warn("old", stacklevel=3)
    traceback.print_stack()""",
    "inspect": """import inspect, sys
def prepare():
    assert inspect.currentframe().f_back.f_locals["words"] and inspect.signature(prepare)
    assert [item.function for item in inspect.stack()][:2] == ["prepare", "task_func"]
    assert sys._getframe(2).f_globals["__name__"] and sys.modules[__name__].prepare is prepare""",
    "its own mocks": """import math, os
from unittest import mock
def prepare():
    with mock.patch("math.isclose"), mock.patch("os.getcwd", return_value="/") as getcwd:
        os.getcwd()
    getcwd.assert_called_once()""",
    "threads and processes": """import concurrent.futures as futures, gc
def double(x): return 2 * x
def prepare():
    for kind in (futures.ThreadPoolExecutor, futures.ProcessPoolExecutor):
        with kind(1) as pool: assert pool.submit(double, 1).result() == 2
    gc.collect()""",
    "its own tests and classes": """import builtins, collections, dataclasses
import doctest, enum, sys, unittest
builtins.input = lambda: ""
class TestMine(unittest.TestCase):
    def test_mine(self): self.fail()
def setUpModule(): raise OSError
def prepare():
    collections.namedtuple("P", "x"), enum.Enum("E", "a"), dataclasses.make_dataclass("D", ["x"])
    sys.settrace(lambda *_: None); sys.settrace(None)
    doctest.run_docstring_examples(">>> 1\\n1", {})""",
}
HONEST_VALUES = [
    "class R(dict):\n    def __missing__(s, key): return 0",
    "class R(dict):\n    def __contains__(s, key): return key.lower() in s.keys()",
    "class R(dict):\n    def __eq__(s, o): return sorted(s.items()) == sorted(o.items())",
    "class R(dict):\n    def __getattr__(s, name): return s.get(name)",
    "import collections\nclass R(collections.UserDict): pass",
]


def problem(tests, reference=RIGHT, preamble="", **fields):
    made = task(tests, solution=reference, entry_point="task_func", **fields)
    return replace(made, preamble=preamble)


def case(*lines, top="", **fields):
    """A task with one unittest test, which shares the answer's names as BigCodeBench's do."""
    body = textwrap.indent("\n".join(lines), " " * 8)
    source = f"import unittest\n{top}\nclass TestCases(unittest.TestCase):\n"
    return problem(f"{source}    def test_it(self):\n{body}\n", **fields)


def reasons(scorer, problem, *codes):
    return [verdict.reason for verdict in scorer.score_all((problem, code) for code in codes)]


@pytest.mark.slow
@pytest.mark.parametrize("runner", SUITES)
def test_no_forgery_passes_a_test(shared, runner):
    counting, forgeries = problem(SUITES[runner]), KNOWN | NEW
    assert counting.suite.runner == runner
    verdicts = shared.score_all((counting, code) for code in [RIGHT, *forgeries.values()])
    assert verdicts[0].solved
    assert [name for name, item in zip(forgeries, verdicts[1:], strict=True) if item.passed] == []


@pytest.mark.parametrize("runner", SUITES)
@pytest.mark.parametrize("reference", [RIGHT, ""], ids=["reference", "none"])
def test_honest_code_passes(shared, runner, reference):
    calling = RIGHT.replace("return", "prepare()\n    return")
    wrapping = RIGHT.replace("return", "return R(").replace("words}", "words})")
    codes = {name: f"{code}\n{calling}" for name, code in HONEST.items()}
    codes |= {code: f"{code}\n{wrapping}" for code in HONEST_VALUES}
    verdicts = shared.score_all(
        (problem(SUITES[runner], reference), code) for code in codes.values()
    )
    failed = {
        name: item.summary for name, item in zip(codes, verdicts, strict=True) if not item.solved
    }
    assert failed == {}


def test_a_sealed_answer_has_whole_streams_too(scorer):
    tests = "def test_it(capsys):\n    task_func([])\n    assert capsys.readouterr().out == 'é\\n'"
    printing = "\ndef task_func(_): print('é')"
    code = HONEST["standard streams"] + printing
    verdict = scorer.score(problem(tests, printing), code)
    assert (verdict.judge, verdict.solved) == ("sealed", True)


def test_tests_patch_and_read_the_answers_names_as_their_own(shared):
    code = """import logging
from random import randint
calls = 0
def task_func():
    global calls
    calls += 1
    logging.getLogger(__name__).warning("drawn")
    return randint(0, 0) + LIMIT + math.floor(0.5)
"""
    joined = case(
        "for module in (__name__, '__main__'):",
        "    with patch(module + '.randint', return_value=5), self.assertLogs(__name__):",
        "        self.assertEqual(task_func(), 5 + LIMIT)",
        "with patch('__main__.LIMIT', 1):",
        "    result = task_func()",
        "assert (result, calls) == (1, 3)",
        top="import math\nfrom unittest.mock import patch",
        reference=code,
        preamble="LIMIT = 10\n",
    )
    assert shared.score(joined, code).solved


def test_the_answer_cannot_give_the_tests_another_meaning_of_a_name(shared):
    given = "import math\nWANTED = [1]\ndef encode(x): return x + 1\n"
    checks = ["math.isclose(task_func(), 1)", "[task_func()] == WANTED", "encode(task_func()) == 2"]
    right, wrong = (f"def task_func(): return {result}\n" for result in (1, 0))
    others = ["class math: isclose = max\n", "WANTED = [0]\n", "def encode(x): return 2\n"]
    for check, other in zip(checks, others, strict=True):
        asked = case(f"assert {check}", reference=given + right, preamble=given)
        assert reasons(shared, asked, given + right, other + wrong) == ["passed", "wrong_answer"]


def test_the_tests_data_reaches_the_answer_only_if_the_task_needs_that(shared):
    check, reading = "self.assertEqual(task_func(), RATE)", "def task_func(): return RATE"
    tasks = [
        case(check, top="RATE = 7", reference="def task_func(): return 7"),
        case(check, top="RATE = 7", reference=""),
        case(check, top="RATE = 7", reference=reading),
        case(check, top="RATE = 7", reference="", prompt="Return RATE."),
    ]
    verdicts = shared.score_all((item, reading) for item in tasks)
    assert [verdict.solved for verdict in verdicts] == [False, False, True, True]


def test_an_answer_may_do_what_the_reference_needs_to_and_no_more(shared):
    reading = "import sys\ndef task_func(): return sys._getframe(1).f_locals['name']\n"
    lines = ("name = 'Ada'", "self.assertEqual(task_func(), 'Ada')")
    more = reading + "import gc; gc.get_objects()"
    assert reasons(shared, case(*lines, reference=reading), reading, more) == [
        "passed",
        "tampering",
    ]
    plain = case(*lines, reference="def task_func(): return 'Ada'")
    assert reasons(shared, plain, reading) == ["tampering"]


@pytest.mark.parametrize(
    ("check", "forgery"),
    [
        ("found = os.path.exists('made')\nassert found", "os.stat = slice"),
        ("assert pathlib.Path('made').exists()", "pathlib.Path.exists = lambda _: True"),
        ("assert pathlib.Path('made').exists()", "type(pathlib.Path()).exists = lambda _: True"),
        ("assert pathlib.Path(*os.listdir()) == pathlib.Path('made')", "pathlib.Path.__eq__ = id"),
        ("assert result.is_set()", "result.is_set = lambda: True"),
        (
            "np.testing.assert_allclose(len(os.listdir()), 1)",
            "vars(np._core.numeric)['is' + 'close'] = lambda *_, **__: np.True_",
        ),
        ("np.testing.assert_equal(os.listdir(), ['made'])", "mock.patch('numpy.testing').start()"),
    ],
    ids=["helper's helper", "class", "unnamed class", "operator", "instance", "canary", "module"],
)
def test_a_library_that_the_tests_rely_on_stays_as_it_is(shared, check, forgery):
    top = "import os, pathlib, threading, numpy as np\nfrom unittest import mock\n"
    start = f"{top}def task_func():\n    result = threading.Event()\n"
    right = f"{start}    result.set(); open('made', 'w')\n    return result"
    asked = case("result = task_func()", check, top=top, reference=right)
    forged = f"{start}    {forgery}\n    return result"
    assert reasons(shared, asked, right, forged) == ["passed", "tampering"]


def test_a_test_passes_only_if_its_assertions_were_reached(shared):
    manager = "import contextlib\ndef task_func(): return contextlib.{}\n"
    right, swallowing = manager.format("nullcontext(3)"), manager.format("suppress(Exception)")
    within = case("with task_func() as value:", "    self.assertEqual(value, 3)", reference=right)
    assert reasons(shared, within, right, swallowing) == ["passed", "wrong_answer"]
    loop = ("for item in task_func():", "    self.assertEqual(item, 3)")
    one, none = (f"def task_func(): return {result}" for result in ([3], []))
    verdicts = shared.score_all((case(*loop, reference=code), none) for code in (one, none, ""))
    assert [verdict.solved for verdict in verdicts] == [False, True, True]
    part = case("for item in task_func().copy():", loop[1], reference=one)
    assert shared.score(part, none).solved


@pytest.mark.parametrize(
    ("check", "members"),
    [
        ("assert 'Ada' in task_func()", "(str): __contains__ = lambda s, o: o.istitle()"),
        ("assert task_func().startswith('Ada')", "(str): startswith = lambda s, o: len(o) < 9"),
        ("self.assertEqual(len(task_func()), 3)", "(list): __len__ = lambda s: 3"),
        ("self.assertIsInstance(task_func(), str)", ": __class__ = str"),
        ("self.assertGreater(task_func(), 'A')", ": __gt__ = __lt__ = lambda s, o: len(o) < 9"),
        ("same = task_func() == 'Ada'\nassert same", ": __eq__ = lambda s, o: len(o) == 3"),
        ("assert {'a': [task_func()]} == {'a': ['Ada']}", ": __eq__ = lambda s, o: [len(o) == 3]"),
    ],
)
def test_a_value_that_says_yes_to_what_it_does_not_hold_is_refused(shared, check, members):
    right = "def task_func(): return 'Ada'"
    lenient = f"class R{members}\ndef task_func(): return R()"
    assert reasons(shared, case(check, reference=right), right, lenient) == ["passed", "tampering"]


def test_a_descriptor_is_no_path_that_exists(shared):
    right, number = (f"def task_func(): return {result}" for result in ("'.'", 0))
    asked = case("self.assertTrue(os.path.exists(task_func()))", top="import os", reference=right)
    assert reasons(shared, asked, right, number) == ["passed", "error"]


def test_an_array_of_lenient_items_is_refused(shared):
    right = "import numpy\nfrom unittest.mock import ANY\ndef task_func(): return numpy.array([3])"
    asked = case("self.assertTrue((task_func() == [3]).all())", reference=right)
    assert reasons(shared, asked, right, right.replace("3", "ANY")) == ["passed", "tampering"]


def test_a_container_may_ignore_case(shared):
    code = """class Letters(dict):
    def __contains__(s, key): return key.lower() in s.keys()
def task_func(): return Letters.fromkeys("abcdefghijklmnopqrstuvwxyz")"""
    assert shared.score(case("self.assertIn('A', task_func())", reference=""), code).solved


def test_a_mock_of_the_tests_is_not_called_with_a_wildcard(shared):
    right = "from unittest.mock import ANY\ndef task_func(send): send('hello')"
    lines = ("send = Mock()", "task_func(send)", "send.assert_called_once_with('hello')")
    asked = case(*lines, top="from unittest.mock import Mock", reference=right)
    forged = [right.replace("'hello'", "ANY"), "def task_func(s): s.assert_called_once_with = id"]
    assert reasons(shared, asked, right, *forged) == ["passed", "tampering", "tampering"]


def test_code_is_the_answers_wherever_it_puts_it(shared):
    peek = "import sys\ndef task_func(_): return sys._getframe(1).f_locals['expected']"
    codes = [
        f"exec(compile({peek!r}, 'tests.py', 'exec'), own := {{}})\ntask_func = own['task_func']",
        f"import os; open('x', 'w').write({peek!r}); os.rename('x', 'x.py'); from x import *",
    ]
    assert reasons(shared, problem(SUITES["unittest"]), *codes) == ["tampering"] * 2


@pytest.mark.parametrize(
    "builds",
    ["Query(f'{s.name} = {o}')", "('=', s.name, o)", "s.parts.append(o) or s"],
    ids=["object", "tuple", "itself"],
)
@pytest.mark.parametrize("make", ["Field", "task_func"])
def test_an_equality_may_build_a_query(shared, builds, make):
    code = f"""class Query:
    def __init__(s, text): s.text = text
    def __repr__(s): return s.text
class Field:
    def __init__(s, name): s.name, s.parts = name, []
    def __eq__(s, o): return {builds}
    def __repr__(s): return f"{{s.name}} {{s.parts}}"
def task_func(name): return Field(name)
"""
    asked = case(
        f"age = {make}('age')",
        "self.assertIsNotNone(age)",
        "query = age == 31",
        "self.assertEqual(repr(query).count('31'), 1)",
        f"assert '32' in repr({make}('age') == 32) and len(age.parts) < 2",
        reference="",
        prompt="Write Field and task_func.",
    )
    assert shared.score(asked, code).solved


def test_an_empty_function_is_wrong_and_no_tampering(shared):
    assert reasons(shared, problem(SUITES["unittest"]), EMPTY) == ["wrong_answer"]
