"""Sampler and trainer have the model's own log-probs, or the model is refused."""

import asyncio

import numpy as np
import pytest
import torch
from tiny_models import plain_logprobs, tiny_model
from transformers import AutoConfig, AutoModelForCausalLM

from murphy.common.errors import InputError
from murphy.rollout.samplers.base import Request
from murphy.rollout.samplers.transformers_sampler import TransformersSampler
from murphy.train.engine.policy import prepare

INKLING = {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 2, "swa_head_dim": 32}
INKLING |= {"moe_intermediate_size": 32, "n_routed_experts": 4, "num_experts_per_tok": 2}
RECURRENT = {"vocab_size": 320, "hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 3}
RECURRENT |= {"num_attention_heads": 2, "attention_window_size": 8, "logits_soft_cap": 0.5}
MODELS = {
    "inkling": lambda: tiny_model("inkling_text", logits_mup_width_multiplier=24.0, **INKLING),
    "recurrent_gemma": lambda: AutoModelForCausalLM.from_config(
        AutoConfig.for_model("recurrent_gemma", **RECURRENT)
    ),
    "mamba": lambda: tiny_model("mamba"),
    "rwkv": lambda: tiny_model("rwkv"),
}


@pytest.mark.parametrize("kind", MODELS)
@torch.no_grad()
def test_unusual_heads_and_caches_give_the_models_own_logprobs(kind):
    model = prepare(MODELS[kind](), temperature=1.0)
    sampler = TransformersSampler(model)
    prompts = ([3], list(range(1, 12)))
    requests = [Request(prompt, length, (), seed=length) for prompt in prompts for length in (2, 5)]

    async def sample_together():
        return await asyncio.gather(*map(sampler.sample, requests))

    for request, completion in zip(requests, asyncio.run(sample_together()), strict=True):
        own = plain_logprobs(model, request.prompt_ids, completion.ids)
        ids = torch.tensor([request.prompt_ids + completion.ids])
        trained = torch.arange(len(request.prompt_ids), ids.shape[1]) - 1
        labels = torch.tensor([completion.ids])
        fused = model(input_ids=ids, trained=trained, shift_labels=labels, fused_lm_head=True)
        np.testing.assert_allclose(completion.logprobs, own, atol=1e-4)
        np.testing.assert_allclose(fused.log_probs[0], own, atol=1e-4)


@pytest.mark.parametrize("change", [lambda logits: 1.05 * logits, lambda logits: logits[..., :99]])
def test_a_head_that_the_trainer_does_not_know_is_refused(change):
    model = tiny_model()
    model.lm_head.register_forward_hook(lambda _, __, logits: change(logits))
    with pytest.raises(InputError, match=r"qwen3 architecture cannot be trained.*head"):
        prepare(model, temperature=0.7)
