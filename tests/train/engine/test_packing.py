import copy
from unittest.mock import Mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import LoraConfig
from tiny_models import gradients, plain_logprobs, random_trees, tiny_model

from murphy.common.errors import InputError
from murphy.models.attention import PACKED_ARCHITECTURES, why_not_packed, why_not_shared
from murphy.rollout.tree import Node
from murphy.train.checkup.measures import peak_bytes
from murphy.train.engine import cpu_head
from murphy.train.engine.forward import row_logprobs
from murphy.train.engine.packing import (
    KEYS_PER_POSITION,
    empty_row,
    pack,
    shard_rows,
    smaller_budget,
)
from murphy.train.engine.policy import prepare, warn_about_precision
from murphy.train.engine.weights import PolicyWeights

CPU = torch.device("cpu")


def nodes_of(seed):
    return [node for tree in random_trees(seed) for node in tree.nodes]


def with_lora(model):
    model = prepare(model, 0.7, LoraConfig(r=4, task_type="CAUSAL_LM"))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=0.05)
    return model


@given(st.integers(0, 10**6), st.integers(1, 150), st.booleans())
def test_every_sequence_can_be_read_back_from_its_row(seed, budget, share):
    nodes = nodes_of(seed)
    rows = pack(nodes, budget, share=share)
    assert sorted(id(node) for row in rows for node in row.examples) == sorted(map(id, nodes))
    for row in rows:
        assert (share and len(row) <= budget) or len(row.segments) == 1
        assert row.labels[row.trained][row.tokens].tolist() == [
            token for node in row.examples for token in node.completion_ids
        ]
        paths = [row.input_ids[path].tolist() for _, path in row.segments]
        assert all(
            row.position_ids[path].tolist() == list(range(len(path))) for _, path in row.segments
        )
        for node in row.examples:
            inputs = (node.prompt_ids + node.completion_ids)[:-1]
            assert any(path[: len(inputs)] == inputs for path in paths)


@given(st.integers(0, 10**6))
def test_one_row_holds_each_distinct_prefix_once(seed):
    sequences = [node.prompt_ids + node.completion_ids for node in nodes_of(seed)]
    prefixes = {
        tuple(sequence[:end]) for sequence in sequences for end in range(2, len(sequence) + 1)
    }
    assert [len(row) for row in pack(nodes_of(seed), 10**6)] == [len(prefixes)]


@given(st.integers(0, 10**6), st.integers(20, 400), st.integers(1, 9))
def test_any_tree_is_shared_out_evenly_to_any_number_of_ranks(seed, budget, ranks):
    shards = shard_rows(nodes_of(seed), budget, ranks)
    loads = [sum(map(len, shard)) for shard in shards]
    assert len({len(shard) for shard in shards}) == 1
    assert sum(len(row.examples) for shard in shards for row in shard) == len(nodes_of(seed))
    assert max(loads) - min(loads) <= max(len(row) for shard in shards for row in shard)


def test_short_answers_to_a_long_prompt_gather_a_bounded_number_of_keys():
    rows = pack([Node(str(index), [1] * 300, [index, 2]) for index in range(72)], 512)
    keys = [sum(len(path) for _, path in row.segments) for row in rows]
    assert (len(rows), max(keys) <= KEYS_PER_POSITION * 512) == (6, True)


@pytest.mark.parametrize("variant", ["full", "lora", "checkpointing", "lora+checkpointing"])
@pytest.mark.parametrize("kind", [*PACKED_ARCHITECTURES, "gpt2"])
def test_packed_gradients_equal_plain_ones(kind, variant, device):
    assert (why_not_packed(tiny_model(kind).config) is None) == (kind != "gpt2")
    assert_gradients_are_plain(tiny_model(kind).to(device), variant)


def assert_gradients_are_plain(model, variant="checkpointing"):
    model = with_lora(model) if "lora" in variant else prepare(model, 0.7)
    model.train()
    nodes, share = nodes_of(1), why_not_packed(model.config) is None
    for node in nodes:
        (
            node.advantage * plain_logprobs(model, node.prompt_ids, node.completion_ids, 0.7).sum()
        ).backward()
    plain = gradients(model)
    if "checkpointing" in variant:
        model.gradient_checkpointing_enable()
    for row in pack(nodes, 70, share=share):
        weights = [node.advantage for node in row.examples for _ in node.completion_ids]
        logprobs = row_logprobs(model, row, model.device, share)[0]
        logprobs.dot(logprobs.new_tensor(weights)).backward()
    torch.testing.assert_close(gradients(model), plain, rtol=1e-3, atol=2e-4)


WINDOWS = {
    "mistral": {"sliding_window": 5},
    "qwen3": {"sliding_window": 5, "use_sliding_window": True, "max_window_layers": 1},
    "olmo3": {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]},
}


@pytest.mark.parametrize("kind", WINDOWS)
def test_a_sliding_window_is_packed_but_not_shared_by_the_sampler(kind, device):
    model = tiny_model(kind, **WINDOWS[kind]).to(device)
    assert (why_not_packed(model.config), "sliding" in why_not_shared(model.config)) == (None, True)
    assert_gradients_are_plain(model)


def test_a_routers_balancing_loss_is_not_trained():
    assert_gradients_are_plain(tiny_model("qwen3_moe", output_router_logits=True))


def test_linear_attention_trains_unpacked_and_says_why(device):
    model = tiny_model("qwen3_5").to(device)
    assert "linear attention" in why_not_packed(model.config)
    assert_gradients_are_plain(model)


def test_positions_that_depend_on_a_rows_length_are_not_packed():
    config = tiny_model("olmo3").config
    config.rope_parameters["full_attention"]["rope_type"] = "dynamic"
    assert "position encoding" in why_not_packed(config)


def flash_on_a_cpu(
    query, key, value, query_starts, key_starts, max_q, max_k, _, scale, window, *__
):
    """What flash attention documents: query i of a sequence sees the keys from
    i + keys - queries - window[0] to i + keys - queries + window[1]. -1 is no limit."""
    assert query_starts.dtype == key_starts.dtype == torch.int32
    assert all(item.is_contiguous() for item in (query, key, value, query_starts, key_starts))
    assert (query_starts[[0, -1]].tolist(), key_starts[-1]) == ([0, len(query)], len(key))
    lengths, spans = query_starts.diff().tolist(), key_starts.diff().tolist()
    assert (max_q, max_k) == (max(lengths), max(spans))
    before, after = (torch.inf if side < 0 else side for side in window)
    blocks = []
    for length, span in zip(lengths, spans, strict=True):
        ahead = torch.arange(span) - (torch.arange(length)[:, None] + span - length)
        blocks.append((ahead >= -before) & (ahead <= after))
    heads_first = (item.transpose(0, 1) for item in (query, key, value))
    output = torch.nn.functional.scaled_dot_product_attention(
        *heads_first, torch.block_diag(*blocks), scale=scale, enable_gqa=True
    )
    return output.transpose(0, 1), None, None


@pytest.mark.parametrize("kind", ["qwen3", "olmo3"])
def test_one_variable_length_call_a_layer_gives_the_plain_gradient(kind, monkeypatch):
    """torch's own `varlen_attn` takes the arguments. Only the CUDA kernel under it is replaced."""
    kernel = Mock(side_effect=flash_on_a_cpu)
    monkeypatch.setattr(torch.ops.torch_attn, "_varlen_attn", kernel)
    monkeypatch.setattr("murphy.train.engine.row_attention.has_flash_kernel", lambda query: True)
    model = tiny_model(kind, **(WINDOWS[kind] if kind == "olmo3" else {}))
    assert_gradients_are_plain(model, "full")
    assert kernel.call_count == model.config.num_hidden_layers * len(pack(nodes_of(1), 70))
    assert len(row_logprobs(model, empty_row(), CPU, True)[0]) == 0


@pytest.mark.parametrize("kind", ["qwen3", "gpt2"])
def test_cudnn_is_kept_out_of_packed_and_unpacked_rows(kind):
    torch.backends.cuda.enable_cudnn_sdp(True)
    prepare(tiny_model(kind), 1.0)
    assert not torch.backends.cuda.cudnn_sdp_enabled()


def test_an_8000_token_answer_trains_past_the_budget():
    model = prepare(tiny_model(max_position_embeddings=9000, num_hidden_layers=1), 1.0)
    long = Node("0", [1, 2, 3], [index % 97 for index in range(8000)])
    rows = pack([long, Node("1", [1, 2, 3], [200, 7])], 512)
    logprobs = row_logprobs(model, rows[0], CPU, True)[0]
    logprobs.mean().backward()
    assert (len(rows), bool(gradients(model))) == (2, True)
    with torch.no_grad():
        torch.testing.assert_close(
            logprobs,
            plain_logprobs(model, long.prompt_ids, long.completion_ids),
            rtol=1e-4,
            atol=1e-3,
        )


@pytest.mark.slow
@pytest.mark.parametrize(("may_keep", "copies"), [(1 << 30, 1.1), (1 << 27, 0.5)])
def test_logits_are_held_once_up_to_a_limit_and_in_tiles_beyond(may_keep, copies, monkeypatch):
    monkeypatch.setattr(cpu_head, "MAX_KEPT_BYTES", may_keep)
    model = prepare(tiny_model(vocab_size=151_936, hidden_size=16, num_hidden_layers=1), 1.0)
    (row,) = pack([Node("0", [1] * 300, list(range(400)))], 4096)
    peak = peak_bytes(lambda: row_logprobs(model, row, CPU, True)[0].sum().backward(), CPU)
    assert peak < 400 * 151_936 * 4 * copies


def test_reading_merged_weights_leaves_the_frozen_ones_bit_identical():
    model = with_lora(tiny_model())
    before = copy.deepcopy(model.state_dict())
    merged = dict(PolicyWeights(model, True).tensors())
    assert PolicyWeights(model, True).shapes() == {
        name: list(tensor.shape) for name, tensor in merged.items()
    }
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    torch.testing.assert_close(merged, dict(model.merge_and_unload().named_parameters()))


def test_lora_on_the_head_is_refused_and_narrow_weights_get_a_warning():
    with pytest.raises(InputError, match="lm_head"):
        prepare(tiny_model("olmo2"), 1.0, LoraConfig(target_modules=".*head"))
    with pytest.warns(UserWarning, match="round away"):
        warn_about_precision(tiny_model().bfloat16())


@pytest.mark.parametrize(("prompt", "expected"), [(1, 50), (30, 100)])
def test_rows_are_made_smaller_unless_that_repeats_a_long_prompt(prompt, expected):
    examples = [Node(str(first), [1] * prompt, [first] * 10) for first in range(20)]
    assert smaller_budget(examples, 100, 50) == expected
    assert smaller_budget(examples, 40, 50) == 40
