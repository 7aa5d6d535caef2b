"""Small runs that use release 0.1's names alone, so that it and this version can both make them.

    python scenarios.py MODEL FOLDER

makes every run whole, begins some and stops them, and writes an evaluation and a score folder.
"""

import contextlib
import json
import signal
import sys
import zlib
from pathlib import Path

from transformers import TrainerCallback

from murphy.rewards import Scorer, load_tasks
from murphy.scripts.main import main
from murphy.train import MurphyConfig, MurphyTrainer
from murphy.train.stopping import Stopped

TREE = {"num_generations": [8, 8], "prompts_per_step": 1}
RUNS = {
    "grpo-72": {"num_generations": [72], "prompts_per_step": 1},
    "mars": {**TREE, "eval_tasks": "starter:test", "max_eval_tasks": 2, "max_train_tasks": 2},
    "mers-intra": {**TREE, "credit": "mers", "pruning": "intra"},
    "none-inter": {**TREE, "credit": "none", "pruning": "inter", "prune_keep": 2},
    "prune-first": {**TREE, "pruning": "intra", "prune_first": True, "reward": "binary"},
    "lora-kl": {**TREE, "use_peft": True, "beta": 0.1, "train_feedback": "visible"},
    "reused": {
        "num_generations": [3, 2, 2],
        "prompts_per_step": 2,
        "num_iterations": 2,
        "max_steps": 4,
        "beta": 0.1,
        "loss_type": "dapo",
    },
}
BEGUN = {"mars": 1, "lora-kl": 1, "reused": 2}  # the step after which each is stopped
WRONG = "def task_func(*args, **kwargs):\n    return 0"


class ScriptedScorer(Scorer):
    """A random model writes no code, so some of its replies count as right code or as wrong."""

    def submit_reply(self, task, reply, **options):
        codes = {0: task.reference, 1: WRONG, 2: WRONG.replace("0", "[][0]")}
        code = codes.get(zlib.crc32(repr(reply).encode()) % 5)
        return super().submit_reply(task, f"```python\n{code}\n```" if code else reply, **options)


class StopAfter(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            signal.raise_signal(signal.SIGTERM)


def low_ids(task, node):
    return sum(token < 128 for token in node.completion_ids) / len(node.completion_ids) / 4


def train(model, folder, name, scorer, stop_after=None, **changes):
    options = {
        "model_name_or_path": str(model),
        "output_dir": str(folder),
        "train_tasks": "starter:train",
        "reward_funcs": [f"{__file__}:low_ids"],
        "max_completion_length": 8,
        "feedback_budget": 300,
        "max_steps": 3,
        "learning_rate": 1e-3,
        "check_repeats": 1,
        "report_to": "none",
        "use_cpu": True,
    }
    if not (Path(folder) / "run.json").exists():  # a begun run must go on with these by itself
        options |= {"reward": "fraction", "train_feedback": "all"}  # release 0.1's defaults
    args = MurphyConfig(**options | RUNS[name] | changes)
    MurphyTrainer(args=args, scorer=scorer, callbacks=[StopAfter(stop_after)]).train()


def eval_command(model, folder):
    options = "--tasks starter:test --limit 3 --repeats 2 --max-completion-length 8"
    return ["eval", str(model), *options.split(), "--out", str(folder)]


def score_command(folder):
    samples = folder.with_name("samples.jsonl")
    tasks = load_tasks("starter:test")[:2]
    rows = [
        {"task_id": task.task_id, "solution": code}
        for task in tasks
        for code in (task.reference, WRONG)
    ]
    samples.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return ["score", str(samples), "--tasks", "starter:test", "--out", str(folder)]


if __name__ == "__main__":
    model, root = sys.argv[1], Path(sys.argv[2])
    with ScriptedScorer(sys.executable) as scorer:
        for name in RUNS:
            train(model, root / name, name, scorer)
        for name, step in BEGUN.items():
            with contextlib.suppress(Stopped):
                train(model, root / f"begun-{name}", name, scorer, stop_after=step)
    assert main(eval_command(model, root / "evaluation")) == 0
    assert main(score_command(root / "scores")) == 0
