"""Writes small folders of every kind, using only names that each format's commit documents.

    python scenarios.py INPUTS FOLDER FORMAT

INPUTS holds the model, the tasks, some samples and a project.
"""

import shutil
import signal
import sys
from pathlib import Path

from transformers import TrainerCallback

from murphy.rewards import Scorer
from murphy.scripts import main as cli
from murphy.train import MurphyConfig, MurphyTrainer

# Each is stopped after step 2, copied to begun-NAME, and trained on to step 4.
RUNS = {
    "mars": {"eval_tasks": "starter:test", "max_eval_tasks": 1},
    "lora": {"use_peft": True, "beta": 0.1, "train_feedback": "visible", "credit": "mers"},
    "reused": {"num_iterations": 2, "loss_type": "dapo", "pruning": "intra", "prune_keep": 2},
}
RUNS_OF_FORMAT_2 = {"stateful": {"set_aside_after": 1, "algorithm": ["murphy", "sdpo"]}}


class StopAfter(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            signal.raise_signal(signal.SIGTERM)


def low_ids(task, node):
    return sum(token < 128 for token in node.completion_ids) / len(node.completion_ids) / 4


def train(inputs, folder, scorer, stop_after=None, **changes):
    options = {
        "model_name_or_path": str(inputs / "model"),
        "output_dir": str(folder),
        "train_tasks": str(inputs / "tasks.jsonl"),
        "reward_funcs": [f"{__file__}:low_ids"],
        "num_generations": [4, 2],
        "prompts_per_step": 1,
        "max_completion_length": 6,
        "feedback_budget": 200,
        "max_steps": 4,
        "learning_rate": 1e-3,
        "check_repeats": 1,
        "report_to": "none",
        "use_cpu": True,
    }
    args = MurphyConfig(**options | changes)
    MurphyTrainer(args=args, scorer=scorer, callbacks=[StopAfter(stop_after)]).train()


def eval_command(model, folder):
    options = "--tasks starter:test --limit 2 --repeats 2 --max-completion-length 4"
    return ["eval", str(model), *options.split(), "--out", str(folder)]


def score_command(inputs, folder):
    tasks = ["--tasks", str(inputs / "tasks.jsonl")]
    return ["score", str(inputs / "samples.jsonl"), *tasks, "--out", str(folder)]


def write_all(inputs, root, has_format_2):
    with Scorer(sys.executable) as scorer:
        for name, options in (RUNS | RUNS_OF_FORMAT_2 if has_format_2 else RUNS).items():
            try:
                train(inputs, root / name, scorer, stop_after=2, **options)
            except Exception as error:  # each commit has its own class for it
                if "SIGTERM" not in str(error):
                    raise
            shutil.copytree(root / name, root / f"begun-{name}")
            train(inputs, root / name, scorer, **options)
        if has_format_2:
            train(inputs, root / "informative", scorer, max_steps=1, reward="informative")
        else:
            tasks = str(inputs / "corrected.jsonl")
            train(inputs, root / "corrected", scorer, max_steps=2, train_tasks=tasks)
    assert cli.main(eval_command(inputs / "model", root / "evaluation")) == 0
    assert cli.main(score_command(inputs, root / "scores")) == 0
    if has_format_2:
        assert cli.main(["export", str(root / "lora"), "--out", str(root / "export")]) == 0
        options = ["--out", str(root / "imported"), "--python", sys.executable]
        assert cli.main(["tasks", "import", str(inputs / "project"), *options]) == 0


if __name__ == "__main__":
    print(cli.__file__, flush=True)
    write_all(Path(sys.argv[1]), Path(sys.argv[2]), has_format_2=sys.argv[3] == "2")
