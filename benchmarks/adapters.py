"""How much of a LoRA run's change in log-probs each sampler has in bf16, and the export.

    python benchmarks/adapters.py DIR

It trains SmolLM2-135M for 25 steps at the recipes' rate, in float32. Every model then reads the
first answer of each of the run's 50 trees, and gives its log-probs for the base model's ten
likeliest tokens at each place. A change is those with the adapter less those without, in the same
library: in float32 for the trainer, and in bf16 for a sampler. DIR keeps the run and all log-probs,
so the command continues where it was stopped.
"""

import argparse
import contextlib
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import httpx
import numpy as np
import torch
from local_vllm import vllm_server
from peft import PeftModel
from torch.overrides import TorchFunctionMode

from murphy.common.files import read_journal
from murphy.evaluation.runs import RunFolder
from murphy.evaluation.trained_files import trained_files
from murphy.models.loading import load_pretrained
from murphy.models.lora_layers import round_outputs_once
from murphy.rollout.fixed_sampler import open_fixed_sampler
from murphy.rollout.samplers.server_sampler import ServerSampler
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.rollout.tree import Tree
from murphy.train import MurphyTrainer
from murphy.train.config.recipes import parse_config
from murphy.train.engine.weights import PolicyWeights
from murphy.train.export import export_run

TRAINING = (
    "--config quickstart parts/lora --num_generations 6 --max_completion_length 64 --max_steps 25 "
    "--eval_tasks none --report_to none --check_repeats 1 --use_cpu"
)
LIKELIEST, LISTED = 10, 20  # tokens that are compared at a place, and that vLLM is asked for
CONTEXT, BF16 = 512, torch.bfloat16

# From a text's ids and the tokens to compare, as [last places, LIKELIEST], to their log-probs.
Reader = Callable[[list[int], np.ndarray], np.ndarray]


class WideProducts(TorchFunctionMode):
    """Multiplies bf16 matrices in float32 and rounds the result, as torch's bf16 kernels do.

    On a CPU without bf16 instructions, it takes a fraction of their time.
    """

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_product = func in (torch.nn.functional.linear, torch.addmm)
        if is_product and args[1].dtype == BF16 and not kwargs:
            return func(*(part if part is None else part.float() for part in args)).bfloat16()
        return func(*args, **kwargs or {})


class WideWorker:
    """The same for a vLLM server, as its worker extension."""

    def use_wide_products(self) -> None:
        """For as long as the server runs."""
        WideProducts().__enter__()


class NearestWeights(PolicyWeights):
    """The control: merged in float32, and then rounded to the nearest values."""

    def module_tensors(self, dtype: Any = None) -> Iterator[tuple[str, torch.Tensor]]:
        """Nothing checks what is left of the change."""
        return ((name, tensor.to(dtype)) for name, tensor in super().module_tensors())


class Study:
    """The run, its texts, and the log-probs that each model has given for them."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.run = folder, RunFolder(folder / "run")
        if not (self.run.manifest.exists() and self.run.read_manifest()["finished"]):
            args = parse_config([*TRAINING.split(), "--output_dir", str(self.run.path)])
            MurphyTrainer(args=args).train()
        self.files = trained_files(str(self.run.path))
        self._path = folder / "logprobs.npz"
        self.rows = dict(np.load(self._path)) if self._path.exists() else {}
        self._texts, lengths = zip(*self._read_texts(), strict=True)
        if "tokens" not in self.rows:
            base = self.base(torch.float32)
            every = map(partial(all_logprobs, base), self._texts, lengths)
            values, tokens = zip(*(one.topk(LIKELIEST) for one in every), strict=True)
            self.rows |= {"tokens": np.concatenate(tokens), "float32: base": np.concatenate(values)}
        self._tokens = np.split(self.rows["tokens"], np.cumsum(lengths)[:-1])
        self._text_of = np.repeat(np.arange(len(lengths)), lengths)
        self.policy = self.adapted(torch.float32)
        self.measure("float32: policy", partial(read_by_model, self.policy))

    def _read_texts(self) -> Iterator[tuple[list[int], int]]:
        """Each with its answer's length. They are numbered, or all would share a prefix's error."""
        tokenizer = self.files.facts().tokenizer
        rows = (row for step in self.run.tree_steps() for row in read_journal(self.run.trees(step)))
        for number, row in enumerate(rows):
            node = Tree.from_json(row).nodes[0]
            prompt = tokenizer.decode(node.prompt_ids).replace("\n", f"\nTask {number}. ", 1)
            ids = tokenizer.encode(prompt, add_special_tokens=False)
            yield ids + node.completion_ids, len(node.completion_ids)

    def base(self, dtype: torch.dtype) -> Any:
        """The model without the adapter."""
        return load_pretrained(self.files.base, dtype=dtype)

    def adapted(self, dtype: torch.dtype) -> Any:
        """A frozen base in `dtype` and a float32 adapter, as the trainer holds them."""
        return PeftModel.from_pretrained(self.base(dtype), self.run.path)

    def measure(self, name: str, reader: Reader) -> None:
        """Add a row, unless it is there."""
        if name not in self.rows:
            with WideProducts():
                self.rows[name] = np.concatenate(list(map(reader, self._texts, self._tokens)))
            np.savez(self._path, **self.rows)

    def report(self, name: str) -> str:
        """A line through 0. For its standard error, each text is one observation."""
        rows, base = self.rows, self.rows[f"{name.partition(':')[0]}: base"]
        seen = rows[name] - base
        listed = ~np.isnan(seen)
        seen, wanted = seen[listed], (rows["float32: policy"] - rows["float32: base"])[listed]
        slope = wanted @ seen / (wanted @ wanted)
        left = seen - slope * wanted
        by_text = np.bincount(self._text_of[listed.nonzero()[0]], wanted * left)
        standard_error = np.linalg.norm(by_text) / (wanted @ wanted)
        base_error = _root_mean_square((base - rows["float32: base"])[listed])
        return (
            f"| {name} | {slope:.3f} ± {standard_error:.3f} "
            f"| {_root_mean_square(left) / base_error:.2f} | {base_error:.3f} "
            f"| {_root_mean_square(wanted):.3f} | {len(seen)} |"
        )


def _root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2)))


@torch.no_grad()
def all_logprobs(model: Any, ids: list[int], places: int) -> torch.Tensor:
    """[places, vocabulary], for the last tokens of a text."""
    logits = model(input_ids=torch.tensor([ids[:-1]]), logits_to_keep=places).logits[0]
    return logits.float().log_softmax(-1)


def read_by_model(model: Any, ids: list[int], tokens: np.ndarray) -> np.ndarray:
    """A `Reader` for a transformers model."""
    return all_logprobs(model, ids, len(tokens)).gather(1, torch.from_numpy(tokens)).numpy()


def read_by_engine(llm: Any, ids: list[int], tokens: np.ndarray) -> np.ndarray:
    """A `Reader` for vLLM in this process."""
    from vllm import SamplingParams

    settings = SamplingParams(max_tokens=1, prompt_logprobs=LISTED, detokenize=False)
    (result,) = llm.generate({"prompt_token_ids": ids}, settings, use_tqdm=False)
    places = result.prompt_logprobs[-len(tokens) :]
    return _picked([{token: item.logprob for token, item in one.items()} for one in places], tokens)


def read_by_server(url: str, ids: list[int], tokens: np.ndarray) -> np.ndarray:
    """A `Reader` for a vLLM server's newest adapter, or else its model."""
    with httpx.Client(base_url=url, trust_env=False, timeout=600) as client:
        model = client.get("/v1/models").json()["data"][-1]["id"]
        body = {"model": model, "prompt": ids, "max_tokens": 1, "prompt_logprobs": LISTED}
        answer = client.post("/v1/completions", json=body).raise_for_status().json()
    places = answer["choices"][0]["prompt_logprobs"][-len(tokens) :]
    listed = [{int(token): item["logprob"] for token, item in one.items()} for one in places]
    return _picked(listed, tokens)


def _picked(listed: list[dict[int, float]], tokens: np.ndarray) -> np.ndarray:
    places = zip(listed, tokens, strict=True)
    return np.array([[place.get(token, np.nan) for token in wanted] for place, wanted in places])


def with_transformers(study: Study) -> None:
    """The copy that a sharded run samples from, the policy itself, and what `murphy eval` loads."""
    copy = study.base(BF16)
    study.measure("transformers: base", partial(read_by_model, copy))
    for name, kind in (("copy", PolicyWeights), ("nearest", NearestWeights)):
        kind(study.policy, True).send_to(TransformersSampler(copy, is_copy=True), 1)
        study.measure(f"transformers: {name}", partial(read_by_model, copy))
    policy = study.adapted(BF16)
    study.measure("transformers: PEFT's layers", partial(read_by_model, policy))
    round_outputs_once(policy)
    study.measure("transformers: policy", partial(read_by_model, policy))
    evaluated = study.files.load(BF16, merged=False)
    study.measure("transformers: eval", partial(read_by_model, evaluated))


def with_vllm(study: Study) -> None:
    """The engine that `murphy eval` starts, which then takes weights as it does in training."""
    sent = {
        "base": PolicyWeights(study.base(BF16), True),
        "in process": PolicyWeights(study.policy, True),
        "nearest": NearestWeights(study.policy, True),
    }
    with open_fixed_sampler(study.files, CONTEXT, BF16, use_vllm=True) as sampler:
        reader = partial(read_by_engine, vars(sampler)["_llm"])
        study.measure("vLLM: eval", reader)
        for version, (name, weights) in enumerate(sent.items()):
            weights.send_to(sampler, version)
            study.measure(f"vLLM: {name}", reader)


def with_servers(study: Study) -> None:
    """The export under `vllm serve`, and the base with the adapter apart and then merged."""
    with _served(export_run(study.run.path, study.folder / "export")) as url:
        study.measure("vLLM: export", partial(read_by_server, url))
    with _served(study.files.base, "--enable-lora") as url:
        adapter = {"lora_name": "apart", "lora_path": str(study.run.path.absolute())}
        httpx.post(f"{url}/v1/load_lora_adapter", json=adapter, trust_env=False).raise_for_status()
        study.measure("vLLM: adapter apart", partial(read_by_server, url))
        name = {"lora_name": "apart"}
        httpx.post(f"{url}/v1/unload_lora_adapter", json=name, trust_env=False).raise_for_status()
        sampler = ServerSampler(url, "folder", study.folder / "sync", run_id="a")
        PolicyWeights(study.policy, True).send_to(sampler, 1)
        study.measure("vLLM: server, by folder", partial(read_by_server, url))


@contextlib.contextmanager
def _served(model: Path, *flags: str) -> Iterator[str]:
    """With `auto`, vLLM chooses a model's type on a CPU as it does on a GPU that has bf16."""
    flags += ("--dtype", "auto", "--max-model-len", str(CONTEXT))
    flags += ("--worker-extension-cls", "adapters.WideWorker")
    path = os.pathsep.join([str(Path(__file__).parent), os.environ.get("PYTHONPATH", "")])
    with vllm_server(model, *flags, PYTHONPATH=path) as (url, _):
        call = {"method": "use_wide_products"}
        httpx.post(f"{url}/collective_rpc", json=call, trust_env=False).raise_for_status()
        yield url


def main() -> None:
    """Measure, and print the table."""
    parts = {"transformers": with_transformers, "vllm": with_vllm, "servers": with_servers}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--parts", nargs="*", choices=parts, default=list(parts))
    args = parser.parse_args()
    study = Study(args.folder)
    for part in args.parts:
        parts[part](study)
    print("| Sampler | Slope | Left over, in base errors | Base error | Change | Log-probs |")
    for name in study.rows:
        if name.startswith(("transformers", "vLLM")) and not name.endswith("base"):
            print(study.report(name))


if __name__ == "__main__":
    main()
