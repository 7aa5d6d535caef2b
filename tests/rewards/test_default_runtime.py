import sys

import pytest
from helpers import write_rows

from murphy.common.errors import InputError
from murphy.rewards import load_tasks
from murphy.rewards.default_runtime import check_default_runtime
from murphy.scripts.main import main


def bigcodebench(tmp_path, library):
    signature = f"import {library}\ndef task_func():\n"
    row = {
        "task_id": "BigCodeBench/0",
        "complete_prompt": signature,
        "instruct_prompt": "Return 1.",
        "code_prompt": signature,
        "canonical_solution": "    return 1",
        "test": "import unittest\nclass TestCases(unittest.TestCase):\n"
        "    def test_a(self):\n        self.assertEqual(task_func(), 1)",
    }
    return write_rows(tmp_path / "tasks.jsonl", [row])


def test_bigcodebench_is_refused_in_a_python_that_was_not_chosen_and_lacks_its_libraries(
    tmp_path, capsys
):
    check_default_runtime(load_tasks(bigcodebench(tmp_path, "json")), None, [])
    path = bigcodebench(tmp_path, "absent_library")
    check_default_runtime(load_tasks(path), sys.executable, [])
    with pytest.raises(InputError, match=r"1 of the .* such as absent_library"):
        check_default_runtime(load_tasks(path), None, [])
    assert main(["eval", "model", "--tasks", str(path), "--out", str(tmp_path / "out")]) == 1
    assert "murphy env build bigcodebench" in capsys.readouterr().err
