import pytest
import torch

from murphy.models import rounding
from murphy.models.rounding import KeptChange, round_stochastically

NARROW = [torch.bfloat16, torch.float16]


def nudged(seed, size, scale, dtype=torch.bfloat16):
    """Weights as a pretrained model has them, and a change to them."""
    generator = torch.Generator().manual_seed(seed)
    base, change = torch.randn(2, size, generator=generator)
    return (0.1 * base).to(dtype).float(), scale * change


@pytest.mark.parametrize("dtype", NARROW)
@pytest.mark.parametrize("value", [1 + 2**-12, 1 - 2**-13, -3.0001, 1e-7, -1e-9, 255.9])
def test_a_value_becomes_one_of_two_neighbours_and_is_exact_on_average(dtype, value):
    exact = torch.full((100_000,), value)
    rounded = round_stochastically(exact, dtype, "a")
    low, high = rounded.unique()
    assert low.float() < value < high.float() and torch.nextafter(low, high) == high
    assert abs(rounded.double().mean() - exact[0]) < 0.006 * (high - low).double()


@pytest.mark.parametrize("dtype", NARROW)
def test_values_that_need_no_rounding_stay(dtype):
    patterns = torch.arange(-(2**15), 2**15, dtype=torch.int16).view(dtype)
    rounded = round_stochastically(patterns.float(), dtype, "a")
    torch.testing.assert_close(rounded, patterns, rtol=0, atol=0, equal_nan=True)


def test_the_result_follows_from_the_name_and_leaves_torchs_own_seed(monkeypatch):
    monkeypatch.setattr(rounding, "_CHUNK", 1000)
    values, state = torch.randn(70, 50).T, torch.get_rng_state()
    first, again, other = (round_stochastically(values, torch.bfloat16, name) for name in "aab")
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(first.float(), values, rtol=2**-7, atol=0)


@pytest.mark.parametrize("dtype", NARROW)
def test_a_change_that_nearest_rounding_loses_is_kept_and_the_loss_is_noticed(dtype):
    base, change = nudged(0, 500_000, 3e-6, dtype)
    nearest, stochastic = KeptChange(), KeptChange()
    nearest.add(change, base + change, (base + change).to(dtype))
    stochastic.add(change, base + change, round_stochastically(base + change, dtype, "a"))
    assert (nearest.share < 0.2, nearest.is_too_small) == (True, True)
    assert (stochastic.share, stochastic.is_too_small) == (pytest.approx(1, abs=0.06), False)


@pytest.mark.parametrize("scale", [0, 1e-9, 1e-7, 1e-5, 1e-3])
@pytest.mark.parametrize("base_dtype", [torch.bfloat16, torch.float32])
def test_chance_raises_no_alarm(scale, base_dtype):
    for seed in range(60):
        base, change = nudged(seed, 10 ** (1 + seed % 4), scale, base_dtype)
        kept = KeptChange()
        kept.add(
            change, base + change, round_stochastically(base + change, torch.bfloat16, str(seed))
        )
        assert not kept.is_too_small, seed
