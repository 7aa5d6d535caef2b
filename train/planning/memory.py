"""The memory plan: whether a run fits its devices, and which options would make it fit."""

import copy
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from transformers import AutoConfig, PreTrainedConfig

from ...common.errors import InputError, refusing
from ...models.attention import why_not_packed
from ...models.loading import locate, wants_vllm
from ..config.murphy_config import MurphyConfig
from ..config.pieces import Pieces
from ..engine.ranks import main_rank_logger
from .hardware import GIB, Hardware, Sharding
from .memory_use import FIRST_PROMPT, MemoryUse
from .model_sizes import ModelSizes

logger = main_rank_logger(__name__)

_FSDP2 = "murphy launch fsdp2"
_CHANGE_LEARNING = ("use_peft", "load_in_4bit", "max_context_length")
# What a run may set by itself, since it leaves the learning as it is. The mildest comes first.
_ONLY_SAVE_MEMORY = ("gradient_checkpointing", "pack_tokens")
_KEEP_LEARNING = (*_ONLY_SAVE_MEMORY, "vllm_enable_sleep_mode", "vllm_gpu_memory_utilization")
_MOST_REMEDIES = 3


@dataclass(frozen=True)
class MemoryPlan(MemoryUse):
    """A run's use of memory, judged against its hardware."""

    changes: dict[str, Any] = field(default_factory=dict)  # the options that `fitted` has set

    @property
    def fits(self) -> bool:
        """Whether every phase fits on the device, and vLLM in its share."""
        return not self._problems()

    @property
    def verdict(self) -> str:
        """One line: `fits`, or `does not fit` with the cause and the options that would help."""
        if self.fits and self.changes:
            return f"fits, as it sets {as_flags(self.changes)} by itself"
        if self.fits:
            return "fits"
        remedies = "; or with ".join(map(as_flags, self.remedies()))
        advice = f"It would fit with {remedies}" if remedies else "It needs more or larger GPUs"
        return f"does not fit on {self.hardware}, as {' and '.join(self._problems())}. {advice}"

    def as_dict(self) -> dict[str, Any]:
        """What was assumed, and every phase's terms in GiB."""
        described: dict[str, Any] = {"hardware": str(self.hardware), "sharding": self.sharding.name}
        described["longest row, in tokens"] = self.row.positions
        for phase, terms in self.phases.items():
            totalled = terms | {"total": sum(terms.values())}
            described[phase] = {name: _gib(size) for name, size in totalled.items()}
        return described | {"total on one device": _gib(self.peak)}

    def fitted(self) -> "MemoryPlan":
        """The plan with the fewest changes that make it fit and leave the learning as it is.

        An option that the user has set is never changed. If nothing is enough, it still makes the
        changes that can only help, since a real run's rows are often shorter than planned.
        """
        if self.fits:
            return self
        possible = dict(self._possible_changes())
        free = [name for name in _KEEP_LEARNING if name in possible and name not in self.args.named]
        enough = (
            options
            for options in _subsets({name: possible[name] for name in free})
            if self._changed(options).fits
        )
        helpful = {name: possible[name] for name in free if name in _ONLY_SAVE_MEMORY}
        changes = next(enough, helpful)
        return replace(self._changed(changes), changes=changes)

    def check(self) -> None:
        """Refuse a run that cannot fit however short its rows are; warn of any other."""
        state = self._state()
        if "paged" in self.args.optim:
            del state["optimiser"]
        # A GPU reports a lack of memory at once. On a CPU the run is killed, minutes later.
        reserve = 0 if self.hardware.is_gpu else self._reserve
        needed = sum(state.values())
        if needed + reserve > self.hardware.size:
            raise InputError(
                f"weights, gradients and optimiser alone take {_gib(needed)} GiB a device. The run "
                f"{self.verdict}. --dry_run lists every term."
            )
        if not self.fits:
            logger.warning("By its memory plan, the run %s. --dry_run lists it.", self.verdict)

    def remedies(self) -> list[dict[str, Any]]:
        """A few smallest sets of options that fit. Those that keep what is learned come first."""
        sets = _subsets(dict(self._possible_changes()))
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
        if self._context > (shorter := args.max_completion_length + FIRST_PROMPT):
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


def plan_memory(
    args: MurphyConfig,
    config: PreTrainedConfig | None = None,
    *,
    launcher: Sequence[str] = (),
    pieces: Pieces | None = None,
    peft_config: Any = None,
) -> MemoryPlan:
    """The plan for these options, `fitted`. `launcher` is the command that would start the run.

    The model's `config` and the `pieces` are read here unless they are given.
    """
    hardware = Hardware.of(args)
    config = config or _read_config(str(args.model_name_or_path), args.model_revision)
    plan = MemoryPlan(
        args=args,
        pieces=pieces or Pieces(args),
        sizes=ModelSizes.of(config),
        hardware=hardware,
        sharding=Sharding.of(args, hardware.count, launcher),
        sampler=sampler_kind(args),
        is_packed=why_not_packed(config.get_text_config()) is None,
        peft_config=peft_config,
    )
    return plan.fitted()


def sampler_kind(args: MurphyConfig) -> str:
    """`vLLM server`, `vLLM` or `transformers`. GPUs that are only planned for have vLLM."""
    if args.vllm_server_base_url:
        return "vLLM server"
    is_planned = args.gpus and args.dry_run
    samples = not args.warm_start or "corrections" in args.warm_start or args.eval_tasks
    asked = True if args.vllm_enable_sleep_mode or args.vllm_engine_kwargs else args.use_vllm
    if asked is None and not (samples and (is_planned or not args.use_cpu)):
        asked = False
    uses_vllm = asked is not False if is_planned else wants_vllm(asked)
    return "vLLM" if uses_vllm else "transformers"


def _subsets(options: dict[str, Any]) -> list[dict[str, Any]]:
    """Every choice of one or more of the options, the smaller ones first."""
    return [
        dict(chosen)
        for size in range(1, len(options) + 1)
        for chosen in itertools.combinations(options.items(), size)
    ]


def _read_config(name: str, revision: str | None) -> PreTrainedConfig:
    path = locate(name, revision, weights=False)
    with refusing(f"cannot read the config of {name}", OSError, ValueError, brief=True):
        return AutoConfig.from_pretrained(path)


def as_flags(options: dict[str, Any]) -> str:
    """The options as one would type them."""
    flags = (f"--{name} {value}".lower() for name, value in options.items() if name != "launcher")
    return " and ".join(filter(None, (options.get("launcher"), " ".join(flags))))


def _gib(size: float) -> float:
    return float(f"{size / GIB:.4g}")
