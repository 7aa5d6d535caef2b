"""A tiny model that really calls a tool: a short form of benchmarks/tool_use.py, and its runs."""

import json
import signal
import subprocess
import sys

import pytest
import tool_use
import torch
from helpers import MURPHY, ROOT, free_port
from tiny_models import trees_in, weights_in
from transformers import AutoModelForCausalLM

from murphy.evaluation.runs import RunFolder
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.train import MurphyConfig, MurphyTrainer

pytestmark = pytest.mark.slow

SHORT = {"max_steps": 3, "num_generations": [6, 2], "prompts_per_step": 3, "max_eval_tasks": 3}
# Adam would hide a gradient of the wrong scale, unless a large epsilon makes it act like SGD.
SHORT |= {"adam_epsilon": 1.0, "learning_rate": 0.02, "max_grad_norm": 0, "save_steps": 1}
DEADLY_TOOL = '''
import os

def look_up(key: str) -> str:
    """Give a key's secret.

    Args:
        key: Two letters.
    """
    from murphy.common.hashing import stable_hash

    if os.path.exists(os.environ.get("DIE_AFTER", "")):
        os.kill(os.getpid(), 9)
    return str(stable_hash("secret", key) % 10)
'''


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tool-use")
    tool_use.prepare(folder, seed=1)
    return folder


@pytest.fixture(scope="module")
def unbroken(folder):
    tool_use.train(folder, "unbroken", **SHORT)
    run = RunFolder(folder / "unbroken")
    assert {1, 2} <= {node.turn for tree in trees_in(run) for node in tree.nodes if node.mask}
    start, end = weights_in(folder / "model"), weights_in(run.path)
    assert max((end[key] - start[key]).abs().max() for key in start) > 1e-3
    return end


def test_training_teaches_the_use_of_a_tool(folder):
    before, after = tool_use.train(folder, "run", seed=1)
    assert (before < 0.3, after > 0.8) == (True, True), (before, after)
    _, first, *_, last, _ = RunFolder(folder / "run").read_metrics()
    assert first["tools/calls"] < 0.6 < 0.9 < last["tools/calls"]
    assert max(first["sampler/logprob_gap"], last["sampler/logprob_gap"]) < 1e-4


def test_two_ranks_reach_the_weights_of_one(folder, unbroken):
    runs = [
        {"options": tool_use.options(folder, name, **SHORT), "sharding": name, "stop_at": 1}
        for name in ("ddp", "fsdp2")
    ]
    launch = ["-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    script = ROOT / "tests" / "distributed_run.py"
    subprocess.run([sys.executable, *launch, script, json.dumps(runs)], check=True, timeout=600)
    for name in ("ddp", "fsdp2"):
        weights = weights_in(folder / name)
        ours = {key: weights[key] for key in unbroken}
        torch.testing.assert_close(ours, unbroken, rtol=0, atol=5e-6)


def test_a_run_that_is_killed_in_a_tool_ends_in_the_same_weights(folder, unbroken, monkeypatch):
    (folder / "deadly.py").write_text(DEADLY_TOOL)
    options = tool_use.options(folder, "killed", tools=[f"{folder}/deadly.py:look_up"], **SHORT)
    (folder / "killed.yaml").write_text(json.dumps(options))
    run = RunFolder(folder / "killed")
    with monkeypatch.context() as patch:
        patch.setenv("DIE_AFTER", str(run.checkpoint(1)))
        ended = subprocess.run([*MURPHY, "train", "--config", folder / "killed.yaml"])
    assert (ended.returncode, run.checkpoint_steps()) == (-signal.SIGKILL, [1])
    MurphyTrainer(MurphyConfig(**options)).train()
    torch.testing.assert_close(weights_in(run.path), unbroken, rtol=0, atol=0)


def test_sampling_ahead_weights_the_models_own_tokens_only(folder):
    """A copy stands in for the server. A tool result in the gap would make it many times larger."""
    sampler = TransformersSampler(
        AutoModelForCausalLM.from_pretrained(folder / "model"), is_copy=True
    )
    ahead = {"vllm_server_base_url": "http://127.0.0.1:1", "max_staleness": 1}
    args = MurphyConfig(**tool_use.options(folder, "ahead", eval_tasks=None, **SHORT | ahead))
    MurphyTrainer(args, sampler=sampler).train()
    first, *later = RunFolder(folder / "ahead").read_metrics()
    assert first["sampler/logprob_gap"] < 1e-4
    for row in later:
        assert (row["sampler/staleness"], row["tools/calls"] > 0) == (1, True)
        assert 1e-4 < row["sampler/logprob_gap"] < 0.5
