import copy

import pytest
import torch
from peft import LoraConfig, inject_adapter_in_model
from transformers.pytorch_utils import Conv1D

from murphy.models.lora_layers import round_outputs_once

LAYERS = {
    "plain": lambda: torch.nn.Linear(64, 256, bias=False),
    "bias": lambda: torch.nn.Linear(64, 256),
    "transposed": lambda: Conv1D(256, 64),
}


def adapted(kind, scale):
    """A layer as the trainer holds it in bf16, and the same values in float32."""
    torch.manual_seed(0)
    lora = LoraConfig(target_modules=["0"], lora_alpha=24, fan_in_fan_out=kind == "transposed")
    exact = inject_adapter_in_model(lora, torch.nn.Sequential(LAYERS[kind]().bfloat16().float()))
    torch.nn.init.normal_(exact[0].lora_B["default"].weight, std=scale)
    narrow = copy.deepcopy(exact)
    narrow[0].base_layer.bfloat16()
    return narrow, exact


def change_in(model, inputs):
    outputs = model(inputs).float()
    model[0].enable_adapters(False)
    without = model(inputs).float()
    model[0].enable_adapters(True)
    return (outputs - without).flatten().detach()


@pytest.mark.parametrize("autocast", [False, True])
@pytest.mark.parametrize("kind", LAYERS)
def test_a_small_change_reaches_the_outputs_in_bf16(kind, autocast):
    narrow, exact = adapted(kind, 5e-6)
    inputs = torch.randn(4, 500, 64).bfloat16()
    wanted = change_in(exact, inputs.float())
    with torch.autocast("cpu", enabled=autocast):
        in_peft = change_in(narrow, inputs)
        round_outputs_once(narrow)
        ours = change_in(narrow, inputs)
    assert in_peft.dot(wanted) / wanted.dot(wanted) < 0.3
    assert ours.dot(wanted) / wanted.dot(wanted) == pytest.approx(1, abs=0.06)


@pytest.mark.parametrize("kind", LAYERS)
def test_outputs_and_gradients_are_those_of_float32_up_to_rounding(kind):
    narrow, exact = adapted(kind, 0.05)
    round_outputs_once(narrow)
    inputs, direction = torch.randn(2, 9, 64), torch.randn(2, 9, 256)
    results = []
    for model in (narrow, exact):
        own = inputs.clone().requires_grad_()
        with torch.autocast("cpu", enabled=model is narrow):
            outputs = model(own).float()
        trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
        results.append([outputs, *torch.autograd.grad(outputs, [own, *trained], direction)])
    assert len(results[0]) == 4
    for ours, wanted in zip(*results, strict=True):
        assert (ours - wanted).norm() < 0.01 * wanted.norm()


def test_a_new_adapter_changes_no_bit():
    narrow, _ = adapted("bias", 0.0)
    round_outputs_once(narrow)
    assert not change_in(narrow, torch.randn(50, 64).bfloat16()).any()
