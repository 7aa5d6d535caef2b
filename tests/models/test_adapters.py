"""A saved adapter loads as the model that PEFT computes in float32, merged or not."""

import json
import shutil
from importlib.util import find_spec

import pytest
import torch
from peft import IA3Config, LoraConfig, PeftModel, PromptTuningConfig, get_peft_model
from tiny_models import CHATML, byte_tokenizer, tiny_model
from transformers import AutoModelForCausalLM
from trl import ModelConfig

from murphy.common.errors import InputError
from murphy.evaluation.runs import RUN_FORMAT
from murphy.evaluation.trained_files import trained_files
from murphy.models.loading import ModelFiles
from murphy.models.lora_layers import round_outputs_once
from murphy.train.engine.policy import load_model

IDS = torch.randint(256, (16, 64), generator=torch.Generator().manual_seed(0))
ADAPTERS = {
    "linear": {"target_modules": "all-linear"},
    "patterns": {
        "use_rslora": True,
        "r": 5,
        "rank_pattern": {"v_proj": 3},
        "alpha_pattern": {"q_proj": 1},
    },
    "head": {"target_modules": ["lm_head"]},
    "embeddings": {"target_modules": ["embed_tokens"]},
    "both ends": {"target_modules": ["embed_tokens", "lm_head", "o_proj"]},
    "tied ends": {"target_modules": ["embed_tokens"], "ensure_weight_tying": True},
    "saved head": {"modules_to_save": ["lm_head", "norm"]},
    "dora": {"use_dora": True},
    "tokens": {"trainable_token_indices": [3, 4, 5]},
}
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """Its head is tied, and its weights are bf16 values, as published ones are."""
    folder = tmp_path_factory.mktemp("base")
    tiny_model().bfloat16().save_pretrained(folder)
    byte_tokenizer().save_pretrained(folder)
    return folder


def plain(folder, dtype=torch.float32):
    return AutoModelForCausalLM.from_pretrained(folder, dtype=dtype)


def save_adapter(base, folder, config, scale):
    torch.manual_seed(0)
    model = get_peft_model(plain(base), config)
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += scale * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return ModelFiles.find(str(folder))


@torch.no_grad()
def logprobs(model):
    return model.eval()(IDS).logits.float().log_softmax(-1).flatten()


@pytest.mark.slow
@pytest.mark.parametrize("kind", [*ADAPTERS, "ia3"])
def test_any_adapter_gives_pefts_logprobs_also_once_it_is_saved_whole(base, tmp_path, kind):
    config = LoraConfig(**ADAPTERS[kind]) if kind in ADAPTERS else IA3Config()
    files = save_adapter(base, tmp_path / "adapter", config, 0.05)
    wanted = logprobs(PeftModel.from_pretrained(plain(base), files.adapter))
    files.save_merged(tmp_path / "whole", torch.float32)
    for model in (files.load(torch.float32), plain(tmp_path / "whole")):
        torch.testing.assert_close(logprobs(model), wanted, rtol=0, atol=1e-4)
    is_tied = json.loads((tmp_path / "whole" / "config.json").read_text())["tie_word_embeddings"]
    assert is_tied == (kind in ("linear", "patterns", "dora", "tokens", "ia3"))
    change = (wanted - logprobs(plain(base))).norm()
    assert (logprobs(files.load(torch.bfloat16, merged=False)) - wanted).norm() < 0.3 * change


@pytest.mark.slow
@pytest.mark.parametrize("merged", [False, True])
@pytest.mark.parametrize("dora", [False, True])
def test_a_small_adapter_keeps_its_change_in_bf16(base, tmp_path, dora, merged):
    config = LoraConfig(target_modules="all-linear", use_dora=dora)
    files = save_adapter(base, tmp_path, config, 2e-4)
    wanted = logprobs(files.load(torch.float32)) - logprobs(plain(base))
    before = logprobs(plain(base, torch.bfloat16))

    def slope(model):
        return (logprobs(model) - before).dot(wanted) / wanted.dot(wanted)

    files.save_merged(tmp_path / "whole", torch.float32)
    assert slope(plain(tmp_path / "whole", torch.bfloat16)) < 0.5
    assert slope(files.load(torch.bfloat16, merged=merged)) == pytest.approx(1, abs=0.25)


def test_an_adapter_that_acts_on_the_prompt_is_refused(base, tmp_path):
    config = PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    with pytest.raises(InputError, match="acts on the prompt"):
        save_adapter(base, tmp_path, config, 0).load(torch.float32)


@pytest.mark.parametrize("saved", ["nothing", "tokenizer", "no template", "template", "config"])
def test_an_adapter_is_prompted_with_what_was_saved_with_it(base, tmp_path, saved):
    files, own = save_adapter(base, tmp_path, LoraConfig(), 0), byte_tokenizer()
    own.chat_template, own.eos_token = f"Tuned. {CHATML}", "<|im_start|>"
    if saved in ("tokenizer", "no template"):
        own.save_pretrained(tmp_path)
    if saved == "no template":
        (tmp_path / "chat_template.jinja").unlink()
    if saved == "template":
        (tmp_path / "chat_template.jinja").write_text(own.chat_template)
    if saved == "config":
        (tmp_path / "tokenizer_config.json").write_text(
            json.dumps({"chat_template": own.chat_template})
        )
    files.save_merged(tmp_path / "whole", torch.float32)
    for facts in (files.facts(), ModelFiles.find(str(tmp_path / "whole")).facts()):
        is_tuned = facts.tokenizer.chat_template == own.chat_template
        assert is_tuned == (saved in ("tokenizer", "template", "config"))
        assert facts.tokenizer.chat_template.endswith(CHATML)
        assert (own.eos_token_id in facts.stop_ids) == (saved in ("tokenizer", "no template"))


def test_a_damaged_tokenizer_is_named(base, tmp_path):
    files = save_adapter(base, tmp_path, LoraConfig(), 0)
    shutil.copy(base / "tokenizer_config.json", tmp_path)
    (tmp_path / "tokenizer.json").write_text("{")
    with pytest.raises(InputError, match="cannot read the tokenizer for"):
        files.facts()


@pytest.mark.parametrize("bf16", [False, True])
def test_qlora_is_loaded_onto_the_values_that_it_was_trained_on(base, tmp_path, bf16, missing):
    if find_spec("bitsandbytes") is None:
        missing("bitsandbytes")
    options = {"load_in_4bit": True, "use_bnb_nested_quant": True, "bf16": bf16}
    args = ModelConfig(str(base), load_in_4bit=True, use_bnb_nested_quant=True)
    vars(args).update(bf16=bf16, device="cpu")
    lora = LoraConfig(target_modules="all-linear", init_lora_weights=False, lora_alpha=1)
    trained = get_peft_model(load_model(base, args, frozen=True), lora)
    round_outputs_once(trained)
    trained.save_pretrained(tmp_path)
    (tmp_path / "run.json").write_text(json.dumps({"format": RUN_FORMAT, "config": options}))
    wanted = logprobs(trained)
    on_whole_base = logprobs(ModelFiles.find(str(tmp_path)).load(torch.float32))
    trained_files(str(tmp_path)).save_merged(tmp_path / "whole", torch.float32)
    error = (logprobs(plain(tmp_path / "whole")) - wanted).norm()
    assert error < (0.1 if bf16 else 1e-4) * (on_whole_base - wanted).norm()
    assert "quantization_config" not in (tmp_path / "whole" / "config.json").read_text()
    trained(IDS[:1]).logits.sum().backward()
    assert all(one.grad.any() for one in trained.parameters() if one.requires_grad)
