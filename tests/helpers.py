"""Small tasks, commands and servers that several test files use."""

import asyncio
import contextlib
import json
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

from murphy.common.pieces import PieceSpec
from murphy.common.records import make_record
from murphy.environments.trial import Grading
from murphy.evaluation.loop import Refiner
from murphy.rollout.attempt import Attempter
from murphy.rollout.conversation import Prompts
from murphy.rollout.growth import TreeBuilder
from murphy.rollout.model import Sampling
from murphy.rollout.retry_views import RETRY_VIEWS
from murphy.rollout.sampled_model import SampledModel
from murphy.rollout.samplers.base import Completion, Sampler
from murphy.tasks.formats import read_task

ROOT = Path(__file__).resolve().parent.parent
MURPHY = [sys.executable, "-P", "-m", "murphy.scripts"]
RIGHT = "def add(a, b):\n    return a + b\n"
WRONG = "def add(a, b):\n    return a * b\n"  # passes only 2 + 2
UNITTEST = """import unittest
class TestCases(unittest.TestCase):
    def test_a(self):
        self.assertEqual(add(2, 2), 4)
    def test_b(self):
        self.assertTrue(add(1, 2) == 3)
    def test_c(self):
        self.assertEqual([add(5, 6)], [11])
    def test_d(self):
        self.assertAlmostEqual(add(0.5, 1), 1.5)
"""
PYTEST = """import pytest
from solution import *
def test_a():
    assert add(2, 2) == 4
@pytest.mark.parametrize("a", [1, 7])
def test_b(a):
    assert add(a, 2) == a + 2
class TestMore:
    def test_c(self):
        assert {"sum": add(5, 6)} == {"sum": 11}
def test_d():
    assert add(0.5, 1) == pytest.approx(1.5)
"""
ASSERTS = (
    "assert add(2, 2) == 4\nassert add(1, 2) == 3\nassert add(5, 6) == 11\n"
    "assert abs(add(0.5, 1) - 1.5) < 1e-9\n"
)


def row(test=UNITTEST, **fields):
    return {
        "task_id": "add",
        "prompt": "Write add(a, b).",
        "test": test,
        "solution": RIGHT,
        "entry_point": "add",
        **fields,
    }


def task(test=UNITTEST, **fields):
    return read_task(make_record(row(test, **fields), "test"))


def fenced(code):
    return f"```python\n{code}\n```"


def write_rows(path, rows):
    path.write_text("".join(json.dumps(item) + "\n" for item in rows))
    return path


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def reward_server(*options, **variables):
    command = [*MURPHY, "serve", "--port", "0", "--python", sys.executable, *options]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, text=True, env=os.environ | variables
    ) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0], process
        finally:
            process.terminate()


class ScriptedSampler(Sampler):
    """Answers with `script(prompt, request)`, to test what is done with an answer."""

    def __init__(self, tokenizer, script):
        self.tokenizer, self.script = tokenizer, script
        self.requests, self.prompts = [], []

    async def sample(self, request):
        self.requests.append(request)
        self.prompts.append(prompt := self.tokenizer.decode(request.prompt_ids))
        await asyncio.sleep(0)
        ids = [*self.tokenizer.encode(self.script(prompt, request)), request.stop_ids[0]][
            : request.max_tokens
        ]
        return Completion(ids, [-1.0] * len(ids))

    def load(self, weights, version):
        self.version = version


def tree_builder(sampler, scorer, chat_format, allocation, max_tokens, **options):
    """Each of `options` goes to the part of a `TreeBuilder` that has a field of its name."""

    def taken_by(kind):
        return {name: options.pop(name) for name in kind.__dataclass_fields__ if name in options}

    sampling = Sampling(max_tokens, response_prefix=chat_format.prefix, **taken_by(Sampling))
    model = SampledModel(sampler, chat_format, sampling)
    attempter = Attempter(model, Prompts(**taken_by(Prompts)))
    return TreeBuilder(attempter, Grading(scorer, **taken_by(Grading)), allocation, **options)


def refiner(model, scorer, settings, **prompts):
    """Unless `prompts` has a view, it takes the built-in one that the settings name."""
    view = prompts.pop("retry_view", None) or RETRY_VIEWS.build(PieceSpec(settings.retry_view))
    return Refiner(Attempter(model, Prompts(retry_view=view, **prompts)), scorer, settings)
