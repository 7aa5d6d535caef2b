"""An argument gets the same checks however it is spelt, and also when it is set to its default."""

import re

import pytest

from murphy.common.errors import InputError
from murphy.scripts.main import main
from murphy.train import DapoLoss, Loss, Murphy, MurphyConfig
from murphy.train.config.pieces import Pieces
from murphy.train.config.recipes import parse_config


def spellings(option, built_in, arguments):
    """As flat options, in a call, and in a mapping."""
    call = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
    yield {option: built_in, **arguments}
    yield {option: f"{built_in}({call})"}
    yield {option: {"name": built_in, **arguments}}


@pytest.mark.parametrize(
    ("option", "built_in", "arguments", "message"),
    [
        ("algorithm", "murphy", {"pruning": "intra", "prune_keep": 1}, "must be at least 2"),
        ("algorithm", "murphy", {"pruning": "intra", "prune_keep": 8}, "would keep everything"),
        ("algorithm", "maxrl", {"prune_keep": 2}, "prune_keep needs `pruning`"),
        ("algorithm", "murphy", {"prune_keep": 4}, "prune_keep needs `pruning`"),
        ("algorithm", "murphy", {"credit": "none", "gamma": 0.5}, "gamma needs a `credit`"),
        ("algorithm", "murphy", {"prune_first": "maybe"}, "prune_first must be a valid boolean"),
        ("algorithm", "sdpo", {"teacher": "live", "teacher_update_rate": 0.1}, "needs `teacher"),
        ("loss", "dapo", {"beta": -1}, "beta must be greater than or equal to 0"),
        ("allocation", "fixed", {"num_generations": [99, 99]}, "allows more than 4096"),
        ("allocation", "distinct", {"rollout_budget": 9}, "rollout_budget is 9, too few"),
        ("allocation", "distinct", {"num_generations": 8, "retry_parents": 2}, "needs retries"),
        ("task_sampler", "adaptive", {"train_task_weights": [1, 2]}, "one weight for each set"),
        ("task_sampler", "adaptive", {"set_aside_steps": 9}, "needs `set_aside_after`"),
    ],
)
def test_every_spelling_of_an_argument_is_checked_alike(option, built_in, arguments, message):
    for options in spellings(option, built_in, arguments):
        with pytest.raises(InputError, match=re.escape(message)):
            MurphyConfig(**options)


@pytest.mark.parametrize("options", [{"loss_type": "cispo"}, {"loss": "cispo"}])
def test_cispo_warns_of_its_cap_under_either_name(options):
    with pytest.warns(UserWarning, match="a usual value is 5"):
        MurphyConfig(**options)


@pytest.mark.parametrize(
    "algorithm",
    ["murphy(mask_truncated_completions=no)", Murphy(mask_truncated_completions="off")],
)
def test_no_is_false(algorithm):
    (built,) = Pieces(MurphyConfig(algorithm=algorithm)).algorithms
    assert built.mask_truncated_completions is False


class Own(Loss):
    def __init__(self, strict: bool = True, loud=True, rate: "float" = 1.0, word="", beta=0.5):
        self.strict, self.loud, self.rate, self.word, self.beta = strict, loud, rate, word, beta


def test_a_users_own_piece_gets_its_arguments_in_their_types():
    given = {"name": Own, "strict": "no", "loud": "off", "rate": "2", "word": "no"}
    loss = Pieces(MurphyConfig(loss=given)).loss
    assert vars(loss) == {"strict": False, "loud": False, "rate": 2.0, "word": "no", "beta": 0.5}
    assert Pieces(MurphyConfig(loss=Own, beta=0)).loss.beta == 0
    with pytest.raises(InputError, match="strict must be a valid boolean"):
        Pieces(MurphyConfig(loss={"name": Own, "strict": "nope"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"algorithm": "grpo", "credit": "mars"}, "credit is mars, which conflicts"),
        ({"algorithm": "murphy(credit=mers)", "credit": "mars"}, "keep one"),
        ({"algorithm": "murphy(pruning=inter)", "pruning": "none"}, "keep one"),
        ({"algorithm": "sdpo", "credit": "mars"}, "credit is mars, which conflicts"),
        ({"algorithm": "sdpo", "epsilon": 0.2}, "epsilon would do nothing"),
        ({"loss": "dapo", "loss_type": "grpo"}, "loss_type is grpo, which conflicts"),
        ({"loss": DapoLoss(beta=0.1), "beta": 0}, "beta is 0.0, which conflicts"),
        ({"allocation": "fixed(num_generations=4)", "num_generations": [8, 8]}, "keep one"),
        ({"teacher": "ema"}, "teacher is ema, which conflicts"),
        ({"lora_r": 16}, "lora_r needs `use_peft`"),
        ({"per_device_train_batch_size": 8}, "`prompts_per_step`"),
        ({"reward_urls": "http://127.0.0.1:1", "memory_mb": 2048}, "memory_mb needs"),
        ({"eval_retry_view": "dialogue", "eval_feedback": "resample"}, "shows a retry nothing"),
        ({"eval_retry_view": "blind", "eval_temperature": 0}, "blind retries"),
        ({"eval_strategy": "no", "eval_steps": 2}, "eval_steps contradicts"),
    ],
)
def test_an_option_at_its_default_conflicts_too(options, message):
    with pytest.raises(InputError, match=message):
        Pieces(MurphyConfig(**options))


@pytest.mark.parametrize(
    "words",
    [
        "--config murphy --algorithm grpo --loss dapo",
        "--config murphy --loss likelihood --beta 0",
        "--config murphy --warm_start references --beta 0",
        "--config dapo --dynamic_sampling false --dynamic_sampling_rounds null",
        "--algorithm sdpo --pruning none --isolation auto --reward_urls http://127.0.0.1:1",
    ],
)
def test_a_recipes_default_gives_way_and_what_is_off_conflicts_with_nothing(words):
    assert Pieces(parse_config([*words.split(), "--dry_run"])).algorithms


def test_a_recipe_conflicts_with_itself_and_a_flag_with_a_recipe(tmp_path):
    (tmp_path / "r.yaml").write_text("extends: murphy\nalgorithm: grpo\ncredit: mars")
    for words in (f"{tmp_path}/r.yaml --beta 0.1", "focused --algorithm grpo --credit mars"):
        with pytest.raises(InputError, match="credit is mars, which conflicts"):
            parse_config(["--config", *words.split()])


def test_a_later_environment_replaces_a_recipes_factory(tmp_path):
    (tmp_path / "r.yaml").write_text("environment_factory: mine:Game")
    args = parse_config(["--config", str(tmp_path / "r.yaml"), "--environment", "edit"])
    assert (args.environment, args.environment_factory) == ("edit", None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("check --tasks starter --memory-mb=2048 --reward-urls x", "memory_mb needs"),
        ("eval m --tasks starter --out o --feedback resample --retry-view dialogue", "nothing"),
    ],
)
def test_a_commands_flag_at_its_default_conflicts_too(capsys, words, message):
    assert main(words.split()) == 1
    assert message in capsys.readouterr().err
