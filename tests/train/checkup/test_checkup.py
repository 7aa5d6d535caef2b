"""The checks of `murphy doctor --gpu`, on a CPU at a tiny shape. Each must also catch its fault."""

import importlib.util
import os
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from helpers import ROOT

from murphy.scripts import doctor, gpu_checks
from murphy.scripts.gpu_checks import Check, run_checks
from murphy.scripts.main import main
from murphy.train import MurphyTrainer
from murphy.train.checkup import runs
from murphy.train.checkup.__main__ import CHECKS
from murphy.train.checkup.setting import SHAPES, Setting
from murphy.train.engine.row_attention import SegmentAttention
from murphy.train.planning.model_sizes import ModelSizes

pytestmark = pytest.mark.slow

TWO_CPUS = ["-1", "-1"]  # vLLM takes an empty name for a GPU that is yet to come


@pytest.fixture
def check(tmp_path, monkeypatch, scorer):
    """Runs a check in this process, and gives each subject's state and text."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(runs, "MurphyTrainer", partial(MurphyTrainer, scorer=scorer))
    setting = Setting(tmp_path, SHAPES["tiny"])
    return lambda name: {
        subject: f"{state} {text}" for state, subject, text in CHECKS[name](setting)
    }


@pytest.fixture(autouse=True)
def kept_logs(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


def test_the_shapes_are_those_of_the_models_that_they_name():
    counts = {name: ModelSizes.of(shape.config()).parameters for name, shape in SHAPES.items()}
    assert (counts["Qwen3-1.7B"], counts["Qwen3-0.6B"]) == (1_720_574_976, 596_049_920)
    assert list(CHECKS) == list(gpu_checks.CHECKS)


def test_packed_gradients_pass_unless_attention_is_four_keys_off(check, monkeypatch):
    found = check("gradients")
    assert re.fullmatch(r"ok packed rows are 0?[0-4]\.\d+% from .*, in bf16", found["gradients"])
    assert re.fullmatch(r"ok [\d,]+ trained tokens a second, and [\d,]+ with .*", found["update"])
    mask = SegmentAttention._mask
    monkeypatch.setattr(
        SegmentAttention, "_mask", lambda self, query, span, _: mask(self, query, span, span - 4)
    )
    assert check("gradients")["gradients"].startswith("FAIL")


def test_a_whole_run_stays_within_its_plan_but_not_one_that_leaves_terms_out(check, monkeypatch):
    monkeypatch.setattr(runs, "judge_peak", judge := Mock(wraps=runs.judge_peak))
    states = {subject: text[:2] for subject, text in check("training").items()}
    assert states == {"training": "ok", "sampling": "ok", "memory plan": "ok"}
    for term in ("activations", "logits"):
        monkeypatch.setattr(ModelSizes, term, lambda *_: 0)
    measured, plan = judge.call_args.args
    assert judge(measured, replace(plan))[0] == "FAIL"


@pytest.mark.parametrize(("restores", "expected"), [(True, "ok 112 of 112"), (False, "FAIL ")])
def test_a_resume_passes_only_if_the_weights_come_back(check, monkeypatch, restores, expected):
    if not restores:
        monkeypatch.setattr(MurphyTrainer, "read_weights", lambda *_: None)
    assert check("resume")["resume"].startswith(expected)


@pytest.mark.usefixtures("avx2_kernels")
@pytest.mark.parametrize(("name", "sampler"), [("sync", "vLLM"), ("server", "vLLM server")])
def test_weights_reach_real_vllm(name, sampler, missing):
    importlib.util.find_spec("vllm") or missing("vLLM")
    ((state, _, text),) = run_checks([name], TWO_CPUS, "tiny")
    print(text)
    assert (state, text.partition(", and")[0]) == ("ok", f"LoRA with {sampler}: checksums agree")


def test_two_ranks_train_with_fsdp2(monkeypatch):
    script = str(Path(__file__).with_name("fsdp_on_cpus.py"))
    launcher = (*gpu_checks.CHECKS["fsdp2"].launcher[:-1], script)
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)
    monkeypatch.setitem(gpu_checks.CHECKS, "fsdp2", Check(gpus=2, launcher=launcher))
    ((state, _, text),) = run_checks(["fsdp2"], TWO_CPUS, "tiny")
    print(text)
    assert (state, text.partition(":")[0]) == ("ok", "full fine-tuning with transformers")


@pytest.mark.parametrize(
    ("code", "total", "expected"),
    [
        ("print('the cause', flush=True); os.abort()", 60, r"FAIL .*by SIGABRT.*\n +the cause"),
        ("raise ValueError('the cause')", 60, r"FAIL .*status 1.*ValueError: the cause"),
        ("time.sleep(60)", 60, "FAIL it did not finish in 1 s"),
        ("time.sleep(60)", 0, "skip not run: out of time. Run `murphy doctor --gpu resume`"),
    ],
)
def test_a_crash_or_a_hang_costs_one_check(tmp_path, monkeypatch, code, total, expected):
    (tmp_path / "broken.py").write_text(f"import os, time\n{code}\n")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setitem(gpu_checks.CHECKS, "resume", Check(launcher=("broken",)))
    monkeypatch.setattr(gpu_checks, "TOTAL_SECONDS", total)
    monkeypatch.setattr(gpu_checks, "HANG_SECONDS", 1 if "sleep" in code else 60)
    monkeypatch.setattr(gpu_checks, "find_spec", lambda name: None)
    (state, _, text), server = run_checks(["server", "resume"], [""], "tiny")
    assert re.match(expected, f"{state} {text}", re.S)
    assert server == ("skip", "server", "not run: needs a second GPU and vLLM")
    assert not list(tmp_path.glob("murphy-doctor-*"))


def test_without_a_gpu_every_check_is_named_as_not_run(monkeypatch, capsys):
    monkeypatch.setattr(doctor, "_describe_gpus", lambda: {"free_gib": [], "text": "none"})
    assert main(["doctor", "--gpu"]) == 1
    said = capsys.readouterr().out
    assert re.findall(r"^skip +(\w+) +not run: needs a GPU", said, re.M) == list(CHECKS)
    assert re.search(r"^ok +packages .*torch 2\..*^FAIL +GPU", said, re.M | re.S)
    assert main(["doctor", "--gpu", "nothing"]) == 1


@pytest.mark.parametrize(
    ("visible", "free_gib", "expected"),
    [
        ("3,5,x", [79, 23], (["3", "5"], "Qwen3-1.7B")),
        (None, [11], (["0"], "Qwen3-0.6B")),
    ],
)
def test_the_checks_get_the_users_gpus_and_a_shape_for_them(
    monkeypatch, visible, free_gib, expected
):
    calls = []
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    monkeypatch.setattr(doctor, "_describe_gpus", lambda: {"free_gib": free_gib, "text": ""})
    monkeypatch.setattr(doctor, "run_checks", lambda *given: calls.append(given) or ())
    assert main(["doctor", "--gpu", "sync"]) == 0
    assert calls == [(["sync"], *expected)]
