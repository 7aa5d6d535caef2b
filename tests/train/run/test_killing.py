"""Whole commands, killed without warning and run again."""

import json
import os
import shutil
import signal
import subprocess
import sys

import psutil
import pytest
import torch
from helpers import MURPHY, ROOT, wait_until
from tiny_models import arguments, config, options, weights_in
from wandb_reader import offline_history, offline_records

from murphy.common.files import read_journal
from murphy.evaluation.runs import RunFolder
from murphy.scripts.main import main
from murphy.train import MurphyTrainer

pytestmark = pytest.mark.slow

# Kills the process at the nth call of a function, so that the moment is exact.
DYING = """
import os, sys, torch, transformers
from murphy.scripts.main import main
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
points = {
    "rollout": (TransformersSampler, "_step"),
    "update": (torch.Tensor, "backward"),
    "save": (transformers.Trainer, "_save_rng_state"),
}
owner, name = points[sys.argv[1]]
original, calls = getattr(owner, name), []
def dying(*args, **kwargs):
    calls.append(None)
    if len(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), 9)
    return original(*args, **kwargs)
setattr(owner, name, dying)
main(sys.argv[3:])
"""


def test_sigkill_at_several_points_ends_in_the_same_weights(tiny, tmp_path, scorer, monkeypatch):
    monkeypatch.delenv(
        "WANDB_SERVICE", raising=False
    )  # an earlier test's service would keep a killed run open
    settings = {"max_steps": 7, "save_steps": 2, "beta": 0.1, "lr_scheduler_type": "linear"}
    MurphyTrainer(args=config(tiny(), tmp_path / "whole", **settings), scorer=scorer).train()
    folder, words = (
        RunFolder(tmp_path / "run"),
        arguments(tiny(), tmp_path / "run", report_to="wandb", **settings),
    )
    for point, call, saved in (("update", 4, [2]), ("save", 1, [2]), ("rollout", 85, [2, 4])):
        with subprocess.Popen(
            [sys.executable, "-P", "-c", DYING, point, str(call), "train", *words]
        ) as process:
            assert process.wait() == -signal.SIGKILL
        assert folder.checkpoint_steps() == saved
        assert (folder.path / ".saving").exists() == (point == "save")
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--num_processes",
        "1",
        str(ROOT / "train_grpo.py"),
    ]
    subprocess.run([*launch, *words], check=True)
    torch.testing.assert_close(
        weights_in(folder.path), weights_in(tmp_path / "whole"), rtol=0, atol=0
    )
    assert (
        [row["step"] for row in folder.read_metrics()]
        == [row["step"] for row in offline_history(folder.path)]
        == folder.tree_steps()
        == [*range(1, 8)]
    )
    assert [row["reward"] for row in folder.read_metrics()] == [
        row["reward"] for row in RunFolder(tmp_path / "whole").read_metrics()
    ]


def test_an_experiment_killed_halfway_does_only_what_is_missing(tiny, tmp_path, capsys):
    train = options(tiny(), "", max_steps=1, report_to=["wandb"], use_peft=True)
    spec = {
        "output_dir": str(tmp_path / "out"),
        "train": train,
        "methods": {"MURPHY": {}},
        "evaluation": {"tasks": "starter:test", "limit": 2},
    }
    (path := tmp_path / "experiment.yaml").write_text(json.dumps(spec))
    base = tmp_path / "out" / "model" / "evaluations" / "Base"
    with subprocess.Popen([*MURPHY, "experiment", path]) as process:
        wait_until(lambda: (base / "job.json").exists(), 300)
        children = wait_until(psutil.Process(process.pid).children)
        process.kill()
        assert not psutil.wait_procs(children, timeout=60)[1]
    stamp = (base / "summary.json").stat().st_mtime_ns
    assert main(["experiment", str(path), "--job", "report"]) == 1
    assert main(["experiment", str(path)]) == 0
    assert (base / "summary.json").stat().st_mtime_ns == stamp
    assert "MURPHY" in (tmp_path / "out" / "model" / "report" / "report.html").read_text()
    runs = [
        run
        for folder in (tmp_path / "out").rglob("wandb")
        for run in offline_records(folder.parent, "run")
    ]
    assert ({run.run_group for run in runs}, len({run.job_type for run in runs})) == ({"out"}, 3)
    capsys.readouterr()
    main(["experiment", str(path), "--list"])
    assert capsys.readouterr().out == "0 model/Base done\n1 model/MURPHY-seed1 done\n"


def test_after_prepare_a_run_needs_no_network_and_no_writable_home(tmp_path, missing):
    if not shutil.which("bwrap"):
        missing("bubblewrap")
    assert main(["prepare", "starter"]) == 0
    tiny_run = (
        "--num_generations 2 --prompts_per_step 1 --max_steps 1 --max_completion_length 4 "
        "--max_eval_tasks 1 --use_peft --save_strategy no"
    )
    commands = [
        f"train --config starter --output_dir run {tiny_run}",
        "eval run --tasks starter:test --limit 1 --out scores",
    ]
    jail = [
        "bwrap",
        "--unshare-net",
        "--ro-bind",
        "/",
        "/",
        "--dev",
        "/dev",
        "--bind",
        "/proc",
        "/proc",
        "--bind",
        tmp_path,
        tmp_path,
        "--cap-add",
        "ALL",
    ]
    variables = os.environ | {"TMPDIR": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    variables.pop("WANDB_SERVICE", None)  # of an earlier test's run in this process
    for command in commands:
        subprocess.run([*jail, *MURPHY, *command.split()], cwd=tmp_path, env=variables, check=True)
    assert len(read_journal(tmp_path / "scores" / "episodes.jsonl")) == 1
    assert (
        json.loads((tmp_path / "scores" / "eval.json").read_text())["protocol"][
            "max_completion_length"
        ]
        == 4
    )
    assert offline_history(tmp_path / "run")
