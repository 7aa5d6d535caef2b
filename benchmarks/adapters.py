"""How much of a LoRA run's change in log-probs each sampler has in bf16, and the export.

    python benchmarks/adapters.py DIR

It trains SmolLM2-135M for 25 steps at the recipes' rate, in float32. Each sampler then answers the
run's prompts. For every token that it drew, the trainer's change is the log-prob with the adapter
less that without, both in float32. The sampler's change is its own log-prob less the same float32
base. DIR keeps the run and each finished row, so the command can be run again to continue.
"""

import argparse
import asyncio
import contextlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from local_vllm import CHECKSUM, vllm_server
from peft import LoraConfig
from torch.overrides import TorchFunctionMode

from murphy.common.files import read_journal, write_json
from murphy.evaluation.runs import RunFolder
from murphy.evaluation.trained_files import trained_files
from murphy.rollout.fixed_sampler import open_fixed_sampler
from murphy.rollout.models import load_pretrained
from murphy.rollout.samplers.base import Request, Sampler
from murphy.rollout.samplers.lora_layers import round_outputs_once
from murphy.rollout.samplers.server_sampler import ServerSampler
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.rollout.tree import Tree
from murphy.train import MurphyTrainer
from murphy.train.algorithms.example import Example
from murphy.train.config.recipes import parse_config
from murphy.train.engine.forward import row_logprobs
from murphy.train.engine.internals import adapters_bypassed
from murphy.train.engine.packing import pack
from murphy.train.engine.policy import prepare
from murphy.train.engine.restore import restore_weights
from murphy.train.engine.weights import PolicyWeights
from murphy.train.export import export_run

TRAINING = (
    "--config quickstart parts/lora --num_generations 6 --max_completion_length 64 --max_steps 25 "
    "--eval_tasks none --report_to none --check_repeats 1 --use_cpu"
)
PROMPTS, ANSWERS, TOKENS, CONTEXT = 25, 4, 40, 512
BF16 = torch.bfloat16


class WideProducts(TorchFunctionMode):
    """Multiplies bf16 matrices in float32 and rounds the result, as torch's bf16 kernels do.

    On a CPU without bf16 instructions, it takes a fraction of their time.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = func in (torch.nn.functional.linear, torch.addmm)
        if is_product and args[1].dtype == BF16 and not kwargs:
            return func(*(part if part is None else part.float() for part in args)).bfloat16()
        return func(*args, **kwargs or {})


class NearestWeights(PolicyWeights):
    """The control: merged in float32, and then rounded to the nearest values."""

    def module_tensors(self, dtype: Any = None) -> Iterator[tuple[str, torch.Tensor]]:
        """Nothing checks what is left of the change."""
        return ((name, tensor.to(dtype)) for name, tensor in super().module_tensors())


class Study:
    """The run, its policy in float32, and the rows measured so far."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.run = folder, RunFolder(folder / "run")
        if not (self.run.manifest.exists() and self.run.read_manifest()["finished"]):
            args = parse_config([*TRAINING.split(), "--output_dir", str(self.run.path)])
            MurphyTrainer(args=args).train()
        self.files = trained_files(str(self.run.path))
        self.policy = self.adapted(torch.float32)
        rows = (row for step in self.run.tree_steps() for row in read_journal(self.run.trees(step)))
        prompts = dict.fromkeys(tuple(Tree.from_json(row).nodes[0].prompt_ids) for row in rows)
        self._prompts = [list(prompt) for prompt in prompts][:PROMPTS]
        self._stop_ids = tuple(self.files.facts().stop_ids)
        self._exact: dict[tuple[int, ...], np.ndarray] = {}  # samplers often agree on an answer
        self._path = folder / "rows.json"
        self.rows = json.loads(self._path.read_text()) if self._path.exists() else {}

    def base(self, dtype: torch.dtype) -> Any:
        """The model without the adapter."""
        return load_pretrained(self.files.base, dtype=dtype)

    def adapted(self, dtype: torch.dtype) -> Any:
        """The policy as the trainer holds it, but with PEFT's own layers."""
        model = prepare(self.base(dtype), 1.0, LoraConfig.from_pretrained(str(self.run.path)))
        restore_weights(model, self.run.path)
        return model.requires_grad_(False).eval()

    def measure(self, name: str, sampler: Sampler, weights: PolicyWeights | None = None) -> None:
        """Add a row, unless it is there. The sampler first takes any `weights`."""
        if name in self.rows:
            return
        if weights:
            weights.send_to(sampler, len(self.rows))
        with WideProducts():
            answers = asyncio.run(self._answers(sampler))
        self._score([answer for answer, _ in answers])
        sampled = [np.array(logprobs) for _, logprobs in answers]
        exact = [self._exact[_key(answer)] for answer, _ in answers]
        self.rows[name] = fit(sampled, exact)
        write_json(self._path, self.rows)

    async def _answers(self, sampler: Sampler) -> list[tuple[Example, list[float]]]:
        prompts = [prompt for prompt in self._prompts for _ in range(ANSWERS)]
        requests = [Request(one, TOKENS, self._stop_ids, seed) for seed, one in enumerate(prompts)]
        completions = await asyncio.gather(*map(sampler.sample, requests))
        pairs = zip(prompts, completions, strict=True)
        return [(Example(prompt, answer.ids), answer.logprobs) for prompt, answer in pairs]

    def _score(self, answers: Sequence[Example]) -> None:
        """The trainer's log-probs of each new answer: [without the adapter, with it]."""
        device = self.policy.device
        for row in pack([one for one in answers if _key(one) not in self._exact], 1024):
            with adapters_bypassed(self.policy):
                before = row_logprobs(self.policy, row, device, share=True)[0]
            both = torch.stack([before, row_logprobs(self.policy, row, device, share=True)[0]])
            parts = both.split([len(one.completion_ids) for one in row.examples], dim=1)
            for answer, part in zip(row.examples, parts, strict=True):
                self._exact[_key(answer)] = part.numpy()


def _key(answer: Example) -> tuple[int, ...]:
    return (*answer.prompt_ids, *answer.completion_ids)


def fit(sampled: Sequence[np.ndarray], exact: Sequence[np.ndarray]) -> dict[str, float]:
    """A line through 0. Its standard error treats the answers to one prompt as one observation."""
    before, after = np.concatenate(exact, axis=1)
    wanted, seen = after - before, np.concatenate(sampled) - before
    slope = wanted @ seen / (wanted @ wanted)
    left = seen - slope * wanted
    prompt = np.repeat(np.arange(len(sampled)) // ANSWERS, list(map(len, sampled)))
    figures = {
        "tokens": len(wanted),
        "slope": slope,
        "standard_error": np.linalg.norm(np.bincount(prompt, wanted * left)) / (wanted @ wanted),
        "left_over": np.sqrt(np.mean(left**2)),
        "error": np.sqrt(np.mean(seen**2)),  # for a sampler of the base, its bf16 error
        "change": np.sqrt(np.mean(wanted**2)),
    }
    return {name: float(value) for name, value in figures.items()}


def with_transformers(study: Study) -> None:
    """The policy itself, its copy in a sharded run, and what `murphy eval` loads."""
    copy = TransformersSampler(study.base(BF16), is_copy=True)
    study.measure("transformers: base", copy)
    study.measure("transformers: copy", copy, PolicyWeights(study.policy, True))
    study.measure("transformers: nearest", copy, NearestWeights(study.policy, True))
    policy = study.adapted(BF16)
    study.measure("transformers: PEFT's layers", TransformersSampler(policy))
    round_outputs_once(policy)
    study.measure("transformers: policy", TransformersSampler(policy))
    with open_fixed_sampler(study.files, CONTEXT, BF16, use_vllm=False) as sampler:
        study.measure("transformers: eval", sampler)


def with_vllm_in_process(study: Study) -> None:
    """The engine that `murphy eval` starts, which then takes weights as it does in training."""
    with open_fixed_sampler(study.files, CONTEXT, BF16, use_vllm=True) as sampler:
        study.measure("vLLM: eval", sampler)
        study.measure("vLLM: base", sampler, PolicyWeights(study.base(BF16), True))
        study.measure("vLLM: in process", sampler, PolicyWeights(study.policy, True))
        study.measure("vLLM: nearest", sampler, NearestWeights(study.policy, True))


def with_servers(study: Study) -> None:
    """vLLM chooses its type on a CPU as on a GPU with bf16, so `auto` is a plain `vllm serve`."""
    weights = PolicyWeights(study.policy, True)
    with _served(export_run(study.run.path, study.folder / "export"), *CHECKSUM) as url:
        sampler = ServerSampler(url, "folder", study.folder / "sync", run_id="a")
        study.measure("vLLM: export", sampler)
        study.measure("vLLM: server", sampler, weights)
    with _served(study.files.base, "--enable-lora") as url:
        sampler = ServerSampler(url, "adapter", study.folder / "sync", run_id="a")
        study.measure("vLLM: server with the adapter apart", sampler, weights)


@contextlib.contextmanager
def _served(model: Path, *flags: str) -> Iterator[str]:
    with vllm_server(model, "--dtype", "auto", "--max-model-len", str(CONTEXT), *flags) as (url, _):
        yield url


def main() -> None:
    """Measure, and print the table."""
    parts = {"transformers": with_transformers, "vllm": with_vllm_in_process}
    parts["servers"] = with_servers
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    args = parser.parse_args()
    study = Study(args.folder)
    for part in args.parts:
        parts[part](study)
    print("| Sampler | Tokens | Slope | Left over, in base errors | Base error | Change |")
    for name, row in study.rows.items():
        base = study.rows.get(f"{name.partition(':')[0]}: base", {"error": np.nan})["error"]
        print(
            f"| {name} | {row['tokens']:.0f} | {row['slope']:.2f} ± {row['standard_error']:.2f} "
            f"| {row['left_over'] / base:.2f} | {base:.3f} | {row['change']:.3f} |"
        )


if __name__ == "__main__":
    main()
