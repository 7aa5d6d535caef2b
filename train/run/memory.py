"""The memory plan: what one device holds in each phase of a step, and what would make that fit.

It reads the options and the model's config, and neither tasks nor weights.
"""

import copy
import itertools
import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from trl import get_peft_config

from ...common.errors import InputError
from ...rollout.models import locate
from ...rollout.samplers.attention import why_not_packed
from ..config.murphy_config import MurphyConfig
from ..config.pieces import Pieces
from ..engine.packing import KEYS_PER_POSITION
from ..engine.ranks import main_rank_logger
from .hardware import GIB, Hardware, Sharding
from .model_sizes import ModelSizes, Pass
from .services import sampler_kind

logger = main_rank_logger(__name__)

Terms = dict[str, float]  # bytes, by what holds them

CHARACTERS_PER_TOKEN = 3
_FIRST_PROMPT = 2048  # tokens, where no `max_context_length` bounds a sequence
_QUANTISED_BYTES = 0.5625  # four bits, and a float32 scale for each 64 weights
_VLLM_WORKSPACE = 1 * GIB, 0.04  # of its share, for its own passes and graphs: bytes, and a part
_RESERVE = 1 * GIB, 0.05  # for CUDA itself and the allocator's gaps: bytes, and a part of the GPU
_CPU_CACHE_GIB = 4  # of either sampler
# The values that an optimiser keeps for a parameter, by the first of these that its name has.
_STATES = {"galore": 0, "apollo": 0, "lomo": 0, "adafactor": 0, "free_sgd": 1, "sgd": 0}
_STATES |= {"lion": 1, "rmsprop": 1, "adagrad": 1, "ademamix": 3, "": 2}
_FSDP2 = "accelerate launch --config_file configs/accelerate/fsdp2.yaml"
_CHANGE_LEARNING = ("use_peft", "load_in_4bit", "max_context_length")
_MOST_REMEDIES = 3


@dataclass(frozen=True)
class MemoryPlan:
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
        reserve = {"reserve": self._part_of_gpu(_RESERVE)}
        stays = self.sampler == "vLLM" and not self.args.vllm_enable_sleep_mode
        idle = sampler if stays else {"sampler's weights": sampler.get("sampler's weights", 0)}
        passes = {"activations": self.sizes.activations(row), "logits": self.sizes.logits(row)}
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
    def fits(self) -> bool:
        """Whether every phase fits on the device, and vLLM in its share."""
        return not self._problems()

    @property
    def verdict(self) -> str:
        """One line: `fits`, or `does not fit` with the cause and the options that would help."""
        if self.fits:
            return "fits"
        remedies = "; or with ".join(map(_as_text, self.remedies()))
        advice = f"It would fit with {remedies}" if remedies else "It needs more or larger GPUs"
        return f"does not fit on {self.hardware}, as {' and '.join(self._problems())}. {advice}"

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

    def as_dict(self) -> dict[str, Any]:
        """What was assumed, and every phase's terms in GiB."""
        described: dict[str, Any] = {"hardware": str(self.hardware), "sharding": self.sharding.name}
        described["longest row, in tokens"] = self.row.positions
        for phase, terms in self.phases.items():
            totalled = terms | {"total": sum(terms.values())}
            described[phase] = {name: _gib(size) for name, size in totalled.items()}
        return described | {"total on one device": _gib(self.peak)}

    def check(self) -> None:
        """Refuse a run whose weights, gradients and optimiser cannot fit; warn of any other."""
        state = self._state()
        needed = state["weights"] + state["gradients"]
        needed += 0 if "paged" in self.args.optim else state["optimiser"]
        if needed > self.hardware.size:
            raise InputError(
                f"weights, gradients and optimiser alone take {_gib(needed)} GiB a device. The run "
                f"{self.verdict}. --dry_run lists every term."
            )
        if not self.fits:
            logger.warning("By its memory plan, the run %s. --dry_run lists it.", self.verdict)

    def remedies(self) -> list[dict[str, Any]]:
        """A few smallest sets of options that fit. Those that keep what is learned come first."""
        changes = list(self._possible_changes())
        sizes = range(1, len(changes) + 1)
        sets = [dict(chosen) for size in sizes for chosen in itertools.combinations(changes, size)]
        sets.sort(key=lambda options: sum(name in _CHANGE_LEARNING for name in options))
        found: list[dict[str, Any]] = []
        for options in sets:
            is_new = not any(known.keys() <= options.keys() for known in found)
            is_valid = "load_in_4bit" not in options or self.args.use_peft or "use_peft" in options
            if is_new and is_valid and self._changed(options).fits:
                found.append(options)
        return found[:_MOST_REMEDIES]

    def _changed(self, options: dict[str, Any]) -> "MemoryPlan":
        """The plan with other options. `launcher` stands for FSDP2's."""
        args = copy.copy(self.args)
        vars(args).update(options)
        sharding = Sharding("FSDP2") if "launcher" in options else self.sharding
        return replace(self, args=args, sharding=sharding)

    def _possible_changes(self) -> Iterator[tuple[str, Any]]:
        args, on_gpu = self.args, self.hardware.is_gpu
        if self.hardware.count > 1 and self.sharding.stage < 3:
            yield "launcher", _FSDP2
        if not args.gradient_checkpointing:
            yield "gradient_checkpointing", True
        if self.sampler == "vLLM" and on_gpu:
            if not args.vllm_enable_sleep_mode:
                yield "vllm_enable_sleep_mode", True
            # Room for a second sequence at least, in steps of 0.05.
            needed = self._vllm_minimum() + self.sizes.cache(self._context, self._computed)
            if (share := math.ceil(20 * needed / self.hardware.size) / 20) < 1:
                yield "vllm_gpu_memory_utilization", share
        if self.is_packed and args.pack_tokens > 2048:
            yield "pack_tokens", 2048
        if self._adapter is None:
            yield "use_peft", True
        if self._context > (shorter := args.max_completion_length + _FIRST_PROMPT):
            yield "max_context_length", shorter
        if on_gpu and not args.load_in_4bit and self.sharding.stage < 3:
            yield "load_in_4bit", True

    def _problems(self) -> list[str]:
        problems = []
        if self.peak > self.hardware.size:
            phase = max(self.phases, key=lambda name: sum(self.phases[name].values()))
            problems.append(f"the {phase} phase takes {_gib(self.peak)} GiB")
        share = self._sampler().get("vLLM's share")
        if share and self.hardware.is_gpu and share < (minimum := self._vllm_minimum()):
            problems.append(f"vLLM needs {_gib(minimum)} GiB and its share is {_gib(share)}")
        return problems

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
                return {"vLLM's share": weights + cache + self._part_of_gpu(_VLLM_WORKSPACE)}
            share = own.get("gpu_memory_utilization", args.vllm_gpu_memory_utilization)
            return {"vLLM's share": share * size}
        own_copy = weights * (self.sharding.name not in ("none", "DDP"))
        # The transformers sampler takes as many rows as a quarter of the free memory holds.
        free = size - sum(self._state().values()) - own_copy
        room = free / 4 if self.hardware.is_gpu else _CPU_CACHE_GIB * GIB
        rows = self.pieces.allocation.first_answers * args.prompts_per_step / self.hardware.count
        item_bytes = self._computed if own_copy else self._stored
        wanted = self.sizes.cache(math.ceil(rows) * args.max_completion_length, item_bytes)
        cache = max(min(wanted, room), self.sizes.cache(self._longest_sequence, item_bytes))
        return {"sampler's weights": own_copy, "sampler's cache": cache}

    def _vllm_minimum(self) -> float:
        """It starts only if its share holds the weights, and the cache of one whole context."""
        weights = self.sizes.parameters * self._computed
        cache = self.sizes.cache(self._context, self._computed)
        return weights + cache + self._part_of_gpu(_VLLM_WORKSPACE)

    def _in_transit(self) -> float:
        """Weights go to the sampler one whole tensor at a time, in its type."""
        is_the_policy = self.sampler == "transformers" and self.sharding.name in ("none", "DDP")
        gathered = self._stored if self.sharding.stage == 3 else 0
        merged = 2 * 4 * self.sizes.largest_in_layers if self._adapter else 0  # in float32
        whole = self.sizes.largest_tensor * (gathered + self._computed)
        return 0 if is_the_policy else max(merged, whole)

    def _part_of_gpu(self, amount: tuple[float, float]) -> float:
        return (amount[0] + amount[1] * self.hardware.size) * self.hardware.is_gpu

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
        dialogue = _FIRST_PROMPT + turns * args.max_completion_length + feedback
        return self._context if args.max_context_length else min(self._context, dialogue)


def plan_memory(
    args: MurphyConfig,
    config: PreTrainedConfig | None = None,
    *,
    launcher: Sequence[str] = (),
    pieces: Pieces | None = None,
    peft_config: Any = None,
) -> MemoryPlan:
    """The plan for these options. `launcher` is the command that would start such a run.

    The model's `config` and the `pieces` are read here unless they are given.
    """
    hardware = Hardware.of(args)
    config = config or _read_config(str(args.model_name_or_path), args.model_revision)
    return MemoryPlan(
        args=args,
        pieces=pieces or Pieces.build(args),
        sizes=ModelSizes(config),
        hardware=hardware,
        sharding=Sharding.of(args, hardware.count, launcher),
        sampler=planned_sampler(args),
        is_packed=why_not_packed(config.get_text_config()) is None,
        peft_config=peft_config,
    )


def planned_sampler(args: MurphyConfig) -> str:
    """As `sampler_kind`, but GPUs that are only planned for count as having vLLM."""
    if args.gpus and args.dry_run and not args.vllm_server_base_url:
        samples = not args.warm_start or "corrections" in args.warm_start or args.eval_tasks
        return "vLLM" if args.use_vllm or (args.use_vllm is None and samples) else "transformers"
    return sampler_kind(args)


def _read_config(name: str, revision: str | None) -> PreTrainedConfig:
    path = locate(name, revision, weights=False)
    try:
        return AutoConfig.from_pretrained(path)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the config of {name}: {error}".partition("\n")[0]) from None


def _as_text(options: dict[str, Any]) -> str:
    flags = (f"--{name} {value}".lower() for name, value in options.items() if name != "launcher")
    return " and ".join(filter(None, (options.get("launcher"), " ".join(flags))))


def _gib(size: float) -> float:
    return float(f"{size / GIB:.4g}")
