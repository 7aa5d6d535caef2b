import importlib.util
import json
import os
import re
import signal
import subprocess
import sys

import httpx
import pytest
from helpers import MURPHY, ROOT, free_port
from tiny_models import After, arguments, config, options
from vllm_run import train_and_compare, vllm_server

from murphy.evaluation.records import read_episodes
from murphy.evaluation.runs import RunFolder
from murphy.rollout.samplers.base import SamplerError
from murphy.rollout.samplers.server_sampler import ServerSampler
from murphy.scripts.main import main
from murphy.train import MurphyTrainer

SETTINGS = {"learning_rate": 3e-3, "temperature": 0.8, "beta": 0.05}


@pytest.fixture(autouse=True, scope="module")
def needs_vllm(missing):
    if importlib.util.find_spec("vllm") is None:
        missing("vLLM")


def answers(folder):
    """Servers drop special tokens and broken characters in their own ways."""
    first = [item.attempts[0] for item in read_episodes(folder)]
    return [
        (re.sub(r"<\|\w+\|>|[^ -~]", "", item.response), item.prompt_tokens, item.completion_tokens)
        for item in first
    ]


def evaluation(model, out, *flags):
    return [
        "eval",
        str(model),
        "--tasks",
        "starter:test",
        "--limit",
        "3",
        "--max-completion-length",
        "12",
        "--out",
        str(out),
        *flags,
    ]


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
    subprocess.run(
        [*launch, "--master-port", str(free_port()), ROOT / "train_grpo.py", *words],
        check=True,
        timeout=900,
    )
    assert [
        (row["rollouts"], row["sampler/logprob_gap"] < 1e-4)
        for row in RunFolder(tmp_path).read_metrics()
    ] == [(27, True)] * 2


def test_a_server_takes_adapters_and_serves_an_evaluation(tiny, tmp_path, scorer):
    with vllm_server(tiny(), "--enable-lora", "--lora-dtype", "auto") as (url, _):
        assert (
            main(evaluation(url, tmp_path / "remote"))
            == main(evaluation(tiny(), tmp_path / "local"))
            == 0
        )
        assert answers(tmp_path / "remote") == answers(tmp_path / "local")
        for model, out in ((url, "begun-remote"), (tiny(), "begun-local")):
            assert main(evaluation(model, tmp_path / out, "--response-prefix", "```python\n")) == 0
        assert answers(tmp_path / "begun-remote") == answers(tmp_path / "begun-local")
        assert answers(tmp_path / "begun-local")[0][0].startswith("```python")
        train_and_compare(
            options(
                tiny(),
                tmp_path / "run",
                vllm_server_base_url=url,
                vllm_sync="adapter",
                use_peft=True,
                **SETTINGS,
            ),
            scorer,
        )
        saved = {"lora_name": "saved", "lora_path": str(tmp_path / "run" / "checkpoint-2")}
        httpx.post(f"{url}/v1/load_lora_adapter", json=saved, trust_env=False).raise_for_status()
        assert (
            main(evaluation("saved", tmp_path / "a", "--endpoint", url))
            == main(evaluation(tmp_path / "run", tmp_path / "b"))
            == 0
        )
        assert answers(tmp_path / "a") == answers(tmp_path / "b")


@pytest.mark.parametrize("kind", ["qwen3", "olmo2"])
def test_a_server_takes_whole_weights(tiny, tmp_path, scorer, monkeypatch, kind):
    extension = ["--worker-extension-cls", "murphy.rollout.checksum.WorkerExtension"] * (
        kind == "qwen3"
    )
    with vllm_server(tiny(kind), *extension) as (url, server):
        settings = {"vllm_server_base_url": url, **SETTINGS}
        for lora in (False, True):
            train_and_compare(
                options(tiny(kind), tmp_path / f"lora-{lora}", use_peft=lora, **settings), scorer
            )

        ahead = config(
            tiny(kind),
            tmp_path / "ahead",
            vllm_sample_ahead=True,
            max_steps=3,
            max_logprob_gap=5,
            **settings,
        )
        MurphyTrainer(args=ahead, scorer=scorer).train()
        rows = RunFolder(tmp_path / "ahead").read_metrics()
        assert [(row["sampler/staleness"], row["sampler/logprob_gap"] > 1e-3) for row in rows] == [
            (0, False),
            (1, True),
            (1, True),
        ]

        original = ServerSampler._rpc
        with (
            monkeypatch.context() as patch,
            pytest.raises(SamplerError, match="does not hold the weights"),
        ):
            patch.setattr(
                ServerSampler,
                "_rpc",
                lambda self, method, **given: (
                    [] if method == "reload_weights" else original(self, method, **given)
                ),
            )
            deaf = config(
                tiny(kind), tmp_path / "deaf", max_logprob_gap=5, **settings
            )  # or that guard ends it first
            MurphyTrainer(args=deaf, scorer=scorer).train()

        dying = [After(1, lambda: (os.killpg(server.pid, signal.SIGKILL), server.wait()))]
        with pytest.raises(SamplerError, match="does not answer"):
            MurphyTrainer(
                args=config(tiny(kind), tmp_path / "dead", **settings),
                scorer=scorer,
                callbacks=dying,
            ).train()
        assert RunFolder(tmp_path / "dead").checkpoint_steps() == [1]
