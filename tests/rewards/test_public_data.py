"""Real tasks and real answers. The whole of BigCodeBench is in benchmarks/agreement.py."""

import gzip
import json

import pytest
from helpers import RIGHT

from murphy.common.records import read_records
from murphy.rewards import Scorer, load_tasks
from murphy.rewards.checks import check_tasks
from murphy.rewards.samples import read_samples
from murphy.sandbox.guest.instrument import compile_tests
from murphy.sandbox.guest.shared.assertions import Assertions
from murphy.sandbox.guest.shared.rewriting import Rewriter

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def pinned(bigcodebench_python):
    with Scorer(bigcodebench_python, timeout=60) as scorer:
        yield scorer


@pytest.mark.parametrize(("name", "count"), [("humaneval", 164), ("mbpp", 974)])
def test_all_references_pass(scorer, public_tasks, name, count):
    tasks = public_tasks(name)
    verdicts = [scorer.submit(task, task.reference, timeout=60) for task in tasks]
    assert (
        len(tasks),
        [
            task.task_id
            for task, item in zip(tasks, verdicts, strict=True)
            if not item.result().solved
        ],
    ) == (count, [])


def test_mbpp_shows_its_first_assert_and_humaneval_is_split(public_tasks):
    mbpp, humaneval = public_tasks("mbpp")[0], public_tasks("humaneval")[0]
    assert (mbpp.visible, mbpp.prompt.count("assert "), len(humaneval.suite.names)) == (
        ("test_1",),
        1,
        7,
    )


def test_bigcodebench_references_pass_with_any_and_nltk(pinned, public_tasks):
    tasks = [
        public_tasks("bigcodebench")[number]
        for number in (119, 188, 832, 55, 376, 656, 658, 808, *range(3, 1140, 60))
    ]
    assert not {
        name: check
        for name, check in check_tasks(pinned, tasks, repeats=0).items()
        if check.problem
    }


@pytest.mark.parametrize("run", ["gemma-3-4b-it.complete", "qwen2.5-coder-7b.instruct"])
def test_verdicts_are_the_official_ones(pinned, public_tasks, shared_data, run):
    folder = shared_data / "scored-samples"
    official = json.loads(gzip.decompress((folder / f"{run}.eval_results.json.gz").read_bytes()))[
        "eval"
    ]
    for raw in (False, True):
        samples = read_samples(
            folder / f"{run}.samples.jsonl.gz", public_tasks("bigcodebench"), raw=raw
        )[3::30]
        verdicts = pinned.score_all((sample.task, sample.code) for sample in samples)
        expected = [official[sample.task.task_id][0]["status"] == "pass" for sample in samples]
        agreed = [
            verdict.solved == passed or (raw and verdict.solved)
            for verdict, passed in zip(verdicts, expected, strict=True)
        ]
        assert (
            sum(agreed) >= len(samples) - 2
        )  # the recorded runs had the internet, and another plotting backend


def test_instrumenting_accepts_every_real_suite(public_tasks):
    for task in public_tasks("bigcodebench"):
        shared = Rewriter(Assertions(liberties=None)).compile(task.suite.source, "test.py")
        assert shared.co_names
        assert compile_tests(task.suite.source).co_names


def test_kodcode_references_pass(scorer, shared_data):
    tasks = load_tasks(shared_data / "kodcode/kodcode_demo.jsonl.gz")[100:140]
    verdicts = {task.task_id: scorer.submit(task, task.reference) for task in tasks}
    assert {
        name: item.result().summary for name, item in verdicts.items() if not item.result().solved
    } == {}


def test_kodcode_prompts_name_all_that_the_tests_call(shared_data):
    tasks = {
        task.task_id: task for task in load_tasks(shared_data / "kodcode/kodcode_demo.jsonl.gz")
    }
    assert all(name in task.prompt for task in tasks.values() for name in task.suite.provided)
    assert "class TreeNode:\n    def __init__(self" in tasks["Leetcode_00000021_I"].prompt


def test_contest_problems(scorer, shared_data):
    contests = load_tasks(shared_data / "stdio/code_contests_sandboxfusion.jsonl.gz")
    assert len(contests) == len(
        read_records(shared_data / "stdio/code_contests_sandboxfusion.jsonl.gz")
    )
    assert scorer.score(contests[0], RIGHT).passed == 0
    cards, seniors, _ = load_tasks(shared_data / "stdio/livecodebench_decoded.jsonl")
    assert scorer.score(
        cards, "for _ in range(int(input())): print('NO' if input() in ('bca', 'cab') else 'YES')"
    ).solved
    answer = (
        "class Solution:\n    def countSeniors(self, details: List[str]):\n"
        "        return sum(d[11:13] > '60' for d in details)"
    )
    assert scorer.score(seniors, answer).solved
