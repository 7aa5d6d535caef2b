"""Release 0.1's public names, as names.txt lists them, still import from the modules that held them."""

import subprocess
import sys
from pathlib import Path

import pytest

LINES = Path(__file__).with_name("names.txt").read_text().splitlines()


@pytest.mark.parametrize("line", LINES, ids=lambda line: line.partition(":")[0])
def test_every_name_imports_from_its_released_module(line):
    module, _, names = line.partition(": ")
    exec(f"from {module} import {', '.join(names.split())}", found := {})
    assert set(names.split()) <= set(found)


@pytest.mark.parametrize(
    "program",
    [
        "from murphy.sandbox.errors import InputError as a; from murphy.common.errors import InputError as b",
        "import murphy.rewards.tasks; from murphy.tasks import Task as b; a = murphy.rewards.tasks.Task",
        "from murphy.rollout import codec; from murphy.rollout.chat_format import ChatFormat as b; a = codec.Codec",
        "from murphy.evaluation.statistics import *; from murphy.evaluation import pass_rates as m; a, b = Z, m.Z",
        "from murphy.rewards.server import create_app as a; from murphy.rewards.server.app import create_app as b",
    ],
)
def test_a_released_import_may_come_first_and_gives_the_same_object(program):
    subprocess.run([sys.executable, "-P", "-c", f"{program}; assert a is b"], check=True)


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError, match="nothing"):
        from murphy.rewards.files import nothing  # noqa: F401
