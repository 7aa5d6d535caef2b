"""Release 0.1 itself, taken from the git history, beside this version."""

import json
import shutil
import sys
from pathlib import Path

import pytest
import scenarios
import torch
from helpers import write_rows
from surface import surface
from tiny_models import weights_in

from murphy.common.errors import InputError
from murphy.common.files import read_journal
from murphy.evaluation.runs import RunFolder
from murphy.reports.viewer.tree_index import TreeIndex
from murphy.scripts.main import main
from murphy.train.engine import cpu_head

RELEASE = "037400a"


@pytest.fixture(scope="module")
def run_released(python_of):
    """Runs one of this folder's scripts under the release, and returns what it prints."""
    return lambda script, *words: python_of(RELEASE)(Path(__file__).with_name(script), *words)


@pytest.fixture(scope="module")
def stored(run_released, tiny, tmp_path_factory):
    """The folders that the release wrote."""
    root = tmp_path_factory.mktemp("stored")
    run_released("scenarios.py", tiny(), root)
    return root


@pytest.fixture
def copy_of(stored, tmp_path):
    return lambda name: shutil.copytree(stored / name, tmp_path / name)


@pytest.fixture
def scripted():
    with scenarios.ScriptedScorer(sys.executable) as scorer:
        yield scorer


def assert_same_training(ours, theirs, start):
    expected = weights_in(theirs)
    torch.testing.assert_close(weights_in(ours), expected, rtol=0, atol=1e-5)
    before = weights_in(start)
    moved = [
        value - before.get(name, 0) for name, value in expected.items() if "lora_A" not in name
    ]
    assert max(change.abs().max() for change in moved) > 1e-3
    rows = zip(RunFolder(ours).read_metrics(), RunFolder(theirs).read_metrics(), strict=True)
    for row, other in rows:
        figures = {key: other[key] for key in other if not key.startswith(("time/", "unseen_"))}
        assert {key: row[key] for key in figures} == pytest.approx(figures, abs=1e-5)


@pytest.mark.parametrize("name", scenarios.RUNS)
def test_the_same_seed_gives_the_same_weights(stored, tiny, tmp_path, scripted, name):
    scenarios.train(tiny(), tmp_path, name, scripted)
    assert_same_training(tmp_path, stored / name, tiny())
    reasons = {
        node["reason"]
        for step in RunFolder(tmp_path).tree_steps()
        for tree in read_journal(RunFolder(tmp_path).trees(step))
        for node in tree["nodes"]
    }
    assert {"passed", "wrong_answer", "error"} <= reasons


@pytest.mark.parametrize("name", ["grpo-72", "lora-kl"])
def test_the_head_for_large_vocabularies_differs_only_by_rounding(
    stored, tiny, tmp_path, scripted, monkeypatch, name
):
    """Adam magnifies rounding where a gradient is nearly 0, so a few weights may differ more."""
    monkeypatch.setattr(cpu_head, "TILE", 64)
    scenarios.train(tiny(), tmp_path, name, scripted)
    ours, theirs = weights_in(tmp_path), weights_in(stored / name)
    gaps = torch.cat([(ours[key] - theirs[key]).abs().flatten() for key in theirs])
    assert 0 < gaps.quantile(0.999) < 1e-5


@pytest.mark.parametrize("name", scenarios.BEGUN)
def test_a_begun_run_continues_to_the_same_weights(stored, copy_of, tiny, scripted, name):
    folder = copy_of(f"begun-{name}")
    assert RunFolder(folder).checkpoint_steps() == [scenarios.BEGUN[name]]
    scenarios.train(tiny(), folder, name, scripted)
    assert_same_training(folder, stored / name, tiny())
    last = read_journal(RunFolder(folder).trees(3))
    assert {node["judge"] for tree in last for node in tree["nodes"]} == {"shared"}


@pytest.mark.parametrize(
    "change",
    [
        {"judge": "sealed"},
        {"retry_view": "latest"},
        {"loss": "dapo"},
        {"max_train_tasks": 3},
        {"credit": "mers"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_new_value_is_a_change_to_a_stored_run(copy_of, tiny, change):
    name = next(iter(change)).removeprefix("max_")
    with pytest.raises(InputError, match=f"other settings .*{name} was"):
        scenarios.train(tiny(), copy_of("begun-mars"), "mars", None, **change)


def test_a_finished_run_opens_and_extends(copy_of, tiny, tmp_path, scripted):
    run = RunFolder(copy_of("mars"))
    assert main(["compare", str(run.path), "--out", str(tmp_path / "report")]) == 0
    assert len(TreeIndex(run).tree(1, 0)["nodes"]) > 8
    assert main(scenarios.eval_command(run.path, tmp_path / "evaluation")) == 0
    for last_step in (4, 5):  # the second time, this version wrote the manifest
        scenarios.train(tiny(), run.path, "mars", scripted, max_steps=last_step)
    assert run.evaluation_steps() == [0, 3, 4, 5]
    assert main(["compare", str(run.path)]) == 0  # the release's first evaluation against ours


def test_an_evaluation_continues_and_compares_with_a_new_one(
    stored, copy_of, tiny, tmp_path, capsys
):
    folder, whole = copy_of("evaluation"), read_journal(stored / "evaluation" / "episodes.jsonl")
    write_rows(folder / "episodes.jsonl", whole[:2])
    (folder / "summary.json").unlink()
    assert main([*scenarios.eval_command(tiny(), folder), "--judge", "sealed"]) == 1
    assert main([*scenarios.eval_command(tiny(), folder), "--limit", "2"]) == 1
    assert main(scenarios.eval_command(tiny(), folder)) == 0
    assert "2 episodes are done, 4 remain" in capsys.readouterr().err
    continued = read_journal(folder / "episodes.jsonl")
    for attempt in (attempt for episode in continued for attempt in episode["attempts"]):
        assert (attempt.pop("judge"), attempt.pop("repeated")) == ("shared", False)
    for episode in continued:
        del episode["prompt"], episode["difficulty"]
    assert continued == whole
    assert main(scenarios.eval_command(tiny(), tmp_path / "new")) == 0
    assert main(["compare", str(stored / "evaluation"), str(tmp_path / "new")]) == 0


def test_a_score_folder_opens_and_continues(copy_of):
    folder = copy_of("scores")
    before = read_journal(folder / "results.jsonl")
    assert main(["compare", str(folder)]) == main(scenarios.score_command(folder)) == 0
    for row, old in zip(read_journal(folder / "results.jsonl"), before, strict=True):
        del old["seconds"]
        assert {key: row[key] for key in old} == old
    assert [row["status"] for row in before] == ["pass", "fail"] * 2


def test_every_option_flag_route_recipe_and_signature_is_still_there(run_released):
    released = json.loads(run_released("surface.py").splitlines()[-1])
    ours = json.loads(json.dumps(surface()))
    changed = {"reward": "'informative'", "train_feedback": "'visible'"}  # see CHANGELOG.md
    released["options"] |= changed
    for name, default in changed.items():
        for spelling in {name, name.replace("_", "-")}:
            released["flags"]["train"][f"--{spelling}"] = default
    for part in ("options", "routes", "recipes"):
        assert {name: ours[part].get(name) for name in released[part]} == released[part]
    for command, flags in released["flags"].items():
        assert {flag: ours["flags"][command].get(flag) for flag in flags} == flags
    for spec, members in released["signatures"].items():
        for name, old in members.items():
            new = ours["signatures"][spec][name]
            positional = [item for item in old if item[1] == "POSITIONAL_OR_KEYWORD"]
            assert new[: len(positional)] == positional, (spec, name)
            assert all(item in new for item in old), (spec, name)
            assert all(item in old or item[2] for item in new), (
                spec,
                name,
            )  # new ones are optional
