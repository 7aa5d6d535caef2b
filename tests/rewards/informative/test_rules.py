"""The four rules of the default reward and feedback, on random suites of every kind.

1. A reward depends on the task and the answer alone.
2. Only passing every test earns 1, and passing one more test never earns less.
3. Neither a constant nor a copy of what prompt and feedback show earns anything.
4. Feedback never shows every test's values.
"""

import asyncio
import random
import re
from dataclasses import dataclass, replace
from itertools import combinations

import pytest
from helpers import ScriptedSampler, fenced, task, tree_builder
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import byte_tokenizer

from murphy.models.chat_format import ChatFormat
from murphy.rewards import Task, Verdict
from murphy.rewards.informative.reward import Baseline, reward_of
from murphy.rewards.informative.shortcuts import baselines_of
from murphy.rollout.allocation import FixedWidths
from murphy.tasks.analysis.python_suite import PythonSuite

TOKENIZER = byte_tokenizer()
FORMAT = ChatFormat(TOKENIZER, [TOKENIZER.eos_token_id], 8192)
KINDS = ["asserts", "unittest", "pytest", "program", "shared state"]
SEEDS = 3
VALUES = [7001, 7002, 7003, 7004]  # few, so that tests often expect the same


@dataclass
class Example:
    """A task whose tests each give `f` a number from 100 on, and expect one of `VALUES`."""

    kind: str
    results: list[int]
    in_prompt: set[int]
    public: set[int]

    @property
    def pairs(self):
        return dict(enumerate(self.results, 100))

    def answer(self, table, fallback=0):
        """It hides its shape, so that only the tests that it passes can count against it."""
        lookup = f"eval({f'{table}.get(n, {fallback})'!r})"
        if self.kind == "program":
            return f"n = int(input())\nprint({lookup})"
        return f"def f(n):\n    return {lookup}"

    def task(self):
        shown = [pair for place, pair in enumerate(self.pairs.items()) if place in self.in_prompt]
        line = "Input\n{}\nOutput\n{}\n" if self.kind == "program" else ">>> f({})\n{}\n"
        made = task(
            self._tests(),
            prompt="Write it.\n" + "".join(line.format(*pair) for pair in shown),
            solution=self.answer(self.pairs),
            entry_point="" if self.kind == "program" else "f",
        )
        public = (name for place, name in enumerate(made.suite.names) if place in self.public)
        return replace(made, public=tuple(public))

    def _tests(self):
        if self.kind == "program":
            return [{"input": f"{n}", "output": f"{value}"} for n, value in self.pairs.items()]
        start, each = {
            "asserts": ("", "assert f({n}) == {value}\n"),
            "unittest": (
                "import unittest\nclass TestCases(unittest.TestCase):\n",
                "    def test_{n}(self):\n        self.assertEqual(f({n}), {value})\n",
            ),
            "pytest": (
                "import pytest\nfrom solution import f\n",
                "def test_{n}():\n    got = f({n})\n    assert got == {value}\n",
            ),
            "shared state": ("log = []\n", "log.append(f({n}))\nassert log[-1] == {value}\n"),
        }[self.kind]
        return start + "".join(each.format(n=n, value=value) for n, value in self.pairs.items())


def random_example(kind, seed):
    rng = random.Random(f"{kind} {seed}")
    results = rng.choices(VALUES, k=rng.randint(2, 7))
    in_prompt, public = (
        rng.sample(range(7), rng.choice(sizes)) for sizes in ([0, 1, 2], [0, 2, 7])
    )
    return Example(kind, results, set(in_prompt), set(public))


def grow(scorer, job, codes, **options):
    """A path of attempts under the default reward."""
    replies = iter(codes)
    sampler = ScriptedSampler(TOKENIZER, lambda *_: fenced(next(replies)))
    options |= {"reward": "informative", "baselines": baselines_of(scorer, [job])}
    widths = FixedWidths([1] * len(codes))
    builder = tree_builder(sampler, scorer, FORMAT, widths, 600, **options)
    return asyncio.run(builder.grow(job, 0, 20)).nodes


@given(st.data(), st.integers(1, 6), st.sampled_from(["informative", "binary"]))
def test_only_passing_all_earns_1_and_one_more_test_never_earns_less(data, count, kind):
    names = tuple("abcdef"[:count])
    job = Task("t", "", PythonSuite("functions", selected=names))
    shown = data.draw(st.sets(st.sampled_from(names)))
    baseline = Baseline(tuple(shown), data.draw(st.integers(0, count - len(shown))))

    def reward(passing):
        status = "pass" if len(passing) == count else "fail"
        verdict = Verdict(status, "", len(passing), count, passing=tuple(passing))
        return reward_of(kind, job, "", verdict, baseline)

    for size in range(count):
        for passing in combinations(names, size):
            assert 0 <= reward(passing) < 1 == reward(names)
            assert all(reward(passing) <= reward({*passing, more}) for more in names)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("feedback", ["visible", "all"])
def test_a_reward_ignores_the_path_to_the_answer(scorer, kind, feedback):
    example = random_example(kind, feedback)
    job, failing = example.task(), max(example.pairs)
    wrong = example.answer(example.pairs | {failing: 0})
    first, _, third, fourth = grow(
        scorer, job, [wrong, example.answer({}), wrong, wrong], feedback=feedback
    )
    assert first.reward == third.reward == fourth.reward < 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(SEEDS))
def test_what_prompt_and_feedback_show_earns_nothing_with_any_fallback(scorer, kind, seed):
    example = random_example(kind, seed)
    job, pairs = example.task(), example.pairs
    baseline = baselines_of(scorer, [job])[job.task_id]
    table = {n: value for n, value in pairs.items() if str(n) in job.prompt}
    in_prompt = dict(table)
    seen = set(table.values())
    for _ in pairs:  # feedback quotes only the first failures, so mend those and ask again
        nodes = grow(scorer, job, [example.answer(table)] * 2)
        text = "\n".join(node.feedback for node in nodes)
        seen |= {int(value) for value in re.findall(r"700\d", text)}
        names = dict(zip(pairs, job.suite.names, strict=True))
        quoted = [n for n in pairs if f"{names[n].rpartition('.')[2]} failed" in text]
        if not quoted:
            break
        table |= {n: pairs[n] for n in quoted}
    visible = {n for n, name in zip(pairs, job.suite.names, strict=True) if name in job.visible}
    assert set(table) == visible | set(in_prompt)
    assert (len(visible) < len(pairs), seen <= set(table.values())) == (True, True)

    hidden_values = {value for n, value in pairs.items() if n not in table}
    is_shown_whole = len(hidden_values) <= 1 and hidden_values <= set(table.values())
    assert bool(baseline.passed_whole_by) == is_shown_whole
    for fallback in [0, *VALUES] if not is_shown_whole else ():
        for code in (example.answer({}, fallback), example.answer(table, fallback)):
            verdict = scorer.score(job, code)
            if verdict.solved:  # it has guessed the one value that all hidden tests expect
                assert hidden_values == {fallback}
            else:
                assert reward_of("informative", job, code, verdict, baseline) == 0


SECRET = "assert f(1) == 7001\nassert f(2) == 7002\nassert f(3) == 7003"
KNOWS_TWO = "def f(n):\n    return 7000 + min(n, 2)"


def test_no_node_of_any_turn_has_a_hidden_value_in_its_feedback(scorer):
    job = task(SECRET, entry_point="f", solution="", public_tests=["test_1"])
    codes = [KNOWS_TWO, "def f(n):\n    return 0"]
    for first, last in (grow(scorer, job, codes), grow(scorer, job, codes[::-1])):
        assert not re.search("700[23]", first.feedback + last.feedback)
        assert "7001" in first.feedback + last.feedback
        assert "7003" in first.hidden_failure + last.hidden_failure


def test_an_answer_cannot_carry_hidden_inputs_into_its_feedback(scorer):
    job = task(SECRET, entry_point="f", solution="", public_tests=["test_3"])
    telling = "seen = []\ndef f(n):\n    seen.append(n)\n    raise ValueError(seen)"
    assert "ValueError: [3]" in grow(scorer, job, [telling] * 2)[0].feedback


def test_a_task_of_one_test_gives_feedback_only_on_code_that_did_not_run(scorer):
    job = task("assert f(3) == 7003", entry_point="f", solution="")
    wrong, broken, right = grow(scorer, job, [KNOWS_TWO, "def f(:", "def f(n):\n    return 7003"])
    assert wrong.feedback == "It fails tests that you cannot see."
    assert ("SyntaxError" in broken.feedback, right.reward) == (True, 1)
