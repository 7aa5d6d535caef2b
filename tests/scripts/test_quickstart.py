import shutil
import subprocess

import pytest
from helpers import ROOT

from murphy.rollout.prompts import Templates
from murphy.train.config.recipes import read_recipe

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("in_checkout", [True, False])
def test_the_recipe_and_its_templates_are_found_from_any_folder(in_checkout, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT if in_checkout else tmp_path)  # the script there has the recipe's name
    recipe = read_recipe("quickstart")
    assert recipe["output_dir"] == "runs/quickstart"
    assert "{{ prompt }}" in Templates.load(recipe["templates"]).hint


@pytest.mark.parametrize(
    ("words", "status", "run"),
    [
        ([], 0, "runs/quickstart"),
        (["--output_dir", "my runs", "--seed", "1"], 0, r"my\ runs"),
        (["--output-dir=mine", "--config", "starter"], 0, "mine"),
        (["--dry_run"], 0, None),
        ([], 3, None),
    ],
)
def test_the_script_says_what_to_run_next_once_it_has_trained(tmp_path, words, status, run):
    programs = tmp_path / ".venv" / "bin"
    programs.mkdir(parents=True)
    for name, code in {"pip": "", "accelerate": f'echo "$@"; exit {status}'}.items():
        (programs / name).write_text(f"#!/bin/sh\n{code}\n")
        (programs / name).chmod(0o755)
    script = shutil.copy(ROOT / "quickstart", tmp_path)
    done = subprocess.run([script, *words], capture_output=True, text=True, check=False)
    launch, _, rest = done.stdout.partition("\n")
    assert launch.endswith(" ".join(["train_grpo.py --config quickstart", *words]))
    assert done.returncode == status
    assert f"murphy diagnose {run} " in rest if run else rest == ""
