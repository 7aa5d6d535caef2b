"""The ways to start: `murphy launch`, `python -m murphy`, and what the console then shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import MURPHY, ROOT
from tiny_models import arguments

from murphy.scripts.launch import launch_command
from murphy.scripts.main import main


def test_a_shipped_file_is_found_anywhere_and_fitted_to_the_gpus(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    command = launch_command(["fsdp2", "--config", "a", "b", "--num-machines", "2", "--beta", "0"])
    flags = dict(word.split("=") for word in command if "=" in word)
    assert "FSDP" in Path(flags.pop("--config_file")).read_text()
    assert flags == {"--num_machines": "2", "--num_processes": "8"}
    assert command[-6:] == ["train", "--config", "a", "b", "--beta", "0"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("launch fsdp --config murphy", "takes ddp, fsdp2, zero2, zero3 or a file"),
        ("launch ddp", "has no GPU"),
        ("trian", "did you mean train?"),
    ],
)
def test_a_wrong_start_is_told_in_one_line(capsys, monkeypatch, words, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    assert main(words.split()) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_package_runs_as_a_module_and_tells_its_version(tmp_path):
    command = [sys.executable, "-m", "murphy", "--version"]
    (version,) = re.findall(r'^version = "(.*)"', (ROOT / "pyproject.toml").read_text(), re.M)
    assert subprocess.check_output(command, cwd=tmp_path, text=True) == f"murphy {version}\n"


@pytest.mark.slow
def test_a_launched_run_trains_and_its_console_has_only_our_lines(tiny, tmp_path):
    (tmp_path / "one.yaml").write_text("distributed_type: 'NO'\nuse_cpu: true\nnum_processes: 1")
    words = arguments(tiny(), tmp_path / "run", report_to="wandb", max_train_tasks=2)
    variables = {name: value for name, value in os.environ.items() if name != "WANDB_SILENT"}
    command = [*MURPHY, "launch", "one.yaml", *words]
    done = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert re.findall(r"step (\d)/2", done.stderr) == ["1", "2"]
    assert not re.findall(r"wandb:.*|Loading weights|Writing model", done.stderr)
    assert Path(re.findall(r"wandb sync (.*)", done.stderr)[0]).is_dir()
