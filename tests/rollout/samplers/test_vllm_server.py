"""Real `vllm serve` processes. They take long to start, so the tests share them, in this order."""

import asyncio
import contextlib
import importlib.util
import json
import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch
from helpers import ROOT, free_port, wait_until
from local_vllm import CHECKSUM, vllm_server
from peft import LoraConfig, get_peft_model
from safetensors.torch import save_file
from tiny_models import After, options, plain_logprobs, tiny_model, trees_in, weights_in
from tool_calls import add, attempt, calling_model, check_a_real_call
from vllm_run import PROMPT, answers, evaluation, train_and_compare

from murphy.evaluation.runs import RunFolder
from murphy.rollout.endpoint_model import EndpointModel
from murphy.rollout.model import Sampling
from murphy.rollout.samplers.base import Request, SamplerError
from murphy.rollout.samplers.server_sampler import ServerSampler
from murphy.rollout.samplers.vllm_server import VllmServer
from murphy.scripts.main import main
from murphy.train.engine.weights import PolicyWeights

pytestmark = pytest.mark.slow

SETTINGS = {"learning_rate": 3e-3, "temperature": 0.8, "beta": 0.05}
SERVERS = {
    "lora": ("qwen3", "--enable-lora", "--lora-dtype", "auto", "--max-loras", "3"),
    "checksum": ("qwen3", *CHECKSUM),
    "experts": ("qwen3_moe", *CHECKSUM),
    "engines": ("olmo2", "-dp", "2", "--worker-extension-cls", "deaf_engine.DeafEngine"),
}


@pytest.fixture(scope="module")
def servers(tiny, missing):
    """Gives the URL and the process of one of SERVERS, which starts when it is first asked for."""
    if importlib.util.find_spec("vllm") is None:
        missing("vLLM")
    started = {}
    path = f"{ROOT / 'tests'}:{os.environ.get('PYTHONPATH', '')}".rstrip(":")  # for `deaf_engine`

    def get(name):
        if name not in started:
            kind, *flags = SERVERS[name]
            started[name] = stack.enter_context(vllm_server(tiny(kind), *flags, PYTHONPATH=path))
        return started[name]

    with contextlib.ExitStack() as stack:
        yield get


def post(url, **body):
    httpx.post(url, json=body, trust_env=False, timeout=60).raise_for_status()


def generated_tokens(url):
    metrics = httpx.get(f"{url}/metrics", trust_env=False, timeout=60).text
    return sum(map(float, re.findall(r"^vllm:generation_tokens_total\S* (\S+)", metrics, re.M)))


def gaps_to(model, completion):
    with torch.no_grad():
        expected = plain_logprobs(model, PROMPT, completion.ids)
    return (expected - torch.tensor(completion.logprobs)).abs()


def assert_ran_ahead(folder, max_staleness):
    rows = [row for row in folder.read_metrics() if "reward" in row]
    assert max(row["sampler/staleness"] for row in rows) == max_staleness
    assert all(row.get("sampler/fresh_logprob_gap", 0) < 1e-4 for row in rows)
    assert max(row["sampler/logprob_gap"] for row in rows) > 1e-2
    for tree in trees_in(folder):
        assert all(0 <= tree.step - 1 - node.version <= max_staleness for node in tree.nodes)


def test_a_server_takes_adapters_and_serves_an_evaluation(servers, tiny, tmp_path, scorer):
    url, _ = servers("lora")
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


def test_adapters_stay_while_answers_may_use_them(servers, train):
    url, _ = servers("lora")
    adapters = {"vllm_server_base_url": url, "vllm_sync": "adapter", "use_peft": True}
    folder = train(max_staleness=2, max_steps=4, num_generations=[2], **adapters, **SETTINGS)
    assert_ran_ahead(folder, 2)
    kept = sorted(path.name for path in folder.path.glob("sync-*/*"))
    assert kept == ["step-2", "step-3", "step-4"]


def test_an_adapter_that_the_server_skips_is_noticed(servers, tmp_path):
    class Misnamed(PolicyWeights):
        def save_adapter(self, folder):
            super().save_adapter(folder)
            tensors = {f"other.{name}": value for name, value in weights_in(folder).items()}
            save_file(tensors, folder / "other")
            (folder / "other").replace(folder / "adapter_model.safetensors")

    sampler = ServerSampler(servers("lora")[0], "adapter", tmp_path, run_id="a")
    first, second = (
        get_peft_model(tiny_model(seed=seed), LoraConfig(init_lora_weights=False))
        for seed in (0, 1)
    )
    sampler.load(Misnamed(first, True), 0)
    with pytest.raises(SamplerError, match="does not apply the adapter of step 1"):
        sampler.load(Misnamed(second, True), 1)


def test_nccl_is_set_up_without_a_default_route_and_past_a_proxy(servers, monkeypatch):
    """All of TRL's client runs, but for the rendezvous itself, which needs CUDA."""
    from trl.generation import vllm_client

    def rendezvous(client, device):
        assert "VLLM_HOST_IP" in os.environ  # or vLLM would look for a route to the internet
        addresses.append(vllm_client.get_ip())

    addresses, (url, _) = [], servers("lora")
    server = VllmServer(url.replace("//", "//me:secret@"), wait=0, patience=0)
    for name in ("VLLM_HOST_IP", "no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_port()}")
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(vllm_client.VLLMClient, "init_communicator", rendezvous)
    server.join_nccl_group(free_port(), wait=0)
    assert (addresses, server._nccl.get_world_size()) == (["127.0.0.1"], 1)
    assert not {"VLLM_HOST_IP", "no_proxy"} & set(os.environ)
    assert str(server) == f"the vLLM server at {url}"


@pytest.mark.parametrize("name", ["checksum", "engines"])
def test_a_server_takes_whole_weights(servers, tiny, tmp_path, scorer, train, monkeypatch, name):
    kind, settings = SERVERS[name][0], {"vllm_server_base_url": servers(name)[0], **SETTINGS}
    for lora in (False, True):
        run = options(tiny(kind), tmp_path / f"lora-{lora}", use_peft=lora, **settings)
        train_and_compare(run, scorer)

    rows = train("ahead", kind, vllm_sample_ahead=True, max_steps=3, **settings).read_metrics()
    stale = [(row["sampler/staleness"], row["sampler/logprob_gap"] > 1e-3) for row in rows]
    assert stale == [(0, False), (1, True), (1, True)]

    monkeypatch.setattr(VllmServer, "load_folder", lambda *_: None)
    with pytest.raises(SamplerError, match="does not hold the weights"):
        train("deaf", kind, max_logprob_gap=5, **settings)  # or that guard ends it first


@pytest.mark.parametrize(
    ("evidence", "max_staleness"),
    [("log-probs of engine 1", 0), ("weights of engine 1", 1), ("failed the checksum", 0)],
)
def test_every_engine_is_checked(servers, tmp_path, monkeypatch, evidence, max_staleness):
    url, _ = servers("engines")
    monkeypatch.setattr(VllmServer, "_has_checksum", lambda _: "checksum" in evidence)
    sampler = ServerSampler(url, "folder", tmp_path, run_id="a", max_staleness=max_staleness)
    for version in (0, 1):
        sampler.load(PolicyWeights(tiny_model("olmo2", seed=version), True), version)
    post(f"{url}/collective_rpc", method="set_deaf", args=["yes"])
    try:
        with pytest.raises(SamplerError, match=f"weights of step 2: .*{evidence}"):
            sampler.load(PolicyWeights(tiny_model("olmo2", seed=2), True), 2)
    finally:
        post(f"{url}/collective_rpc", method="set_deaf", args=[""])


def test_weights_change_within_an_answer_but_no_old_prefix_is_reused(servers, tmp_path):
    url, _ = servers("checksum")
    post(f"{url}/pause?mode=keep")  # as a killed run may leave it
    sampler = ServerSampler(url, "folder", tmp_path, run_id="a", max_staleness=1)
    old, new = tiny_model(seed=1), tiny_model(seed=2)
    sampler.load(PolicyWeights(old, True), 0)
    with ThreadPoolExecutor(1) as thread:
        before = generated_tokens(url)
        long = thread.submit(asyncio.run, sampler.sample(Request(PROMPT, 500, (), seed=1)))
        wait_until(lambda: generated_tokens(url) > before)
        sampler.load(PolicyWeights(new, True), 1)
        later = asyncio.run(sampler.sample(Request(PROMPT, 8, (), seed=1)))
    gaps = gaps_to(old, long.result())
    assert (len(gaps), gaps[0] < 1e-4, gaps[-20:].mean() > 0.1) == (500, True, True)
    assert gaps_to(new, later).max() < 1e-4


def test_tools_run_by_token_ids_and_by_messages_without_a_tool_parser(servers, tmp_path):
    url, _ = servers("checksum")
    sampler = ServerSampler(url, "folder", tmp_path, run_id="a")
    sampler.load(PolicyWeights(calling_model(), True), 1)
    by_ids = check_a_real_call(sampler, calling_model())
    by_messages = attempt(EndpointModel(url, None, Sampling(200, temperature=0)), [add])
    assert by_messages.messages == by_ids.messages
    assert by_messages.prompt_tokens == by_ids.prompt_tokens
    assert by_messages.completion_tokens == by_ids.completion_tokens


def test_a_16_bit_server_is_sent_an_adapter_merged(servers, tmp_path, monkeypatch):
    """The server says that it has bf16, and computes in float32 with what it is sent."""
    read = VllmServer._read_settings

    def in_bf16(server):
        settings = read(server)
        settings["model_config"]["dtype"] = "torch.bfloat16"
        return settings

    monkeypatch.setattr(VllmServer, "_read_settings", in_bf16)
    sampler = ServerSampler(servers("lora")[0], "adapter", tmp_path, run_id="b")
    model = get_peft_model(tiny_model(seed=3), LoraConfig(init_lora_weights=False))
    sampler.load(PolicyWeights(model, True), 1)
    completion = asyncio.run(sampler.sample(Request(PROMPT, 8, (), seed=1)))
    assert gaps_to(model, completion).max() < 0.1
    assert [path.name for path in tmp_path.glob("step-1/*")] == ["model-last.safetensors"]


def test_experts_answer_with_their_new_weights(servers, tmp_path):
    sampler = ServerSampler(servers("experts")[0], "folder", tmp_path, run_id="a")
    for version in (1, 2):
        model = tiny_model("qwen3_moe", seed=version)
        sampler.load(PolicyWeights(model, True), version)
        completion = asyncio.run(sampler.sample(Request(PROMPT, 8, (), seed=1)))
        assert gaps_to(model, completion).max() < 1e-4
    sampler._servers[0]._is_extended = False
    with pytest.raises(SamplerError, match="new experts only with --worker-extension-cls"):
        sampler.load(PolicyWeights(model, True), 3)


def test_two_sharded_ranks_run_ahead_on_two_servers_and_resume(servers, tiny, tmp_path):
    urls = [servers(name)[0] for name in ("checksum", "lora")]
    before = list(map(generated_tokens, urls))
    evaluated = {"eval_tasks": "starter:test", "max_eval_tasks": 2, "eval_steps": 3}
    ahead = {"vllm_server_base_url": urls, "max_staleness": 2, "max_steps": 5}
    run = options(
        tiny(),
        tmp_path,
        dynamic_sampling=True,
        max_train_tasks=12,
        **evaluated,
        **ahead,
        **SETTINGS,
    )
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launch += ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    runs = json.dumps([{"options": run, "sharding": "fsdp2", "stop_at": 1}])
    subprocess.run([*launch, ROOT / "tests" / "distributed_run.py", runs], check=True, timeout=900)
    folder = RunFolder(tmp_path)
    assert_ran_ahead(folder, 2)
    assert (folder.tree_steps(), folder.evaluation_steps()) == ([1, 2, 3, 4, 5], [0, 3, 5])
    assert len({tree.task_id for tree in trees_in(folder)[:10]}) == 10
    shares = [generated_tokens(url) - count for url, count in zip(urls, before, strict=True)]
    assert min(shares) > sum(shares) / 4


def test_a_failed_nccl_sync_leaves_the_run_saved(servers, train, tmp_path, monkeypatch):
    class Breaking:
        """In place of TRL's client, which needs CUDA. Its first update arrives, by a folder."""

        def __init__(self, server):
            self.server, self.folder = server, tmp_path / "sent"

        def update_named_params(self, layout, tensors):
            if self.folder.exists():
                raise Exception("Request failed: 500, NCCL error")  # as TRL's does
            self.folder.mkdir()
            save_file(dict(tensors), self.folder / "model.safetensors")
            self.server.load_folder(self.folder)

    def join(server, *_):
        server._nccl = Breaking(server)

    monkeypatch.setattr(VllmServer, "join_nccl_group", join)
    url, _ = servers("checksum")
    sampler = ServerSampler(url, "nccl", tmp_path, run_id="a", max_staleness=1)
    with pytest.raises(SamplerError, match="over NCCL failed: Request failed: 500"):
        train(sampler=sampler, vllm_server_base_url=url, max_staleness=1)
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [1]
    assert not httpx.get(f"{url}/is_paused", trust_env=False).json()["is_paused"]


def test_a_server_that_dies_leaves_the_run_saved(servers, train, tmp_path):
    url, server = servers("checksum")
    dying = [After(1, lambda: (os.killpg(server.pid, signal.SIGKILL), server.wait()))]
    with pytest.raises(SamplerError, match="does not answer"):
        train(vllm_server_base_url=url, callbacks=dying)
    assert RunFolder(tmp_path / "run").checkpoint_steps() == [1]
