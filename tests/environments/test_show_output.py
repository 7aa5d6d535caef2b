"""Feedback with what the code printed, for each kind of suite and each judge."""

import asyncio
import sys
from dataclasses import replace

import pytest
from helpers import (
    ASSERTS,
    PYTEST,
    UNITTEST,
    ScriptedSampler,
    fenced,
    reward_server,
    task,
    tree_builder,
)
from tiny_models import byte_tokenizer

from murphy.common.errors import InputError
from murphy.common.pieces import PieceSpec
from murphy.environments import Code
from murphy.environments.built_in import ENVIRONMENTS
from murphy.models.chat_format import ChatFormat
from murphy.rewards import RemoteScorer, Scorer
from murphy.rewards.feedback import describe
from murphy.rollout.allocation import FixedWidths
from murphy.sandbox.guest.printing import MAX_PRINTED

CALLS = [{"input": [a, b], "output": a + b} for a, b in ((2, 2), (1, 2), (5, 6))]
SUITES = {
    "asserts": task(ASSERTS),
    "unittest": task(UNITTEST),
    "pytest": task(PYTEST),
    "calls": task(CALLS, fn_name="add"),
}
STDIN = task([{"input": f"{n}", "output": f"{2 * n}"} for n in (0, 1, 2)], solution="")


@pytest.fixture(scope="module", params=["sealed", "shared"])
def judge(request):
    with Scorer(sys.executable, workers=1, timeout=20, judge=request.param) as scorer:
        yield scorer


def answer(*lines):
    return "import os, sys\ndef add(a, b):\n" + "".join(f"    {line}\n" for line in lines)


def run(scorer, problem, code, **options):
    """The verdict with output, which must otherwise be the one without."""
    plain = scorer.submit(problem, code, **options).result()
    verdict = scorer.submit(problem, code, show_output=True, **options).result()
    assert replace(verdict, seconds=0, printed={}) == replace(plain, seconds=0)
    return verdict


@pytest.mark.parametrize("kind", SUITES)
def test_output_is_told_by_test(judge, kind):
    code = answer("print('a is', a)", "sys.stderr.write('é\\n')", "return a * b")
    verdict = run(judge, SUITES[kind], code)
    first, second, *_ = SUITES[kind].suite.names
    assert verdict.printed[first] == "a is 2\né\n"
    assert verdict.printed[second].startswith("a is 1\né\n")
    text = describe(verdict)
    assert f"Printed in {second.rpartition('.')[2]}:\na is 1" in text
    assert text.index("failed:") < text.index("Printed in")


@pytest.mark.parametrize("kind", ["asserts", "calls"])
@pytest.mark.parametrize("ending", ["while True: pass", "os._exit(3)"])
def test_output_outlasts_a_timeout_and_a_crash(judge, kind, ending):
    code = answer("print('so far', end='')", ending)
    verdict = judge.submit(SUITES[kind], code, timeout=0.3, show_output=True).result()
    assert "Printed in test_1:\nso far" in describe(verdict)


def test_a_program_shows_what_its_failure_does_not(scorer):
    quiet = run(scorer, STDIN, "print(input())")
    assert quiet.printed == {}
    noisy = run(scorer, STDIN, "n = int(input())\nprint('n', n, file=sys.stderr)\nprint(n)")
    assert (noisy.printed["test_2"], noisy.passed) == ("n 1\n1\n", 1)
    assert run(scorer, STDIN, "print(7)\n1 / 0").printed["test_1"] == "7\n"
    lingering = "import os, time\nif not os.fork(): time.sleep(50); os._exit(0)\nprint(0)"
    assert run(scorer, STDIN, lingering).passed == 1


@pytest.mark.parametrize("runner", ["", "import pytest\n"])
def test_only_the_answers_own_output_is_shown(judge, runner):
    tests = (
        f"{runner}from solution import add\nprint('SECRET')\nALL = [add(70, 1)]\n"
        "def test_it():\n    print('SECRET')\n    assert add(1, lambda: print('SECRET')) == 3"
    )
    code = "print('loaded')\nimport pprint\n" + answer(
        "pprint.pprint([a, object()])", "return callable(b) and b()"
    )
    printed = run(judge, task(tests, solution=""), code).printed
    assert printed == {"": "loaded\n", "test_it": "[1, <object object>]\n"}


def test_a_hidden_test_that_is_replayed_for_its_effects_is_silent(judge):
    code = (
        "class Stack(list):\n    def push(self, item):\n"
        "        print('push', item)\n        self.append(item)\n        return len(self)"
    )
    tests = "s = Stack()\nassert s.push(71) == 1\nassert s.push(5) == 2\nassert s.push(72) == 3"
    stack = task(tests, solution=code, entry_point="Stack", public_tests=["test_2"])
    assert "71" in stack.visible_suite.code
    verdict = run(judge, stack, code, suite=stack.visible_suite)
    assert (verdict.solved, verdict.printed) == (True, {"test_2": "push 5\n"})


def test_tests_that_capture_output_still_get_it(judge):
    tests = (
        "import contextlib, io, pytest\nfrom solution import add\n"
        "def test_a(capsys):\n    add(1, 2)\n    assert capsys.readouterr().out == '3\\n'\n"
        "def test_b():\n    with contextlib.redirect_stdout(io.StringIO()) as out:\n"
        "        add(1, 2)\n    assert out.getvalue() == '3\\n'"
    )
    assert run(judge, task(tests, solution=""), answer("print(a + b)")).solved


@pytest.mark.parametrize("kind", ["asserts", "calls"])
def test_a_flood_is_bounded_and_leaves_room_for_the_failures(judge, kind):
    many = [{"input": [n, 1], "output": n + 1} for n in range(20)]
    asserts = "\n".join(f"assert add({n}, 1) == {n + 1}" for n in range(20))
    problem = task(many, fn_name="add") if kind == "calls" else task(asserts)
    code = answer("for n in range(500): print(n)", "print('x' * 300_000)", "return a + b * (a < 6)")
    verdict = run(judge, problem, code)
    assert list(verdict.printed) == [f"test_{n}" for n in (1, 2, 3, *range(7, 15))]
    assert all(len(text) < MAX_PRINTED + 30 for text in verdict.printed.values())
    for budget in (0, 30, 200, 600, 1500):
        text = describe(verdict, budget)
        assert len(text) <= budget
        assert budget < 200 or ("test_7 failed" in text and "Printed in test_7:\n0\n1" in text)


@pytest.mark.parametrize("feedback", ["visible", "all"])
@pytest.mark.parametrize("show_output", [True, False])
def test_a_tree_shows_the_output_of_visible_tests_alone(scorer, feedback, show_output):
    tokenizer = byte_tokenizer()
    sampler = ScriptedSampler(
        tokenizer, lambda *_: fenced(answer("print('got', a)", "return a * b"))
    )
    chat_format = ChatFormat(tokenizer, [tokenizer.eos_token_id], 2048)
    options = {"environment": Code(show_output), "feedback": feedback}
    builder = tree_builder(sampler, scorer, chat_format, FixedWidths([1, 1]), 200, **options)
    nodes = asyncio.run(builder.grow(task(ASSERTS, public_tests=["test_2"]), 0, None)).nodes
    assert [node.reward for node in nodes] == [0.25, 0.25]
    assert ("got 1" in sampler.prompts[1]) == show_output
    assert ("got 5" in repr(nodes) + sampler.prompts[1]) == (show_output and feedback == "all")


def test_output_comes_back_from_a_reward_server():
    with reward_server() as (url, _), RemoteScorer([url]) as remote:
        for problem in (SUITES["asserts"], SUITES["calls"]):
            verdict = run(remote, problem, answer("print('got', a)"))
            assert verdict.printed["test_2"] == "got 1\n"


def test_the_argument_is_true_or_false():
    with pytest.raises(InputError, match="show_output"):
        ENVIRONMENTS.build(PieceSpec.parse("code(show_output=often)", "environment"))
