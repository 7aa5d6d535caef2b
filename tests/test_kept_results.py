import contextlib
import json
import lzma
from dataclasses import replace

import pytest
from helpers import fenced
from kept_results import changed_outcomes, keep, masked, restored
from synthetic import write_run

from murphy.common.files import write_json
from murphy.evaluation.evaluate import evaluate
from murphy.evaluation.records import EvalSettings, Manifest, read_episodes
from murphy.reports.comparison import compare
from murphy.reports.sources import load_results
from murphy.rollout.conversation import Prompts
from murphy.rollout.model import Model, Reply

pytestmark = pytest.mark.slow


def text_in(folder):
    return "".join(
        lzma.decompress(path.read_bytes()).decode() if path.suffix == ".xz" else path.read_text()
        for path in folder.rglob("*.json*")
    )


def quoting(task):
    """A right answer, with the task's words in a comment and its first test after it."""
    words, *_, test = task.prompt.splitlines()
    return f"# {words}\n{task.reference}\n{test}"


def test_what_an_answer_quotes_is_masked_and_comes_back(mbpp):
    for task in mbpp.values():
        code, (words, *_, test) = quoting(task), task.prompt.splitlines()
        kept = masked(code, task)
        assert restored(kept, task) == code
        assert words not in kept
        assert test not in kept or len(test) < 20


class Quoting(Model):
    """Fails a task at first, and then quotes it around its reference."""

    capacity = 1

    def __init__(self, tasks):
        self.tasks = tasks

    async def reply(self, conversations, seed):
        messages = next(iter(conversations))
        task = next(task for task in self.tasks if task.prompt in messages[0]["content"])
        answer = fenced(quoting(task) if len(messages) > 1 else "x = 1")
        return Reply(answer, answer, 10, 10, False)


def test_kept_results_compare_and_score_as_the_whole_ones_do(mbpp, scorer, tmp_path):
    tasks = [mbpp[name] for name in ("601", "603", "605")]
    whole, kept = tmp_path / "whole", tmp_path / "kept"
    run = write_run(whole / "runs" / "M")
    stored = run.read_manifest() | {"step": 4, "rollouts_per_prompt": [8, 72], "templates": {}}
    stored["config"]["templates"] = str(tmp_path / "own.yaml")
    write_json(run.manifest, stored | {"format": 1})
    manifest = Manifest("M", "m", "mbpp", ["601", "603", "605"], "d", EvalSettings(iterations=2))
    evaluate(
        replace(manifest, run="../../runs/M"),
        tasks,
        whole / "evaluations" / "M",
        open_model=lambda: contextlib.nullcontext(Quoting(tasks)),
        open_scorer=lambda: contextlib.nullcontext(scorer),
        prompts=Prompts(),
    )
    keep(whole, kept, mbpp)

    before, after = (compare(load_results([folder])) for folder in (whole, kept))
    assert [at.models[0].pass1 for at in after.iterations] == [0, 1]
    assert after.iterations == before.iterations
    assert after.entrants[0].training == before.entrants[0].training
    for text in (str(tmp_path), *(task.prompt.splitlines()[0] for task in tasks)):
        assert json.dumps(text)[1:-1] in text_in(whole)
        assert json.dumps(text)[1:-1] not in text_in(kept)

    folder = kept / "evaluations" / "M"
    manifest, episodes = Manifest.load(folder), read_episodes(folder)
    assert list(changed_outcomes(manifest, episodes, mbpp, scorer)) == []
    episodes[1].attempts[0].status = "pass"
    assert list(changed_outcomes(manifest, episodes, mbpp, scorer)) == [
        "M, task 603, repeat 0, Iter-1: (all tests, hidden tests) was (True, False), "
        "and is (False, False)"
    ]
