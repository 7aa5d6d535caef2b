import asyncio
import contextlib
import json
import os
import sys

import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, WRONG, ScriptedSampler, fenced, task
from tiny_models import byte_tokenizer

from murphy.evaluation.solve import Solver, solve
from murphy.models.chat_format import ChatFormat
from murphy.rollout.sampled_model import SampledModel
from murphy.scripts.main import main

PROMPT = "Write add(a, b)."
CASES = json.dumps([{"input": [2, 2], "output": 4}, {"input": [1, 2], "output": 3}])


@pytest.fixture
def script(monkeypatch):
    """Makes every model give these replies in turn. Like vLLM, it writes to stdout as it loads."""
    tokenizer, loads = byte_tokenizer(), []

    def give(*replies):
        remaining = iter(replies)
        sampler = ScriptedSampler(tokenizer, lambda *_: next(remaining))
        sampler.loads = loads

        def open_model(name, settings, *_):
            loads.append(name)
            print("a log line")
            os.write(1, b"one from compiled code\n")
            chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], 4096)
            return contextlib.nullcontext(SampledModel(sampler, chat_format, settings.sampling))

        monkeypatch.setattr("murphy.evaluation.solve.open_model", open_model)
        return sampler

    return give


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)

    def run(*options, tests=ASSERTS, model="model", prompt=PROMPT):
        (tmp_path / "test_add.py").write_text(tests)
        given = ["--prompt", prompt, "--tests", "test_add.py", "--python", sys.executable]
        return main(["solve", str(model), *given, *options]), *capfd.readouterr()

    return run


@pytest.mark.parametrize(
    ("tests", "options"),
    [
        (UNITTEST, {}),
        (PYTEST, {}),
        ("from sums import add\n" + ASSERTS, {"module": "sums"}),
        (CASES, {"entry_point": "add"}),
    ],
    ids=["unittest", "pytest", "asserts", "cases"],
)
def test_a_retry_sees_the_failures_and_the_passing_code_is_returned(script, scorer, tests, options):
    sampler = script(fenced(WRONG), fenced(RIGHT) + "\nUse it so:\n" + fenced("print(add(1, 2))"))
    solution = solve("model", PROMPT, tests, scorer=scorer, **options)
    assert (solution.passed, solution.code, len(solution.attempts)) == (True, RIGHT.strip(), 2)
    assert "1 of" in solution.attempts[0].feedback
    assert solution.attempts[0].feedback in sampler.prompts[1]


def test_code_that_passes_by_looking_up_the_tests_values_is_called_that(script, scorer, caplog):
    tests, table = "assert add(1, 2) == 3\nassert add(2, 2) == 4", "{1: 3, 2: 4}[a]"
    for body, is_said in (("a + b", False), (table, True)):
        script(fenced(f"def add(a, b):\n    return {body}"))
        assert solve("model", PROMPT, tests, scorer=scorer).passed
        assert ("only looks up" in caplog.text) == is_said


def test_stdout_holds_the_code_alone_and_the_status_tells_whether_it_passed(script, command):
    code = 'def add(a, b):\n\t"""Süß."""\n\treturn a + b'
    script(fenced(WRONG), fenced(code))
    status, out, err = command()
    assert (status, out) == (0, code + "\n")
    assert "Attempt 1 of 3: 1 of 4 tests passed.\n    test_2 failed" in err
    script(fenced(WRONG), fenced(WRONG), "I give up.")
    status, out, err = command()
    assert (status, out, "repeats an earlier one" in err) == (1, WRONG, True)


def test_the_code_passes_without_the_prompts_own_lines(script, scorer, tmp_path):
    stub = tmp_path / "stub.py"
    stub.write_bytes('import operator\r\n\r\ndef add(a, b):\r\n    """Add."""\r\n'.encode("utf-16"))
    body = "def add(a, b):\n    return operator.add(a, b)"
    sampler = script(fenced(body), fenced(f"import operator\n{body}"))
    tests = "def check(candidate):\n    assert candidate(1, 2) == 3"
    solution = solve("model", str(stub), tests, scorer=scorer)
    assert (solution.passed, solution.code) == (True, f"import operator\n{body}")
    assert "import operator\n\ndef add" in sampler.prompts[0]


def test_a_solver_loads_its_model_once_and_works_within_an_event_loop(script):
    sampler = script(fenced(RIGHT), fenced(RIGHT))

    async def in_a_notebook(solver):
        return solver.solve(task(ASSERTS))

    with Solver("model") as solver:
        assert solver.solve(task()).passed and asyncio.run(in_a_notebook(solver)).passed
    assert sampler.loads == ["model"]


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"prompt": "promt.md"}, "promt.md: No such file"),
        ({"prompt": " "}, "the prompt: there is no text"),
        ({"tests": "x = ("}, "test_add.py: "),
        ({"tests": "x = 1"}, "no tests found"),
        ({"tests": "from sums import add\n" + ASSERTS}, "lacks: sums. Name an interpreter"),
        ({"tests": "from operator import add\n" + ASSERTS}, "an empty solution passes it"),
    ],
)
def test_mistakes_are_told_from_failed_tests_before_the_model_loads(
    script, command, given, message
):
    sampler = script()
    status, out, err = command(**given)
    assert (status, out, sampler.loads) == (2, "", [])
    assert message in err.splitlines()[-1]


def test_a_real_model_that_writes_no_code_fails_with_the_reason(command, tiny):
    status, out, err = command("--max-completion-length", "4", "--iterations", "2", model=tiny())
    assert (status, out, err.count("cut off at --max-completion-length")) == (1, "", 2)
    status, _, err = command("--max-completion-length", "4", model=tiny(), prompt="add " * 300)
    assert (status, "longer than the model's context" in err) == (2, True)
