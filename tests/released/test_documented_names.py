"""A program that follows the user docs of the released commit keeps working."""

import json
import pkgutil
import re

import pytest
import surface
import test_docs
from helpers import ROOT
from tiny_models import arguments, weights_in

from murphy.rewards.server.app import create_app
from murphy.train import MurphyConfig, MurphyTrainer
from murphy.train.config.recipes import parse_config
from murphy.train.experiments.experiment import Experiment

pytestmark = pytest.mark.slow

RELEASED = "f2d6379"
# Each has its upgrade step in CHANGELOG.md.
CHANGED_DEFAULTS = {"reward", "train_feedback"}
CHANGED_NAMES = {"murphy.rewards.Scorer.can_seal", "murphy.rewards.Verdict.of"}


@pytest.fixture(scope="module")
def released(checkout_of):
    return checkout_of(RELEASED)


@pytest.fixture(scope="module")
def offered(released, run_under, tmp_path_factory):
    """What the released commit itself answers."""
    path = tmp_path_factory.mktemp("surface") / "surface.json"
    run_under(RELEASED, "surface.py", released, path)
    return json.loads(path.read_text())


def changes(before, now):
    return {name: (value, now[name]) for name, value in before.items() if now[name] != value}


def test_every_command_has_its_flags(released, offered):
    ours = surface.flags(released)
    assert ("--max-tests" in offered["flags"]["tasks import"], len(ours) > 15) == (True, True)
    for command, flags in offered["flags"].items():
        assert set(flags) <= set(ours[command]), command


def test_every_command_line_is_taken(released):
    for page in [released / "README.md", *released.glob("docs/*.md")]:
        with pytest.MonkeyPatch.context() as patch:
            test_docs.test_commands_take_the_arguments_shown(page, patch)


def test_every_option_has_its_default(released, offered):
    ours = surface.options(released, MurphyConfig(use_cpu=True))
    assert (len(ours) > 100, changes(offered["options"], ours).keys()) == (True, CHANGED_DEFAULTS)


def test_every_recipe_sets_what_it_did(released, offered):
    ours = surface.recipes(released)
    assert len(ours) > 40
    for name, options in offered["recipes"].items():
        changed = changes(options, ours[name])
        assert {key: changed[key] for key in changed.keys() - CHANGED_DEFAULTS} == {}, name


def test_every_experiment_and_launcher_file_is_there(released):
    for path in released.glob("configs/experiments/*.yaml"):
        assert Experiment.load(path.stem).jobs
    shown = set(re.findall(r"configs/[\w./-]+\.(?:yaml|sbatch)", surface.manual_of(released)))
    assert (len(shown) > 1, [name for name in shown if not (ROOT / name).exists()]) == (True, [])


def test_every_route_is_served(released, scorer):
    app = create_app(scorer)
    paths = app.openapi()["paths"] | {app.openapi_url: ["get"]}
    served = {f"{method.upper()} {path}" for path in paths for method in paths[path]}
    shown = set(re.findall(r"`((?:GET|POST) /\S+)`", (released / "docs/server.md").read_text()))
    assert "POST /score" in shown <= served


def test_every_python_name_takes_the_arguments_that_it_did(offered):
    assert "murphy.rollout.checksum.WorkerExtension" in offered["names"]
    kept = offered["names"].keys() - CHANGED_NAMES
    problems = {name: problem_with(name, offered["names"][name]) for name in kept}
    assert {name: problem for name, problem in problems.items() if problem} == {}


def problem_with(name, before):
    try:
        now = surface.parameters(pkgutil.resolve_name(name))
    except (ImportError, AttributeError):
        return "it is gone"
    if by_place(now)[: len(by_place(before))] != by_place(before):
        return f"it took {by_place(before)} by place, and takes {by_place(now)}"
    if gone := {one[0] for one in before} - {one[0] for one in now}:
        return f"it no longer takes {gone}"
    added = required(now) - required(before)
    return f"it now needs {added}" if added else ""


def by_place(parameters):
    return [name for name, kind, _ in parameters if kind == "POSITIONAL_OR_KEYWORD"]


def required(parameters):
    return {name for name, kind, is_optional in parameters if not is_optional and "VAR" not in kind}


def test_python_in_the_docs_runs(released, tiny, train, tmp_path):
    """A page whose code is the same today is run by tests/test_docs.py."""
    today = [test_docs.blocks(page, "python") for page in test_docs.PAGES]
    for page in [released / "README.md", *released.glob("docs/*.md")]:
        if test_docs.blocks(page, "python") not in today:
            with pytest.MonkeyPatch.context() as patch:
                test_docs.test_python_examples_run(page, tiny, train, tmp_path, patch)


def test_the_examples_train(released, tiny, tmp_path, scorer):
    for recipe in released.glob("examples/*.yaml"):
        folder = tmp_path / recipe.stem
        words = arguments(tiny(), folder, max_context_length=1024, eval_tasks="none", max_steps=1)
        MurphyTrainer(args=parse_config(["--config", str(recipe), *words]), scorer=scorer).train()
        before, after = weights_in(tiny()), weights_in(folder)
        assert max((after[key] - before[key]).abs().max() for key in before) > 1e-4
    assert len(list(tmp_path.iterdir())) == 5
