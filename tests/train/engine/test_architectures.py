"""Weights arrive whole, also where they are saved under other names than their modules have."""

import asyncio
import json

import pytest
import torch
from peft import LoraConfig
from safetensors.torch import save_file
from tiny_models import config, plain_logprobs, stop_after, tiny_model, weights_in
from transformers import AutoModelForCausalLM

from murphy.common.errors import InputError
from murphy.models.loading import ModelFiles
from murphy.rollout.samplers.base import Request
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.train import MurphyTrainer
from murphy.train.engine.policy import prepare
from murphy.train.engine.restore import restore_weights
from murphy.train.engine.weights import PolicyWeights
from murphy.train.run.stopping import Stopped

KINDS = ["qwen3_moe", "qwen3_5", "olmo3"]
SMALL = {"num_generations": [2, 1], "prompts_per_step": 1, "max_completion_length": 6}
SMALL |= {"max_train_tasks": 1}
PROMPT = list(range(40))


def adapted(folder):
    lora = LoraConfig(init_lora_weights=False, lora_alpha=3, task_type="CAUSAL_LM")
    return prepare(AutoModelForCausalLM.from_pretrained(folder), 1.0, lora)


@pytest.mark.slow
@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_resumed_run_reaches_the_unbroken_runs_weights(train, tiny, kind, lora):
    options = {"kind": kind, "use_peft": lora, "beta": 0.1, **SMALL}
    whole = train("whole", **options)
    with pytest.raises(Stopped):
        train(callbacks=stop_after(1), **options)
    resumed = train(**options)
    torch.testing.assert_close(weights_in(resumed.path), weights_in(whole.path), rtol=0, atol=0)
    first, second = resumed.read_metrics()
    assert (first["kl"], second["kl"] > 0, second["sampler/logprob_gap"] < 1e-4) == (0, True, True)
    base, trained = (ModelFiles.find(str(path)) for path in (tiny(kind), resumed.path))
    before, after = (files.load(torch.float32).model.layers[0].mlp for files in (base, trained))
    assert not any(map(torch.equal, before.parameters(), after.parameters()))


def test_a_nested_text_config_is_read(tiny):
    assert "text_config" in json.loads((tiny("qwen3_5") / "config.json").read_text())
    facts = ModelFiles.find(str(tiny("qwen3_5"))).facts()
    assert (facts.chat_format(6, False).context_length, facts.config.hidden_size) == (1024, 128)


@pytest.mark.parametrize("lora", [False, True], ids=["full", "lora"])
def test_with_bf16_only_trained_weights_and_rotary_frequencies_are_float32(tiny, tmp_path, lora):
    trainer = MurphyTrainer(args=config(tiny(), tmp_path, bf16=True, beta=0.1, use_peft=lora))
    models = torch.nn.ModuleList(filter(None, [trainer.model, trainer.models.frozen]))
    held = {(parameter.requires_grad, parameter.dtype) for parameter in models.parameters()}
    assert held == {(True, torch.float32), (False, torch.bfloat16)}
    assert {buffer.dtype for buffer in models.buffers()} == {torch.float32}


def test_merging_in_bf16_keeps_the_rotary_frequencies(tiny, tmp_path):
    adapted(tiny()).save_pretrained(tmp_path)
    merged = ModelFiles.find(str(tmp_path)).load(torch.bfloat16)
    assert {parameter.dtype for parameter in merged.parameters()} == {torch.bfloat16}
    torch.testing.assert_close(list(merged.buffers()), list(tiny_model().buffers()), rtol=0, atol=0)


@pytest.mark.parametrize("kind", KINDS)
def test_samplers_are_sent_what_a_merged_checkpoint_would_hold(tiny, tmp_path, kind):
    model = adapted(tiny(kind))
    weights = PolicyWeights(model, writes=True)
    sent, shapes = dict(weights.tensors()), weights.shapes()
    assert list(shapes.items()) == [(name, list(tensor.shape)) for name, tensor in sent.items()]
    assert set(sent) == {name for name in weights_in(tiny(kind)) if ".visual." not in name}

    sampler = TransformersSampler(tiny_model(kind, seed=1), is_copy=True)
    weights.send_to(sampler, 1)
    completion = asyncio.run(sampler.sample(Request(PROMPT, 6, (), seed=0)))
    expected = plain_logprobs(model, PROMPT, completion.ids)
    torch.testing.assert_close(torch.tensor(completion.logprobs), expected, rtol=0, atol=1e-4)

    model.merge_and_unload().save_pretrained(tmp_path)
    torch.testing.assert_close(sent, weights_in(tmp_path))


def test_an_adapter_for_a_server_names_the_layers_as_the_base_does(tiny, tmp_path):
    PolicyWeights(adapted(tiny("qwen3_5")), writes=True).save_adapter(tmp_path)
    layers = {
        name.removeprefix("base_model.model.").partition(".lora_")[0]
        for name in weights_in(tmp_path)
    }
    assert layers and {f"{layer}.weight" for layer in layers} < set(weights_in(tiny("qwen3_5")))


def test_lora_on_experts_is_not_sent_as_an_adapter(train):
    server = {"vllm_server_base_url": "http://127.0.0.1:1", "vllm_sync": "adapter"}
    with pytest.raises(InputError, match="cannot send LoRA on experts"):
        train(kind="qwen3_moe", use_peft=True, **server)


def test_lora_target_parameters_adds_the_experts(train):
    targets = {"lora_target_modules": ["q_proj"], "lora_target_parameters": ["experts.down_proj"]}
    folder = train(kind="qwen3_moe", use_peft=True, max_steps=1, **targets, **SMALL)
    assert {name.split(".")[-3] for name in weights_in(folder.path)} == {"q_proj", "experts"}


@pytest.mark.parametrize("lost", ["down_proj", "model.norm", "experts.lora_B"])
def test_any_missing_tensor_is_an_error(tiny, tmp_path, lost):
    folder = tiny("qwen3_moe")
    model = adapted(folder) if "lora" in lost else AutoModelForCausalLM.from_pretrained(folder)
    model.save_pretrained(tmp_path)
    restore_weights(model, tmp_path)
    saved, (path,) = weights_in(tmp_path), tmp_path.glob("*.safetensors")
    save_file({name: saved[name].clone() for name in saved if lost not in name}, path)
    with pytest.raises(InputError, match=f"has no .*{lost}"):
        restore_weights(model, tmp_path)
    with pytest.raises(InputError, match=r"lacks \d of the weights|missing adapter keys"):
        ModelFiles.find(str(tmp_path)).load(torch.float32)
