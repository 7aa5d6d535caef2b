"""How large a model is, and what a row's forward and backward pass hold, from its config alone.

Parameters are counted on a model without storage. Activations are counted by what autograd keeps in
a Llama-like layer; tests/train/planning/test_memory.py holds that to the allocator's figures.
"""

import copy
from dataclasses import dataclass
from typing import Any

import torch
from transformers import MODEL_FOR_CAUSAL_LM_MAPPING, PreTrainedConfig

from ...common.errors import InputError
from ..engine import cpu_head
from ..engine.policy import prepare

_HEAD_POSITIONS, _GPU_HEAD_TILE = 4096, 32768  # the most that TRL's fused head holds at once
_CPU_TILE_COPIES = 8.25  # in float32, at the peak of its backward pass without Triton
_DELTA_RULE_COPIES = 29  # of a position's values, as measured on Qwen3.5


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
        differs = self.config.is_heterogeneous
        self._layer_configs = list(self.config.per_layer_config) if differs else [self.config]
        self._hidden = self._largest("hidden_size")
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
        kinds = getattr(self.config, "layer_types", None) or []
        self._linear_layers = kinds.count("linear_attention")
        self._adapters: dict[str, int] = {}

    @classmethod
    def of(cls, config: PreTrainedConfig) -> "ModelSizes":
        """Counted once for each config, which an experiment's jobs share."""
        if (key := config.to_json_string()) not in _COUNTED:
            _COUNTED[key] = cls(copy.deepcopy(config))
        return _COUNTED[key]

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
        layers = self.config.num_hidden_layers - self._linear_layers
        return 2 * layers * self._head_widths()[1] * item_bytes * tokens

    def activations(self, row: Pass) -> float:
        """The most that the layers hold at once, besides weights and accumulated gradients."""
        layers, (queries, keys) = self.config.num_hidden_layers, self._head_widths()
        stream = row.positions * self._hidden * row.stored
        casts = row.computed if row.computed != row.stored else 0  # autocast's copy of a weight
        mlp = self._kept_by_mlp(row)
        rest = mlp + casts * (self.largest_layer - self._experts_a_layer)
        if not row.is_full:  # PEFT adds an adapter of experts to a copy of them
            rest += self._experts_a_layer * row.stored
        kept = [self._kept_by_attention(row) + rest] * (layers - self._linear_layers)
        kept += [self._kept_by_linear_attention(row) + rest for _ in range(self._linear_layers)]
        # Going back, the MLP's gradients come first. Attention's come once the MLP's part is free.
        key_gradients = 2 * row.keys * (keys + (queries if row.on_gpu else keys)) * row.computed
        in_attention = key_gradients + row.positions * queries * 2 * row.computed - mlp
        in_mlp = row.positions * self._mlp_width() * 2 * self._mlp_bytes(row)  # two gradients
        in_norm = 3 * row.positions * self._hidden * 4
        has_gradient = row.is_full or self._experts_a_layer > 0
        weight_gradient = has_gradient * self.largest_in_layers * row.stored
        going_back = max(in_mlp, in_attention, in_norm, weight_gradient + in_mlp / 2) + stream
        if not row.checkpointing:
            return sum(kept) + going_back + 2 * stream
        # Autocast keeps its copies of all trained weights until the forward pass ends.
        going_forward = row.is_full * casts * self.in_matrices + 1.5 * in_mlp + 4 * stream
        # A layer holds its residual before each half. In float32, its norms keep those anyway.
        recomputed = max(kept) + (2 * stream if row.stored < 4 else 0)
        return layers * stream + max(recomputed + going_back, going_forward)

    def logits(self, row: Pass) -> float:
        """What the fused head holds going back: logits or a tile of them, and its own gradients."""
        hidden, positions = self._hidden, min(row.positions, _HEAD_POSITIONS)
        gradients = 4 * (row.is_full * self.head + row.positions * hidden)
        if not row.on_gpu:
            vocabulary = self.head // hidden
            most = cpu_head.most_kept(vocabulary)
            kept = self._kept_by_cpu_head(row, min(row.positions, most)) if most else 0
            tiled = _CPU_TILE_COPIES * positions * cpu_head.TILE if row.positions > most else 0
            return max(kept, gradients + 4 * tiled)
        casts = 2 * hidden if row.computed != row.stored else 0  # of the tile's weights
        return gradients + row.computed * _GPU_HEAD_TILE * (positions + casts)

    def _kept_by_cpu_head(self, row: Pass, positions: int) -> float:
        """The logits and cast inputs; and then a block in float32, or else the gradients."""
        vocabulary, stream = self.head // self._hidden, positions * self._hidden
        casts = self.head + stream if row.computed != row.stored else 0
        going_forward = cpu_head.BLOCK_BYTES
        head_gradient = self.head if row.is_full else 0
        going_back = 4 * stream + row.computed * (head_gradient + stream)
        kept = row.computed * (positions * vocabulary + casts)
        casting_back = (4 + row.computed) * head_gradient if casts else 0
        return max(kept + max(going_forward, going_back), casting_back)

    def _kept_by_attention(self, row: Pass) -> float:
        """By a layer's first half: its norms, the inputs of its projections, and the kernel."""
        queries, keys = self._head_widths()
        normed = self._hidden + self._norms_queries * (queries + keys)
        shares_output = row.on_gpu and row.is_full  # the last projection keeps the kernel's own
        values = self._inputs(row, readers=3) + (2 if shares_output else 3) * queries
        a_position = normed * self._norm_bytes(row) + values * row.computed
        return row.positions * a_position + 2 * row.keys * keys * row.computed

    def _kept_by_linear_attention(self, row: Pass) -> float:
        """By transformers' own gated delta rule, which works in float32."""
        values = self._largest("linear_num_value_heads") * self._largest("linear_value_head_dim")
        return row.positions * (values or self._hidden) * 4 * _DELTA_RULE_COPIES

    def _kept_by_mlp(self, row: Pass) -> float:
        """By a layer's second half. An expert also keeps its own copy of its input and output."""
        hidden, experts = self._hidden, self._largest("num_experts_per_tok")
        inputs = hidden * self._norm_bytes(row) + self._inputs(row, readers=2) * row.computed
        inner = 4 * self._mlp_width() + 2 * experts * hidden
        return row.positions * (inputs + inner * self._mlp_bytes(row))

    def _mlp_bytes(self, row: Pass) -> int:
        """Autocast does not reach experts."""
        return row.stored if self._experts_a_layer else row.computed

    def _inputs(self, row: Pass, readers: int) -> int:
        """Projections share their input, unless autocast makes a copy for each."""
        return self._hidden * (readers if row.computed != row.stored else 1)

    def _norm_bytes(self, row: Pass) -> int:
        """A norm keeps its input in float32, and its output too if its weight is trained."""
        return 4 + row.is_full * row.stored

    def _head_widths(self) -> tuple[int, int]:
        """Of a position's queries, and of its keys."""
        heads = self._largest("num_attention_heads") or 1
        size = self._largest("head_dim") or self._hidden // heads
        return heads * size, (self._largest("num_key_value_heads") or heads) * size

    def _mlp_width(self) -> int:
        """Of the hidden units that one position goes through, in all its experts."""
        dense = self._largest("intermediate_size") or 4 * self._hidden
        if not (experts := self._largest("num_experts_per_tok")):
            return dense
        shared = self._largest("shared_expert_intermediate_size")
        return experts * (self._largest("moe_intermediate_size") or dense) + shared

    def _largest(self, name: str) -> int:
        """A size in the config, which may differ from layer to layer; 0 if there is none."""
        values = (getattr(layer, name, None) or 0 for layer in self._layer_configs)
        return max(max(value) if isinstance(value, list | tuple) else value for value in values)


_COUNTED: dict[str, ModelSizes] = {}


def _without_storage(config: PreTrainedConfig) -> Any:
    """The class is called directly, since under ZeRO-3 `from_config` would start partitioning."""
    if type(config) not in MODEL_FOR_CAUSAL_LM_MAPPING:
        raise InputError(f"a {config.model_type} model is no causal language model")
    kind: Any = MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]
    with torch.device("meta"):
        return kind(copy.deepcopy(config))


def _count(module: torch.nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
