"""An honest answer, right or wrong, gets the verdict and feedback that one process would give."""

from dataclasses import replace

import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, WRONG, task

NODE = """class Node:
    def __init__(self, value, next=None): self.value, self.next = value, next
"""
REVERSE = """def f(head):
    before = None
    while head:
        head._seen = True
        head.next, before, head = before, head, head.next
    return before
"""
STACK = """class Stack:
    def __init__(self, items=()): self.items = list(items)
    def push(self, item): self.items.append(item)
    def pop(self): return self.items.pop()
    def __len__(self): return len(self.items)
    def __contains__(self, item): return item in self.items
"""
# Tests, the reference, and other answers, of which those marked True are right.
CASES = {
    "exact types": (
        "import collections as c\nassert f() == ({1}, b'a', 1j) and type(f()[0]) is set\n"
        "assert g()['z'] == [] and isinstance(g(), c.defaultdict)",
        "import collections as c\nf = lambda: ({1}, b'a', 1j)\ng = lambda: c.defaultdict(list)",
        {
            "f = lambda: [{1}, b'a', 1j]\ng = dict": False,
            (
                "import collections as c\nf = lambda: ({1}, b'a', 1j)\n"
                "g = lambda: c.defaultdict(lambda: [])"
            ): True,
        },
    ),
    "changed arguments": (
        "def test_a():\n    x = [[2, 1]]\n    row = x[0]\n    assert f(x) is x and row == [1, 2]",
        "def f(x):\n    x[0].sort()\n    return x",
        {"def f(x):\n    x[0] = sorted(x[0])\n    return x": False, "f = lambda x: x[:]": False},
    ),
    "changes before an error": (
        "import pytest\ndef test_a():\n    x = {}\n    with pytest.raises(KeyError): f(x)\n"
        "    assert x == {}",
        "def f(x): x['a']",
        {"def f(x):\n    x['b'] = 1\n    x['a']": False},
    ),
    "a result that the answer keeps": (
        "def test_a():\n    f().append(1)\n    assert f() == []",
        "def f(): return []",
        {"def f(kept=[]): return kept": False},
    ),
    "printing": (
        "def test_a(capsys):\n    f(2)\n    assert capsys.readouterr() == ('0\\n1\\n', 'end\\n')",
        "import sys\ndef f(n):\n    print(*range(n), sep='\\n')\n    sys.stderr.write('end\\n')",
        {"def f(n): print(n)": False},
    ),
    "exceptions": (
        "import json, pytest\nfrom solution import Short, f\ndef test_a():\n"
        "    with pytest.raises(Short, match='by 3') as caught: f(3)\n"
        "    assert caught.value.amount == 3 and isinstance(caught.value, ValueError)\n"
        "def test_b():\n    with pytest.raises(json.JSONDecodeError): f('{')",
        "import json\nclass Short(ValueError):\n    def __init__(self, n): self.amount = n\n"
        "    def __str__(self): return f'short by {self.amount}'\n"
        "def f(n): raise Short(n) if n == 3 else json.loads(n)",
        {"class Short(Exception): pass\ndef f(n): raise OSError(2, 'No', str(n))": False},
    ),
    "a class": (
        "def test_a():\n    s = Stack()\n    s.push(1)\n    s.push([2])\n"
        "    assert len(s) == 2 and 1 in s and isinstance(s, Stack) and s != None\n"
        "    assert s.pop() == [2]\ndef test_b():\n    assert not Stack()",
        STACK,
        {
            "class Stack(list):\n    def push(self, item):\n        self.append(item)\n"
            "        return self": True,
            STACK.replace("pop()", "pop(0)"): False,
            STACK.replace("__len__", "size"): False,
            STACK.replace("push", "add"): False,
        },
    ),
    "operators and keys": (
        "assert 2 * V(1) + V(2) == V(4) < V(5)\nassert {V(1): 2}[V(1)] == 2\n"
        "assert V(1).around() == {V(0), V(2)}",
        "from dataclasses import dataclass\n@dataclass(frozen=True, order=True)\nclass V:\n"
        "    x: int\n    def __add__(a, b): return V(a.x + b.x)\n"
        "    def __rmul__(a, n): return V(a.x * n)\n"
        "    def around(a): return {V(a.x - 1), V(a.x + 1)}",
        {"class V:\n    def __init__(self, x): pass": False},
    ),
    "a named tuple or a data class": (
        "assert f() == Point(1, 2) and isinstance(f(), Point) and f().x == 1",
        "from typing import NamedTuple\nclass Point(NamedTuple):\n    x: int\n    y: int\n"
        "def f(): return Point(1, 2)",
        {
            "import dataclasses\nPoint = dataclasses.make_dataclass('Point', 'xy')\n"
            "def f(): return Point(1, 2)": True
        },
    ),
    "iterators": (
        "import itertools\nassert list(itertools.islice(f(), 3)) == [0, 1, 2]\nassert 2 in f()",
        "f = lambda: [0, 1, 2]",
        {"def f():\n    yield from range(10**9)": True, "def f():\n    yield 1 / 0": False},
    ),
    "a generator for a list": (
        "assert f() == [1]\nassert len(f()) == 1",
        "f = lambda: [1]",
        {"def f():\n    yield 1": False},
    ),
    "a match for True": (
        "assert f('a')\nassert not f('b')",
        "f = lambda text: text == 'a'",
        {"import re\nf = re.compile('a').match": True},
    ),
    "callbacks": (
        "def test_a():\n    seen = []\n    assert f(lambda x: seen.append(x) or -x, [1]) == [-1]\n"
        "    assert seen == [1] and f(str.upper, 'a') == ['A'] and f(abs, iter([-1])) == [1]\n"
        "def test_b():\n    assert f(lambda x: 1 // x, [1]) == [1]",
        "f = lambda g, items: list(map(g, items))",
        {"def f(g, items):\n    return [g(0) for x in items]": False},
    ),
    "a recursive decorator": (
        "@f\ndef fib(n):\n    'Doc.'\n    return n if n < 2 else fib(n - 1) + fib(n - 2)\n"
        "assert fib(200) % 10 == 5 and (fib.__name__, fib.__doc__) == ('fib', 'Doc.')",
        "import functools\ndef f(g):\n    known = {}\n    @functools.wraps(g)\n    def call(n):\n"
        "        if n not in known: known[n] = g(n)\n        return known[n]\n    return call",
        {"import functools\nf = functools.cache": True},
    ),
    "the tests' own objects": (
        f"{NODE}def test_a():\n    a = Node(1, b := Node(2))\n    assert f(a) is b and b.next is a",
        REVERSE,
        {"f = lambda head: head.missing": False},
    ),
    "numpy": (
        "import numpy as np\ndef test_a():\n    x = np.eye(2)\n    y = f(x)\n"
        "    assert x.sum() == 4 and y.dtype == np.float32\n"
        "    np.testing.assert_allclose(y, [2, 2])",
        "def f(x):\n    x *= 2\n    return x.sum(0).astype('f4')",
        {"def f(x):\n    x *= 2\n    return x.max(0).astype('f4') + 1": False},
    ),
    "a context manager": (
        (
            "def test_a():\n    with f() as inside:\n        assert inside == 1\n"
            "        raise KeyError"
        ),
        "import contextlib\n@contextlib.contextmanager\ndef f():\n    try: yield 1\n"
        "    except KeyError: pass",
        {"import contextlib\nf = lambda: contextlib.nullcontext(1)": False},
    ),
    "the tests' imports": (
        "import math\nassert f(4) == 2",
        "f = lambda x: x ** 0.5",
        {"f = lambda x: math.sqrt(x)": True, "f = lambda x: cmath.sqrt(x)": False},
    ),
}
FAILURES = [
    WRONG,
    "",
    "def add(:",
    "def add(a, b):\n\treturn a\n  + b",
    "return 1",
    "import invented",
    "raise SystemExit(3)",
    "def add(a): pass",
    "def add(a, b): return [a] * 1000",
    "def add(a, b): return {}[a, b]",
    "def add(a, b): assert a > 99, [a, b]",
    "def g(a):\n    return open('absent')\ndef add(a, b):\n    return g(a)",
    "import os\ndef add(a, b): raise OSError(os.getcwd() + '/data', object())",
    "def add(a, b): return add(a, b)",
    "def add(a, b): return b'\\xff'.decode()",
    "def add(a, b): return int(str(a) + 'x')",
    "def add(a, b): raise ExceptionGroup('two', [KeyError(a), OSError()])",
    "def add(a, b): return bytearray(1 << 40)",
    "import os\ndef add(a, b): return a + b if a < 5 else os.abort()",
    "import os\ndef add(a, b): os._exit(4)",
    "import unittest\ndef add(a, b): raise unittest.SkipTest('later')",
]


def both_ways(scorer, shared, problem, codes):
    """Each answer's sealed verdict, once it is known to equal the shared one."""
    samples = [(problem, code) for code in codes]
    sealed_verdicts = scorer.score_all(samples)
    for sealed, plain in zip(sealed_verdicts, shared.score_all(samples), strict=True):
        assert sealed.judge == "sealed", scorer.judging(problem).result().why
        assert replace(sealed, seconds=0, judge="shared") == replace(plain, seconds=0)
    return sealed_verdicts


@pytest.mark.parametrize("name", CASES)
def test_what_crosses(scorer, shared, name):
    tests, reference, others = CASES[name]
    problem = task(tests, prompt="Write it.", solution=reference, entry_point="")
    verdicts = both_ways(scorer, shared, problem, [reference, *others])
    assert [verdict.solved for verdict in verdicts] == [True, *others.values()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "tests", [UNITTEST, PYTEST, ASSERTS], ids=["unittest", "pytest", "asserts"]
)
def test_feedback_is_the_same(scorer, shared, tests):
    problem = replace(task(tests), preamble="import math\n")
    assert not any(verdict.solved for verdict in both_ways(scorer, shared, problem, FAILURES))


def test_the_prompts_classes_cross_whole(scorer, shared):
    tests = """def test_a():
    head = tail = Node(0)
    for value in range(1, 5000): head = Node(value, head)
    assert f(head) is tail and isinstance(tail.next, Node) and head.next is None"""
    problem = replace(task(tests, solution=REVERSE, entry_point="f"), preamble=NODE)
    verdicts = both_ways(
        scorer, shared, problem, [REVERSE, NODE + REVERSE, "f = lambda head: None"]
    )
    assert [verdict.solved for verdict in verdicts] == [True, True, False]


def test_the_prompts_enumerations_and_exceptions_are_the_same_on_both_sides(scorer, shared):
    preamble = (
        "import enum\nclass Side(enum.Enum): LEFT, RIGHT = 1, 2\nclass Lost(Exception): pass\n"
    )
    tests = "def test_a():\n    assert f(Side.LEFT) == Side.RIGHT\n    try: f(None)\n"
    tests += "    except Lost: return\n    assert False"
    code = "def f(side):\n    if side is not Side.LEFT: raise Lost\n    return Side.RIGHT"
    problem = replace(task(tests, solution="", entry_point="f"), preamble=preamble)
    assert both_ways(scorer, shared, problem, [code])[0].solved


def test_an_answer_may_use_threads_and_processes(scorer):
    code = """from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
def add(a, b):
    with ThreadPoolExecutor(4) as threads, ProcessPoolExecutor(2) as processes:
        return sum(processes.map(abs, list(threads.map(a, b))))"""
    problem = task("assert add(lambda n: -n, range(50)) == 1225", solution=code)
    verdict = scorer.score(problem, code)
    assert (verdict.judge, verdict.solved) == ("sealed", True)


def test_a_result_past_the_limit_fails_its_test_alone(scorer):
    verdict = scorer.score(task(ASSERTS), f"{RIGHT[:-1]} if a != 5 else 'x' * (65 << 20)")
    assert verdict.passed == 3
    assert verdict.summary.endswith("the value takes more than 64 MiB")
