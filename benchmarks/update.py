"""Our update beside `trl.GRPOTrainer`'s, on `[8, 8]` trees of real BigCodeBench answers.

    python benchmarks/update.py DATA [--trees N] [--shrink K] [--batch-sizes 1 2 4]

Both use float32, gradient checkpointing and AdamW, each in a process of its own. Nothing is skipped
or pruned. TRL is spared most of its padding: its micro-batches are sorted by length and padded only
to their own longest sequence.
"""

import argparse
import asyncio
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any

import torch
from accelerate import Accelerator
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer
from trl.trainer.utils import pad

from murphy.common.files import read_journal, write_jsonl
from murphy.common.records import read_records
from murphy.environments.trial import Grading
from murphy.models.loading import locate
from murphy.models.model_facts import ModelFacts
from murphy.rewards import Scorer, load_tasks
from murphy.rollout.attempt import Attempter
from murphy.rollout.growth import TreeBuilder
from murphy.rollout.model import Sampling
from murphy.rollout.sampled_model import SampledModel
from murphy.rollout.samplers.base import Completion, Request, Sampler
from murphy.rollout.tree import Tree
from murphy.tasks.loading import take
from murphy.train import Example, FixedWidths, GrpoLoss, MurphyConfig
from murphy.train.engine.cpu_head import preferred_row
from murphy.train.engine.packing import pack
from murphy.train.engine.policy import prepare
from murphy.train.engine.update import Update

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class Replay(Sampler):
    """The data has two answers a task, so siblings get the answers of different tasks."""

    def __init__(self, answers: list[str], tokenizer: Any) -> None:
        self._answers, self._tokenizer = answers, tokenizer

    async def sample(self, request: Request) -> Completion:
        """One of the recorded answers, chosen by the request's seed."""
        text = f"```python\n{random.Random(request.seed).choice(self._answers)}\n```"
        ids = [*self._tokenizer.encode(text), request.stop_ids[0]][: request.max_tokens]
        return Completion(ids, [0.0] * len(ids))

    def load(self, weights: Any, version: int) -> None:
        """There are no weights to take."""
        self.version = version


def make_trees(data: Path, count: int, prompt_style: str) -> list[Tree]:
    """Full trees of recorded answers to BigCodeBench prompts."""
    facts, rng = ModelFacts.read(locate(MODEL)), random.Random(0)
    answers = [
        record.fields["solution"]
        for path in sorted(data.glob("scored-samples/*.samples.*"))
        for record in read_records(path)
    ]
    tasks = take(
        load_tasks(data / "bigcodebench" / "BigCodeBench-v0.1.4.jsonl.gz", prompt_style), count
    )
    with Scorer() as scorer:
        sampler = Replay(answers, facts.tokenizer)
        model = SampledModel(sampler, facts.chat_format(1280, False), Sampling(1280))
        builder = TreeBuilder(Attempter(model), Grading(scorer), FixedWidths([8, 8]))
        trees = [asyncio.run(builder.grow(task, seed, 10)) for seed, task in enumerate(tasks)]
    for node in (node for tree in trees for node in tree.nodes):
        node.advantage = rng.gauss(0, 1)
    return trees


def load(trees: list[Tree], shrink: int) -> Any:
    """Shrinking divides layers and vocabulary alike, so the head keeps its share of the work."""
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    model.config.num_hidden_layers //= shrink
    model.model.layers = model.model.layers[: model.config.num_hidden_layers]
    model.resize_token_embeddings(size := model.config.vocab_size // shrink)
    for node in (node for tree in trees for node in tree.nodes):
        node.prompt_ids, node.completion_ids = (
            [token % size for token in ids] for ids in (node.prompt_ids, node.completion_ids)
        )
    return model


def ours(model: Any, trees: list[Tree], pack_tokens: int) -> Any:
    """A function that computes the trees' gradient with our engine."""
    model, loss = prepare(model, 1.0), GrpoLoss()

    def backward() -> dict[str, float]:
        nodes = [node for tree in trees for node in tree.nodes]
        examples = [Example.from_node(node, loss=loss).normalized() for node in nodes]
        sizes = {"pack_tokens": pack_tokens, "preferred_tokens": preferred_row(model)}
        return Update(examples, Accelerator(cpu=True), **sizes).backward(model)[1]

    return backward


def theirs(model: Any, trees: list[Tree], batch_size: int) -> Any:
    """A function that computes the same gradient with TRL."""
    config = GRPOConfig(
        tempfile.mkdtemp(),
        num_generations=2,
        use_cpu=True,
        bf16=False,
        loss_type="grpo",
        report_to="none",
    )
    trainer = GRPOTrainer(
        model,
        lambda **_: [],
        config,
        Dataset.from_dict({"prompt": ["?"]}),
        processing_class=AutoTokenizer.from_pretrained(MODEL),
    )
    nodes = sorted(
        (node for tree in trees for node in tree.nodes),
        key=lambda node: (len(node.prompt_ids), len(node.completion_ids)),
    )
    batches = [nodes[start : start + batch_size] for start in range(0, len(nodes), batch_size)]
    trainer.current_gradient_accumulation_steps = len(batches)

    def backward() -> dict[str, float]:
        model.train()
        for batch in batches:
            inputs = {"advantages": torch.tensor([node.advantage for node in batch])}
            for part, side in (("prompt", "left"), ("completion", "right")):
                ids = [torch.tensor(getattr(node, f"{part}_ids")) for node in batch]
                inputs[f"{part}_ids"] = pad(ids, padding_side=side)
                inputs[f"{part}_mask"] = pad(
                    [torch.ones_like(item) for item in ids], padding_side=side
                )
            trainer.accelerator.backward(trainer.compute_loss(model, inputs))
        return {}

    return backward


def measure(side: str, size: str, path: str, shrink: str) -> None:
    """Time one side's update, and print the result as JSON."""
    trees = list(map(Tree.from_json, read_journal(Path(path))))
    model = load(trees, int(shrink))
    model.gradient_checkpointing_enable()
    backward, optimizer = (
        {"murphy": ours, "trl": theirs}[side](model, trees, int(size)),
        torch.optim.AdamW(model.parameters(), 1e-6, fused=True),
    )
    for parameter in (
        model.parameters()
    ):  # the optimiser's state is there from the second step on, so make it now
        parameter.grad = torch.zeros_like(parameter)
    optimizer.step()
    optimizer.zero_grad()
    started = time.perf_counter()
    metrics = backward()
    norm = float(torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0))
    optimizer.step()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(
        json.dumps(
            {**metrics, "seconds": time.perf_counter() - started, "memory": memory, "norm": norm}
        )
    )


def main() -> None:
    """Run each side in a process of its own, and print the ratio."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--trees", type=int, default=1)
    parser.add_argument(
        "--shrink", type=int, default=1, help="use 1/K of the layers and of the vocabulary"
    )
    parser.add_argument("--batch-sizes", type=int, nargs="*", default=[1, 2, 4])
    parser.add_argument("--pack-tokens", type=int, nargs="*", default=[MurphyConfig.pack_tokens])
    parser.add_argument("--prompt-style", choices=["complete", "instruct"], default="complete")
    args = parser.parse_args()
    trees = make_trees(args.data, args.trees, args.prompt_style)
    nodes = [node for tree in trees for node in tree.nodes]
    lengths = [len(node.completion_ids) for node in nodes]
    fewest = sum(map(len, pack(nodes, sys.maxsize)))  # with every prefix once
    print(
        f"{len(lengths)} answers, median {median(lengths)} tokens; "
        f"{torch.get_num_threads()} threads",
        flush=True,
    )
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        write_jsonl(path := Path(folder, "trees.jsonl"), (tree.to_json() for tree in trees))
        for side, size in [("murphy", size) for size in args.pack_tokens] + [
            ("trl", size) for size in args.batch_sizes
        ]:
            output = subprocess.check_output(
                [sys.executable, __file__, "--measure", side, str(size), path, str(args.shrink)],
                text=True,
            )
            result = results[side, size] = json.loads(output.splitlines()[-1])
            print(
                f"{side} {size}: {result['seconds']:.1f} s, {result['memory']} MiB, "
                f"gradient norm {result['norm']:.5f}",
                flush=True,
            )
    best = min(
        (result for (side, _), result in results.items() if side == "trl"),
        key=lambda result: result["seconds"],
        default=None,
    )
    for size in args.pack_tokens if best else ():
        own = results["murphy", size]
        ratio, limit = best["seconds"] / own["seconds"], own["tokens/unpacked"] / fewest
        print(
            f"pack_tokens {size}: {ratio:.2f}x faster; the token counts allow {limit:.2f}x "
            f"({ratio / limit:.0%}); memory {own['memory'] / best['memory']:.2f}x"
        )


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main()
