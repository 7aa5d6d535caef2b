"""Does training help? A synthetic check of the mechanism, with the real trainer, sandbox and evaluation.

    python benchmarks/controlled.py --out DIR

Every method starts from one warm-started model, may sample equally many rollouts, and tries the same learning rates on
the validation tasks with a seed of its own. The best is then trained with five seeds and evaluated on the test tasks.
An interrupted run continues.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path
from typing import Any

import torch
from controlled_start import warm_start
from controlled_tasks import puzzles

from murphy.common.files import write_json, write_jsonl
from murphy.evaluation.summary import SUMMARY, curves
from murphy.rewards import Scorer, load_tasks
from murphy.rollout.prompts import Templates
from murphy.scripts import compare
from murphy.scripts import eval as evaluation
from murphy.train import MurphyConfig, MurphyTrainer

METHODS = {
    "GRPO": {"num_generations": [20]},
    "MURPHY-MaRS": {"num_generations": [4, 4], "credit": "mars"},
    "MURPHY-MeRS": {"num_generations": [4, 4], "credit": "mers"},
    "MURPHY-none": {"num_generations": [4, 4], "credit": "none"},
}
LEARNING_RATES = (1e-4, 3e-4, 1e-3)
TUNING_SEED, SEEDS = 0, (1, 2, 3, 4, 5)
STEPS = 10
TEMPLATES = {"task": "{{ prompt }}", "feedback": "{{ feedback }}"}


class Study:
    def __init__(self, folder: Path, scorer: Scorer) -> None:
        self.folder, self._scorer = folder, scorer
        self.base, self._tasks = folder / "Base", folder / "tasks.jsonl"
        self._shared = {"templates": str(folder / "templates.yaml"), "max_completion_length": 24}
        write_jsonl(self._tasks, (puzzle.row() for puzzle in puzzles()))
        write_json(folder / "templates.yaml", TEMPLATES)
        if not (self.base / "model.safetensors").exists():
            known = [
                pair
                for pair in zip(puzzles(), load_tasks(self._tasks), strict=True)
                if pair[0].split == "train"
            ]
            warm_start(self.base, known, scorer, Templates(**TEMPLATES))

    def train(self, name: str, **options: Any) -> Path:
        settings = {
            "train_feedback": "visible",
            "prompts_per_step": 4,
            "max_steps": STEPS,
            "check_repeats": 1,
        }
        args = MurphyConfig(
            model_name_or_path=str(self.base),
            train_tasks=f"{self._tasks}:train",
            output_dir=str(run := self.folder / "runs" / name),
            report_to="none",
            disable_tqdm=True,
            use_cpu=True,
            **self._shared | settings | options,
        )
        MurphyTrainer(args=args, scorer=self._scorer).train()
        return run

    def evaluate(self, model: Path, split: str, method: str, feedback: str = "visible") -> float:
        """Iter-3, sampled as in the paper."""
        name = model.name if feedback == "visible" else f"{model.name}-{feedback}"
        options = {
            "tasks": f"{self._tasks}:{split}",
            "out": (out := self.folder / split / name),
            "method": method,
        }
        options |= {
            "feedback": feedback,
            "temperature": 0.6,
            "top_p": 0.95,
            "repeats": 3,
            "use_vllm": False,
        }
        options |= {"python": sys.executable, "name": name, **self._shared}
        evaluation.main([str(model), *(f"--{option}={value}" for option, value in options.items())])
        return curves(json.loads((out / SUMMARY).read_text()))["eval/iter_3"]


def run(study: Study) -> dict[str, dict[float, float]]:
    """Returns each method's validation scores by learning rate."""
    tuning = {}
    study.evaluate(study.base, "test", "Base")
    for method, options in METHODS.items():
        scores = tuning[method] = {}
        for rate in LEARNING_RATES:
            model = study.train(
                f"{method}-rate{rate}", learning_rate=rate, seed=TUNING_SEED, **options
            )
            scores[rate] = study.evaluate(model, "validation", method)
        for seed in SEEDS:
            model = study.train(
                f"{method}-seed{seed}",
                learning_rate=max(scores, key=scores.get),
                seed=seed,
                **options,
            )
            study.evaluate(model, "test", method)
            if method == "MURPHY-MaRS":
                study.evaluate(model, "test", f"{method}, resample", "resample")
    return tuning


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    folder = parser.parse_args().out
    torch.set_num_threads(1)  # the model is too small to gain from more
    with Scorer(sys.executable) as scorer, contextlib.redirect_stdout(sys.stderr):
        tuning = run(Study(folder, scorer))
    print(f"Iter-3 on the validation tasks, by learning rate: {tuning}\n")
    compare.main(
        [str(folder / "test"), "--allow-differences", "--markdown", "--out", str(folder / "report")]
    )


if __name__ == "__main__":
    main()
