import importlib.util
import json
import os
import subprocess
import sys
import tempfile

import pytest
from helpers import MURPHY, ROOT, free_port
from tiny_models import arguments, options
from vllm_run import answers, evaluation

from murphy.evaluation.runs import RunFolder
from murphy.rollout.samplers import vllm_sampler
from murphy.scripts.main import main

pytestmark = pytest.mark.slow

SETTINGS = {"learning_rate": 3e-3, "temperature": 0.8, "beta": 0.05}

# As `push_to_hub` does, the ranks speak to each other after vLLM has been closed.
TRAIN_THEN_MEET = """
import sys
from murphy.train import MurphyTrainer
from murphy.train.config.recipes import parse_config
from murphy.train.engine.ranks import ranks

MurphyTrainer(args=parse_config(sys.argv[1:])).train()
assert ranks.gather(ranks.index) == [0, 1]
"""


@pytest.fixture(autouse=True, scope="module")
def needs_vllm(missing):
    if importlib.util.find_spec("vllm") is None:
        missing("vLLM")


@pytest.mark.parametrize(("kind", "lora"), [("qwen3", True), ("olmo2", False)])
def test_in_process(tiny, tmp_path, kind, lora):
    run = options(
        tiny(kind),
        tmp_path / "run",
        use_vllm=True,
        use_peft=lora,
        eval_tasks="starter:test",
        max_eval_tasks=2,
        **SETTINGS,
    )
    subprocess.run([sys.executable, ROOT / "tests" / "vllm_run.py", json.dumps(run)], check=True)
    assert all(
        row.get("sampler/logprob_gap", 0) < 1e-4
        for row in RunFolder(tmp_path / "run").read_metrics()
    )
    if not lora:  # the checkpoint loads in vLLM, and answers as it does in transformers
        checkpoint = tmp_path / "run" / "checkpoint-2"
        subprocess.run(
            [*MURPHY, *evaluation(checkpoint, tmp_path / "vllm", "--use-vllm")], check=True
        )
        assert main(evaluation(checkpoint, tmp_path / "plain", "--use-vllm", "false")) == 0
        assert answers(tmp_path / "vllm") == answers(tmp_path / "plain")


@pytest.mark.usefixtures("avx2_kernels")
@pytest.mark.parametrize("kind", ["qwen3_moe", "qwen3_5", "olmo3"])
def test_newer_architectures_reach_the_engine_in_full_and_with_lora(tiny, tmp_path, kind):
    settings = {"use_vllm": True, "max_steps": 1, "num_generations": [3], **SETTINGS}
    settings["bf16"] = kind == "qwen3_5"  # vLLM's linear attention takes no float32
    runs = [
        json.dumps(options(tiny(kind), tmp_path / str(lora), use_peft=lora, **settings))
        for lora in (False, True)
    ]
    subprocess.run([sys.executable, ROOT / "tests" / "vllm_run.py", *runs], check=True)


def test_in_process_on_two_ranks(tiny, tmp_path):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node",
        "2",
        "--master-addr",
        "127.0.0.1",
    ]
    words = arguments(tiny(), tmp_path, use_vllm=True, prompts_per_step=3, **SETTINGS)
    script = tmp_path / "train_then_meet.py"
    script.write_text(TRAIN_THEN_MEET)
    subprocess.run(
        [*launch, "--master-port", str(free_port()), script, *words],
        check=True,
        timeout=900,
    )
    assert [
        (row["rollouts"], row["sampler/logprob_gap"] < 1e-4)
        for row in RunFolder(tmp_path).read_metrics()
    ] == [(27, True)] * 2


@pytest.mark.parametrize("planted", [None, "folder", "link"])
def test_caches_go_to_a_folder_that_others_cannot_write(tmp_path, monkeypatch, planted):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    usual = tmp_path / f"murphy-{os.getuid()}"
    if planted == "folder":
        usual.mkdir(mode=0o755)
    if planted == "link":
        usual.symlink_to(tmp_path)
    folder = vllm_sampler._private_folder()
    assert (folder == usual, folder.lstat().st_mode) == (not planted, 0o40700)
