"""Does training help? A synthetic check, with the real trainer, sandbox and evaluation.

    python benchmarks/controlled.py --out DIR [--methods GRPO Focused] [--seeds 1 2 3 4 5]

Every method starts from one warm-started model, and may sample equally many rollouts. Its learning
rate is chosen on the validation tasks, with seeds of their own, by the mean of Iter-1 and Iter-3.
Rates are tried until the best has a worse one on each side. The method is then trained with each
seed, and evaluated on the test tasks. An interrupted run continues.
"""

import argparse
import contextlib
import json
import sys
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from controlled_start import warm_start
from controlled_tasks import puzzles

from murphy.common.files import write_json, write_jsonl
from murphy.evaluation.evaluate import evaluate
from murphy.evaluation.models import open_model
from murphy.evaluation.provenance import run_of
from murphy.evaluation.records import EvalSettings, Manifest
from murphy.evaluation.summary import curves
from murphy.rewards import Scorer, Verdict, load_tasks
from murphy.rollout.conversation import Prompts
from murphy.rollout.prompts import Templates
from murphy.sandbox.job import Job
from murphy.scripts import compare
from murphy.tasks.task import digest_of
from murphy.train import MurphyConfig, MurphyTrainer

_DISTINCT = {"num_generations": [8, 12], "retry_parents": 1, "rollout_budget": 20, "credit": "none"}
# Each may sample 20 answers a prompt.
METHODS: dict[str, dict[str, Any]] = {
    "GRPO": {"num_generations": [20]},
    "MURPHY-MaRS": {"num_generations": [4, 4], "credit": "mars"},
    "Focused": {**_DISTINCT, "distill_repairs": 0.5, "reward": "informative"},
    "MURPHY-MeRS": {"num_generations": [4, 4], "credit": "mers"},
    "MURPHY-none": {"num_generations": [4, 4], "credit": "none"},
    # From MURPHY-none to Focused, one ingredient at a time.
    "Distinct": _DISTINCT,
    "Distinct-distill": {**_DISTINCT, "distill_repairs": 0.5},
    "DAPO": {
        "num_generations": [10],
        "dynamic_sampling": True,
        "dynamic_sampling_rounds": 1,
        "loss_type": "dapo",
        "epsilon_high": 0.28,
        "overlong_buffer": 6,
        "reward": "binary",
    },
    "MaxRL": {"num_generations": [20], "algorithm": "maxrl", "reward": "binary"},
    "SDPO": {"num_generations": [20], "algorithm": "sdpo", "reward": "binary"},
}
LEARNING_RATES = (1e-6, 3e-6, 1e-5, 3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)
FIRST_RATE = 1e-3
TUNING_SEEDS, SEEDS = (100, 101), (1, 2, 3, 4, 5)
STEPS, ANSWER_TOKENS = 10, 24
TEMPLATES = {"task": "{{ prompt }}", "feedback": "{{ feedback }}", "teacher": "{{ feedback }}"}


class RememberingScorer(Scorer):
    """Runs each answer once against each suite. These tests use no luck, and answers recur."""

    def __init__(self, workers: int | None = None) -> None:
        super().__init__(sys.executable, workers)
        self._runs: dict[tuple[str, str, str], Future[Verdict]] = {}

    def execute(self, job: Job, priority: float = 0.0) -> Future[Verdict]:
        """The verdict that this code has had, or a new one."""
        key = job.code, job.suite.digest, job.judge
        if key not in self._runs:
            self._runs[key] = super().execute(job, priority)
        return self._runs[key]


class Study:
    """A folder with the tasks, the starting model, and all runs and evaluations."""

    def __init__(self, folder: Path, scorer: Scorer, head_dim: int = 16) -> None:
        self.folder, self._scorer = folder, scorer
        self.base, self._tasks = folder / "Base", folder / "tasks.jsonl"
        self._templates = Templates(**TEMPLATES)
        write_jsonl(self._tasks, (puzzle.row() for puzzle in puzzles()))
        write_json(folder / "templates.yaml", TEMPLATES)
        if not (self.base / "model.safetensors").exists():
            pairs = zip(puzzles(), load_tasks(self._tasks), strict=True)
            known = [(puzzle, task) for puzzle, task in pairs if puzzle.split == "train"]
            warm_start(self.base, known, scorer, self._templates, head_dim)

    def train(self, name: str, **options: Any) -> Path:
        """Returns the run's folder."""
        run = self.folder / "runs" / name
        shared = {
            "model_name_or_path": str(self.base),
            "train_tasks": f"{self._tasks}:train",
            "templates": str(self.folder / "templates.yaml"),
            "max_completion_length": ANSWER_TOKENS,
            "reward": "fraction",  # unless a method names another
            "prompts_per_step": 4,
            "max_steps": STEPS,
            "check_repeats": 1,
            "output_dir": str(run),
            "report_to": "none",
            "use_cpu": True,
        }
        MurphyTrainer(args=MurphyConfig(**shared | options), scorer=self._scorer).train()
        return run

    def rates(self, model: Path, split: str, method: str, feedback: Any = "visible") -> list[float]:
        """Iter-1 to Iter-3, sampled as in the paper."""
        name = model.name if feedback == "visible" else f"{model.name}-{feedback}"
        tasks, run = load_tasks(f"{self._tasks}:{split}"), run_of(str(model))
        settings = EvalSettings(
            feedback=feedback,
            repeats=3,
            temperature=0.6,
            top_p=0.95,
            max_completion_length=ANSWER_TOKENS,
            templates=self._templates.digest,
        )
        manifest = Manifest(
            name=name,
            model=str(model),
            tasks=split,
            task_ids=[task.task_id for task in tasks],
            task_digest=digest_of(tasks),
            protocol=settings,
            method=method,
            train_seed=run.read_manifest()["config"]["seed"] if run else None,
            backbone=str(self.base),
            run=f"../../runs/{model.name}" if run else None,
        )
        summary = evaluate(
            manifest,
            tasks,
            self.folder / split / name,
            lambda: open_model(str(model), settings, use_vllm=False),
            lambda: contextlib.nullcontext(self._scorer),
            Prompts(templates=self._templates),
        )
        return [curves(summary)[f"eval/iter_{iteration}"] for iteration in (1, 2, 3)]

    def evaluate(self, model: Path, split: str, method: str, feedback: Any = "visible") -> float:
        """Iter-3."""
        return self.rates(model, split, method, feedback)[-1]


def tune(study: Study, method: str) -> dict[float, float]:
    """The validation score of each learning rate that was tried."""

    def score(rate: float) -> float:
        means = []
        for seed in TUNING_SEEDS:
            name = f"{method}-rate{rate}-seed{seed}"
            model = study.train(name, learning_rate=rate, seed=seed, **METHODS[method])
            first, _, last = study.rates(model, "validation", method)
            means.append((first + last) / 2)
        return fmean(means)

    scores = {FIRST_RATE: score(FIRST_RATE)}
    while True:
        best = LEARNING_RATES.index(max(scores, key=scores.__getitem__))
        untried = [
            rate for rate in LEARNING_RATES[max(best - 1, 0) : best + 2] if rate not in scores
        ]
        if not untried:
            return dict(sorted(scores.items()))
        scores |= {rate: score(rate) for rate in untried}


def run(
    study: Study, methods: Sequence[str] = tuple(METHODS), seeds: Sequence[int] = SEEDS
) -> dict[str, dict[float, float]]:
    """Returns each method's validation scores by learning rate."""
    tuning = {}
    study.evaluate(study.base, "test", "Base")
    for method in methods:
        scores = tuning[method] = tune(study, method)
        rate = max(scores, key=scores.__getitem__)
        for seed in seeds:
            name = f"{method}-seed{seed}"
            model = study.train(name, learning_rate=rate, seed=seed, **METHODS[method])
            study.evaluate(model, "test", method)
            if method == "MURPHY-MaRS":
                study.evaluate(model, "test", f"{method}, resample", "resample")
    return tuning


def main() -> None:
    """Run what is missing, and print the comparison at Iter-1 and at Iter-3."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    args = parser.parse_args()
    torch.set_num_threads(1)  # the model is too small to gain from more
    with RememberingScorer() as scorer, contextlib.redirect_stdout(sys.stderr):
        tuning = run(Study(args.out, scorer), args.methods, args.seeds)
    print(f"The mean of Iter-1 and Iter-3 on validation, by learning rate:\n{json.dumps(tuning)}\n")
    names = [f"{method}-seed{seed}" for method in args.methods for seed in args.seeds]
    names = ["Base", *names, *(f"{name}-resample" for name in names)]
    results = [
        str(args.out / "test" / name) for name in names if (args.out / "test" / name).exists()
    ]
    for iteration, report in ((1, "report-iter-1"), (3, "report")):
        options = ["--iteration", str(iteration), "--out", str(args.out / report)]
        compare.main([*results, "--allow-differences", "--markdown", *options])


if __name__ == "__main__":
    main()
