"""What the commits of earlier formats have written opens whole, and continues as it began."""

import json
import shutil
import sys

import pytest
import scenarios
import torch
from helpers import ASSERTS, RIGHT, WRONG, fenced, row, write_rows
from tiny_models import byte_tokenizer, tiny_model, trees_in, weights_in

from murphy.common.errors import InputError
from murphy.common.files import read_journal
from murphy.evaluation.runs import RunFolder
from murphy.reports.viewer.tree_index import TreeIndex
from murphy.rewards import load_tasks
from murphy.scripts.main import main

pytestmark = pytest.mark.slow

COMMITS = {1: "037400a", 2: "f2d6379"}  # by the format of their runs
RUNS = scenarios.RUNS | scenarios.RUNS_OF_FORMAT_2
GUARDED = "if __name__ == '__main__':\n    assert add(1, 2) == 3\nassert add(2, 5) == 7\n"
CORRECTED = [row(ASSERTS, task_id="plain"), row(GUARDED, task_id="corrected")]
PROJECT_TESTS = """from sums import add
def test_small():
    assert add(1, 2) == 3
def test_large():
    assert add(10, 20) == 30
"""
both_formats = pytest.mark.parametrize("version", COMMITS, ids="format-{}".format)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """A random model writes no code, so some of this one's tokens are whole answers."""
    folder, tokenizer = tmp_path_factory.mktemp("inputs"), byte_tokenizer()
    codes = [RIGHT, WRONG, RIGHT.replace("a + b", "[][0]")]
    tokenizer.add_tokens([f"\n{fenced(f'{code}# {n}')}\n" for code in codes for n in range(20)])
    tokenizer.save_pretrained(folder / "model")
    tiny_model().save_pretrained(folder / "model")
    rows = [row(task_id=f"add-{n}", prompt=f"{n}. Write add(a, b).") for n in range(3)]
    write_rows(folder / "tasks.jsonl", rows)
    write_rows(folder / "corrected.jsonl", CORRECTED)
    samples = [{"task_id": one["task_id"], "solution": code} for one in rows for code in codes[:2]]
    write_rows(folder / "samples.jsonl", samples)
    (folder / "project" / "tests").mkdir(parents=True)
    (folder / "project" / "sums.py").write_text(RIGHT)
    (folder / "project" / "tests" / "test_sums.py").write_text(PROJECT_TESTS)
    return folder


@pytest.fixture(scope="module")
def stored(run_under, inputs, tmp_path_factory):
    """For a format, the folder of all that its commit wrote."""
    roots = {version: tmp_path_factory.mktemp("stored") for version in COMMITS}
    for version, commit in COMMITS.items():
        run_under(commit, "scenarios.py", inputs, roots[version], str(version))
    return roots


@pytest.fixture
def copy_of(stored, tmp_path):
    return lambda version, name: shutil.copytree(stored[version] / name, tmp_path / name)


def assert_holds(now, before):
    """Each value that was stored is still there. Fields may have been added since."""
    if isinstance(before, dict):
        for key in before.keys() - {"seconds"}:
            assert_holds(now[key], before[key])
    elif isinstance(before, list):
        for pair in zip(now, before, strict=True):
            assert_holds(*pair)
    else:
        assert now == before


@pytest.mark.parametrize(
    ("version", "name"), [*((1, name) for name in scenarios.RUNS), *((2, name) for name in RUNS)]
)
def test_a_begun_run_continues_to_the_same_weights(
    stored, copy_of, inputs, scorer, caplog, version, name
):
    ours, theirs = RunFolder(copy_of(version, f"begun-{name}")), RunFolder(stored[version] / name)
    assert ours.checkpoint_steps() == [2]
    scenarios.train(inputs, ours.path, scorer, **RUNS[name])
    assert "goes on with `reward: fraction`, as it began" in caplog.text
    expected, begun = weights_in(theirs.path), weights_in(ours.checkpoint(2))
    torch.testing.assert_close(weights_in(ours.path), expected, rtol=0, atol=1e-5)
    assert max((expected[key] - begun[key]).abs().max() for key in begun) > 5e-4
    for now, before in zip(ours.read_metrics(), theirs.read_metrics(), strict=True):
        figures = {key: before[key] for key in before if not key.startswith(("time/", "unseen_"))}
        assert {key: now[key] for key in figures} == pytest.approx(figures, abs=1e-5)
    assert {"passed", "wrong_answer"} <= {n.reason for tree in trees_in(ours) for n in tree.nodes}
    if version == 1:
        assert {node.judge for tree in trees_in(ours, 3) for node in tree.nodes} == {"shared"}


@both_formats
@pytest.mark.parametrize(
    "change",
    [
        {"judge": "sealed"},
        {"retry_view": "latest"},
        {"loss": "dapo"},
        {"max_train_tasks": 2},
        {"credit": "mers"},
        {"reward": "informative"},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_new_value_is_a_change_to_a_stored_run(copy_of, inputs, version, change):
    name = next(iter(change)).removeprefix("max_")
    with pytest.raises(InputError, match=f"other settings .*{name} was"):
        scenarios.train(inputs, copy_of(version, "begun-mars"), None, **RUNS["mars"] | change)


@both_formats
def test_a_finished_run_opens_and_extends(copy_of, inputs, tmp_path, scorer, version):
    run = RunFolder(copy_of(version, "mars"))
    assert len(TreeIndex(run).tree(1, 0)["nodes"]) > 4
    assert main(["diagnose", str(run.path)]) == 0
    assert main(["export", str(run.path), "--out", str(tmp_path / "export")]) == 0
    for last_step in (5, 6):  # the second time, today's code has written the manifest
        scenarios.train(inputs, run.path, scorer, max_steps=last_step, **RUNS["mars"])
    options = run.read_manifest()["config"]
    assert (options["reward"], options["train_feedback"]) == ("fraction", "all")
    assert run.evaluation_steps() == [0, 4, 5, 6]
    assert main(["compare", str(run.path)]) == 0  # its first evaluation against today's


def test_a_run_with_informative_says_once_that_its_formula_is_mended(
    copy_of, inputs, scorer, caplog
):
    folder = copy_of(2, "informative")
    for last_step in (2, 3):
        scenarios.train(inputs, folder, scorer, max_steps=last_step)
    assert caplog.text.count("on, `informative` has its mended formula") == 1
    assert "From step 2 on" in caplog.text
    assert RunFolder(folder).read_manifest()["config"]["reward"] == "informative"


def test_a_corrected_task_lets_no_other_set_into_a_run_of_format_1(
    copy_of, inputs, scorer, tmp_path
):
    folder = copy_of(1, "corrected")

    def extend(change):
        tasks = write_rows(tmp_path / "tasks.jsonl", [CORRECTED[0] | change, CORRECTED[1]])
        scenarios.train(inputs, folder, scorer, max_steps=3, train_tasks=str(tasks))

    others = {"task_id": "other", "prompt": "Write plus.", "test": "assert add(1, 1) == 2\n" * 2}
    for key, value in others.items():
        with pytest.raises(InputError, match="train_tasks was 2 tasks"):
            extend({key: value})
    extend({})
    assert RunFolder(folder).tree_steps() == [1, 2, 3]


@both_formats
def test_an_evaluation_continues_and_compares_with_a_new_one(
    stored, copy_of, inputs, tmp_path, capsys, version
):
    folder = copy_of(version, "evaluation")
    whole = read_journal(folder / "episodes.jsonl")
    write_rows(folder / "episodes.jsonl", whole[:1])
    (folder / "summary.json").unlink()
    command = scenarios.eval_command(inputs / "model", folder)
    assert main([*command, "--judge", "sealed"]) == main([*command, "--limit", "3"]) == 1
    assert main(command) == 0
    assert "1 episodes are done, 3 remain" in capsys.readouterr().err
    assert_holds(read_journal(folder / "episodes.jsonl"), whole)
    assert main(scenarios.eval_command(inputs / "model", tmp_path / "new")) == 0
    assert main(["compare", str(stored[version] / "evaluation"), str(tmp_path / "new")]) == 0


@both_formats
def test_a_score_folder_opens_and_continues(copy_of, inputs, version):
    folder = copy_of(version, "scores")
    before = read_journal(folder / "results.jsonl")
    assert main(["compare", str(folder)]) == main(scenarios.score_command(inputs, folder)) == 0
    assert_holds(read_journal(folder / "results.jsonl"), before)
    assert [one["status"] for one in before] == ["pass", "fail"] * 3


def test_imported_tasks_are_scored(stored, scorer):
    (task,) = load_tasks(stored[2] / "imported")
    assert (scorer.score(task, task.reference).solved, task.task_id) == (True, "sums.add")
    assert scorer.score(task, WRONG).reason == "wrong_answer"


def test_an_export_solves_and_is_trained_on(stored, copy_of, inputs, tmp_path, scorer):
    export = copy_of(2, "export")
    task = ["--prompt", "Write add(a, b).", "--tests", "assert add(1, 2) == 4"]
    assert main(["solve", str(export), *task, "--python", sys.executable]) == 1  # its tests failed
    scenarios.train(inputs, tmp_path / "run", scorer, max_steps=1, model_name_or_path=str(export))
    assert main(["export", str(tmp_path / "run"), "--out", str(tmp_path / "again")]) == 0
    stages = json.loads((tmp_path / "again" / "murphy.json").read_text())["stages"]
    assert [stage["steps"] for stage in stages] == [4, 1]
    assert main(["export", str(stored[2] / "lora"), "--out", str(export), "--overwrite"]) == 0
