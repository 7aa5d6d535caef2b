"""What format 1 read rightly is read to the same bytes, since stored runs know tasks by that."""

import pytest
from helpers import task

from murphy.common.hashing import stable_hash
from murphy.rewards import load_tasks

OWN = {
    "asserts": {"test": "import math\nEPS = 1e-9\nassert add(1, 2) == 3\nassert add(0, 0) < EPS"},
    "helper": {"test": "def two(): return 2\nassert add(1, 1) == two()\nassert add(0, 2) == two()"},
    "check": {
        "test": "def check(f):\n    assert f(1, 2) == 3\n    assert f(0, 0) == 0\ncheck(add)"
    },
    "range": {"test": "for n in range(3):\n    assert add(n, 0) == n\nassert add(1, 2) == 3"},
    "list": {"test": ["assert add(1, 2) == 3", "x = add(0, 0)\nassert x == 0"]},
    "functions": {"test": "def test_a():\n    assert add(1, 2) == 3"},
    "pytest": {
        "test": "import pytest\nclass TestAdd:\n    def test_a(self): assert add(1, 2) == 3"
    },
    "unittest": {
        "test": "import unittest\nclass TestCases(unittest.TestCase):\n"
        "    def test_a(self): self.assertEqual(add(1, 2), 3)"
    },
    "stdin": {"test": [{"input": "1 2", "output": "3.0"}], "tolerance": 1e-6},
    "calls": {"test": [{"input": [1, 2], "output": 3}], "fn_name": "add"},
}
# The values of `identity`, as commit 037400a computes them.
SETS = {
    "starter": "04eff8acf0f6f95b",
    "bigcodebench/BigCodeBench-v0.1.4.jsonl.gz": "35961f811f1e86ec",
    "mbpp/mbpp.jsonl": "50b5fa66a63c84ec",
    "mbpp/sanitized-mbpp.json": "76c904e325e21964",
    "humaneval/HumanEval.jsonl.gz": "72a135f204cfe9c5",
    "kodcode/kodcode_demo.jsonl.gz": "0a6cb567a27b7630",
    "stdio/livecodebench_decoded.jsonl": "1bce614ff9bf1ab8",
    "formats/acecode_open_instruct.jsonl.gz": "53041a6d5fbd2dbc",
}
ROWS = {
    "asserts": "78f05e550cc15fd0",
    "helper": "4b13842e0e29037a",
    "check": "10e1aefb992980f9",
    "range": "7f2658bd102f8b0b",
    "list": "113399d8859c753d",
    "functions": "66dfc9d552b6112c",
    "pytest": "2329054e62b90e24",
    "unittest": "590c9c0b15e8b500",
    "stdin": "55d431c9146801f0",
    "calls": "28fae6741fb3b04a",
}


def identity(tasks):
    assert not any(item.corrected for item in tasks)
    parts = [(item.tests_digest, item.prompt, item.visible) for item in tasks]
    return f"{stable_hash(parts):016x}"


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_public_sets_keep_their_digests(shared_data, name):
    assert identity(load_tasks(name if name == "starter" else shared_data / name)) == SETS[name]


@pytest.mark.parametrize("name", ROWS)
def test_users_rows_keep_their_digests(name):
    assert identity([task(**OWN[name])]) == ROWS[name]


@pytest.mark.parametrize(
    "fields",
    [
        {"test": "x = add(1, 2)\nassert x == 3\nassert add(x, 1) == 4"},
        {"test": "for n in [1, 2]:\n    assert add(n, 0) == n"},
        {"test": ["x = add(1, 2)", "assert x == 3"]},
        {
            "test": [{"input": "1\n2", "output": "3", "testtype": "functional"}],
            "starter_code": "def add(a, b):",
        },
    ],
)
def test_a_row_that_is_now_read_in_another_way_is_marked(fields):
    assert task(**fields).corrected
