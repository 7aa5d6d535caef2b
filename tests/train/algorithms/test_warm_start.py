import json
import sys

import pytest
import torch
from distributed_run import LuckyScorer
from helpers import RIGHT, WRONG, fenced, row, write_rows
from tiny_models import byte_tokenizer, options, plain_logprobs, tiny_model, trees_in, weights_in

from murphy.common.errors import InputError
from murphy.evaluation.records import Attempt, Episode, EvalSettings, Manifest
from murphy.evaluation.runs import RunFolder
from murphy.evaluation.summary import write_results
from murphy.scripts.main import main
from murphy.train.engine.update import Update

TOKENIZER = byte_tokenizer()


@pytest.fixture
def taught(train, tmp_path, monkeypatch):
    """Runs a step of a warm start. Returns its folder, and each prompt with its completion."""
    seen, build = [], Update.__init__

    def noting(self, examples, *arguments, **options):
        seen.extend(examples)
        build(self, examples, *arguments, **options)

    monkeypatch.setattr(Update, "__init__", noting)
    tasks = write_rows(tmp_path / "t.jsonl", [row(), row(task_id="bare", solution="")])

    def run(source, name="warm", **changes):
        seen.clear()
        small = {
            "max_steps": 1,
            "prompts_per_step": 1,
            "max_completion_length": 60,
            "reward_funcs": [],
        }
        small |= {"num_generations": [8, 8], "train_tasks": str(tasks)}
        folder = train(name, warm_start=source, **small | changes)
        return folder, [
            tuple(map(TOKENIZER.decode, (one.prompt_ids, one.completion_ids))) for one in seen
        ]

    return run


def test_references_train_by_plain_cross_entropy_and_sample_nothing(taught, caplog):
    folder, [(prompt, completion)] = taught("references", temperature=0.5)
    assert (completion, "bare: warm_start has no answer" in caplog.text) == (
        f"```python\n{RIGHT}```<|im_end|>",
        True,
    )
    expected = -plain_logprobs(tiny_model(), *map(TOKENIZER.encode, (prompt, completion))).mean()
    (metrics,) = folder.read_metrics()
    assert (metrics["loss"], metrics["rollouts"]) == (pytest.approx(expected.item(), abs=1e-4), 0)
    _, [(prompt, completion)] = taught("references", "prefixed", response_prefix="```python\n")
    assert (prompt.endswith("assistant\n```python\n"), completion) == (
        True,
        f"{RIGHT}```<|im_end|>",
    )


def test_corrections_pair_this_models_failure_with_the_reference(taught):
    folder, pairs = taught("corrections", num_generations=[3])
    (tree,) = trees_in(folder)
    assert (len(tree.nodes), len(pairs)) == (3, 1)  # none holds code, so they are one failure
    assert (tree.nodes[0].feedback in pairs[0][0], RIGHT in pairs[0][1]) == (True, True)


def test_a_runs_answers_and_repairs(taught, train, tmp_path):
    tasks = str(write_rows(tmp_path / "one.jsonl", [row()]))
    with LuckyScorer(sys.executable) as lucky:
        earlier = train(train_tasks=tasks, num_generations=[6, 4], given={"scorer": lucky})
    _, pairs = taught(str(earlier.path))
    assert sorted("not right yet" in prompt for prompt, _ in pairs) == [False, True]
    assert {completion for _, completion in pairs} == {f"```python\n{RIGHT}```<|im_end|>"}


def test_a_stronger_models_evaluation(taught, tmp_path):
    def store(code):
        failed = Attempt(
            "fail", "wrong_answer", 1, 4, response=fenced(WRONG), code=WRONG, feedback="Off."
        )
        passed = Attempt("pass", "passed", 4, 4, code=code)
        episodes = [Episode("add", 0, [failed, passed]), Episode("held-out", 0, [passed])]
        manifest = Manifest("big", "big", "t", ["add", "held-out"], "", EvalSettings())
        write_results(tmp_path / "big", manifest, episodes)
        return str(tmp_path / "big")

    _, [(prompt, completion)] = taught(store("add = lambda a, b: a + b"), retry_view="feedback")
    assert ("Off." in prompt, WRONG in prompt, "lambda" in completion) == (True, False, True)
    with pytest.raises(InputError, match="the stored answers was"):
        taught(store(RIGHT), retry_view="feedback", max_steps=2)
    with pytest.raises(InputError, match="none of the train_tasks is usable"):
        taught(store("def other(): pass"), "other")
    with pytest.raises(InputError, match="or the folder of a run"):
        taught("refrences", "typo")


@pytest.mark.slow
def test_an_experiment_chains_a_merged_warm_start_before_rl(tiny, tmp_path, capsys):
    spec = {
        "output_dir": str(tmp_path / "out"),
        "train": options(tiny(), "", max_steps=1, beta=0.1, max_completion_length=200),
        "warm_start": {"use_peft": True, "max_steps": 2, "learning_rate": 0.02},
        "methods": {
            "Focused": {"retry_parents": 1, "distill_repairs": True, "learning_rate": 1e-5}
        },
        "evaluation": {"tasks": "starter:test", "limit": 1, "iterations": 1},
    }
    (path := tmp_path / "experiment.yaml").write_text(json.dumps(spec))
    assert main(["experiment", str(path), "--job", "2"]) == 1
    assert "run that job first" in capsys.readouterr().err
    assert main(["experiment", str(path)]) == 0
    root = tmp_path / "out" / "model"
    name = "model.layers.0.mlp.up_proj.weight"
    run = RunFolder(root / "runs" / "Focused-seed1")
    base, start, trained = (
        weights_in(folder)[name] for folder in (tiny(), root / "warm-start", run.path)
    )
    assert ((start - base).abs().max() > 1e-3, run.read_metrics()[0]["kl"]) == (True, 0)
    torch.testing.assert_close(trained, start, rtol=0, atol=2e-5)
    models = {
        item["name"]: item
        for item in json.loads((root / "report" / "report.json").read_text())["models"]
    }
    assert {item["backbone"] for item in models.values()} == {str(tiny())}
    spent = [models[name]["training"] for name in ("Warm-start", "Focused-seed1")]
    assert [
        (item["steps"], item["rollouts"] or 0, item["tokens_trained"] > 0) for item in spent
    ] == [(2, 0, True), (1, 10, True)]
    path.write_text(json.dumps(spec | {"warm_start": {"max_steps": 3}}))
    assert main(["experiment", str(path)]) == 1
    assert "has started from the old one" in capsys.readouterr().err
