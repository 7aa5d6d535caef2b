"""How large a model is, and what a row's forward and backward pass hold, from its config alone.

Parameters are counted on a model without storage. Activations are counted by what autograd keeps in
a Llama-like layer; tests/train/run/test_memory.py holds that to the allocator's figures.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig

from ...common.errors import InputError
from ..engine.forward import CPU_HEAD_TILE
from ..engine.policy import prepare

_HEAD_POSITIONS, _GPU_HEAD_TILE = 4096, 32768  # the most that TRL's fused head holds at once
_CPU_TILE_COPIES = 8.25  # in float32, at the peak of its backward pass without Triton


@dataclass(frozen=True)
class Pass:
    """How a row goes through the model."""

    positions: int
    keys: int  # gathered for attention: the lengths of all segments' paths
    stored: int  # bytes a weight, which are also those of the residual stream
    computed: int  # bytes a value in a matrix product
    is_full: bool  # whether the model's own weights are trained
    checkpointing: bool
    on_gpu: bool


class ModelSizes:
    """A model's counts of parameters, and the bytes that training on a row takes."""

    def __init__(self, config: PreTrainedConfig) -> None:
        self.config = config.get_text_config()
        model = _without_storage(self.config)
        self.parameters = _count(model)
        self.head = model.get_output_embeddings().weight.numel()
        self.largest_tensor = max(parameter.numel() for parameter in model.parameters())
        stacks = (item for item in model.modules() if isinstance(item, torch.nn.ModuleList))
        layers = max(stacks, key=_count, default=[model])
        self.largest_layer = max(map(_count, layers))
        in_layers = [item for layer in layers for item in layer.named_parameters()]
        self.largest_in_layers = max(parameter.numel() for _, parameter in in_layers)
        self._norms_queries = any("q_norm" in name for name, _ in in_layers)
        self.in_matrices = sum(value.numel() for _, value in in_layers if value.dim() == 2)
        experts = sum(value.numel() for name, value in in_layers if "experts" in name)
        self._experts_a_layer = experts / len(layers)
        self._adapters: dict[str, int] = {}

    def adapter(self, peft_config: Any) -> int:
        """The parameters that this adapter would train."""
        if (key := repr(peft_config)) not in self._adapters:
            plain = copy.deepcopy(peft_config)
            plain.init_lora_weights = True  # other ways to start read the model's weights
            with torch.device("meta"):
                model = prepare(_without_storage(self.config), 1.0, plain)
            trained = (parameter for parameter in model.parameters() if parameter.requires_grad)
            self._adapters[key] = sum(parameter.numel() for parameter in trained)
        return self._adapters[key]

    def cache(self, tokens: int, item_bytes: int) -> int:
        """A sampler's keys and values for so many tokens."""
        kinds = getattr(self.config, "layer_types", None) or []
        layers = self.config.num_hidden_layers - kinds.count("linear_attention")
        return 2 * layers * self._head_widths()[1] * item_bytes * tokens

    def activations(self, row: Pass) -> float:
        """The most that the layers hold at once, besides weights and accumulated gradients."""
        layers, (queries, keys) = self.config.num_hidden_layers, self._head_widths()
        stream = row.positions * self.config.hidden_size * row.stored
        casts = row.computed if row.computed != row.stored else 0  # autocast's copy of a weight
        attention, mlp = self._kept_by_attention(row), self._kept_by_mlp(row)
        layer = attention + mlp + casts * (self.largest_layer - self._experts_a_layer)
        if not row.is_full:  # PEFT adds an adapter of experts to a copy of them
            layer += self._experts_a_layer * row.stored
        # Going back, the MLP's gradients come first. Attention's come once the MLP's part is free.
        key_gradients = 2 * row.keys * (keys + (queries if row.on_gpu else keys)) * row.computed
        in_attention = key_gradients + row.positions * queries * 2 * row.computed - mlp
        in_mlp = 2 * row.positions * self._mlp_width() * self._mlp_bytes(row)
        has_gradient = row.is_full or self._experts_a_layer > 0
        weight_gradient = has_gradient * self.largest_in_layers * row.stored
        going_back = max(in_mlp, in_attention) + weight_gradient + stream
        if not row.checkpointing:
            return layers * layer + going_back + 2 * stream
        # Autocast keeps its copies of all trained weights until the forward pass ends.
        going_forward = row.is_full * casts * self.in_matrices + 1.5 * in_mlp + 4 * stream
        return layers * stream + max(layer + going_back, going_forward)

    def logits(self, row: Pass) -> float:
        """What the fused head holds going back: a tile of logits, and its own gradients."""
        hidden, positions = self.config.hidden_size, min(row.positions, _HEAD_POSITIONS)
        gradients = 4 * (row.is_full * self.head + row.positions * hidden)
        if not row.on_gpu:
            return gradients + _CPU_TILE_COPIES * 4 * positions * CPU_HEAD_TILE
        casts = 2 * hidden if row.computed != row.stored else 0  # of the tile's weights
        return gradients + row.computed * _GPU_HEAD_TILE * (positions + casts)

    def _kept_by_attention(self, row: Pass) -> float:
        """By a layer's first half: its norms, the inputs of its projections, and the kernel."""
        queries, keys = self._head_widths()
        normed = self.config.hidden_size + self._norms_queries * (queries + keys)
        shares_output = row.on_gpu and row.is_full  # the last projection keeps the kernel's own
        values = self._inputs(row, readers=3) + (2 if shares_output else 3) * queries
        a_position = normed * self._norm_bytes(row) + values * row.computed
        kept = row.positions * a_position + 2 * row.keys * keys * row.computed
        return max(kept, row.positions * self._kept_by_linear_attention())

    def _kept_by_linear_attention(self) -> int:
        """For a position, by transformers' own gated delta rule, which works in float32."""
        heads = getattr(self.config, "linear_num_value_heads", 0)
        return heads and 4 * 30 * heads * self.config.linear_value_head_dim

    def _kept_by_mlp(self, row: Pass) -> float:
        """By a layer's second half. An expert also keeps its own copy of its input and output."""
        hidden, experts = self.config.hidden_size, getattr(self.config, "num_experts_per_tok", 0)
        inputs = hidden * self._norm_bytes(row) + self._inputs(row, readers=2) * row.computed
        inner = 4 * self._mlp_width() + 2 * (experts or 0) * hidden
        return row.positions * (inputs + inner * self._mlp_bytes(row))

    def _mlp_bytes(self, row: Pass) -> int:
        """Autocast does not reach experts."""
        return row.stored if self._experts_a_layer else row.computed

    def _inputs(self, row: Pass, readers: int) -> int:
        """Projections share their input, unless each casts it: under autocast, or for LoRA."""
        is_cast = row.computed != (row.stored if row.is_full else 4)
        return self.config.hidden_size * (readers if is_cast else 1)

    def _norm_bytes(self, row: Pass) -> int:
        """A norm keeps its input in float32, and its output too if its weight is trained."""
        return 4 + row.is_full * row.stored

    def _head_widths(self) -> tuple[int, int]:
        """Of a position's queries, and of its keys."""
        config, heads = self.config, getattr(self.config, "num_attention_heads", 1)
        size = getattr(config, "head_dim", None) or config.hidden_size // heads
        return heads * size, (getattr(config, "num_key_value_heads", None) or heads) * size

    def _mlp_width(self) -> int:
        """Of the hidden units that one position goes through, in all its experts."""
        config = self.config
        dense = getattr(config, "intermediate_size", None) or 4 * config.hidden_size
        if not (experts := getattr(config, "num_experts_per_tok", None)):
            return dense
        shared = getattr(config, "shared_expert_intermediate_size", None) or 0
        return experts * (getattr(config, "moe_intermediate_size", None) or dense) + shared


def _without_storage(config: PreTrainedConfig) -> Any:
    """The class is called directly, since under ZeRO-3 `from_config` would start partitioning."""
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"a {config.model_type} model is no causal language model")
    kind: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    with torch.device("meta"):
        return kind(copy.deepcopy(config))


def _count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
