"""Each option of the installed `trl.GRPOConfig` is taken, or refused in words."""

import dataclasses
import json
import pickle
import re

import pytest
import torch
from trl import GRPOConfig

from murphy.common.errors import InputError
from murphy.train import MurphyConfig
from murphy.train.config.catalog import options_of
from murphy.train.config.recipes import parse_config
from murphy.train.config.trl_options import LACKING, TRANSLATED

OURS = options_of(MurphyConfig)


@pytest.fixture
def ways(tmp_path):
    """Gives one option from Python, in a recipe, and as a flag."""

    def in_a_recipe(name, value):
        (tmp_path / "r.yaml").write_text(json.dumps({name: value}))
        return parse_config(["--config", str(tmp_path / "r.yaml")])

    return (
        lambda name, value: MurphyConfig(**{name: value}),
        in_a_recipe,
        lambda name, value: parse_config([f"--{name}", json.dumps(value)]),
    )


@pytest.mark.slow
def test_every_field_is_ours_or_translated_or_refused_with_advice(ways):
    for name in (item.name for item in dataclasses.fields(GRPOConfig) if item.init):
        assert [name in OURS, name in TRANSLATED, name in LACKING].count(True) == 1, name
        for give in ways if name in LACKING else ():
            with pytest.raises(InputError, match=f"TRL's {name} is not supported: .{{10}}"):
                give(name, 7)


def test_the_advice_names_options_that_exist():
    named = {name for advice, _ in LACKING.values() for name in re.findall(r"`(\w+)[`:]", advice)}
    assert named - OURS.keys() == {"model_impl"}  # which is vLLM's


@pytest.mark.parametrize(
    ("name", "value", "ours", "expected"),
    [
        ("num_generations", 8, "num_generations", [8]),
        ("scale_rewards", False, "scale_rewards", "none"),
        ("logging_steps", 10, "logging_steps", 10),
        ("chat_template_kwargs", {"enable_thinking": True}, "thinking", True),
        ("model_init_kwargs", {"revision": "v1"}, "model_revision", "v1"),
        ("max_tool_calling_iterations", 3, "max_tool_calls", 3),
        ("vllm_max_model_length", 4096, "max_context_length", 4096),
        ("vllm_importance_sampling_cap", 2, "vllm_importance_sampling_clip_max", 2),
        ("top_p", 1.0, "temperature", 1),
    ],
)
def test_what_we_have_is_taken_in_every_way(ways, name, value, ours, expected):
    assert [getattr(give(name, value), ours) for give in ways] == [expected] * 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chat_template_kwargs": {"effort": "low"}}, "we lack effort.*`thinking`"),
        ({"chat_template_kwargs": {"enable_thinking": True}, "thinking": False}, "keep one"),
        ({"max_completion_length": None}, "must be a number"),
        ({"loss_type": "bnpo"}, "loss_type must be 'grpo'"),
        ({"scale_rewards": "batch"}, "scale_rewards must be 'group' or 'none'"),
        ({"steps_per_generation": 2}, "prompts_per_step"),
        ({"num_generation": 2}, "did you mean num_generations"),
    ],
)
def test_what_we_lack_of_an_option_is_named(options, message):
    with pytest.raises(InputError, match=message):
        MurphyConfig(**options)


@dataclasses.dataclass
class ScriptConfig(MurphyConfig):
    own: int = 0


def test_a_scripts_own_subclass_takes_trls_names_and_a_folder_first():
    args = ScriptConfig(
        "out_dir",
        own=3,
        model_init_kwargs={"dtype": torch.float32},
        reward_weights=None,
        remove_unused_columns=False,
        gradient_accumulation_steps=1,
        log_completions=True,
        use_vllm=False,
        vllm_mode="colocate",
    )
    copy = pickle.loads(pickle.dumps(args))
    assert (copy.output_dir, copy.own, copy.dtype, copy.reward_weights) == (
        "out_dir",
        3,
        "float32",
        [],
    )
