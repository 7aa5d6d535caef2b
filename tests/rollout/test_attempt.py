"""A user's environment, through trees and through evaluations."""

import asyncio
import contextlib
import json
import sqlite3
import threading

import pytest
from helpers import ScriptedSampler, refiner, task, tree_builder
from hypothesis import given
from hypothesis import strategies as st
from tiny_models import byte_tokenizer

from murphy.common.errors import InputError
from murphy.common.pieces import PieceError
from murphy.environments.environment import Environment
from murphy.environments.needs import NoSandbox
from murphy.environments.trial import Outcome
from murphy.evaluation.evaluate import evaluate
from murphy.evaluation.records import EvalSettings, Manifest, read_episodes
from murphy.models.chat_format import ChatFormat
from murphy.rollout.allocation import DistinctFailures, FixedWidths
from murphy.rollout.conversation import Prompts
from murphy.rollout.prompts import Templates
from murphy.rollout.retry_views import Blind, FeedbackAlone
from murphy.rollout.rewarding import Penalties, Rewarder
from murphy.rollout.sampled_model import SampledModel
from murphy.rollout.tree import Node, Tree
from murphy.sandbox.suite import NO_TESTS
from murphy.tasks.task import Task, digest_of

TOKENIZER = byte_tokenizer()
FORMAT = ChatFormat(TOKENIZER, [TOKENIZER.eos_token_id], 1024)
SEVEN = Task("seven", "Guess my number.", NO_TESTS, metadata={"number": "7"})


class Guess(Environment):
    def objection(self, task):
        return "" if "number" in task.metadata else "it has no number"

    def judge(self, trial):
        return Outcome(trial.made == trial.task.metadata["number"], feedback=f"Not {trial.made}.")


class CheckedGuess(Guess):
    def judge_visible(self, trial):
        return Outcome(trial.made.isdigit(), feedback="Give digits.")


def saying(*replies):
    replies = iter(replies)
    return ScriptedSampler(TOKENIZER, lambda *_: next(replies))


def grow(environment, sampler, widths, job=SEVEN, scorer=None, **options):
    allocation = FixedWidths(widths) if isinstance(widths, list) else widths
    options["environment"] = environment
    builder = tree_builder(sampler, scorer or NoSandbox(), FORMAT, allocation, 50, **options)
    return asyncio.run(builder.grow(job, 0, None))


def episode(environment, sampler, **settings):
    settings = EvalSettings(max_completion_length=50, **settings)
    model = SampledModel(sampler, FORMAT, settings.sampling)
    loop = refiner(model, NoSandbox(), settings, environment=environment)
    return asyncio.run(loop.episode(SEVEN, 0)).attempts


def test_a_tree_retries_failures_with_the_judges_feedback_and_no_word_of_code():
    sampler = saying("3", "5", "7")
    tree = grow(Guess(), sampler, [1, 1, 1, 1])
    assert [(node.code, node.reward, node.reason) for node in tree.nodes] == [
        ("3", 0, "wrong_answer"),
        ("5", 0, "wrong_answer"),
        ("7", 1, "passed"),
    ]
    assert "Not 3." in sampler.prompts[2] and "Not 5." in sampler.prompts[2]
    assert "code" not in sampler.prompts[2]


def test_where_there_are_visible_checks_only_they_give_feedback():
    tree = grow(CheckedGuess(), saying("three", "3", "7"), [1, 1, 1])
    first, second, _ = tree.nodes
    assert first.feedback == "Give digits."
    assert "3" not in second.feedback and second.hidden_failure == "Not 3."


def test_a_users_templates_win_over_the_environments_wording():
    sampler = saying("3", "7")
    grow(Guess(), sampler, [1, 1], templates=Templates(feedback="Oops! {{ feedback }}"))
    assert "Oops! Not 3." in sampler.prompts[1] and "Python" not in sampler.prompts[1]


@pytest.mark.parametrize(
    ("environment", "feedback", "answers"),
    [
        (Guess(), "visible", ["x"]),
        (CheckedGuess(), "visible", ["x", "3"]),
        (Guess(), "all", ["x", "3", "7"]),
    ],
)
def test_an_evaluation_asks_the_judge_only_under_feedback_all(environment, feedback, answers):
    attempts = episode(environment, saying("x", "3", "7"), feedback=feedback, iterations=5)
    assert [attempt.code for attempt in attempts] == answers
    assert [attempt.reward for attempt in attempts] == [float(one == "7") for one in answers]


class Counting(Guess):
    def __init__(self):
        self.open, self.started = set(), []

    def start(self, trial):
        super().start(trial)
        assert trial.parent not in self.open
        trial.state = (trial.state or 0) + 1
        self.open.add(trial)
        self.started.append(trial.state)

    def finish(self, trial):
        self.open.remove(trial)


@pytest.mark.parametrize(("view", "depths"), [(FeedbackAlone(), [1, 2, 2]), (Blind(), [1, 1, 1])])
def test_retries_fork_their_parents_state_unless_they_are_blind(view, depths):
    grow(environment := Counting(), saying(*"123"), [1, 2], retry_view=view)
    assert environment.started == depths and not environment.open


def test_an_evaluation_finishes_each_attempt_before_the_next_starts():
    episode(environment := Counting(), saying(*"123"), feedback="all")
    assert environment.started == [1, 2, 3] and not environment.open


def test_attempts_run_side_by_side_and_each_stays_in_one_thread():
    all_judging = threading.Barrier(6, timeout=60)

    class Slow(Environment):
        def start(self, trial):
            trial.state = sqlite3.connect(":memory:")

        def judge(self, trial):
            all_judging.wait()
            return Outcome(True, trial.state.execute("select 0.5").fetchone()[0])

        def finish(self, trial):
            trial.state.close()

    assert [node.reward for node in grow(Slow(), saying(*"123456"), [6]).nodes] == [0.5] * 6


@pytest.mark.parametrize("packed", [False, True])
def test_siblings_with_different_prompts_are_stored_with_their_own(packed):
    class Random(Guess):
        async def start(self, trial):
            return f" Hint {trial.seed}."

    tree = grow(Random(), saying(*"123456"), [2, 2])
    assert len({tuple(node.prompt_ids) for node in tree.nodes}) == 6
    assert Tree.from_json(json.loads(json.dumps(tree.to_json(packed)))) == tree


@given(st.lists(st.integers(0, 1), min_size=1), st.booleans())
def test_a_mask_is_stored_whole(mask, packed):
    node = Node("0", [1], [2] * len(mask), [0.0] * len(mask), mask=mask, tool_calls=1)
    tree = Tree("t", 1, [node])
    assert Tree.from_json(json.loads(json.dumps(tree.to_json(packed)))) == tree


def test_an_attempt_whose_own_prompt_is_too_long_leaves_the_tree():
    class Long(Counting):
        def start(self, trial):
            super().start(trial)
            return "x" * 2000 * (len(self.started) == 1)

    tree = grow(environment := Long(), saying("7", "7"), [3])
    assert [node.reward for node in tree.nodes] == [1, 1] and not environment.open


def test_answers_that_are_no_code_repeat_and_differ_by_their_text():
    rewarder = Rewarder(penalties=Penalties(repeat_penalty=1))
    tree = grow(Guess(), saying("# 1", "# 2", "# 1"), [1, 1, 1], rewarder=rewarder)
    assert [node.reward for node in tree.nodes] == [0, 0, -1]
    tree = grow(Guess(), saying("# 1", "# 2", "# 1", *"7777"), DistinctFailures([3, 2]))
    assert len(tree.nodes) == 7


@pytest.mark.parametrize(
    ("method", "result", "cause"),
    [
        ("judge", lambda: 1.0, "expected an Outcome"),
        ("judge", lambda: Outcome(0.5), "solved=0.5"),
        ("judge", lambda: Outcome(True, float("nan")), "finite"),
        ("judge", lambda: Outcome(False, feedback=None), "feedback=None"),
        ("judge", lambda: {}["lost"], "KeyError: 'lost' .*test_attempt.py"),
        ("judge_visible", lambda: False, "judge_visible.*expected an Outcome"),
        ("start", lambda: {"a": 1}, "start.*expected text"),
        ("extract", lambda: 7, "extract.*expected text"),
        ("tools", lambda: None, "tools.*expected a list"),
        ("prompt", list, "expected text, or a list of messages"),
    ],
)
def test_nonsense_from_an_environment_ends_the_run_with_its_cause(method, result, cause):
    broken = type("Broken", (Guess,), {method: lambda *_: result()})
    with pytest.raises(PieceError, match=f"environment Broken .*{cause}"):
        grow(broken(), saying("1", "2"), [1, 1])


def test_a_failed_judge_can_leave_its_answer_out_instead():
    rewarder = Rewarder(errors_are_missing=True)
    (node,) = grow(Guess(), saying("1"), [1, 1], Task("t", "?", NO_TESTS), rewarder=rewarder).nodes
    assert node.missing and "KeyError" in node.why_missing


def test_one_run_can_mix_environments(scorer):
    class Mixed(Environment):
        def for_task(self, task):
            return Prompts().environment.for_task(task) if task.suite.names else Guess()

    code = "```python\ndef add(a,b): return a+b\n```"
    assert grow(Mixed(), saying(code), [1], task(), scorer).nodes[0].passed == 4
    assert grow(Mixed(), saying("7"), [1]).nodes[0].solved


def evaluated(folder, tasks, **settings):
    settings = EvalSettings(max_completion_length=50, **settings)
    manifest = Manifest("m", "m", "t", [one.task_id for one in tasks], digest_of(tasks), settings)
    model = SampledModel(saying("7"), FORMAT, settings.sampling)
    opened = lambda: contextlib.nullcontext(model), lambda: pytest.fail("a sandbox was started")
    return evaluate(manifest, tasks, folder, *opened, Prompts(Guess()))


def test_an_evaluation_without_tests_starts_no_sandbox_and_counts_unusable_tasks(tmp_path):
    tasks = [SEVEN, Task("lacking", "?", NO_TESTS)]
    summary = evaluated(tmp_path, tasks)
    assert summary["iterations"][2]["pass@1"] == 0.5
    assert summary["iterations"][2]["reward"] == 0.5
    assert Manifest.load(tmp_path).unusable == {"lacking": "it has no number"}
    assert evaluated(tmp_path, tasks) == summary and len(read_episodes(tmp_path)) == 2


def test_an_evaluation_refuses_what_means_nothing_in_its_environment(tmp_path):
    with pytest.raises(InputError, match=r"feedback `self`.* Guess"):
        evaluated(tmp_path, [SEVEN], feedback="self")
    with pytest.raises(InputError, match="takes no task; t, since it has no number"):
        evaluated(tmp_path, [Task("t", "?", NO_TESTS)])
