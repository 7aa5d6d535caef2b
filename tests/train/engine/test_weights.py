"""Small updates are kept: in the trainer's weights, and in those that a 16-bit sampler is sent."""

import pytest
import torch
from peft import LoraConfig
from tiny_models import byte_tokenizer, config, tiny_model

from murphy.rollout.samplers.base import SamplerError
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.train import MurphyTrainer
from murphy.train.engine import weights
from murphy.train.engine.policy import prepare
from murphy.train.engine.weights import PolicyWeights

SMALL = {"num_generations": [3], "prompts_per_step": 1, "max_train_tasks": 1, "max_steps": 1}


def flat(tensors):
    return torch.cat([tensor.detach().float().flatten() for tensor in tensors])


def published(kind="qwen3"):
    """Its weights are bf16 values."""
    return tiny_model(kind).bfloat16().float()


def nudge(model, scale):
    for parameter in model.parameters():
        if parameter.requires_grad:
            parameter.data += scale * torch.randn_like(parameter)
    return model


def share_kept(kind, policy, dtype):
    sampler_model = tiny_model(kind, seed=1).to(dtype)
    policy.send_to(TransformersSampler(sampler_model, is_copy=True), 1)
    base = flat(published(kind).parameters())
    change = flat(tensor for _, tensor in policy.module_tensors()) - base
    return float((flat(sampler_model.parameters()) - base).dot(change) / change.dot(change))


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("kind", ["qwen3", "qwen3_moe", "gpt2"])
def test_a_small_adapter_reaches_a_samplers_copy(kind, dtype):
    lora = LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=kind == "gpt2")
    model = nudge(prepare(published(kind), 1.0, lora), 5e-5)
    policy = PolicyWeights(model, True, autocast=dtype)
    assert share_kept(kind, policy, dtype) == pytest.approx(1, abs=0.08)


def test_a_sync_that_rounds_the_adapter_away_is_an_error(monkeypatch):
    policy = PolicyWeights(nudge(prepare(published(), 1.0, LoraConfig()), 5e-5), True)
    monkeypatch.setattr(weights, "round_stochastically", lambda values, dtype, _: values.to(dtype))
    with pytest.raises(SamplerError, match=r"only 1?\d% of the adapter's change"):
        share_kept("qwen3", policy, torch.bfloat16)


def test_whole_weights_are_rounded_to_the_nearest_only_where_the_trainer_does_so():
    model = nudge(published(), 1e-5)
    in_float32 = PolicyWeights(model, True)
    assert share_kept("qwen3", in_float32, torch.bfloat16) == pytest.approx(1, abs=0.05)
    sent = dict(PolicyWeights(model, True, autocast=torch.bfloat16).tensors(torch.bfloat16))
    torch.testing.assert_close(sent, dict(model.bfloat16().named_parameters()), rtol=0, atol=0)


def test_a_model_given_in_bf16_trains_in_float32_unless_its_run_began_narrow(tmp_path, scorer):
    def trainer(name, **options):
        args = config("", tmp_path / name, **SMALL | options)
        model = tiny_model().bfloat16()
        return MurphyTrainer(model, args, processing_class=byte_tokenizer(), scorer=scorer)

    assert trainer("new").model.dtype == torch.float32
    with pytest.warns(UserWarning, match="round away"), pytest.MonkeyPatch.context() as patch:
        patch.setattr("murphy.train.engine.policy.widen", lambda _: None)  # as format 1 began it
        trainer("old").train()
    with pytest.warns(UserWarning, match="round away"):
        assert trainer("old", max_steps=2).model.dtype == torch.bfloat16
