"""A short training run of a real model with a tool, and the same without it.

    python benchmarks/real_tool_calls.py [--model ibm-granite/granite-4.0-350m] [--steps 2]

It shows that calls are made and parsed, and that the trainer's log-probs are the sampler's also
after a tool's result. A gap there would mean that the trained tokens are not the sampled ones.
"""

import argparse
import random
import tempfile
from pathlib import Path
from typing import Any

from datasets import Dataset

from murphy.evaluation.runs import RunFolder
from murphy.train import MurphyConfig, MurphyTrainer

PROMPTS_PER_STEP = 2
NOISE = random.Random(0)
COLUMNS = ("Attempts", "With a call", "Calls", "Errors", "Right", "Largest log-prob gap of a step")


def multiply(a: int, b: int) -> int:
    """Multiply two integers.

    Args:
        a: The first factor.
        b: The second factor.
    """
    return a * b


def has_product(completions: list[Any], product: list[int], **_: Any) -> list[float]:
    """Whether the last turn has the product, with a little noise.

    A group of equal rewards is not trained on, and so would have no gap measured.
    """
    answers = [messages[-1]["content"].replace(",", "") for messages in completions]
    return [
        (str(right) in answer) + NOISE.uniform(0, 0.1)
        for answer, right in zip(answers, product, strict=True)
    ]


def products(count: int) -> Dataset:
    """Products that a small model cannot work out alone."""
    rng, rows = random.Random(0), []
    for _ in range(count):
        a, b = rng.randrange(1000, 10_000), rng.randrange(1000, 10_000)
        question = {"role": "user", "content": f"What is {a} times {b}?"}
        rows.append({"prompt": [question], "product": a * b})
    return Dataset.from_list(rows)


def train(model: str, steps: int, tools: list[Any], folder: Path) -> tuple[Any, ...]:
    """The figures of one run, in the order of `COLUMNS`."""
    args = MurphyConfig(
        model_name_or_path=model,
        output_dir=str(folder),
        num_generations=[4],
        prompts_per_step=PROMPTS_PER_STEP,
        max_completion_length=96,
        max_steps=steps,
        use_peft=True,
        learning_rate=1e-4,
        report_to="none",
    )
    dataset = products(steps * PROMPTS_PER_STEP)
    MurphyTrainer(args=args, train_dataset=dataset, reward_funcs=has_product, tools=tools).train()

    run = RunFolder.open(folder)
    trees = [tree for step in run.tree_steps() for _, tree in run.read_trees(step)]
    nodes = [node for tree in trees for node in tree.nodes]
    gaps = [row["sampler/logprob_gap"] for row in run.read_metrics() if "reward" in row]
    return (
        len(nodes),
        sum(node.tool_calls > 0 for node in nodes),
        sum(node.tool_calls for node in nodes),
        sum(node.tool_errors for node in nodes),
        sum(node.reward > 0.5 for node in nodes),
        f"{max(gaps):.1e}",
    )


def main() -> None:
    """Print a table with a row for each run."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--steps", type=int, default=2)
    args = parser.parse_args()
    print("| | " + " | ".join(COLUMNS) + " |")
    for name, tools in (("With the tool", [multiply]), ("Without", [])):
        with tempfile.TemporaryDirectory() as folder:
            figures = train(args.model, args.steps, tools, Path(folder))
        print(f"| {name} | " + " | ".join(map(str, figures)) + " |", flush=True)


if __name__ == "__main__":
    main()
