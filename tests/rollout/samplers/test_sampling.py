import asyncio
import itertools
import random

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from scipy.stats import chisquare
from tiny_models import plain_logprobs, tiny_model
from transformers import TopPLogitsWarper

from murphy.models.attention import SHARING_ARCHITECTURES, enable_sharing
from murphy.rollout.samplers import key_store, prompt_cache, transformers_sampler
from murphy.rollout.samplers.base import Request, SamplerError
from murphy.rollout.samplers.decoding import SharedDecoder
from murphy.rollout.samplers.drawing import draw
from murphy.rollout.samplers.transformers_sampler import TransformersSampler

STOPS = tuple(range(290, 320))
REQUESTS = [
    Request(prompt, 90, STOPS[seed:], seed, 0.7)
    for prompt in ([5], [1, 2, 3], [*range(25), 7, 7], list(range(12)), list(range(40)))
    for seed in range(0, 30, 6)
]


def sample_all(sampler, requests, stagger=0):
    async def later(index, request):
        for _ in range(index * stagger):
            await asyncio.sleep(0)
        return await sampler.sample(request)

    async def everything():
        return await asyncio.gather(*map(later, range(len(requests)), requests))

    return asyncio.run(everything())


@pytest.mark.parametrize("kind", [*SHARING_ARCHITECTURES, "gpt2"])
def test_logprobs_are_the_models_while_rows_come_and_go(kind, device):
    model = tiny_model(kind).to(device)
    model.generation_config.update(do_sample=True, top_k=1, repetition_penalty=2.0)
    completions = sample_all(TransformersSampler(model), REQUESTS, stagger=3)
    assert len({len(completion.ids) for completion in completions}) > 3
    for request, completion in zip(REQUESTS, completions, strict=True):
        assert not set(completion.ids[:-1]) & set(request.stop_ids)
        expected = plain_logprobs(model, request.prompt_ids, completion.ids, 0.7).cpu()
        torch.testing.assert_close(torch.tensor(completion.logprobs), expected, rtol=0, atol=1e-4)


def test_a_snug_cache_grows_and_shrinks_without_changing_a_logprob(monkeypatch):
    model, sizes, span = tiny_model(), [], key_store.Store.span
    monkeypatch.setattr(key_store, "_wants_snug", lambda _: True)  # in float32, to be exact
    monkeypatch.setattr(key_store, "_SNUG", 3)
    monkeypatch.setattr(
        key_store.Store, "span", lambda *args: sizes.append((span(*args), args[1])) or sizes[-1][0]
    )
    completions = sample_all(TransformersSampler(model), REQUESTS[::-1], stagger=9)
    assert all(0 <= read - needed <= 6 for read, needed in sizes)
    for store in (sizes[::2], sizes[1::2]):
        assert any(after < before for (before, _), (after, _) in itertools.pairwise(store))
    for request, completion in zip(REQUESTS[::-1], completions, strict=True):
        expected = plain_logprobs(model, request.prompt_ids, completion.ids, 0.7)
        torch.testing.assert_close(torch.tensor(completion.logprobs), expected, rtol=0, atol=1e-4)


def test_short_and_long_prompts_in_turn_keep_the_cache_within_its_budget(monkeypatch):
    model, budget, sizes, span = tiny_model(), 600, [], key_store.Store.span
    token_bytes = transformers_sampler.bytes_per_token(model.config, 4)
    monkeypatch.setattr(transformers_sampler, "_CPU_CACHE_BYTES", budget * token_bytes)
    monkeypatch.setattr(key_store, "_GROWTH", 2)
    monkeypatch.setattr(
        key_store.Store, "span", lambda *args: sizes.append(args[0].data.nbytes) or span(*args)
    )
    draws = random.Random(0)
    lengths = [4] * 30 + [100] + [5] * 30 + [120, 90] + [3] * 30
    requests = [
        Request([draws.randrange(3, 40) for _ in range(length)], 6 + seed % 7, STOPS, seed, 0.7)
        for seed, length in enumerate(lengths)
    ]
    completions = sample_all(TransformersSampler(model), requests)
    assert budget / 2 < max(sizes) / token_bytes <= budget
    for request, completion in zip(requests, completions, strict=True):
        expected = plain_logprobs(model, request.prompt_ids, completion.ids, 0.7)
        torch.testing.assert_close(torch.tensor(completion.logprobs), expected, rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("snug", [False, True])
@pytest.mark.parametrize("budget", [500, 100_000])
def test_prompts_are_padded_only_to_like_ones_and_share_one_budget(monkeypatch, budget, snug):
    model, steps, audiences = tiny_model(), [], prompt_cache.PromptCache.audiences

    def watched(cache, prompt_of):
        found = audiences(cache, prompt_of)
        steps.append((cache.room, [(~one.padding).sum(1).tolist() for one in found]))
        return found

    token_bytes = transformers_sampler.bytes_per_token(model.config, 4)
    monkeypatch.setattr(transformers_sampler, "_CPU_CACHE_BYTES", budget * token_bytes)
    monkeypatch.setattr(key_store, "_wants_snug", lambda _: snug)
    monkeypatch.setattr(prompt_cache, "_SHORT", 4)
    monkeypatch.setattr(prompt_cache.PromptCache, "audiences", watched)
    draws = random.Random(budget)
    stems = [[draws.randrange(3, 40) for _ in range(70)] for _ in range(3)]
    prompts = [[*draws.choice(stems)[: draws.randrange(70)], number] for number in range(30)]
    requests = [
        Request(draws.choice(prompts), draws.randint(2, 14), STOPS, seed, 0.7) for seed in range(60)
    ]
    completions = sample_all(TransformersSampler(model, is_fixed=True), requests, stagger=2)
    assert max(room for room, _ in steps) <= budget
    assert max(len(shelves) for _, shelves in steps) > 2
    assert all(max(one) <= max(4, 1.4 * min(one)) for _, shelves in steps for one in shelves)
    for request, completion in zip(requests, completions, strict=True):
        expected = plain_logprobs(model, request.prompt_ids, completion.ids, 0.7)
        torch.testing.assert_close(torch.tensor(completion.logprobs), expected, rtol=0, atol=1e-4)


def test_an_answer_depends_on_its_seed_and_not_on_its_batch(monkeypatch, device):
    sampler = TransformersSampler(tiny_model().to(device))
    together = [completion.ids for completion in sample_all(sampler, REQUESTS)]
    monkeypatch.setattr(transformers_sampler, "_MAX_ROWS", 2)
    backwards = sample_all(sampler, REQUESTS[::-1], stagger=5)
    assert [completion.ids for completion in reversed(backwards)] == together
    assert len(set(map(tuple, together[:5]))) == 5


def test_common_beginnings_are_read_once_and_finished_rows_are_dropped():
    model, read = tiny_model(), []
    model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: read.append(inputs[0].numel())
    )
    prompts = [list(range(40)), [*range(30), 7, 7, 7]]
    requests = [Request(ids, 20, STOPS, seed, 0.03) for ids in prompts for seed in range(8)]
    completions = sample_all(TransformersSampler(model), requests)
    beginnings = {
        (*request.prompt_ids, *completion.ids[:length])
        for request, completion in zip(requests, completions, strict=True)
        for length in range(len(completion.ids))
    }
    assert 40 < len(beginnings) < sum(len(completion.ids) for completion in completions) - 14
    assert sum(read) == 39 + 2 + len(beginnings)
    for request, completion in zip(requests, completions, strict=True):
        expected = plain_logprobs(model, request.prompt_ids, completion.ids, 0.03)
        torch.testing.assert_close(torch.tensor(completion.logprobs), expected, rtol=0, atol=1e-3)


@pytest.mark.parametrize(("retired_budget", "read"), [(0, [22, 20]), (29, [2, 0]), (9, [22, 20])])
def test_a_finished_prompt_is_not_read_again_while_it_is_among_the_latest(retired_budget, read):
    model, counts = tiny_model(), []
    enable_sharing(model)
    model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: counts.append(inputs[0].numel())
    )
    decoder = SharedDecoder(model, retired_budget=retired_budget)

    @torch.no_grad()
    def tokens_read(prompt):
        counts.clear()
        decoder.add(prompt, 1)
        count, logits = sum(counts), decoder.step([99, prompt[-1]])
        decoder.keep([0])
        torch.testing.assert_close(logits[1], model(torch.tensor([prompt])).logits[0, -1])
        return count

    decoder.add([98, 99], 1)  # a row that keeps the batch going
    first = list(range(21))
    assert tokens_read(first) == 20
    assert [tokens_read([*first[:20], 7, 7, 7]), tokens_read(first)] == read
    assert tokens_read(list(range(50, 61))) == 10  # leaves no room for the others
    assert tokens_read(first) == 20


def test_a_fixed_sampler_takes_no_weights():
    with pytest.raises(SamplerError, match="takes no others"):
        TransformersSampler(tiny_model(), is_fixed=True).load(None, 1)


@pytest.mark.parametrize(
    ("temperature", "top_p", "expected"),
    [(1, 1, [0.5, 0.3, 0.15, 0.05]), (0.5, 1, [0.25, 0.09, 0.0225, 0.0025]), (1, 0.7, [0.5, 0.3])],
)
def test_draws_follow_the_distribution(temperature, top_p, expected, device):
    places, count = [700, 3, 4, 299], 4000
    logits = torch.full((count, 701), -torch.inf, device=device)
    logits[:, places] = logits.new_tensor([0.5, 0.3, 0.15, 0.05]).log()
    tokens, logprobs = draw(
        logits,
        [temperature] * count,
        [top_p] * count,
        [np.random.default_rng(seed) for seed in range(count)],
    )
    shares = np.array(expected) / sum(expected)
    counts = [tokens.count(place) for place in places[: len(shares)]]
    assert chisquare(counts, shares * count).pvalue > 0.001
    assert logprobs[0] == pytest.approx(np.log(shares[places.index(tokens[0])]), abs=1e-5)
    assert draw(logits[:1], [0], [1], [np.random.default_rng(0)])[0] == [700]


@pytest.mark.parametrize("top_ps", [[0.3, 0.9, 0.95], [0.3, 1, 0.95]])
def test_each_row_draws_from_its_own_nucleus_however_wide(top_ps, device):
    top_ps, seeded = top_ps * 20, torch.Generator().manual_seed(0)
    spreads = torch.tensor([0.3, 6.0] * 30)[:, None]  # a nucleus of 400 tokens or more; of a few
    logits = torch.randn(60, 2000, generator=seeded) * spreads
    streams = [np.random.default_rng(seed) for seed in range(60)]
    tokens, logprobs = draw(logits.to(device), [1] * 60, top_ps, streams)
    expected = [
        TopPLogitsWarper(top_p)(None, row[None])[0].log_softmax(-1)[token].item()
        for row, top_p, token in zip(logits, top_ps, tokens, strict=True)
    ]
    assert logprobs == pytest.approx(expected, abs=1e-4)


def test_a_broken_model_is_an_error():
    model = tiny_model()
    model.model.norm.weight.data.fill_(torch.nan)
    with pytest.raises(SamplerError, match="not finite"):
        sample_all(TransformersSampler(model), REQUESTS)


def test_an_adapted_model_that_shares_no_prompt_still_reads_each_token_once():
    model, fed = tiny_model("olmo3"), []
    model.get_input_embeddings().register_forward_pre_hook(
        lambda _, inputs: fed.append(inputs[0].numel())
    )
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM", target_modules="all-linear"))
    prompt = list(range(30))
    completion = asyncio.run(TransformersSampler(adapted).sample(Request(prompt, 5, (), seed=0)))
    assert fed == [29, 1, 1, 1, 1, 1]
    with torch.no_grad():
        expected = plain_logprobs(adapted, prompt, completion.ids)
    assert completion.logprobs == pytest.approx(expected.tolist(), abs=1e-4)
