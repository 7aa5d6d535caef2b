"""`murphy prepare`: fetch all that a run or an experiment needs, for nodes without internet."""

import argparse
from collections.abc import Sequence

from ..common.console import say
from ..common.yaml_files import read_yaml
from ..evaluation.licenses import tasks_license
from ..rewards.environments import build_bigcodebench, default_python
from ..rollout.models import ModelFacts, locate
from ..sandbox.environment import Environment
from ..tasks.loading import load_tasks
from ..train.config.experiment import EXPERIMENTS, Experiment
from ..train.config.recipes import find_config, parse_config


def main(argv: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="murphy prepare",
        description="Fetch models, tasks and the task environment.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "config",
        metavar="CONFIG",
        help="a recipe or an experiment; a recipe takes training options after it",
    )
    args, overrides = parser.parse_known_args(argv)
    if _is_experiment(args.config):
        parser.parse_args(argv)
        jobs = Experiment.load(args.config).jobs
        recipes, task_sets = [job.recipe for job in jobs], [job.evaluation["tasks"] for job in jobs]
    else:
        recipes, task_sets = (
            [vars(parse_config(["--config", args.config, *overrides, "--dry_run"]))],
            [],
        )
    for name, revision in {
        (recipe.get("model_name_or_path"), recipe.get("model_revision")) for recipe in recipes
    }:
        if name:
            ModelFacts.read(path := locate(name, revision))
            say(f"Model {name}: {path}")
    task_sets += [
        recipe.get(option) for recipe in recipes for option in ("train_tasks", "eval_tasks")
    ]
    if any(str(spec).startswith("bigcodebench:") for spec in task_sets):
        task_sets.append("bigcodebench-hard")  # where such runs end
    needed: set[str] = set()
    for spec in dict.fromkeys(filter(None, task_sets)):
        tasks = load_tasks(spec)
        tasks_license(spec)
        needed |= {
            name.partition(".")[0]
            for task in tasks
            if task.task_id.startswith("BigCodeBench/")
            for name in task.imports
        }
        say(f"Tasks {spec}: {len(tasks)}")
    if not any(recipe.get("python") or recipe.get("reward_urls") for recipe in recipes):
        environment = Environment.inspect(default_python())
        lacking = needed - environment.installed - environment.stdlib
        say(f"Task environment: {build_bigcodebench(say=say) if lacking else environment.python}")
    print(
        "Ready. On nodes without internet, set HF_HUB_OFFLINE=1 so that nothing waits for the hub."
    )


def _is_experiment(name: str) -> bool:
    try:
        content = read_yaml(path := find_config(name, EXPERIMENTS))
    except ValueError:
        return False
    parent = content.get("extends")
    return "methods" in content or (
        isinstance(parent, str) and parent != path.stem and _is_experiment(parent)
    )
