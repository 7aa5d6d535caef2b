import json
import os
import shutil
import subprocess
import sys

import pytest
import torch
from distributed_run import LuckyScorer
from helpers import ROOT, free_port
from tiny_models import After, options, weights_in

from murphy.common.files import read_journal
from murphy.evaluation.runs import RunFolder
from murphy.train import MurphyConfig, MurphyTrainer

pytestmark = pytest.mark.slow

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
SCRIPT = str(ROOT / "tests" / "distributed_run.py")
# Adam would hide a gradient of the wrong scale, unless a large epsilon makes it act like SGD.
SGD = {"adam_epsilon": 1.0, "learning_rate": 0.05, "max_grad_norm": 0, "max_steps": 3}
FOCUSED = {"num_generations": [4, 3], "retry_parents": 2, "rollout_budget": 9, "credit": "none"}
FOCUSED |= {"distill_repairs": 0.5, "retry_view": "feedback", "response_prefix": "```python\n"}
FOCUSED |= {"max_completion_length": 60}  # a repair that is cut off is not distilled
ADAPTIVE = {"train_tasks": ["starter:train", "starter:test"], "train_task_weights": [1, 2]}
ADAPTIVE |= {"max_train_tasks": 3, "dynamic_sampling": True, "set_aside_after": 1}
SDPO = {"algorithm": "sdpo", "num_generations": [3], "pack_tokens": 700}
NEW_METHODS = {
    "focused": ("qwen3", {**SGD, **FOCUSED, "repeat_penalty": 0.2, "reward": "informative"}),
    "dapo": ("qwen3", {**SGD, **ADAPTIVE, "num_generations": [2], "reward_funcs": []}),
    "maxrl": ("olmo2", {**SGD, "algorithm": "maxrl", "overlong_buffer": 4, "learning_rate": 0.01}),
    "sdpo-ema": ("qwen3", {**SGD, **SDPO, "teacher_update_rate": 0.5}),
    "sdpo-frozen": ("olmo2", {**SGD, **SDPO, "teacher": "frozen", "algorithm": ["grpo", "sdpo"]}),
    "sdpo-lora": ("qwen3", {**SGD, **SDPO, "use_peft": True, "teacher_update_rate": 0.5}),
    "warm-start": (
        "qwen3",
        {
            **SGD,
            "warm_start": ["references", "corrections"],
            "max_completion_length": 200,
            "num_generations": [2],
        },
    ),
}
CASES = {
    **NEW_METHODS,
    "uneven": (
        "qwen3",
        {
            **SGD,
            "prompts_per_step": 3,
            "beta": 0.1,
            "pack_tokens": 500,
            "eval_tasks": "starter:test",
            "max_eval_tasks": 3,
        },
    ),
    # One prompt, and one node that is not masked: the second rank has nothing to sample or train.
    "idle-rank": (
        "olmo2",
        {
            **SGD,
            "prompts_per_step": 1,
            "num_generations": [2],
            "reward_funcs": [f"{__file__}:first_is_best"],
            "mask_truncated_completions": True,
        },
    ),
    "untied": (
        "olmo2",
        {**SGD, "loss_type": "dapo", "gradient_checkpointing": True, "max_grad_norm": 0.1},
    ),
    "lora": ("qwen3", {"use_peft": True, "beta": 0.1, "max_steps": 3, "adam_epsilon": 1e-3}),
}


def first_is_best(task, node):
    node.truncated = node.id != "0"
    return 2.0 * (node.id == "0")


@pytest.fixture(scope="module")
def alone(tiny, tmp_path_factory):
    root = tmp_path_factory.mktemp("alone")
    with LuckyScorer(sys.executable) as scorer:
        for name, (kind, settings) in CASES.items():
            MurphyTrainer(
                args=MurphyConfig(**options(tiny(kind), root / name, **settings)), scorer=scorer
            ).train()
    return root


def runs(tiny, root, fsdp, names=CASES):
    return json.dumps(
        [
            {
                "options": options(tiny(CASES[name][0]), root / name, **CASES[name][1]),
                "sharding": "fsdp2" if fsdp else "ddp",
                "stop_at": 1 if name in ("uneven", "lora", *NEW_METHODS) else None,
            }
            for name in names
        ]
    )


def assert_same_run(ours, theirs, start):
    def sampled(path):
        return [
            [node["completion_ids"] for node in tree["nodes"]]
            for step in (1, 2, 3)
            for tree in read_journal(RunFolder(path).trees(step))
        ]

    assert sampled(ours) == sampled(theirs)
    weights, expected = weights_in(ours), weights_in(theirs)
    torch.testing.assert_close(
        {name: weights[name] for name in expected}, expected, rtol=0, atol=5e-6
    )
    assert (
        max(
            (value - weights_in(start).get(name, 0)).abs().max()
            for name, value in expected.items()
            if "lora_A" not in name
        )
        > 1e-4
    )
    for row, other in zip(
        RunFolder(ours).read_metrics(), RunFolder(theirs).read_metrics(), strict=True
    ):
        for name in {"loss", "kl", "entropy", "grad_norm", "eval/iter_3"} & set(other):
            assert row[name] == pytest.approx(other[name], abs=1e-4), name


@pytest.mark.parametrize("fsdp", [False, True], ids=["ddp", "fsdp2"])
def test_two_processes_reach_the_weights_of_one(tiny, alone, tmp_path, fsdp):
    address = ["--master-addr", "127.0.0.1", "--master-port", str(free_port())]
    subprocess.run(
        [*TORCHRUN, "--nproc-per-node", "2", *address, SCRIPT, runs(tiny, tmp_path, fsdp)],
        check=True,
        timeout=1200,
    )
    assert (
        len({len(tree["nodes"]) for tree in read_journal(RunFolder(alone / "uneven").trees(1))}) > 1
    )
    for name, (kind, _) in CASES.items():
        assert_same_run(tmp_path / name, alone / name, tiny(kind))
    dapo, focused = (RunFolder(tmp_path / name).read_metrics() for name in ("dapo", "focused"))
    assert sum(row["prompts/rejected"] for row in dapo) > 0
    assert sum(row["algorithm/repairs_distilled"] for row in focused) > 0


@pytest.mark.parametrize("name", NEW_METHODS)
def test_a_run_that_dies_without_saving_reaches_the_same_weights(tiny, alone, tmp_path, name):
    """It dies in the third step, and goes on from the checkpoint after the first."""

    class Killed(BaseException):
        pass

    def die():
        shutil.rmtree(tmp_path / "checkpoint-2")
        raise Killed

    kind, settings = CASES[name]
    args = MurphyConfig(**options(tiny(kind), tmp_path, save_steps=1, **settings))
    with LuckyScorer(sys.executable) as scorer:
        with pytest.raises(Killed):
            MurphyTrainer(args=args, scorer=scorer, callbacks=[After(3, die)]).train()
        MurphyTrainer(args=args, scorer=scorer).train()
    torch.testing.assert_close(weights_in(tmp_path), weights_in(alone / name), rtol=0, atol=0)


def test_two_network_namespaces_as_two_nodes(tiny, alone, tmp_path, missing):
    if os.geteuid() or not shutil.which("ip"):
        missing("root and iproute2")
    names, nodes = [f"murphy{os.getpid()}{side}" for side in "ab"], []
    try:
        for name in names:
            subprocess.run(["ip", "netns", "add", name], check=True)
        subprocess.run(
            f"ip link add wire netns {names[0]} type veth peer name wire netns {names[1]}".split(),
            check=True,
        )
        for rank, name in enumerate(names):
            for command in (
                f"addr add 10.77.0.{rank + 1}/24 dev wire",
                "link set wire up",
                "link set lo up",
            ):
                subprocess.run(["ip", "-n", name, *command.split()], check=True)
        for rank, name in enumerate(names):
            place = f"--nnodes 2 --nproc-per-node 1 --node-rank {rank}".split()
            place += ["--master-addr", "10.77.0.1", "--master-port", "29500"]
            command = [
                "ip",
                "netns",
                "exec",
                name,
                *TORCHRUN,
                *place,
                SCRIPT,
                runs(tiny, tmp_path, True, ["untied"]),
            ]
            nodes.append(subprocess.Popen(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "wire"}))
        assert [node.wait(600) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.terminate()
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])
    assert_same_run(tmp_path / "untied", alone / "untied", tiny("olmo2"))
