"""A whole `[72]` step beside `trl.GRPOTrainer`'s, phase by phase; and how ours grows with prompts.

    python benchmarks/step.py --tasks T [--vllm] [--layers N] [--tokens 128] [--batch-size 2]
    python benchmarks/step.py --tasks T --vllm --repeats 5
    python benchmarks/step.py --tasks T --scaling

Both use float32, gradient checkpointing and our scorer. A small reward for the answer's text gives
every group a signal, so that we skip nothing.
"""

import argparse
import functools
import json
import resource
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, AutoTokenizer
from trl import GRPOConfig, GRPOTrainer

from murphy.evaluation.runs import RunFolder
from murphy.rewards import Scorer, load_tasks, trl_reward
from murphy.rewards.checks import check_tasks
from murphy.rollout.prompts import Templates
from murphy.tasks.loading import take
from murphy.train import MurphyConfig, MurphyTrainer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def tie_breaker(text: str) -> float:
    """A small reward that differs between answers, so that no group is skipped."""
    return zlib.crc32(text.encode()) / 2**32 / 100


def common(args: argparse.Namespace, folder: str) -> dict[str, Any]:
    """The options that both trainers get."""
    settings = {
        "max_steps": 1,
        "max_completion_length": args.tokens,
        "use_vllm": args.vllm,
        "loss_type": "grpo",
    }
    return {
        "output_dir": folder,
        "use_cpu": True,
        "bf16": False,
        "gradient_checkpointing": True,
        "report_to": "none",
        "save_strategy": "no",
        "seed": args.seed,
        **settings,
    }


def ours(
    args: argparse.Namespace, tasks: list[Any], scorer: Scorer, folder: str
) -> dict[str, float]:
    """The seconds of one step of `MurphyTrainer`, by part."""
    widths = [8, 8] if args.scaling else [72]
    config = MurphyConfig(
        model_name_or_path=args.model,
        num_generations=widths,
        prompts_per_step=args.prompts,
        max_context_length=2048,
        reward="fraction",  # which runs no stubs, so that a step alone is timed
        train_feedback="all",
        **common(args, folder),
    )
    MurphyTrainer(
        args=config,
        train_tasks=tasks,
        scorer=scorer,
        reward_funcs=[lambda _, node: tie_breaker(node.response)],
    ).train()
    row = RunFolder(Path(folder)).read_metrics()[0]
    phases = {
        "sync and rollout": row["time/sync"] + row["time/rollout"],
        "update": row["time/update"] + row["time/optimizer"],
    }
    return {
        "step": row["time/step"],
        **phases,
        "tokens": row["tokens/generated"],
        "packed": row["tokens/packed"],
    }


def theirs(
    args: argparse.Namespace, tasks: list[Any], scorer: Scorer, folder: str
) -> dict[str, float]:
    """The seconds of one step of `trl.GRPOTrainer`, by part."""
    import trl.generation.vllm_generation as generation

    rows = Dataset.from_list(
        [
            {"prompt": next(Templates().conversations(task)), "task_id": task.task_id}
            for task in tasks
        ]
    )
    sizes = {
        "num_generations": 72,
        "per_device_train_batch_size": args.batch_size,
        "gradient_accumulation_steps": 72 // args.batch_size,
    }
    config = GRPOConfig(
        **sizes,
        **common(args, folder),
        logging_steps=1,
        vllm_max_model_length=2048,
        model_init_kwargs={"dtype": "float32"},
    )
    rewards = [
        trl_reward(tasks, scorer, reward="fraction"),
        lambda completions, **_: [tie_breaker(item[0]["content"]) for item in completions],
    ]
    engine = (
        functools.partial(generation.LLM, dtype="float32", enforce_eager=True)
        if args.vllm
        else None
    )
    with patch.object(generation, "LLM", engine, create=True):  # TRL has no option for either
        trainer = GRPOTrainer(args.model, rewards, config, rows)
    spent, original = [], trainer._generate_and_score_completions

    def timed(inputs: Any) -> Any:
        spent.append(time.perf_counter())
        result = original(inputs)
        spent.append(time.perf_counter())
        return result

    trainer._generate_and_score_completions = timed
    trainer.train()
    now, tokens = time.perf_counter(), 72 * trainer.state.log_history[0]["completions/mean_length"]
    return {
        "step": now - spent[0],
        "sync and rollout": spent[1] - spent[0],
        "update": now - spent[1],
        "tokens": tokens,
    }


def compare(args: argparse.Namespace, model: str) -> None:
    """Run each side in a process of its own, and print the ratios of the medians."""
    other = ("murphy", 10) if args.scaling else ("trl", 1)
    results: dict[tuple[str, int], list[dict[str, float]]] = {("murphy", 1): [], other: []}
    for seed in range(args.seed, args.seed + args.repeats):
        for (side, prompts), rows in results.items():
            flags = ["--side", side, "--prompts", prompts, "--model", model, "--seed", seed]
            output = subprocess.check_output(
                [sys.executable, *sys.argv, *map(str, flags)], text=True
            )
            line = next(line for line in output.splitlines() if line.startswith("result "))
            rows.append(json.loads(line.removeprefix("result ")))
            print(side, f"{prompts} prompts", line, flush=True)
    for name in ("sync and rollout", "update", "step", "MiB"):
        first, second = (median(row[name] for row in rows) for rows in results.values())
        print(f"{name}: {first:.1f} and {second:.1f}, a ratio of {second / first:.2f}")


def main() -> None:
    """Compare the sides, or be one of them."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--tasks", default="bigcodebench")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--layers", type=int, help="keep only the first N")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=2, help="TRL's")
    parser.add_argument("--vllm", action="store_true")
    parser.add_argument(
        "--scaling",
        action="store_true",
        help="ours alone, `[8, 8]`, with 1 and with 10 prompts a step",
    )
    parser.add_argument(
        "--repeats", type=int, default=1, help="of each side, in turns, with a seed each"
    )
    parser.add_argument("--seed", type=int, default=42, help="of the first repeat")
    parser.add_argument("--side", help=argparse.SUPPRESS)
    parser.add_argument("--prompts", type=int, default=1, help=argparse.SUPPRESS)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.side:
            with Scorer() as scorer:
                check_tasks(
                    scorer, tasks := take(load_tasks(args.tasks), args.prompts), refresh=True
                )  # warms the workers
                result = {"murphy": ours, "trl": theirs}[args.side](args, tasks, scorer, folder)
            result["MiB"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            print(
                "\nresult",
                json.dumps({name: round(value, 1) for name, value in result.items()}),
                flush=True,
            )
            return
        if args.layers:
            AutoModelForCausalLM.from_pretrained(
                args.model, dtype=torch.float32, num_hidden_layers=args.layers
            ).save_pretrained(folder)
            AutoTokenizer.from_pretrained(args.model).save_pretrained(folder)
        compare(args, folder if args.layers else args.model)


if __name__ == "__main__":
    main()
