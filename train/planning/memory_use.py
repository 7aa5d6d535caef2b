"""What one device holds in each phase of a step, term by term.

It reads the options and the model's config, and neither tasks nor weights.
"""

import math
import os
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from trl import get_peft_config

from ...rollout.samplers.transformers_sampler import TransformersSampler
from ..config.murphy_config import MurphyConfig
from ..config.pieces import Pieces
from ..engine.packing import KEYS_PER_POSITION
from .hardware import GIB, Hardware, Sharding
from .model_sizes import ModelSizes, Pass

Terms = dict[str, float]  # bytes, by what holds them

CHARACTERS_PER_TOKEN = 3
FIRST_PROMPT = 2048  # tokens, where no `max_context_length` bounds a sequence
_QUANTISED_BYTES = 0.5625  # four bits, and a float32 scale for each 64 weights
_VLLM_WORKSPACE = 1 * GIB, 0.04  # of its share, for its own passes and graphs: bytes, and a part
# For the allocator's gaps, and for CUDA itself or a CPU's libraries and reward server: bytes, and a
# part of the device.
_RESERVE = 1 * GIB, 0.05
_CPU_GAPS = 0.5  # of a row's bytes, which malloc keeps after rows of other lengths have freed them
_CPU_CACHE_GIB = 4  # of either sampler
# The values that an optimiser keeps for a parameter, by the first of these that its name has.
_STATES = {"galore": 0, "apollo": 0, "lomo": 0, "adafactor": 0, "free_sgd": 1, "sgd": 0}
_STATES |= {"lion": 1, "rmsprop": 1, "adagrad": 1, "ademamix": 3, "": 2}


@dataclass(frozen=True)
class MemoryUse:
    """The bytes on each device. Rows and sequences are as long as the options allow."""

    args: MurphyConfig
    pieces: Pieces
    sizes: ModelSizes
    hardware: Hardware
    sharding: Sharding
    sampler: str  # as `sampler_kind` names it
    is_packed: bool
    peft_config: Any = None  # one that was given in code

    @cached_property
    def phases(self) -> dict[str, Terms]:
        """The terms of each phase, without those that are 0."""
        state, sampler, row = self._state(), self._sampler(), self.row
        lasting = {name: size for name, size in state.items() if name != "gradients"}
        reserve = {"reserve": self._reserve}
        stays = self.sampler == "vLLM" and not self.args.vllm_enable_sleep_mode
        idle = sampler if stays else {"sampler's weights": sampler.get("sampler's weights", 0)}
        passes = {"activations": self.sizes.activations(row), "logits": self.sizes.logits(row)}
        if not self.hardware.is_gpu:
            passes["freed but kept"] = _CPU_GAPS * sum(passes.values())
        # Without a fused kernel, a step holds one more value for each parameter.
        unfused = "fused" not in self.args.optim and not self.sharding.offloads_optimizer
        step = {"temporaries": state["gradients"] * unfused}
        phases = {
            "sampling": lasting | sampler | {"weights in transit": self._in_transit()} | reserve,
            "update": state | passes | {"gathered layers": self._gathered()} | idle | reserve,
            "optimiser step": state | step | idle | reserve,
        }
        return {
            phase: {name: size for name, size in terms.items() if size}
            for phase, terms in phases.items()
        }

    @property
    def peak(self) -> float:
        """The largest phase's bytes."""
        return max(sum(terms.values()) for terms in self.phases.values())

    @property
    def row(self) -> Pass:
        """The largest row. One sequence may exceed `pack_tokens`, and then is a row of its own."""
        budget = self.args.pack_tokens if self.is_packed else 0
        return Pass(
            positions=max(budget, self._longest_sequence),
            keys=max(KEYS_PER_POSITION * budget, self._longest_sequence),
            stored=self._computed if self.sharding.stage == 3 else self._stored,
            computed=self._computed,
            is_full=self._adapter is None,
            checkpointing=bool(self.args.gradient_checkpointing),
            on_gpu=self.hardware.is_gpu,
        )

    def _state(self) -> Terms:
        """What lasts through the update, after sharding."""
        sizes, sharding, count = self.sizes, self.sharding, self.hardware.count
        trained = self._adapter or sizes.parameters
        trained_bytes = 4 if self._adapter and not sharding.is_deepspeed else self._stored
        quantised = sizes.in_matrices if self.args.load_in_4bit else 0
        base = quantised * _QUANTISED_BYTES + (sizes.parameters - quantised) * self._stored
        weights = base + (self._adapter or 0) * trained_bytes
        gradients = trained * trained_bytes
        optimizer = trained * self._optimizer_bytes(trained_bytes)
        has_reference = self.pieces.needs_reference and not self._adapter
        reference = has_reference * sizes.parameters * (2 if self.args.bf16 else self._stored)

        def held(stage: int, offloaded: bool = False) -> float:
            """The part on one device, of what is divided from this stage on."""
            if offloaded and self.hardware.is_gpu:
                return 0
            return 1 / count if sharding.stage >= stage else 1

        return {
            "weights": weights * held(3, sharding.offloads_weights),
            "gradients": gradients * held(2, sharding.offloads_optimizer),
            "optimiser": optimizer * held(1, sharding.offloads_optimizer),
            "reference": reference * held(3, sharding.offloads_weights),
            "teacher": gradients * held(3) * (self.pieces.teacher[0] == "ema"),
            "DDP's buckets": gradients * (sharding.name == "DDP"),
        }

    def _optimizer_bytes(self, trained_bytes: int) -> float:
        """For each trained parameter. DeepSpeed also keeps it in float32, if the model is not."""
        name = str(getattr(self.args.optim, "value", self.args.optim))
        states = next(count for word, count in _STATES.items() if word in name)
        is_copied = self.sharding.is_deepspeed and trained_bytes < 4
        plain = 4 if is_copied else trained_bytes
        return states * (1 if "8bit" in name else 0.5 if "4bit" in name else plain) + 4 * is_copied

    def _gathered(self) -> float:
        """Embeddings and two layers are whole at a time, and a layer's gradient is reduced."""
        if self.sharding.stage < 2:
            return 0
        sizes, is_full = self.sizes, self._adapter is None
        reduced = is_full * max(sizes.head, sizes.largest_layer) * (self._computed + 4)
        if self.sharding.stage == 2:
            return reduced
        heads = 2 if self.pieces.needs_reference and is_full else 1  # each model keeps its own
        return reduced + (heads * sizes.head + 2 * sizes.largest_layer) * self._computed

    def _sampler(self) -> Terms:
        """What the sampler holds on the trainer's device while it works."""
        args, size = self.args, self.hardware.size
        weights = self.sizes.parameters * self._computed
        if self.sampler == "vLLM server":
            return {}
        if self.sampler == "vLLM" and not self.hardware.is_gpu:
            cache = float(os.environ.get("VLLM_CPU_KVCACHE_SPACE") or _CPU_CACHE_GIB)
            return {"vLLM's share": weights + cache * GIB}
        if self.sampler == "vLLM":
            own: Any = args.vllm_engine_kwargs or {}
            if cache := own.get("kv_cache_memory_bytes"):
                return {"vLLM's share": weights + cache + self._part_of_device(_VLLM_WORKSPACE)}
            share = own.get("gpu_memory_utilization", args.vllm_gpu_memory_utilization)
            return {"vLLM's share": share * size}
        own_copy = weights * (not self._samples_from_the_policy)
        # The transformers sampler takes as many rows as a quarter of the free memory holds.
        free = size - sum(self._state().values()) - own_copy
        room = free / 4 if self.hardware.is_gpu else _CPU_CACHE_GIB * GIB
        trees = math.ceil(args.prompts_per_step / self.hardware.count)
        rows = min(trees * self.pieces.allocation.budget, TransformersSampler.capacity)
        tokens = rows * args.max_completion_length + trees * self._longest_sequence
        item_bytes = self._computed if own_copy else self._stored
        wanted = self.sizes.cache(tokens, item_bytes)
        cache = max(min(wanted, room), self.sizes.cache(self._longest_sequence, item_bytes))
        return {"sampler's weights": own_copy, "sampler's cache": cache}

    def _vllm_minimum(self) -> float:
        """It starts only if its share holds the weights, and the cache of one whole context."""
        weights = self.sizes.parameters * self._computed
        cache = self.sizes.cache(self._context, self._computed)
        return weights + cache + self._part_of_device(_VLLM_WORKSPACE)

    def _in_transit(self) -> float:
        """Weights go to the sampler one whole tensor at a time, in its type."""
        gathered = self._stored if self.sharding.stage == 3 else 0
        merged = 2 * 4 * self.sizes.largest_in_layers if self._adapter else 0  # in float32
        whole = self.sizes.largest_tensor * (gathered + self._computed)
        return 0 if self._samples_from_the_policy else max(merged, whole)

    @property
    def _samples_from_the_policy(self) -> bool:
        """Else the sampler holds weights of its own."""
        is_whole = self.sharding.name in ("none", "DDP")
        needs_rounding = not self.hardware.is_gpu and self._computed != self._stored
        return self.sampler == "transformers" and is_whole and not needs_rounding

    def _part_of_device(self, amount: tuple[float, float]) -> float:
        return amount[0] + amount[1] * self.hardware.size

    @property
    def _reserve(self) -> float:
        return self._part_of_device(_RESERVE)

    @property
    def _computed(self) -> int:
        """Bytes a value that is computed with."""
        return 2 if self.args.bf16 or self.args.fp16 else self._loaded

    @property
    def _loaded(self) -> int:
        dtype = self.sizes.config.dtype if self.args.dtype == "auto" else self.args.dtype
        return 2 if "16" in str(dtype) else 4

    @property
    def _stored(self) -> int:
        """Bytes a weight of the model. A frozen one is held as it is computed with."""
        is_narrowed = self.sharding.is_deepspeed or (self._adapter and self.args.bf16)
        return self._computed if is_narrowed else self._loaded

    @cached_property
    def _adapter(self) -> int | None:
        """The adapter's parameters; None in full fine-tuning."""
        peft_config = self.peft_config or get_peft_config(self.args)
        return peft_config and self.sizes.adapter(peft_config)

    @property
    def _context(self) -> int:
        own = getattr(self.sizes.config, "max_position_embeddings", None) or 1 << 20
        return min(own, self.args.max_context_length or own)

    @property
    def _longest_sequence(self) -> int:
        args, turns = self.args, self.pieces.allocation.turns
        feedback = (turns - 1) * args.feedback_budget // CHARACTERS_PER_TOKEN
        dialogue = FIRST_PROMPT + turns * args.max_completion_length + feedback
        return self._context if args.max_context_length else min(self._context, dialogue)
