"""What sampling ahead gains in speed, and what it costs in learning, with a real vLLM server.

    python benchmarks/staleness.py speed [--staleness 0 1 4] [--steps 20]
    python benchmarks/staleness.py learning [--staleness 0 4] [--seeds 1 2 3]

`speed` gives the server one core, and the trainer with its reward server another. The suites sleep
for a log-normal time. A run is timed from the start of its first step to the end of its last.

`learning` is the short form of controlled.py: the gain at Iter-3 on its validation tasks.
"""

import argparse
import contextlib
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import NormalDist, fmean
from typing import Any

import torch
from controlled import METHODS, RememberingScorer, Study
from local_vllm import CHECKSUM, vllm_server
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast, Qwen3Config, Qwen3ForCausalLM, TrainerCallback

from murphy.common.files import write_jsonl
from murphy.evaluation.runs import RunFolder
from murphy.train import MurphyConfig, MurphyTrainer

TASKS = 40
LOG_SLEEP = NormalDist(math.log(0.1), 1.5)  # of a suite, in seconds
PROMPT_TOKENS, ANSWER_TOKENS = 64, 32
_ANSWER_START = "```python\ndef f():\n    return 0 "


class Clock(TrainerCallback):
    """Notes when the first step began, and when the last ended."""

    began = ended = 0.0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        """Only the first counts."""
        self.began = self.began or time.perf_counter()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        """Only the last counts."""
        self.ended = time.perf_counter()


def save_adder(folder: Path) -> None:
    """A random Qwen3 whose every token is `+N`, so each of its answers is code that runs."""
    words = ["<|end|>", *(f"+{number}" for number in range(1000))]
    backend = Tokenizer(models.WordLevel({word: at for at, word in enumerate(words)}, "+0"))
    backend.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    chat = "{% for m in messages %}{{ m.content }} {% endfor %}"
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token=words[0], chat_template=chat
    )
    tokenizer.save_pretrained(folder)
    config = Qwen3Config(
        vocab_size=len(words),
        eos_token_id=0,
        hidden_size=384,
        intermediate_size=1024,
        num_hidden_layers=4,
        num_attention_heads=6,
        num_key_value_heads=2,
        head_dim=64,
        max_position_embeddings=512,
    )
    torch.manual_seed(0)
    Qwen3ForCausalLM(config).save_pretrained(folder)


def sleeping_tasks() -> Iterator[dict[str, str]]:
    """Half of all answers pass. The sleeps are evenly spaced quantiles of their distribution."""
    for number in range(TASKS):
        seconds = math.exp(LOG_SLEEP.inv_cdf((number + 0.5) / TASKS))
        yield {
            "task_id": f"even-{number}",
            "prompt": " ".join(f"+{number + place}" for place in range(PROMPT_TOKENS)),
            "entry_point": "f",
            "solution": "def f():\n    return 2",
            "test": f"import time\ndef test_even():\n    time.sleep({seconds:.3f})\n"
            "    assert f() % 2 == 0",
        }


def speed(folder: Path, bounds: Sequence[int], steps: int) -> None:
    """Print a row for each `max_staleness`. The first is what the others are compared with."""
    server_core, trainer_core, *_ = sorted(os.sched_getaffinity(0))
    save_adder(folder / "model")
    write_jsonl(folder / "tasks.jsonl", sleeping_tasks())

    def train(name: str, **options: Any) -> tuple[float, list[dict[str, float]]]:
        args = MurphyConfig(
            model_name_or_path=str(folder / "model"),
            train_tasks=str(folder / "tasks.jsonl"),
            output_dir=str(folder / name),
            vllm_server_base_url=url,
            response_prefix=_ANSWER_START,
            max_completion_length=ANSWER_TOKENS,
            num_generations=[4],
            prompts_per_step=4,
            reward="binary",
            check_repeats=1,
            python=sys.executable,
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
            **options,
        )
        clock = Clock()
        with contextlib.redirect_stdout(sys.stderr):
            MurphyTrainer(args=args, callbacks=[clock]).train()
        return clock.ended - clock.began, RunFolder(folder / name).read_metrics()

    os.sched_setaffinity(0, {server_core})  # a child keeps the cores that it starts with
    threads = {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "1"}
    with vllm_server(folder / "model", *CHECKSUM, **threads) as (url, _):
        os.sched_setaffinity(0, {trainer_core})
        train("warm-up", max_steps=1)
        runs = [train(f"run-{bound}", max_steps=steps, max_staleness=bound) for bound in bounds]
    print("| max_staleness | Steps an hour | Ratio | Trainer busy | Mean staleness | Tokens |")
    for bound, (seconds, rows) in zip(bounds, runs, strict=True):
        waiting = sum(row["time/rollout"] for row in rows)
        staleness = fmean(row["sampler/mean_staleness"] for row in rows)
        tokens = sum(row["tokens/trained"] for row in rows)
        print(
            f"| {bound} | {3600 * steps / seconds:,.0f} | {runs[0][0] / seconds:.2f} "
            f"| {1 - waiting / seconds:.0%} | {staleness:.1f} | {tokens:,.0f} |"
        )


def learning(folder: Path, bounds: Sequence[int], seeds: Sequence[int]) -> None:
    """Print each seed's gain over the starting model, for each `max_staleness`."""
    gains: dict[int, list[float]] = {bound: [] for bound in bounds}
    with RememberingScorer() as scorer, contextlib.redirect_stdout(sys.stderr):
        study = Study(folder, scorer, head_dim=32)  # the least that vLLM takes on a CPU
        before = study.evaluate(study.base, "validation", "Base")
        with vllm_server(study.base, *CHECKSUM) as (url, _):
            options = METHODS["MURPHY-MaRS"] | {"learning_rate": 3e-4, "vllm_server_base_url": url}
            for bound in bounds:
                for seed in seeds:
                    name = f"staleness{bound}-seed{seed}"
                    model = study.train(name, seed=seed, max_staleness=bound, **options)
                    gains[bound].append(study.evaluate(model, "validation", name) - before)
    print(f"Iter-3 at the start: {100 * before:.1f}\n| max_staleness | Mean gain | Each seed's |")
    for bound, values in gains.items():
        each = ", ".join(f"{100 * value:.1f}" for value in values)
        print(f"| {bound} | {100 * fmean(values):.1f} | {each} |")


def main() -> None:
    """Run one of the two parts."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["speed", "learning"])
    parser.add_argument("--staleness", nargs="+", type=int)
    parser.add_argument("--steps", type=int, default=20, help="for `speed`")
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2, 3], help="for `learning`")
    args = parser.parse_args()
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if args.part == "speed":
            speed(folder, args.staleness or [0, 1, 4], args.steps)
        else:
            learning(folder, args.staleness or [0, 4], args.seeds)


if __name__ == "__main__":
    main()
