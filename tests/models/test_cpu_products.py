import copy

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import Qwen2Config, Qwen2ForCausalLM

from murphy.models import cpu_products
from murphy.models.cpu_products import Linear, product, speed_up


@pytest.fixture(autouse=True)
def on_any_cpu(monkeypatch):
    if torch.cuda.is_available() or not torch.backends.mkldnn.is_available():
        pytest.skip("needs oneDNN, and no GPU")
    monkeypatch.setattr(cpu_products, "is_quicker", lambda: True)
    torch.manual_seed(0)


def model_with_biases():
    sizes = {"hidden_size": 256, "intermediate_size": 384, "vocab_size": 300}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    model = Qwen2ForCausalLM(Qwen2Config(num_hidden_layers=2, **sizes, **heads))
    for layer in model.model.layers:
        torch.nn.init.normal_(layer.self_attn.q_proj.bias)
    return model


@pytest.mark.parametrize("shape", [(0,), (1,), (7,), (2, 5)])
@pytest.mark.parametrize("transposed", [False, True])
def test_products_are_those_of_torch(shape, transposed):
    rows = torch.randn(*shape, 600)[..., ::2]
    weight = torch.randn(300, 256).T if transposed else torch.randn(256, 300)
    expected = (rows.double() @ weight.double().T).float()
    torch.testing.assert_close(product(rows, weight), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("checkpointing", [False, True])
def test_gradients_and_names_are_the_plain_models(lora, checkpointing):
    plain = model_with_biases()
    if checkpointing:
        plain.gradient_checkpointing_enable()
    quick = copy.deepcopy(plain)
    speed_up(quick)
    attention = quick.model.layers[0].self_attn
    assert (type(attention.q_proj), type(attention.k_proj)) == (Linear, torch.nn.Linear)
    ids, gradients = torch.randint(300, (2, 9)), []
    for model in (plain, quick):
        if lora:
            torch.manual_seed(1)
            adapter = LoraConfig(target_modules="all-linear", init_lora_weights=False)
            model = get_peft_model(model, adapter)
        model.train()(input_ids=ids, labels=ids).loss.backward()
        trained = {name: one for name, one in model.named_parameters() if one.requires_grad}
        gradients.append({name: one.grad for name, one in trained.items()})
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)


def test_mixed_precision_is_left_to_torch():
    layer, rows = Linear(256, 256), torch.randn(3, 256)
    with torch.autocast("cpu"):
        assert torch.equal(layer(rows), torch.nn.functional.linear(rows, layer.weight, layer.bias))
        assert layer(rows).dtype == torch.bfloat16
