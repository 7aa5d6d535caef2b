"""Whether the recipes for one GPU fit their cards, and how quickly they update.

    python benchmarks/gpu_recipes.py FOLDER [RECIPE ...]

The real trainer runs each recipe on random weights of its model's shape, which FOLDER keeps. One
tensor stands for vLLM's share, and for what this card has beyond the recipe's. The examples are
random tokens: a full tree, twice, and then the largest rows that the recipe allows.
"""

import argparse
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from backbones import BACKBONES, CARD_GIB

from murphy.evaluation.runs import RunFolder
from murphy.rollout.samplers.base import Completion, Request, Sampler
from murphy.train import Algorithm, Example, MurphyConfig, MurphyTrainer, Tree
from murphy.train.checkup.gradients import random_tree
from murphy.train.checkup.setting import Shape, save_random_model
from murphy.train.config.recipes import read_recipe
from murphy.train.planning.hardware import GIB
from murphy.train.planning.memory import plan_memory

RECIPES = [
    "murphy-qwen3-1.7b-1x24",
    "murphy-qwen3-1.7b-1x80",
    "murphy-qwen3-4b-1x80",
    "murphy-olmo2-7b-1x80",
]
TREE = Shape(0, 0, vocabulary=100_000, answer_tokens=256)
SHORT_RUN = {
    "train_tasks": "starter:train",
    "eval_tasks": None,
    "eval_steps": None,
    "check_repeats": 1,
    "prompts_per_step": 1,
    "max_steps": 3,
    "use_vllm": False,
    "save_strategy": "no",
    "report_to": "none",
}


class Silent(Sampler):
    """Ends each answer at once, since the examples do not come from it."""

    async def sample(self, request: Request) -> Completion:
        """A stop token."""
        return Completion([request.stop_ids[0]], [0.0])

    def load(self, weights: Any, version: int) -> None:
        """There are no weights to take."""
        self.version = version


def largest_examples(args: MurphyConfig) -> list[Example]:
    """Rows with the most gathered keys, with the longest sequence, and with every token trained."""
    rng, context, longest = random.Random(0), args.max_context_length, args.max_completion_length
    assert context is not None

    def group(prompt_tokens: int, answer_tokens: int, count: int) -> list[Example]:
        prompt = rng.choices(range(TREE.vocabulary), k=prompt_tokens)
        answers = (rng.choices(range(TREE.vocabulary), k=answer_tokens) for _ in range(count))
        return [Example(prompt, answer, rng.gauss(0, 1)) for answer in answers]

    half = min(args.pack_tokens, context) // 2
    many_keys = group(half, (args.pack_tokens - half) // 14, 14)
    return many_keys + group(context - longest, longest, 2) + group(8, 1000, 16)


def saved_model(name: str, folder: Path) -> Path:
    """Random weights of this model's shape."""
    if not (path := folder / name.rpartition("/")[2]).exists():
        save_random_model(BACKBONES[name], path, torch.device("cuda"))
        torch.cuda.empty_cache()
    return path


def measure(folder: Path, recipe: str, output: str) -> str:
    """One row of the table."""
    card = CARD_GIB[recipe.rpartition("x")[2]]
    planned = MurphyConfig(**read_recipe(recipe), dry_run=True, gpus=f"1x{card}")
    name = str(planned.model_name_or_path)
    terms = dict(plan_memory(planned, BACKBONES[name]).phases["update"])
    share, _ = terms.pop("vLLM's share"), terms.pop("reserve")
    model = saved_model(name, folder)
    beyond = max(torch.cuda.mem_get_info()[1] - card * GIB, 0)
    taken = torch.empty(int(beyond + share), dtype=torch.uint8, device="cuda")
    torch.cuda.reset_peak_memory_stats()

    class Prepared(Algorithm):
        def examples(self, trees: Sequence[Tree]) -> list[Example]:
            return largest_examples(planned) if trees[0].step == 3 else random_tree(TREE, 8)

    options = read_recipe(recipe) | SHORT_RUN | {"algorithm": Prepared}
    args = MurphyConfig(**options | {"model_name_or_path": str(model), "output_dir": output})
    MurphyTrainer(args=args, sampler=Silent()).train()
    peak = torch.cuda.max_memory_allocated() - taken.nbytes
    step = RunFolder(output).read_metrics()[1]
    seconds = sum(step[f"time/{part}"] for part in ("reference", "update", "optimizer"))
    cells = [f"{sum(terms.values()) / GIB:.1f}", f"{peak / GIB:.1f}", f"{seconds:.1f}"]
    return f"| `{recipe}` | {' | '.join(cells)} | {step['tokens/trained'] / seconds:,.0f} |"


def main() -> None:
    """Measure each recipe in a process of its own."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("recipes", nargs="*", default=RECIPES)
    args = parser.parse_args()
    if len(args.recipes) == 1:
        with tempfile.TemporaryDirectory() as output:
            print(measure(args.folder, args.recipes[0], output), flush=True)
        return
    print("| Recipe | Planned, GiB | Peak, GiB | Seconds a tree | Trained tokens a second |")
    print("|---|--:|--:|--:|--:|", flush=True)
    for recipe in args.recipes:
        if subprocess.run([sys.executable, __file__, args.folder, recipe]).returncode:
            print(f"| `{recipe}` | failed |", flush=True)


if __name__ == "__main__":
    main()
