"""Damaged checkpoints, and the best one."""

import os
import shutil

import pytest
import torch
from helpers import row, write_rows
from tiny_models import config, stop_after, weights_in
from transformers import TrainerCallback

from murphy.common.errors import InputError, MurphyError
from murphy.common.files import write_json
from murphy.evaluation.runs import RunFolder
from murphy.train import MurphyTrainer
from murphy.train.run.best import Best, read_best
from murphy.train.run.integrity import MANIFEST, damage
from murphy.train.run.stopping import Stopped

SMALL = {"num_generations": [3], "prompts_per_step": 1, "max_completion_length": 4}
SMALL |= {"max_train_tasks": 1}
EVALUATED = {"eval_tasks": "starter:test", "max_eval_tasks": 1, "eval_iterations": 1}
EVALUATED |= {"eval_steps": 1, "max_steps": 3, **SMALL}


@pytest.fixture(scope="module")
def unbroken(tiny, scorer, tmp_path_factory):
    """A run of three steps, each with its checkpoint."""
    folder = RunFolder(tmp_path_factory.mktemp("unbroken"))
    args = config(tiny(), folder.path, max_steps=3, save_steps=1, save_total_limit=3, **SMALL)
    MurphyTrainer(args=args, scorer=scorer).train()
    return folder


@pytest.fixture
def copied(unbroken, tmp_path):
    """That run, where the `train` fixture continues it."""
    return RunFolder(shutil.copytree(unbroken.path, tmp_path / "run"))


@pytest.fixture
def scores(monkeypatch):
    """Takes what the evaluations are to score, from step 0 on. A random model would score 0."""

    def script(*values):
        coming = iter(values)
        monkeypatch.setattr(
            "murphy.train.run.evaluations.curves", lambda _: {"eval/iter_1": next(coming)}
        )

    return script


def cut(path):
    os.truncate(path, path.stat().st_size // 2)


def assert_same_weights(one, other):
    torch.testing.assert_close(weights_in(one), weights_in(other), rtol=0, atol=0)


@pytest.mark.parametrize("harm", [os.unlink, cut])
@pytest.mark.parametrize("released", [False, True], ids=["manifest", "released"])
def test_a_lost_or_cut_file_is_named(copied, harm, released):
    checkpoint = copied.checkpoint(3)
    names = {path.name for path in checkpoint.iterdir()} - {MANIFEST}
    if released:
        (checkpoint / MANIFEST).unlink()
        names = {"model.safetensors", "optimizer.pt", "scheduler.pt", "trainer_state.json"}
    for name in names:
        assert damage(checkpoint) is None
        content = (checkpoint / name).read_bytes()
        harm(checkpoint / name)
        assert damage(checkpoint).startswith(name)
        (checkpoint / name).write_bytes(content)


def test_a_run_continues_from_the_last_whole_checkpoint_and_says_so(
    train, unbroken, copied, caplog
):
    (copied.checkpoint(3) / "optimizer.pt").unlink()
    cut(copied.checkpoint(2) / "model.safetensors")
    train(max_steps=4, save_steps=1, **SMALL)
    assert (
        "The last whole checkpoint is checkpoint-1: in checkpoint-3, optimizer.pt is missing; "
        "in checkpoint-2, model.safetensors has "
    ) in caplog.text
    assert_same_weights(copied.checkpoint(3), unbroken.path)
    assert_same_weights(copied.path / "damaged-checkpoint-3", unbroken.path)
    assert [row["step"] for row in copied.read_metrics()] == [1, 2, 3, 4]


def test_without_a_whole_checkpoint_it_refuses_and_changes_nothing(train, copied):
    for step in (1, 2, 3):
        cut(copied.checkpoint(step) / MANIFEST)
    before = {path: path.stat().st_mtime_ns for path in copied.path.rglob("*")}
    with pytest.raises(InputError, match=f"no whole checkpoint: .*{MANIFEST} cannot be read"):
        train(max_steps=4, **SMALL)
    assert before == {path: path.stat().st_mtime_ns for path in copied.path.rglob("*")}


def test_the_best_is_kept_beside_the_latest_and_loaded_at_the_end(train, unbroken, scores):
    """Through a stop, a tie, a limit of one checkpoint, and an extension."""
    options = EVALUATED | {"load_best_model_at_end": True, "save_total_limit": 1}
    scores(0.1, 0.5, 0.2, 0.5, 0.9)
    with pytest.raises(Stopped):
        train(callbacks=stop_after(2), **options)
    folder = train(**options)
    assert read_best(folder) == Best(1, "eval/iter_1", 0.5, loaded=True)
    assert folder.checkpoint_steps() == [1, 3]
    assert_same_weights(folder.path, unbroken.checkpoint(1))
    assert_same_weights(folder.checkpoint(3), unbroken.path)

    train(**options | {"max_steps": 4})
    assert (read_best(folder).step, folder.checkpoint_steps()) == (4, [4])
    assert_same_weights(folder.path, folder.checkpoint(4))


def test_a_metric_alone_keeps_the_best_and_ends_with_the_last(
    tiny, tmp_path, scorer, unbroken, scores, caplog
):
    scores(0.0, 0.5, 0.2, 0.4)
    ranked = {"metric_for_best_model": "eval_iter_1", "greater_is_better": False}
    trainer = MurphyTrainer(args=config(tiny(), tmp_path, **ranked, **EVALUATED), scorer=scorer)
    trainer.train()
    state, folder = trainer.state, RunFolder(tmp_path)
    assert (state.best_metric, state.best_global_step) == (0.2, 2)
    assert state.best_model_checkpoint == str(folder.checkpoint(2))
    assert folder.checkpoint_steps() == [2, 3]
    assert_same_weights(tmp_path, unbroken.path)
    assert "The model before training did better, with eval/iter_1 0." in caplog.text


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"load_best_model_at_end": True}, "needs eval_tasks"),
        ({"metric_for_best_model": "loss", **EVALUATED}, "must be eval/iter_K"),
        ({"metric_for_best_model": "iter_2", **EVALUATED}, r"eval_iterations \(1\)"),
        ({"metric_for_best_model": "iter_1", "save_strategy": "no"}, "leaves no checkpoint"),
        ({"metric_for_best_model": "hidden_iter_1", **EVALUATED}, "give only eval/iter_1"),
    ],
)
def test_a_best_that_cannot_be_chosen_is_refused_before_any_step(
    train, tmp_path, scores, options, message
):
    scores(0.0)
    with pytest.raises(InputError, match=message):
        train(**options)
    assert not RunFolder(tmp_path / "run").tree_steps()


def test_a_run_that_is_out_of_memory_saves_and_names_the_option(train, tmp_path):
    class Exhaust(TrainerCallback):
        def on_step_end(self, args, state, control, model, **_):
            model.model.norm.register_full_backward_hook(lambda *_: torch.empty(1 << 60))

    with pytest.raises(MurphyError, match=r"ran out of memory\. Lower pack_tokens"):
        train(callbacks=[Exhaust()], **SMALL)
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [1]


@pytest.mark.slow
def test_a_run_that_began_without_a_files_maths_rows_goes_on_without_them(train, tmp_path):
    tasks = write_rows(tmp_path / "tasks.jsonl", [row()])
    options = {"train_tasks": str(tasks), "prompts_per_step": 1, "lr_scheduler_type": "constant"}
    run = train(max_steps=1, **options)
    manifest = run.read_manifest()
    del manifest["answer_rows"]
    write_json(run.manifest, manifest | {"format": 2})
    maths = {"prompt": "1 + 1?", "reward_model": {"style": "rule", "ground_truth": "2"}}
    write_rows(tasks, [row(), maths])
    for steps in (2, 3):
        assert train(max_steps=steps, **options).read_manifest()["step"] == steps
    assert train("new", max_steps=1, **options).read_manifest()["environments"]["Answer"] is False
