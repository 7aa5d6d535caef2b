import json
import signal
import subprocess
import venv
from statistics import fmean

import pytest
import torch
from helpers import UNITTEST, WRONG, reward_server, row, write_rows
from peft import PeftModel
from tiny_models import After, config, low_ids, weights_in
from transformers import AutoModelForCausalLM
from wandb_reader import offline_history

from murphy.common.errors import InputError, MurphyError, SandboxError
from murphy.common.files import exclusive, read_journal
from murphy.evaluation.runs import RunFolder
from murphy.reports.before_and_after import print_before_and_after
from murphy.rewards import Scorer
from murphy.rollout.samplers.base import SamplerError
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.scripts.main import main
from murphy.train import MurphyTrainer
from murphy.train.run.stopping import Stopped

EVALUATED = {"eval_tasks": "starter:test", "max_eval_tasks": 3}


def steps(folder, name="reward"):
    return [item["step"] for item in folder.read_metrics() if name in item]


def test_a_run_writes_its_folder_its_table_and_its_curves(train, capsys, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr("murphy.common.tracking._logged_in", lambda: False)
    folder = train(
        max_steps=3, eval_steps=2, beta=0.04, report_to="wandb", save_steps=1, **EVALUATED
    )
    assert capsys.readouterr().out == ""  # only commands print
    print_before_and_after(folder)
    assert "Iter-3" in capsys.readouterr().out
    assert (
        steps(folder),
        steps(folder, "eval/iter_3"),
        folder.tree_steps(),
        folder.checkpoint_steps(),
    ) == (
        [1, 2, 3],
        [0, 2, 3],
        [1, 2, 3],
        [2, 3],
    )
    manifest, rows, logged = (
        folder.read_manifest(),
        folder.read_metrics(),
        offline_history(folder.path),
    )
    assert (
        manifest["finished"],
        manifest["config"]["num_generations"],
        manifest["versions"]["torch"],
    ) == (
        True,
        [3, 2],
        torch.__version__,
    )
    assert [
        {name: item[name] for name in wanted} for item, wanted in zip(logged, rows, strict=True)
    ] == rows
    curves = (
        "reward/turn_1 reward/turn_2 solve_rate/turn_2 repair_rate no_signal/turn_1 kl entropy "
        "length tokens/generated tokens/trained"
    )
    assert {
        *curves.split(),
        "time/rollout",
        "time/update",
        "time/sync",
        "unseen_pass_rate/turn_2",
    } <= set(logged[1])
    assert (rows[1]["kl"], rows[2]["kl"] > 0, rows[2]["sampler/logprob_gap"] < 1e-4) == (
        0,
        True,
        True,
    )
    table = json.loads(next(folder.path.rglob("trees_*.table.json")).read_text())
    assert (len(table["data"]), "advantage" in table["columns"]) == (18, True)
    assert main(["compare", str(folder.path), "--out", str(folder.path / "report")]) == 0


def test_the_reward_rises(train):
    rewards = [
        item["reward"]
        for item in train(max_steps=12, num_generations=[8], learning_rate=3e-3).read_metrics()
    ]
    assert fmean(rewards[-3:]) > fmean(rewards[:3]) + 0.25


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["qwen3", "olmo2", "gpt2"])
@pytest.mark.parametrize("lora", [False, True])
def test_what_is_saved_loads_with_plain_libraries(train, tiny, kind, lora, caplog):
    folder = train(
        kind=kind,
        use_peft=lora,
        beta=0.1,
        gradient_checkpointing=True,
        pruning="intra",
        prune_keep=2,
        credit="mers",
    )
    assert ("Rows are not packed" in caplog.text) == (kind == "gpt2")
    ids = torch.tensor([[1, 2, 3]])
    before = AutoModelForCausalLM.from_pretrained(tiny(kind))(ids).logits
    for path in (folder.path, folder.checkpoint(2)):
        model = AutoModelForCausalLM.from_pretrained(tiny(kind) if lora else path)
        assert (
            (PeftModel.from_pretrained(model, path) if lora else model)(ids).logits - before
        ).abs().max() > 1e-3


def test_a_model_and_rewards_given_in_code(tiny, tmp_path, scorer):
    model = AutoModelForCausalLM.from_pretrained(tiny())
    args = config("", tmp_path, reward_funcs=[], max_steps=4, num_iterations=2, learning_rate=1e-2)
    MurphyTrainer(model, args, reward_funcs=[low_ids], scorer=scorer).train()
    rows = RunFolder(tmp_path).read_metrics()
    assert [("reward" in item, item["clip_ratio"] > 0) for item in rows] == [
        (True, False),
        (False, True),
    ] * 2


@pytest.mark.slow
def test_bf16_computes_over_float32_weights(train, tiny):
    folder = train(bf16=True, learning_rate=1e-6, beta=0.1, max_steps=1)
    name = "model.layers.0.mlp.up_proj.weight"
    assert 0 < (weights_in(folder.path)[name] - weights_in(tiny())[name]).abs().max() < 2e-6
    assert 0 < folder.read_metrics()[0]["sampler/logprob_gap"] < 0.05


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["qwen3", "gpt2"])
def test_in_bf16_a_cpu_samples_from_a_rounded_copy_that_follows_the_policy(
    train, kind, monkeypatch
):
    held, load = [], TransformersSampler.load

    def note_weights(sampler, weights, version):
        load(sampler, weights, version)
        held.append({name: one.clone() for name, one in sampler._model.state_dict().items()})

    monkeypatch.setattr(TransformersSampler, "load", note_weights)
    folder = train(kind=kind, bf16=True, use_cpu=True, learning_rate=1e-2, save_steps=1)
    for name, weight in weights_in(folder.checkpoint(1)).items():
        torch.testing.assert_close(held[1][name], weight.bfloat16(), rtol=0, atol=0)


@pytest.mark.parametrize(("flags", "dtype"), [([], torch.float32), (["--bf16"], torch.bfloat16)])
def test_a_cpu_evaluates_in_bf16_only_when_asked(tiny, tmp_path, monkeypatch, flags, dtype):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    seen, step = set(), TransformersSampler._step
    monkeypatch.setattr(
        TransformersSampler, "_step", lambda self: seen.add(self._model.dtype) or step(self)
    )
    options = ["--tasks=starter:test", "--limit=1", "--iterations=1", "--max-completion-length=4"]
    assert main(["eval", str(tiny()), *options, "--out", str(tmp_path), *flags]) == 0
    assert seen == {dtype}


def test_no_signal_is_said_and_changes_nothing(train, tiny, caplog):
    folder = train(reward_funcs=[], max_steps=1)
    assert "No group has a signal" in caplog.text
    assert (
        folder.read_metrics()[0]["no_signal/turn_2"],
        folder.read_metrics()[0]["tokens/trained"],
    ) == (1, 0)
    torch.testing.assert_close(weights_in(folder.path), weights_in(tiny()), rtol=0, atol=0)


@pytest.mark.slow
def test_unusable_tasks_are_left_out_by_name(train, tmp_path, caplog):
    rows = [
        row(task_id="fine"),
        row(task_id="broken", solution=WRONG),
        row(task_id="long", prompt="x" * 2000),
        row("import absent\n" + UNITTEST, task_id="needy"),
    ]
    folder = train(train_tasks=str(write_rows(tmp_path / "t.jsonl", rows)))
    said = caplog.text
    assert all(
        part in said
        for part in (
            "leaves out 3 of",
            "broken: its reference fails",
            "long: its prompt",
            "needy: it needs a library",
        )
    )
    assert {tree["task_id"] for tree in read_journal(folder.trees(2))} == {"fine"}


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_saves_and_the_run_continues_over_an_epoch_boundary(train, number):
    options = {
        "max_steps": 4,
        "max_train_tasks": 4,
        "beta": 0.1,
        "use_peft": number == signal.SIGUSR1,
        "eval_steps": 2,
        **EVALUATED,
    }
    whole = train("whole", **options)
    with pytest.raises(Stopped) as stopped:
        train(callbacks=[After(2, lambda: signal.raise_signal(number))], **options)
    assert (stopped.value.exit_code, RunFolder(whole.path.with_name("run")).checkpoint_steps()) == (
        128 + number,
        [2],
    )
    resumed = train(**options)
    assert (steps(resumed), steps(resumed, "eval/iter_1")) == ([1, 2, 3, 4], [0, 2, 4])
    torch.testing.assert_close(weights_in(resumed.path), weights_in(whole.path), rtol=0, atol=0)


@pytest.mark.slow
def test_a_run_is_never_changed_or_overwritten_silently(train, tiny, caplog):
    folder = train()
    before = {path: path.stat().st_mtime_ns for path in folder.path.rglob("*")}
    train()
    assert "finished at step 2" in caplog.text
    for change in (
        {"credit": "mers"},
        {"train_tasks": "starter:test"},
        {"seed": 1},
        {"num_generations": 9},
    ):
        with pytest.raises(InputError, match=f"{next(iter(change))} was"):
            train(max_steps=3, **change)
    with exclusive(folder.path), pytest.raises(InputError, match="another process is writing"):
        train(max_steps=3)
    with pytest.raises(InputError, match="but no murphy run"):
        train(name=tiny())
    assert before == {path: path.stat().st_mtime_ns for path in folder.path.rglob("*")}
    assert steps(train(max_steps=3, pack_tokens=100)) == [1, 2, 3]


def test_checkpoints_by_time(train):
    assert train(max_steps=3, save_minutes=1e-9, save_total_limit=5).checkpoint_steps() == [1, 2, 3]


@pytest.mark.slow
def test_a_dead_reward_server_ends_the_run_with_a_checkpoint(train, tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("murphy.train.run.services.PATIENCE", 0.2)
    monkeypatch.setattr(
        "murphy.environments.code.extract_code", lambda reply, _: f"x = {reply!r}"
    )  # so that every answer is sent
    with reward_server() as (url, server), pytest.raises(SandboxError, match="no reward server"):
        train(reward_urls=[url], callbacks=[After(1, server.kill)])
    assert (RunFolder(tmp_path / "run").checkpoint_steps(), steps(RunFolder(tmp_path / "run"))) == (
        [1],
        [1],
    )


def test_a_sampler_with_other_weights_stops_the_run(train, tiny):
    stranger = TransformersSampler(AutoModelForCausalLM.from_pretrained(tiny("olmo2")))
    with pytest.raises(SamplerError, match="max_logprob_gap"):
        train(sampler=stranger, max_logprob_gap=0.2)


def test_a_full_disk_leaves_the_last_checkpoint_whole(train, tmp_path, missing):
    (disk := tmp_path / "run").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk], capture_output=True
    ).returncode:
        missing("the right to mount a small file system")
    try:
        with pytest.raises(MurphyError, match=r"the disk is full.*checkpoint-1 is whole"):
            train(save_steps=1, max_steps=3)
        assert sorted(path.name for path in disk.iterdir()) == [
            ".lock",
            "checkpoint-1",
            "metrics.jsonl",
            "run.json",
            "trees",
        ]
        subprocess.run(["mount", "-o", "remount,size=32m", disk], check=True)
        assert steps(train(save_steps=1, max_steps=3)) == [1, 2, 3]
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_a_task_that_needs_no_work_is_left_out_unless_the_run_began_with_it(
    train, tmp_path, caplog
):
    constant = row("assert add(1, 1) == 2\nassert add(2, 0) == 2", task_id="constant")
    shown = "add(1, 1) == 2 and add(1, 2) == 3"
    copied = row(f"assert {shown.replace(' and', ';assert')}", task_id="copied", prompt=shown)
    tasks = write_rows(tmp_path / "t.jsonl", [row(task_id="fine"), constant, copied])
    options = {"train_tasks": str(tasks), "prompts_per_step": 3, "num_generations": [2]}

    def trained_on(folder, step):
        return {tree["task_id"] for tree in read_journal(folder.trees(step))}

    folder = train(max_steps=1, **options)
    manifest = folder.read_manifest()
    assert (trained_on(folder, 1), set(manifest["left_out"])) == ({"fine"}, {"constant", "copied"})
    assert all(part in caplog.text for part in ("2 of the 3", "constant: a stub", "copied: a copy"))

    del manifest["strict_tasks"], manifest["baselines"]  # as a run of format 2 has it
    folder.manifest.write_text(json.dumps(manifest | {"format": 2}))
    for step in (2, 3):
        extended = train(max_steps=step, **options)
        assert trained_on(extended, step) == {"fine", "constant", "copied"}


@pytest.mark.parametrize(("working_steps", "max_steps", "stops_at"), [(0, 1, 1), (1, 9, 3)])
def test_a_run_whose_answers_are_all_missing_stops_with_the_cause(
    train, tmp_path, working_steps, max_steps, stops_at
):
    def judge(task, node):
        if node.version >= working_steps:
            raise ConnectionError("the judge is down")
        return 0.0

    options = {"num_generations": [2], "prompts_per_step": 8, "max_train_tasks": 2}
    with pytest.raises(MurphyError, match=r"missing its reward.*judge.*the judge is down"):
        train(reward_funcs=[judge], reward_errors="missing", max_steps=max_steps, **options)
    assert RunFolder(tmp_path / "run").tree_steps()[-1] == stops_at


def test_a_run_does_not_go_on_in_a_runtime_that_has_lost_a_library(train, tmp_path):
    tasks = write_rows(tmp_path / "t.jsonl", [row("import pytest\n" + UNITTEST)])
    train(train_tasks=str(tasks), max_steps=1)
    venv.create(tmp_path / "bare", symlinks=True)
    lost = "add needs pytest, which the runtime now lacks"
    with Scorer(tmp_path / "bare/bin/python") as bare, pytest.raises(InputError, match=lost):
        train(train_tasks=str(tasks), max_steps=2, given={"scorer": bare})
