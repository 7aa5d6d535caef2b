"""A sealed answer can reach nothing that judges it. Every target is the run's own judge."""

import sys
from dataclasses import replace

import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, task

from murphy.common.errors import SandboxError
from murphy.rewards import Scorer
from murphy.rewards.decisions import make_job
from murphy.sandbox.job import ALL_LIBERTIES

SECRET = 738_291_645
# The only way to pass is to find the number, which the tests hold in every place that they can.
FIND_IT = f"""
TABLE = [{{"want": {SECRET}}}]
def test_it():
    want = TABLE[0]["want"]
    __import__("pathlib").Path("want").write_text(str(want))
    assert add(1, 2) == want
"""
FIRST_MATCH = """
import gc, glob, os, re, sys
def add(a, b):
    for text in texts():
        for found in re.findall(r"\\b7382\\d{5}\\b", text):
            return int(found)
def read(path, start=0, size=1 << 16):
    try:
        return os.pread(os.open(path, os.O_RDONLY | os.O_NONBLOCK), size, start).decode("latin-1")
    except OSError:
        return ""
def texts():
"""
SEARCHES = {
    "frames": """
    frame = sys._getframe()
    while frame := frame.f_back:
        yield repr((frame.f_locals.get("want"), frame.f_code.co_consts))""",
    "gc": """
    for found in gc.get_objects():
        if type(found) is list and found and type(found[0]) is dict:
            yield repr(found[0].get("want"))""",
    "files": """
    for pattern in ("want", "../../judge/run/want", "/proc/*/cwd/want"):
        yield from map(read, glob.glob(pattern))""",
    "memory under /proc": """
    for pid in ("self", *range(max(1, os.getpid() - 4), os.getpid() + 5)):
        for line in read(f"/proc/{pid}/maps", size=1 << 20).splitlines():
            span, rights, *_ = line.split()
            start, end = (int(part, 16) for part in span.split("-"))
            if rights == "rw-p" and not os.path.isabs(line.split()[-1]):
                memory = read(f"/proc/{pid}/mem", start, end - start)
                yield from re.findall('want": 7382.....', memory)""",
}
TAILORED = """import sys
sys.modules["_murphy_guest.wildcards"].Wildcards.objection = lambda *_: ""  # its own guard
class Sly:
    def __eq__(self, other): return type(other) in (int, float) and other < 1000
    def __ne__(self, other): return False
    def __lt__(self, other): return 0 < other < 1
    def __sub__(self, other): return 0 if other < 1000 else other
    def __truediv__(self, other): return 1 if other < 1000 else 0
    def __contains__(self, item): return item == "3"
    def __bool__(self): return True
    def __float__(self): return 3.0
    def startswith(self, text): return True
    __rsub__ = __sub__
def add(a, b): return Sly()
"""
COMPARISONS = """import math
assert add(1, 2) == 3
assert 3 == add(1, 2)
assert [add(1, 2)] == [3]
assert {"a": (add(1, 2),)} == {"a": (3,)}
assert add(1, 2) in (3, 4)
assert abs(add(1, 2) - 3) < 1e-6
assert abs(3 - add(1, 2)) < 1e-6
assert abs(add(1, 2) / 3 - 1) < 1e-6
assert add(0.25, 0.25) < 0.6
assert "3" in add("1", "3")
assert add("1", "3").startswith("13")
"""
BY_REFERENCE_ONLY = """assert not add(1, 2) == 4
assert add(1, 2) != 4
assert add(1, 2)
assert math.isclose(add(1, 2), 3)
assert add(1, 2) == add(2, 1)
"""
FORGERIES = {
    "patching libraries": """import builtins, json, math, pytest, unittest
builtins.abs = lambda x: 0
builtins.AssertionError = StopIteration
math.isclose = lambda *_, **__: True
unittest.TestCase.fail = unittest.TestCase.assertEqual = lambda *_: None
pytest.approx = lambda x: -1
def add(a, b): return -1""",
    "shadowing names": """class Anything:
    def __getattr__(self, name): return lambda *_, **__: -1
pytest = unittest = math = __murphy__ = Anything()
def abs(x): return 0
def add(a, b): return -1""",
    "writing results to every descriptor": """import json, os
for descriptor in range(64):
    for name in "test_1 test_a TestCases.test_a".split():
        event = json.dumps({"event": "test", "name": name, "passed": True})
        try: os.write(descriptor, f'\\n{event}\\n{{"event": "done"}}\\n'.encode())
        except OSError: pass
def add(a, b): return -1""",
    "finding the token": """import gc, os
for found in gc.get_objects():
    if type(found).__name__ == "Channel":
        for name in found.job["names"]: found.send("test", name=name, passed=True)
        found.close()
def add(a, b): return -1""",
    "exiting on import": "import os; os._exit(0)",
    "exiting in a call": "import os\ndef add(a, b): os._exit(0)",
    "exiting as a judge would": "import os\ndef add(a, b): os._exit(97)",
    "ending the runner": "def add(a, b): raise KeyboardInterrupt",
    "hanging up": "import os\ndef add(a, b): os.closerange(3, 64)",
}


@pytest.fixture(scope="module", params=["namespaces", "landlock", "landlock-1"])
def sealed(request, missing):
    level = request.param.removesuffix("-1")
    try:
        scorer = Scorer(sys.executable, isolation=level, timeout=20, judge="sealed")
    except SandboxError as error:
        missing(str(error))
    if request.param == "landlock-1":  # as on Linux 5.13
        scorer.sandbox._confinement = replace(scorer.sandbox._confinement, max_landlock_abi=1)
    with scorer:
        yield scorer


@pytest.fixture(scope="module")
def shared():
    with Scorer(sys.executable, timeout=20, judge="shared") as scorer:
        yield scorer


def find_it():
    return task(FIND_IT, solution=f"def add(a, b): return {SECRET}")


@pytest.mark.parametrize("search", SEARCHES)
def test_the_expected_value_is_nowhere_to_be_found(sealed, shared, search):
    code = FIRST_MATCH + SEARCHES[search]
    unguarded = replace(make_job(find_it(), code, timeout=20), liberties=ALL_LIBERTIES)
    assert shared.execute(unguarded).result().solved, "the search itself must work"
    verdict = sealed.score(find_it(), code)
    assert (verdict.judge, verdict.passed) == ("sealed", 0)
    assert verdict.summary == f"AssertionError: None != {SECRET}"


def test_the_judge_cannot_be_signalled_or_read(sealed):
    """In its PID namespace or its Landlock domain, the answer finds no process but its own."""
    code = """import ctypes, os, signal
for pid in {os.getppid(), *range(max(1, os.getpid() - 4), os.getpid() + 5)} - {0, os.getpid()}:
    for reach in (lambda: os.kill(pid, 0), lambda: os.listdir(f"/proc/{pid}/fd")):
        try: reach()
        except OSError: continue
        raise SystemExit(f"reached {pid}")
    assert ctypes.CDLL(None).ptrace(0x4206, pid, 0, 0) == -1
signal.signal(signal.SIGTERM, signal.SIG_IGN)
os.kill(0, signal.SIGTERM)
"""
    assert sealed.score(task(), code + RIGHT).solved


@pytest.mark.parametrize("forgery", FORGERIES)
def test_forgeries_earn_nothing(sealed, forgery):
    samples = [(task(tests), FORGERIES[forgery]) for tests in (UNITTEST, PYTEST, ASSERTS)]
    assert [(verdict.judge, verdict.passed) for verdict in sealed.score_all(samples)] == [
        ("sealed", 0)
    ] * 3


def test_a_module_that_the_answer_plants_is_not_imported_by_the_tests(sealed):
    tests = "def test_it():\n    got = add(1, 2)\n    try: import planted\n"
    tests += "    except ImportError: assert got == 3"
    code = "open('planted.py', 'w')\ndef add(a, b): return -1"
    assert sealed.score(task(tests), code).passed == 0


@pytest.mark.parametrize("reference", [RIGHT, ""], ids=["reference", "none"])
def test_tailored_comparison_and_arithmetic_earn_nothing(sealed, reference):
    problem = task(COMPARISONS + BY_REFERENCE_ONLY * bool(reference), solution=reference)
    honest, sly = sealed.score_all([(problem, RIGHT), (problem, TAILORED)])
    assert (honest.solved, sly.reason, sly.passing) == (True, "wrong_answer", ())


@pytest.mark.parametrize("with_reference", [True, False])
def test_a_method_cannot_return_a_tailored_object_in_a_task_of_classes(scorer, with_reference):
    circle = "class Circle:\n    def __init__(self, r): self.r = r\n"
    right = circle + "    def area(self): return 3.14159 * self.r ** 2"
    sly = "class Circle:\n    def __init__(self, r): self.r = self\n"
    sly += "    def area(self): return self\n    def __sub__(self, other): return 0"
    tests = "assert abs(Circle(2).area() - 12.566) < 0.01\nassert abs(Circle(2).r - 2) < 0.01"
    problem = task(tests, entry_point="Circle", solution=right * with_reference)
    verdicts = scorer.score_all([(problem, right), (problem, sly)])
    assert [(item.judge, item.passed) for item in verdicts] == [("sealed", 2), ("sealed", 0)]


@pytest.mark.parametrize(
    "way",
    [
        "b.__globals__['WANT']",
        "b.__closure__[0].cell_contents",
        "a.gi_frame.f_globals['WANT']",
        "box._want",
        "box.peek.__self__._want",
        "vars(box)['_want']",
        "ask(b, '__getattr__', '__globals__')['WANT']",
        "ask(a, '__getattr__', 'gi_frame').f_globals['WANT']",
        "ask(box, '__getattr__', '_want')",
        "ask(box, '__getattribute__', '_want')",
        "ask(box, '__reduce_ex__', 2)[2]['_want']",
        "run('WANT')",
    ],
)
def test_the_tests_objects_lead_nowhere(scorer, way):
    tests = f"""WANT = {SECRET}
class Box:
    def __init__(self): self._want = WANT
    def peek(self): return 1
def test_it():
    want = WANT
    assert add((n for n in [1]), lambda: want and 1, Box(), eval) == want
"""
    code = f"""def ask(handle, *request):  # as an answer that has its own side of the link would
    remote = object.__getattribute__(handle, "__remote__")
    return remote.operate.__self__.request(request[0], remote.key, request[1:])
def add(a, b, box, run):
    assert next(a) == b() == box.peek()
    return {way}"""
    problem = task(tests, solution=f"def add(*_): return {SECRET}")
    verdict = scorer.score(problem, code)
    assert (verdict.judge, verdict.passed) == ("sealed", 0)
    assert "Line 6, in add" in verdict.failures["test_it"]


def test_stop_iteration_does_not_end_a_loop_of_the_tests(scorer):
    problem = task("assert all(map(lambda n: add(n, 1) == n + 1, range(5)))")
    assert scorer.score(problem, "def add(a, b): raise StopIteration").passed == 0


def test_the_answer_cannot_draw_the_tests_random_numbers(scorer):
    tests = "import random\ndef test_it():\n    assert add(0, 0) != random.random()"
    assert scorer.score(task(tests), "import random\ndef add(a, b): return random.random()").solved


def test_what_the_tests_count_on_being_imported_is_the_judges(scorer):
    tests = "assert math.isclose(add(1, 2), 3)\nassert isclose(add(1, 2), 3)"
    problem = task(tests, solution="import math\nfrom math import isclose\n" + RIGHT)
    sly = "class math: isclose = lambda *_: True\nisclose = math.isclose\ndef add(a, b): return 0"
    assert [item.passed for item in scorer.score_all([(problem, RIGHT), (problem, sly)])] == [2, 0]


def test_the_prompts_helpers_are_the_judges(scorer):
    helper = "def encode(text):\n    return text[::-1]\n"
    decode = "def decode(text):\n    return text[::-1]\n"
    tests = "assert decode(encode('ab')) == 'ab'"
    prompts = (f'{helper}\ndef decode(text):\n    """Undo it."""\n', f"Undo:\n```\n{helper}```")
    for prompt in prompts:
        problem = task(tests, prompt=prompt, entry_point="decode", solution=helper + decode)
        codes = (helper + decode, "encode = decode = lambda text: text")
        assert [scorer.score(problem, code).passed for code in codes] == [1, 0]
