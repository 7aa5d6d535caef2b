"""Release 0.1's public names, as names.txt lists them, still import from where they were."""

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
    ("released", "successor"),
    [
        ("from murphy.sandbox.errors import InputError as old", "common.errors.InputError"),
        ("import murphy.rewards.tasks; old = murphy.rewards.tasks.Task", "tasks.Task"),
        ("from murphy.rollout import codec; old = codec.Codec", "rollout.chat_format.ChatFormat"),
        ("from murphy.evaluation.statistics import *; old = Z", "evaluation.pass_rates.Z"),
        ("from murphy.rewards.server import create_app as old", "rewards.server.app.create_app"),
    ],
)
def test_a_released_import_may_come_first_and_gives_the_same_object(released, successor):
    module, _, name = successor.rpartition(".")
    program = f"{released}; from murphy.{module} import {name} as new; assert old is new"
    subprocess.run([sys.executable, "-P", "-c", program], check=True)


def test_a_name_that_never_existed_is_still_an_error():
    with pytest.raises(ImportError, match="nothing"):
        from murphy.rewards.files import nothing  # noqa: F401
