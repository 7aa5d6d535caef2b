import pytest
import torch
from tiny_models import tiny_model
from trl.kernels.chunked_logprob import ChunkedLogProbFunction

from murphy.train import Example
from murphy.train.engine import cpu_head
from murphy.train.engine.forward import row_logprobs
from murphy.train.engine.packing import pack
from murphy.train.engine.policy import prepare


@pytest.fixture(autouse=True)
def small_tile(monkeypatch):
    """So that these small vocabularies count as large."""
    monkeypatch.setattr(cpu_head, "TILE", 2)


def trls(hidden, weight, labels, temperature):
    settings = temperature, 16, None, 1.0, ("entropy",)
    return ChunkedLogProbFunction.apply(hidden, weight, None, labels, *settings)[:2]


def in_float64(hidden, weight, labels, temperature):
    logprobs = (hidden.double() @ weight.double().T / temperature).log_softmax(-1)
    chosen = logprobs.gather(1, labels[:, None])[:, 0]
    return chosen.float(), -(logprobs.exp() * logprobs).sum(-1).float()


def outputs_and_gradients(head, hidden, weight, labels, factors):
    hidden, weight = hidden.clone().requires_grad_(), weight.clone().requires_grad_()
    outputs = head(hidden, weight, labels, 0.7)
    used = [pair for pair in zip(outputs, factors, strict=True) if pair[1] is not None]
    sum(output.dot(factor) for output, factor in used).backward()
    return *outputs, hidden.grad, weight.grad


@pytest.mark.parametrize("other", [trls, in_float64])
@pytest.mark.parametrize("trained", [(True, False), (False, True), (True, True)])
@pytest.mark.parametrize("spread", [0.1, 1, 10])
def test_values_and_gradients_equal_trls_and_the_definition(other, trained, spread, monkeypatch):
    monkeypatch.setattr(cpu_head, "_BLOCK_VALUES", 200)
    torch.manual_seed(0)
    inputs = torch.randn(11, 8) * spread, torch.randn(50, 8), torch.randint(50, (11,))
    factors = [torch.randn(11) if is_trained else None for is_trained in trained]
    ours = outputs_and_gradients(cpu_head.plain_head, *inputs, factors)
    theirs = outputs_and_gradients(other, *inputs, factors)
    torch.testing.assert_close(ours, theirs, rtol=1e-4, atol=3e-5 * max(1, spread) ** 2)


@pytest.mark.parametrize("trained", [(True, False), (True, True)])
@pytest.mark.parametrize("stored", [torch.float32, torch.bfloat16])
def test_in_bf16_it_errs_no_more_than_plain_torch(trained, stored):
    def plain(hidden, weight, labels, temperature):
        logprobs = ((hidden @ weight.T).float() / temperature).log_softmax(-1)
        return logprobs.gather(1, labels[:, None])[:, 0], -(logprobs.exp() * logprobs).sum(-1)

    def results(head):
        mixed = torch.autocast("cpu", torch.bfloat16)(head)
        return outputs_and_gradients(mixed, hidden, weight.to(stored), labels, factors)

    torch.manual_seed(0)
    hidden, weight, labels = torch.randn(90, 32), torch.randn(300, 32), torch.randint(300, (90,))
    factors = [torch.randn(90) if is_trained else None for is_trained in trained]
    exact = outputs_and_gradients(in_float64, hidden, weight, labels, factors)
    for ours, theirs, right in zip(
        results(cpu_head.plain_head), results(plain), exact, strict=True
    ):
        assert ours.dtype == theirs.dtype
        assert (ours - right).norm() < 1.2 * (theirs - right).norm() < 0.1 * right.norm()


def test_a_label_whose_probability_rounds_to_one_keeps_its_gradient():
    inputs = torch.tensor([[14.0]]), torch.tensor([[1.0], [0.0], [0.0]]), torch.tensor([0])
    factors = torch.ones(1), None
    ours = outputs_and_gradients(cpu_head.plain_head, *inputs, factors)
    assert -1e-8 < ours[0].item() < 0
    exact = outputs_and_gradients(in_float64, *inputs, factors)
    torch.testing.assert_close((ours[0], *ours[2:]), (exact[0], *exact[2:]), rtol=1e-4, atol=0)


def test_a_row_too_large_to_keep_goes_to_trls_head_with_the_same_result(monkeypatch):
    model = prepare(tiny_model(), temperature=0.8)
    (row,) = pack([Example([1, 2, 3], ids) for ids in ([4, 5], [4, 6, 7])], 64)
    calls, apply = [], ChunkedLogProbFunction.apply
    monkeypatch.setattr(
        ChunkedLogProbFunction, "apply", lambda *given: calls.append(given) or apply(*given)
    )
    ours = row_logprobs(model, row, model.device, share=True)
    assert not calls
    monkeypatch.setattr(cpu_head, "MAX_KEPT_BYTES", 100)
    torch.testing.assert_close(row_logprobs(model, row, model.device, share=True), ours)
    assert len(calls) == 1
