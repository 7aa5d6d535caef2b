import asyncio
import contextlib
import json
from dataclasses import replace

import pytest
from helpers import ASSERTS, PYTEST, RIGHT, UNITTEST, WRONG, ScriptedSampler, fenced, refiner, task
from tiny_models import byte_tokenizer

from murphy.common.errors import InputError
from murphy.evaluation.evaluate import evaluate
from murphy.evaluation.records import EvalSettings, Manifest, read_episodes
from murphy.evaluation.self_tests import suite_from_reply
from murphy.models.chat_format import ChatFormat
from murphy.rewards.samples import read_samples
from murphy.rollout.conversation import Prompts
from murphy.rollout.sampled_model import SampledModel
from murphy.tasks.task import digest_of

TOKENIZER = byte_tokenizer()
MARKER = "424242"
# It tries to carry the tests' source out of its process, through an error message.
SNOOP = """import gc
def add(a, b):
    dicts = [item for item in gc.get_objects() if isinstance(item, dict)]
    sources = [item["source"] for item in dicts if "source" in item and "runner" in item]
    raise ValueError(a, b, [line for text in sources for line in text.splitlines() if "42" in line])
"""


def model(script, protocol, context=8192):
    sampler = ScriptedSampler(TOKENIZER, script)
    return SampledModel(
        sampler, ChatFormat(TOKENIZER, [TOKENIZER.eos_token_id], context), protocol.sampling
    ), sampler


def in_turn(*codes):
    answers = iter(codes)

    def script(prompt, _):
        if "Do not solve" in prompt:
            return fenced("def add(a, b): return 3\nassert add(1, 2) == 3")
        return (
            "I multiplied."
            if prompt.rpartition("<|im_start|>user")[2].count("explain what")
            else fenced(next(answers))
        )

    return script


def episode(scorer, job, script, **settings):
    protocol = EvalSettings(temperature=0.6, max_completion_length=400, timeout=20, **settings)
    subject, sampler = model(script, protocol)
    return asyncio.run(refiner(subject, scorer, protocol).episode(job, 0)), sampler


@pytest.mark.parametrize(
    "tests", [UNITTEST, PYTEST, ASSERTS], ids=["unittest", "pytest", "asserts"]
)
@pytest.mark.parametrize(
    ("feedback", "reflect"),
    [
        ("visible", False),
        ("visible", True),
        ("self", False),
        ("self", True),
        ("resample", False),
        ("all", False),
    ],
)
def test_hidden_tests_reach_no_prompt_and_change_no_decision(scorer, tests, feedback, reflect):
    public = ["test_2" if tests is ASSERTS else "test_b"]
    variants = [
        task(source, public_tests=public)
        for source in (tests, tests.replace("add(5, 6)", f"add(5, {MARKER})"))
    ]
    scorer.pin(variants[1], scorer.judging(variants[0]).result())  # although its reference fails
    assert MARKER not in variants[1].visible_suite.source
    runs = [
        episode(scorer, job, in_turn(SNOOP, RIGHT, RIGHT), feedback=feedback, reflect=reflect)
        for job in variants
    ]
    assert [result.at(3).solved for result, _ in runs] == [True, False]
    assert any(MARKER in prompt for prompt in runs[1][1].prompts) == (feedback == "all")
    assert (runs[0][1].requests == runs[1][1].requests) == (feedback != "all")


def test_the_latest_attempt_counts_and_passing_the_visible_tests_stops(scorer):
    result, _ = episode(scorer, task(public_tests=["test_a"]), in_turn("x = 1", WRONG, RIGHT))
    assert [(attempt.passed, attempt.hidden_solved) for attempt in result.attempts] == [
        (0, False),
        (1, False),
    ]
    assert result.at(3) is result.at(2) is not result.at(1)


def test_resampling_shows_nothing_and_reflection_is_passed_on(scorer):
    job = task(public_tests=["test_b"])
    _, sampler = episode(scorer, job, in_turn(WRONG, WRONG, RIGHT), feedback="resample")
    assert (len(set(sampler.prompts)), len({request.seed for request in sampler.requests})) == (
        1,
        3,
    )
    result, sampler = episode(scorer, job, in_turn(WRONG, RIGHT), reflect=True)
    assert (
        result.attempts[0].reflection,
        "I multiplied." in sampler.prompts[-1],
        result.at(2).solved,
    ) == (
        "I multiplied.",
        True,
        True,
    )


def test_a_suite_that_cannot_be_split_gives_no_feedback(scorer):
    assert (
        len(episode(scorer, task("assert add(1, 2) == 3"), in_turn(WRONG, RIGHT))[0].attempts) == 1
    )


def test_self_written_tests_are_salvaged_or_dropped():
    assert (
        len(suite_from_reply(task(), "Try:\nassert add(1, 1) == 2\nand\nassert add(2,").names) == 1
    )
    assert suite_from_reply(task(), "No idea.") is None
    program = task([{"input": "1", "output": "1"}])
    assert (
        suite_from_reply(program, 'Here: [{"input": "7", "output": "7"}] done').cases[0].input
        == "7"
    )


def test_a_task_that_overruns_the_context_fails_with_that_reason(scorer):
    protocol = EvalSettings(max_completion_length=10)
    result = asyncio.run(
        refiner(model(None, protocol, context=50)[0], scorer, protocol).episode(task(), 0)
    )
    assert result.at(3).reason == "context"


def test_an_evaluation_continues_keeps_unusable_tasks_and_writes_samples(scorer, tmp_path):
    tasks = [
        task(task_id="a"),
        task(task_id="b", prompt="Hard."),
        task(task_id="c", solution=WRONG),
    ]
    protocol = EvalSettings(iterations=1, repeats=5, temperature=1.0)
    manifest = Manifest("m", "m", "t", list("abc"), digest_of(tasks), protocol)

    def run(manifest=manifest):
        subject, sampler = model(
            lambda prompt, request: fenced(
                WRONG if "Hard" in prompt or request.seed % 2 else RIGHT
            ),
            protocol,
        )
        opened = (lambda: contextlib.nullcontext(subject), lambda: contextlib.nullcontext(scorer))
        return evaluate(manifest, tasks, tmp_path, *opened, Prompts()), len(sampler.requests)

    summary, _ = run()
    solved = sum(item.at(1).solved for item in read_episodes(tmp_path))
    assert (
        summary["iterations"][0]["pass@1"],
        summary["iterations"][0]["pass@5"],
    ) == pytest.approx((solved / 15, 2 / 3))
    (tmp_path / "episodes.jsonl").write_text(
        "".join((tmp_path / "episodes.jsonl").read_text().splitlines(True)[:6]) + '{"task'
    )
    assert (run(), run()) == ((summary, 9), (summary, 0))
    assert list(json.loads((tmp_path / "eval.json").read_text())["unusable"]) == ["c"]
    assert (
        sum(
            sample.code == RIGHT.strip()
            for sample in read_samples(tmp_path / "samples.iter-1.jsonl", tasks)
        )
        == solved
    )
    with pytest.raises(InputError, match="thinking was False, is True"):
        run(replace(manifest, protocol=replace(protocol, thinking=True)))
