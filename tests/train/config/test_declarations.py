"""Every option, ours or inherited, has an effect or is refused, however it is given."""

import dataclasses
import json
import shutil

import huggingface_hub
import pytest
import torch
import yaml
from helpers import RIGHT, WRONG, reward_server, row, write_rows
from tiny_models import stop_after, trees_in, weights_in
from transformers import HfArgumentParser
from wandb_reader import offline_records

from murphy.common.calling import inline
from murphy.common.errors import InputError
from murphy.common.files import read_journal
from murphy.rewards import Scorer
from murphy.scripts.main import main
from murphy.train import Code, Murphy, MurphyConfig
from murphy.train.config.catalog import options_of
from murphy.train.config.inherited import INHERITED, UNKNOWN
from murphy.train.config.recipes import parse_config
from murphy.train.run.stopping import Stopped

OPTIONS = options_of(MurphyConfig)
NUMBERS = {int, float, int | None, float | None, list[int], list[float]}


def other_values(option):
    """Values of the option's type that ask for something else than the default."""
    values = [not option.default] if option.kind in (bool, bool | None) else []
    values += [True] if option.kind == bool | None else []
    if not values:
        values = [7] if option.kind in (int, float, int | None, float | None) else ["other"]
    return [value for value in values if option.is_changed(value)]


def test_every_inherited_option_is_entered_once():
    assert [name for name, option in OPTIONS.items() if option.declared is UNKNOWN] == []
    assert [name for name in INHERITED if OPTIONS[name].is_ours] == []


def test_every_refused_option_is_refused_by_name():
    for name, option in OPTIONS.items():
        for value in other_values(option) if option.declared.refused else ():
            with pytest.raises(InputError, match=f"^{name} (is not supported|must be)"):
                MurphyConfig(**{name: value})
    with pytest.raises(InputError, match="accelerator_config"):
        MurphyConfig(accelerator_config={"gradient_accumulation_kwargs": {"num_steps": 2}})


def test_every_number_must_be_finite():
    for name, option in OPTIONS.items():
        for value in ("nan", "-inf") if option.kind in NUMBERS and name != "max_grad_norm" else ():
            with pytest.raises(InputError, match=f"^{name}"):
                MurphyConfig(**{name: value})


def test_a_config_survives_a_copy_its_stored_form_and_the_stock_parser():
    args = MurphyConfig(eval_tasks="starter:test", eval_steps=2, logging_steps=1, do_train=True)
    stored = json.loads(json.dumps(args.to_dict()))
    assert dataclasses.replace(args).to_dict() == MurphyConfig(**stored).to_dict() == args.to_dict()
    words = ["--loss", "dapo", "--train_tasks", "starter"]
    (parsed,) = HfArgumentParser(MurphyConfig).parse_args_into_dataclasses(words)
    assert (parsed.loss, parsed.train_tasks) == ("dapo", "starter")


@pytest.mark.parametrize(
    ("words", "values"),
    [
        ("--eval_tasks none --eval_steps 2", {"eval_tasks": "none", "eval_steps": 2}),
        ("--weight_decay 1e-2 --beta 1e-2", {"weight_decay": "1e-2", "beta": "1e-2"}),
        ("--reward_funcs a:f --reward_weights 2", {"reward_funcs": "a:f", "reward_weights": 2}),
        ("--save_strategy no", {"save_strategy": False}),
        ("--distill_repairs", {"distill_repairs": True}),
        ("--algorithm maxrl --train_tasks a b", {"algorithm": "maxrl", "train_tasks": ["a", "b"]}),
        ("--response_prefix ```python\\n", {"response_prefix": "```python\n"}),
    ],
)
def test_flags_recipes_and_python_behave_alike(tmp_path, words, values):
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(values))
    recipe = parse_config(["--config", str(tmp_path / "r.yaml")])
    assert (
        parse_config(words.split()).to_dict()
        == recipe.to_dict()
        == MurphyConfig(**values).to_dict()
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "grpo", "credit": "mers"}, "credit is mers, which conflicts"),
        ({"loss": "dapo", "loss_type": "dr_grpo"}, "loss_type is dr_grpo, which conflicts"),
        ({"loss": "likelihood", "beta": 0.1}, "beta is 0.1, which conflicts"),
        ({"loss": "grpo(beta=0.2)", "beta": 0.1}, "keep one"),
        ({"allocation": "fixed", "retry_parents": 2}, "retry_parents is 2, which conflicts"),
        ({"algorithm": "sdpo", "beta": 0.1}, "beta would do nothing"),
        ({"teacher": "live"}, "teacher is live, which conflicts"),
        ({"algorithm": "murphy(gamma=2)"}, "gamma must be"),
        ({"algorithm": "murphy(gama=1)"}, "takes credit, gamma"),
        ({"retry_view": "nothing"}, "must be one of dialogue, latest, feedback, blind"),
        ({"rollout_budget": 9}, "rollout_budget is 9, too few"),
        ({"fail_fast": True}, "fail_fast needs `reward: binary`"),
        ({"eval_retry_view": "latest", "eval_feedback": "resample"}, "shows a retry nothing"),
    ],
)
def test_a_piece_that_conflicts_with_an_option_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        MurphyConfig(**options)


def test_an_object_must_agree_with_the_options(train):
    with pytest.raises(
        InputError, match="credit is mers, which conflicts with the algorithm Murphy"
    ):
        train(algorithm=Murphy(), credit="mers")
    with pytest.raises(InputError, match="pruning"):
        train(algorithm=Murphy(pruning="some"))


@pytest.mark.slow
def test_a_launchers_gradient_accumulation_does_not_scale_the_gradient(train, monkeypatch):
    expected = train("plain", max_steps=1).read_metrics()[0]["grad_norm"]
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "2")
    assert train(max_steps=1).read_metrics()[0]["grad_norm"] == expected


@pytest.mark.slow
def test_a_changed_save_steps_holds_on_resume(train):
    options = {"max_steps": 7, "save_total_limit": 9, "num_generations": 2}
    with pytest.raises(Stopped):
        train(save_steps=2, callbacks=stop_after(2), **options)
    assert train(save_steps=3, **options).checkpoint_steps() == [2, 3, 6, 7]


@pytest.mark.slow
def test_eval_delay_and_project_work(train):
    evaluated = {
        "eval_tasks": "starter:test",
        "max_eval_tasks": 1,
        "eval_steps": 1,
        "eval_delay": 2,
    }
    folder = train(max_steps=3, report_to="wandb", project="mine", **evaluated)
    assert folder.evaluation_steps() == [0, 2, 3]
    assert {run.project for run in offline_records(folder.path, "run")} == {"mine"}


@pytest.mark.slow
def test_model_revision_holds_in_training_and_in_evaluation(train, tiny, tmp_path, monkeypatch):
    """The hub's cache holds a model whose main branch is another architecture."""
    repo = tmp_path / "hub" / "models--someone--model"
    (repo / "refs").mkdir(parents=True)
    for branch, kind, commit in (("main", "gpt2", "a" * 40), ("v1", "qwen3", "b" * 40)):
        shutil.copytree(tiny(kind), repo / "snapshots" / commit)
        (repo / "refs" / branch).write_text(commit)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    options = {"use_peft": True, "max_steps": 1, "learning_rate": 0.05}
    revised = train(model_name_or_path="someone/model", model_revision="v1", **options)
    local = train("local", **options)
    torch.testing.assert_close(weights_in(revised.path), weights_in(local.path), rtol=0, atol=0)

    def reply(out, *model):
        options = "--tasks starter:test --limit 1 --iterations 1 --max-completion-length 12"
        assert main(["eval", *map(str, model), *options.split(), "--out", str(tmp_path / out)]) == 0
        return read_journal(tmp_path / out / "episodes.jsonl")[0]["attempts"][0]["response"]

    assert reply("a", revised.path) == reply("b", local.path)
    assert (
        reply("c", "someone/model", "--model-revision", "v1")
        == reply("d", tiny())
        != reply("e", "someone/model")
    )


class Noting(Scorer):
    """Notes how it was asked to score each piece of code."""

    def __init__(self):
        super().__init__(timeout=20)
        self.asked = {}

    def submit(self, task, code, **options):
        self.asked[code.strip()] = options
        return super().submit(task, code, **options)


@pytest.fixture
def answered(train, tmp_path, monkeypatch):
    def run(name, code=WRONG, reference=RIGHT, **options):
        rows = [row(public_tests=["test_b"], solution=reference)]
        tasks = str(write_rows(tmp_path / "t.jsonl", rows))
        small = {
            "num_generations": [2, 1],
            "prompts_per_step": 1,
            "max_steps": 1,
            "reward_funcs": [],
        }
        monkeypatch.setattr(Code, "extract", inline(lambda self, trial: code))
        with Noting() as scorer:
            folder = train(name, train_tasks=tasks, given={"scorer": scorer}, **small | options)
        return trees_in(folder)[0].nodes[0], scorer.asked[code.strip()]

    return run


@pytest.mark.slow
def test_the_options_of_reward_and_feedback_have_their_effect(answered):
    plain, _ = answered("plain")
    assert (plain.reward, plain.feedback.count("failed:"), plain.judge) == (0, 1, "sealed")
    paper, _ = answered("paper", reward="fraction", train_feedback="all")
    assert (paper.reward, paper.feedback.count("failed:")) == (0.25, 3)
    assert len(answered("short", feedback_budget=60)[0].feedback) <= 60 < len(plain.feedback)
    fast, asked = answered("fast", reward="binary", fail_fast=True)
    assert (asked["fail_fast"], fast.feedback.count("failed:"), fast.unseen_total) == (True, 1, 0)


def test_the_built_in_signature_reward_is_added_with_its_weight(answered):
    node, _ = answered("signed", reward_funcs="Signature", reward_weights=0.5)
    assert (node.rewards, node.reward) == ({"tests": 0, "signature": 1}, 0.5)


@pytest.mark.slow
def test_a_constant_earns_nothing_by_default_and_fraction_gets_a_warning(answered, caplog):
    constant = "def add(a, b):\n    return 4"
    assert answered("default", constant)[0].reward == 0
    assert "pays for answers that solve nothing" not in caplog.text
    assert answered("fraction", constant, reward="fraction")[0].reward == 0.25
    assert "pays for answers that solve nothing" in caplog.text


@pytest.mark.slow
def test_the_time_limit_follows_the_reference(answered):
    slow = f"import time\ntime.sleep(0.2)\n{RIGHT}"
    limits = [
        answered(str(factor), reference=slow, timeout_factor=factor, timeout_floor=1)[1]["timeout"]
        for factor in (0.001, 10, 20)
    ]
    assert (limits[0], limits[1] >= 2, limits[2]) == (1, True, pytest.approx(2 * limits[1]))


@pytest.mark.slow
def test_a_token_in_a_url_is_used_and_stored_nowhere(train):
    with reward_server(MURPHY_TOKEN="sesame-42") as (url, _):
        folder = train(reward_urls=[url.replace("//", "//:sesame-42@")], report_to="wandb")
    files = [path for path in folder.path.rglob("*") if path.is_file()]
    assert [path for path in files if b"sesame-42" in path.read_bytes()] == []
