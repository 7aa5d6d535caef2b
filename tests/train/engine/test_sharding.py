"""FSDP2 and DeepSpeed on two real CPU ranks. One launch serves all the tests."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec
from types import SimpleNamespace

import pytest
import torch
from accelerate import DistributedType
from distributed_run import LuckyScorer
from helpers import ROOT, free_port
from tiny_models import options, weights_in

from murphy.common.errors import InputError
from murphy.evaluation.runs import RunFolder
from murphy.train import MurphyConfig, MurphyTrainer
from murphy.train.engine.launch import check_same_sharding
from murphy.train.run.best import read_best

pytestmark = pytest.mark.slow

# A large epsilon makes Adam act like SGD, which does not magnify rounding errors.
COMMON = {"adam_epsilon": 1.0, "learning_rate": 0.05, "beta": 0.1}
COMMON |= {"gradient_checkpointing": True, "pack_tokens": 300}  # a rank has several rows
COMMON |= {"num_generations": [2, 1], "max_completion_length": 6, "max_train_tasks": 2}
BEST = {"eval_tasks": "starter:test", "max_eval_tasks": 1, "eval_iterations": 1, "eval_steps": 1}
BEST |= {"load_best_model_at_end": True}
# Each is stopped after its first step, and continued. In float32 they must equal one process.
EXACT = {
    "fsdp2-experts": ("fsdp2", "qwen3_moe", {}),
    "fsdp2-nested-lora": ("fsdp2", "qwen3_5", {"use_peft": True, "num_generations": [2]}),
    "zero3-nested": ("zero3", "qwen3_5", {"num_generations": [2]}),
    "zero3-experts-lora": ("zero3", "qwen3_moe", {"use_peft": True}),
    "zero2": ("zero2", "olmo3", {"lr_scheduler_type": "linear"}),
}
IN_BF16 = {
    "fsdp2-lora-bf16": ("fsdp2", "qwen3_moe", {"use_peft": True, "bf16": True, **BEST}),
    "zero3-bf16": ("zero3", "qwen3", {"bf16": True, **BEST}),
}
FAULTS = {"sync": ("fsdp2", "qwen3", {}), "memory": ("fsdp2", "qwen3", {})}  # memory ends it all
RUNS = EXACT | IN_BF16 | FAULTS


def options_of(tiny, root, name):
    _, kind, settings = RUNS[name]
    return options(tiny(kind), root / name, **COMMON | settings)


@pytest.fixture(scope="module")
def launched(tiny, tmp_path_factory, missing):
    """The runs' parent folder, and what the ranks printed."""
    if not find_spec("deepspeed"):
        missing("DeepSpeed")
    root = tmp_path_factory.mktemp("sharded")
    runs = [
        {"options": options_of(tiny, root, name), "sharding": RUNS[name][0]}
        | ({"fault": name} if name in FAULTS else {"stop_at": 1})
        for name in RUNS
    ]
    command = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    command += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    command += [ROOT / "tests" / "distributed_run.py", json.dumps(runs)]
    ended = subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=1200
    )
    assert (root / "memory").exists(), ended.stdout
    return root, ended.stdout


@pytest.mark.parametrize("name", EXACT)
def test_a_resumed_sharded_run_reaches_the_weights_of_one_process(tiny, launched, tmp_path, name):
    with LuckyScorer(sys.executable) as scorer:
        MurphyTrainer(args=MurphyConfig(**options_of(tiny, tmp_path, name)), scorer=scorer).train()
    ours, expected = RunFolder(launched[0] / name), RunFolder(tmp_path / name)
    weights, first = weights_in(ours.path), weights_in(ours.checkpoint(1))
    for key, value in weights_in(expected.path).items():
        torch.testing.assert_close(weights[key], value, rtol=0, atol=5e-6)
    assert max((weights[key] - first[key]).abs().max() for key in weights) > 1e-4
    for row, other in zip(ours.read_metrics(), expected.read_metrics(), strict=True):
        assert row["sampler/logprob_gap"] < 1e-4
        assert row["grad_norm"] == pytest.approx(other["grad_norm"], rel=1e-4)
    assert not list(ours.path.rglob("pytorch_model*"))  # a second copy of the weights


@pytest.mark.parametrize("name", IN_BF16)
def test_bf16_with_a_reference_trains_and_loads_the_best(launched, name):
    folder = RunFolder(launched[0] / name)
    first, second = (row for row in folder.read_metrics() if "loss" in row)
    assert first["kl"] == 0 < second["kl"]
    assert all(
        row["grad_norm"] > 0 and row["sampler/logprob_gap"] < 0.05 for row in (first, second)
    )
    assert read_best(folder).step == 1  # of equal scores, the earliest
    final, best, last = map(weights_in, (folder.path, folder.checkpoint(1), folder.checkpoint(2)))
    torch.testing.assert_close(final, best, rtol=0, atol=0)
    assert not all(torch.equal(final[key], last[key]) for key in final)


def test_a_sync_that_fails_half_way_on_one_rank_saves_and_ends_both(launched):
    root, printed = launched
    for rank in (0, 1):
        assert re.search(f"rank {rank} raised: .* step 1: Exception: NCCL error", printed)
    assert RunFolder(root / "sync").checkpoint_steps() == [1]


def test_out_of_memory_on_one_rank_ends_both_with_the_cause(launched):
    """Rank 0 waits in a collective call, and rank 1 stays alive."""
    cause = "rank 1 ran out of memory. Lower pack_tokens"
    assert f"rank 1 raised: {cause}" in launched[1]
    assert f"murphy: {cause}" in launched[1]


@pytest.mark.parametrize(("name", "saved_with"), [("zero3-nested", "DeepSpeed"), ("sync", "FSDP")])
def test_another_launcher_does_not_continue_without_the_optimiser(
    tiny, launched, scorer, name, saved_with
):
    args = MurphyConfig(**options_of(tiny, launched[0], name) | {"max_steps": 3})
    with pytest.raises(InputError, match=f"was saved with {saved_with}"):
        MurphyTrainer(args=args, scorer=scorer).train()


@pytest.mark.parametrize("name", ["zero2", "zero3-bf16"])
def test_deepspeed_does_not_continue_on_another_number_of_ranks(launched, name):
    launch = SimpleNamespace(distributed_type=DistributedType.DEEPSPEED, num_processes=4)
    with pytest.raises(InputError, match="on 2 ranks, and cannot continue on 4"):
        check_same_sharding(launched[0] / name / "checkpoint-2", launch)
