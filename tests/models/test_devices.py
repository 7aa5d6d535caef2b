"""A machine whose GPU torch cannot use, as `nvidia-smi` and torch would show it."""

import re

import pytest
import torch

from murphy.common.errors import InputError
from murphy.evaluation.models import open_model
from murphy.evaluation.records import EvalSettings
from murphy.models.devices import describe_gpus
from murphy.train import MurphyConfig


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def set_up(driver, cuda):
        if driver:
            (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho {driver}\necho {driver}\n")
            (tmp_path / "nvidia-smi").chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", cuda)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)

    return set_up


@pytest.mark.parametrize(
    ("driver", "message"),
    [("535.104.05", r"535\.104\.05, is too old.*driver to 580"), ("580.65.06", "does not start")],
)
def test_a_gpu_that_cuda_cannot_use_is_refused_unless_the_cpu_is_meant(
    machine, monkeypatch, driver, message
):
    machine(driver, "13.0")
    with pytest.raises(InputError, match=message):
        MurphyConfig()
    with pytest.raises(InputError, match=message), open_model("any/model", EvalSettings()):
        pass
    assert re.search(message, describe_gpus()["text"])
    assert MurphyConfig(use_cpu=True).use_cpu
    assert MurphyConfig(dry_run=True, gpus="1x24").bf16
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert MurphyConfig().use_cpu


def test_a_build_for_cpus_warns_beside_a_gpu(machine):
    machine("580.65.06", None)
    with pytest.warns(UserWarning, match="built for CPUs only"):
        assert MurphyConfig().use_cpu


def test_a_machine_without_a_gpu_trains_on_its_cpu(machine):
    machine(None, "13.0")
    assert MurphyConfig().use_cpu
