"""`murphy prepare`: fetch all that a run or an experiment needs, for nodes without internet."""

from collections.abc import Sequence
from dataclasses import dataclass

from ..common.console import say
from ..common.flags import parser_for, positional
from ..common.options import listed
from ..common.yaml_files import read_yaml
from ..evaluation.licenses import tasks_license
from ..models.loading import locate
from ..models.model_facts import ModelFacts
from ..rewards.runtimes import build_bigcodebench, default_python
from ..sandbox.runtime import Runtime
from ..tasks.loading import Reading, load_tasks
from ..train.config.recipes import find_config, parse_config
from ..train.experiments.experiment import EXPERIMENTS, Experiment
from ..train.run.attempt_setup import AttemptSetup
from ..train.run.given import Given


@dataclass(kw_only=True)
class Options:
    """Fetch models, tasks and the tests' runtime."""

    config: str = positional("CONFIG", "A recipe or an experiment, with any overrides after it.")


def main(argv: Sequence[str]) -> None:
    """Fetch the models and tasks, and build the runtime if they need it."""
    args, overrides = parser_for(Options, "prepare").parse_known_args(argv)
    if _is_experiment(args.config):
        jobs = Experiment.load(args.config, overrides=overrides).jobs
        configs = [job.config for job in jobs if job.starts_from is None]
        task_sets = [spec for job in jobs for spec in job.task_sets]
    else:
        configs = [parse_config(["--config", args.config, *overrides, "--dry_run"])]
        task_sets = []
    for config in configs:
        task_sets += [*listed(config.train_tasks), *listed(config.eval_tasks)]
    for name, revision in {(one.model_name_or_path, one.model_revision) for one in configs}:
        if name:
            path = locate(name, revision)
            ModelFacts.read(path)
            say(f"Model {name}: {path}")
    libraries = _fetch_tasks(task_sets, AttemptSetup(configs[-1], Given()).choice.reading)
    if not any(config.python or config.reward_urls for config in configs):
        runtime = Runtime.inspect(default_python())
        lacking = libraries - runtime.installed - runtime.stdlib
        say(f"Runtime: {build_bigcodebench(say=say) if lacking else runtime.python}")
    print(
        "Ready. On nodes without internet, set HF_HUB_OFFLINE=1 so that nothing waits for the hub."
    )


def _fetch_tasks(task_sets: list[str], reading: Reading) -> set[str]:
    """Returns the libraries that BigCodeBench's tasks among them import."""
    if any(spec.startswith("bigcodebench:") for spec in task_sets):
        task_sets = [*task_sets, "bigcodebench-hard"]  # where such runs end
    libraries = set()
    for spec in dict.fromkeys(task_sets):
        tasks = load_tasks(spec, reading=reading)
        tasks_license(spec)  # keeps a copy of the set's card
        for task in tasks:
            if task.task_id.startswith("BigCodeBench/"):
                libraries.update(name.partition(".")[0] for name in task.imports)
        say(f"Tasks {spec}: {len(tasks)}")
    return libraries


def _is_experiment(name: str) -> bool:
    try:
        path = find_config(name, EXPERIMENTS)
        content = read_yaml(path)
    except ValueError:
        return False
    parent = content.get("extends")
    has_parent = isinstance(parent, str) and parent != path.stem
    return "methods" in content or (has_parent and _is_experiment(str(parent)))
