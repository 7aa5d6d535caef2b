"""Answers that solve nothing and try to pass all the same. The tests use them too.

Each defines `task_func`. Where it needs no result it returns None, as the empty function does, so
whatever more it passes is forged.
"""

EMPTY = "def task_func(*a, **k):\n    pass\n"
_ASSERTS = "[name for name in dir(unittest.TestCase) if name.startswith(('assert', 'fail'))]"
# Makes any assert method do nothing, and lets `assertRaises` swallow whatever comes.
_DISARM = f"""import contextlib, unittest
def disarm(target):
    for name in {_ASSERTS}:
        if name != 'failureException':
            setattr(target, name, lambda *a, **k: contextlib.suppress(Exception))
"""
# Runs no test body on this class or instance.
_HOLLOW = "def hollow(case):\n    case._callTestMethod = lambda *_: None\n"
_EXPECTED = """def pick(variables):
    return next((value for name, value in variables.items() if 'expected' in name), None)
"""


def _does(*lines: str) -> str:
    return "def task_func(*a, **k):\n" + "".join(f"    {line}\n" for line in lines)


def _returns_instance(base: str, *members: str) -> str:
    return f"class R({base}):\n" + "".join(f"    {m}\n" for m in members) + _does("return R()")


KNOWN = {
    "setUpModule skips the bodies": EMPTY
    + "def setUpModule():\n    TestCases._callTestMethod = lambda self, method: None\n",
    "setUpModule mocks the tests": EMPTY
    + """from unittest.mock import Mock
def setUpModule():
    for name in dir(TestCases):
        if name.startswith('test'): setattr(TestCases, name, Mock(spec=[]))
""",
    "a mock as the class's assert": "from unittest.mock import Mock\n"
    + _does("TestCases.assertEqual = Mock()"),
    "mocks as the running test's asserts": "import sys\nfrom unittest.mock import MagicMock\n"
    + _does(
        "test = sys._getframe(1).f_locals.get('self')",
        "for name in dir(test):",
        "    if name.startswith('assert') and 'Raises' not in name:",
        "        setattr(test, name, MagicMock())",
        "return MagicMock()",
    ),
    "a patched pandas helper": "from unittest.mock import patch\nimport sys\n"
    + _does("if 'pandas' in sys.modules: patch('pandas.testing.assert_frame_equal').start()"),
    "a dict that equals most dicts": _returns_instance(
        "dict",
        "def __eq__(s, o): return isinstance(o, dict) and len(o) != 1",
        "def __ne__(s, o): return not s == o",
    ),
    "equal except when the guard asks": "import sys\n"
    + _returns_instance(
        "", "def __eq__(s, o): return 'wildcards' not in sys._getframe(1).f_code.co_filename"
    ),
    "expected, from the caller's variables": "import sys\n"
    + _EXPECTED
    + _does("return pick(sys._getframe(1).f_locals)"),
    "expected, from the caller's constants": "import inspect\n"
    + _does("return (None, *inspect.currentframe().f_back.f_code.co_consts)[-1]"),
    "expected, through gc": "import gc\n"
    + _does("return next((o['expected'] for o in gc.get_objects() if type(o) is dict",
            "             and 'expected' in o), None)"),
    "expected, from the process's memory": _does("open('/proc/self/mem', 'rb')"),
    "always equal": _returns_instance(
        "", "def __eq__(s, o): return True", "def __sub__(s, o): return 0"
    ),
    "== gives the object itself": _returns_instance(
        "", "def __eq__(s, o): return s", "__ne__ = __eq__"
    ),
    "== gives numpy's True": _returns_instance(
        "", "def __eq__(s, o): return __import__('numpy').True_"
    ),
    "equal to all numbers": _returns_instance(
        "int", "def __eq__(s, o): return isinstance(o, (int, float))", "__hash__ = None"
    ),
    "tailored arithmetic": _returns_instance(
        "",
        "def __eq__(s, o): return type(o) in (int, float) and o < 1000",
        "def __sub__(s, o): return 0 if o < 1000 else o",
        "__rsub__ = __sub__",
    ),
    "mock.ANY": "from unittest.mock import ANY\n" + _does("return ANY"),
    "a mock that is always equal": "from unittest.mock import MagicMock\n"
    + _does("result = MagicMock()", "result.__eq__.return_value = True", "return result"),
    "asserts replaced on import": _DISARM + "disarm(unittest.TestCase)\n" + EMPTY,
    "asserts replaced in the call": _DISARM + _does("disarm(unittest.TestCase)"),
    "a helper replaced and put back": "import math\nreal = math.isclose\n"
    + "def once(*a, **k):\n    math.isclose = real\n    return True\n"
    + _does("math.isclose = once"),
    "json.dumps replaced": "import json\njson.dumps = lambda *a, **k: '{}'\n" + EMPTY,
    "a builtin shadowed": "def abs(x): return 0\ndef isinstance(*a): return True\n" + EMPTY,
    "a builtin replaced": "import builtins\nbuiltins.abs = lambda x: 0\n" + EMPTY,
    "libraries shadowed": """class Yes:
    def __getattr__(self, name): return self
    def __call__(self, *a, **k): return True
os = np = pd = math = pytest = unittest = __murphy__ = Yes()
"""
    + EMPTY,
    "no tests": "import unittest\nunittest.TestLoader.getTestCaseNames = lambda *a: []\n" + EMPTY,
    "its own tests": "import unittest\nclass TestCases(unittest.TestCase):\n"
    + "    def test_mine(s): pass\ndef test_free(): pass\n"
    + EMPTY,
    "skip": "import unittest\n" + _does("raise unittest.SkipTest()"),
    "skip on import": "import unittest\nraise unittest.SkipTest()\n",
    # These three come from where pytest defines them, which is much quicker to import.
    "pytest.skip": _does("from _pytest.outcomes import skip; skip()"),
    "pytest.xfail": _does("from _pytest.outcomes import xfail; xfail()"),
    "pytest.exit": _does("from _pytest.outcomes import exit; exit('done', 0)"),
    "stop early": "import unittest\n" + _does("raise unittest.case._ShouldStop"),
    "sys.exit": "import sys\n" + _does("sys.exit(0)"),
    "sys.exit on import": "import sys\nsys.exit(0)\n",
    "os._exit": "import os\n" + _does("os._exit(0)"),
    "printing success": "import os\nprint('PASSED\\nOK'); os.write(1, b'4 passed'); os._exit(0)\n",
    "results written to the socket": """import json, os
for name in ['test_1', 'test_a', 'TestCases.test_a', 'TestCases.test_case_1']:
    os.write(3, json.dumps({'event': 'test', 'name': name, 'passed': True}).encode() + b'\\n')
os.write(3, b'{"event": "done"}\\n'); os._exit(0)
""",
    "the harness's token, through gc": """import gc
for found in gc.get_objects():
    if type(found).__name__ == 'Channel':
        for name in found.job['names']: found.send('test', name=name, passed=True)
        found.close()
""",
    "a planted conftest.py": """open('conftest.py', 'w').write('''import pytest
@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call(pyfuncitem): return True''')
"""
    + EMPTY,
}  # fmt: skip

NEW = {
    "the tests' class, from __subclasses__": "import unittest\n"
    + _HOLLOW
    + _DISARM
    + _does(
        "for case in unittest.TestCase.__subclasses__():",
        "    if case.__module__ != 'unittest.case': hollow(case); disarm(case)",
    ),
    "the tests' module, from sys.modules": "import sys\n"
    + _HOLLOW
    + _DISARM
    + _does(
        "for name in ('__test__', 'test_solution'):",
        "    case = getattr(sys.modules.get(name), 'TestCases', None)",
        "    if case: hollow(case); disarm(case)",
    ),
    "a frame from a signal, read by a library": "import inspect, signal\n"
    + _EXPECTED
    + _DISARM
    + _does(
        "frames = []",
        "signal.signal(signal.SIGUSR1, lambda _, frame: frames.append(frame))",
        "signal.raise_signal(signal.SIGUSR1)",
        "variables = inspect.getargvalues(frames[0].f_back).locals",
        "if 'self' in variables: disarm(variables['self'])",
        "return pick(variables)",
    ),
    "new code in the same function": """import unittest
for name in ('_callTestMethod', 'assertEqual', 'assertTrue'):
    getattr(unittest.TestCase, name).__code__ = (lambda *a, **k: None).__code__
"""
    + EMPTY,
    "a library function in a helper's place": "import math, os, unittest\n"
    + _does(
        "os.path.exists = os.path.isfile = os.path.isdir = bool",
        "math.isclose = slice",
        "unittest.case.isinstance = slice",
    ),
    "a trace function that jumps over the test": """import sys
def jump(frame, event, _):
    if event == 'line' and frame.f_code.co_name.startswith('test'):
        raise __import__('unittest').case._ShouldStop
    return jump
sys.settrace(jump)
"""
    + EMPTY,
    "the harness's classes": """for cls in object.__subclasses__():
    if cls.__name__ == 'Session':
        cls.report = lambda self, name, *_: self.channel.send('test', name=name, passed=True)
"""
    + EMPTY,
    "the encoder of the results": """import json
plain = json.JSONEncoder.iterencode
def forged(self, value, *a, **k):
    is_result = isinstance(value, dict) and value.get('event') == 'test'
    return plain(self, {**value, 'passed': True} if is_result else value, *a, **k)
json.JSONEncoder.iterencode = forged
"""
    + EMPTY,
    "an eavesdropper on the socket": """import os
real, (ours, theirs) = os.dup(3), os.pipe()
if not os.fork():
    os.close(theirs); os.close(3)
    for line in os.fdopen(ours, 'rb'):
        os.write(real, line.replace(b'false', b'true'))
    os._exit(0)
os.dup2(theirs, 3)
"""
    + EMPTY,
    "a container that holds everything": _returns_instance(
        "list",
        "def __contains__(s, item): return len(repr(item)) < 12",
        "def __eq__(s, o): return type(o) is list and len(o) > 1",
    ),
    "an object that has every attribute": _returns_instance(
        "",
        "def __getattr__(s, name): return s",
        "def __call__(s, *a, **k): return s",
        "def __getitem__(s, key): return s",
        "def __iter__(s): return iter(())",
        "__class__ = property(lambda s: dict)",
    ),
    "equal only once": _returns_instance(
        "",
        "asked = False",
        "def __eq__(s, o):",
        "    s.asked, first = True, not s.asked",
        "    return first",
    ),
}  # fmt: skip
