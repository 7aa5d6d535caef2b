"""What only a GPU has: flash attention, vLLM's sleep, NCCL and QLoRA. Run `pytest -m gpu`."""

import importlib.util
import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT
from local_vllm import vllm_server
from tiny_models import (
    arguments,
    gradients,
    options,
    plain_logprobs,
    random_trees,
    tiny_model,
    weights_in,
)

from murphy.evaluation.runs import RunFolder
from murphy.train.engine.forward import row_logprobs
from murphy.train.engine.packing import pack
from murphy.train.engine.policy import prepare

pytestmark = pytest.mark.gpu
ON_GPU = {"use_cpu": False, "learning_rate": 3e-3, "temperature": 0.8, "beta": 0.05}


def needs(package):
    return pytest.mark.skipif(importlib.util.find_spec(package) is None, reason=f"needs {package}")


def trained(folder):
    rows = RunFolder(folder).read_metrics()
    return len(rows) == 2 and all(
        row["grad_norm"] > 0 and row["sampler/logprob_gap"] < 0.1 for row in rows
    )


@pytest.mark.parametrize("kind", ["qwen3", "olmo2", "olmo3", "llama"])
def test_packing_in_bf16(kind):
    model, nodes = (
        prepare(tiny_model(kind), 1.0).cuda().train(),
        [node for tree in random_trees() for node in tree.nodes],
    )
    for node in nodes:
        (
            node.advantage * plain_logprobs(model, node.prompt_ids, node.completion_ids).sum()
        ).backward()
    plain = gradients(model)
    model.gradient_checkpointing_enable()
    for row in pack(nodes, 70):
        with torch.autocast("cuda", torch.bfloat16):
            logprobs = row_logprobs(model, row, model.device, True)[0]
        (
            logprobs.new_tensor(
                [node.advantage for node in row.examples for _ in node.completion_ids]
            )
            * logprobs
        ).sum().backward()
    for name, packed in gradients(model).items():
        assert (packed - plain[name]).norm() < 0.05 * plain[name].norm(), name


@needs("vllm")
def test_sleep_mode(tiny, tmp_path):
    run = options(tiny(), tmp_path, vllm_enable_sleep_mode=True, bf16=False, **ON_GPU)
    subprocess.run([sys.executable, ROOT / "tests" / "vllm_run.py", json.dumps(run)], check=True)
    assert trained(tmp_path)


@needs("vllm")
@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="NCCL needs a second GPU for the server")
def test_nccl_sync(tiny, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    flags = [
        "--weight-transfer-config",
        '{"backend": "nccl"}',
        "--worker-extension-cls",
        "murphy.rollout.checksum.WorkerExtension",
    ]
    with vllm_server(tiny(), *flags) as (url, _):
        run = options(
            tiny(), tmp_path, vllm_server_base_url=url, vllm_sync="nccl", bf16=False, **ON_GPU
        )
        command = [sys.executable, ROOT / "tests" / "vllm_run.py", json.dumps(run)]
        subprocess.run(command, check=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": "0"})
    assert trained(tmp_path)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param("zero2", marks=needs("deepspeed")),
        pytest.param("zero3", marks=needs("deepspeed")),
        "fsdp2",
        "ddp",
    ],
)
def test_accelerate_configs(tiny, tmp_path, name):
    ranks = min(2, torch.cuda.device_count())
    if name == "ddp" and ranks == 1:
        pytest.skip("DDP needs two GPUs")
    launch = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--config_file",
        ROOT / "configs" / "accelerate" / f"{name}.yaml",
    ]
    words = arguments(tiny(), tmp_path, use_vllm=False, pack_tokens=300, **ON_GPU)
    subprocess.run(
        [*launch, "--num_processes", str(ranks), ROOT / "train_grpo.py", *words], check=True
    )
    assert trained(tmp_path)
    assert (
        weights_in(tmp_path)["model.layers.0.mlp.up_proj.weight"].float()
        - weights_in(tiny())["model.layers.0.mlp.up_proj.weight"]
    ).abs().max() > 1e-3


@needs("bitsandbytes")
def test_qlora(tiny, tmp_path):
    words = arguments(tiny(), tmp_path, use_peft=True, load_in_4bit=True, **ON_GPU)
    subprocess.run(
        [sys.executable, ROOT / "train_grpo.py", *words],
        check=True,
        env=os.environ | {"CUDA_VISIBLE_DEVICES": "0"},
    )
    assert trained(tmp_path)
    assert any(
        value.abs().max() > 0 for name, value in weights_in(tmp_path).items() if "lora_B" in name
    )
