"""The training options that say what samples the answers, and how it gets new weights."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import AfterValidator, Field, Json, NonNegativeFloat, PositiveFloat

from ...common.options import Condition, option


def _one_as_text(items: list[str]) -> list[str] | str | None:
    """One item is plain text, as runs have stored it."""
    return items if len(items) > 1 else next(iter(items), None)


if TYPE_CHECKING:
    OneOrMore = Any
else:
    OneOrMore = Annotated[list[str], AfterValidator(_one_as_text)] | None

GPU = Condition("a GPU", lambda args: not args.use_cpu or args.dry_run)
_VLLM = Condition("`use_vllm`", lambda args: args.use_vllm is not False)
_SERVER = Condition("`vllm_server_base_url`", lambda args: args.vllm_server_base_url)
_IN_PROCESS = Condition("vLLM in process", lambda args: not args.vllm_server_base_url)
_CORRECTED = Condition(
    "`vllm_importance_sampling_correction`", lambda args: args.vllm_importance_sampling_correction
)
_USED_ONCE = Condition("`num_iterations: 1`", lambda args: args.num_iterations == 1)
_AHEAD = (_SERVER, _CORRECTED, _USED_ONCE)

# Most of these decide where a run samples and not what it learns, so they may change on resume.
_setting = partial(option, may_change=True)


@dataclass
class SamplerOptions:
    """What samples the answers, and how it gets new weights."""

    use_vllm: bool | None = _setting(None, "Default: with a GPU and vLLM, or if a server is named.")
    vllm_mode: Literal["colocate", "server"] | None = _setting(
        None, "Default: `server` if one is named.", _VLLM, same_as_default=("colocate",)
    )
    vllm_gpu_memory_utilization: Annotated[float, Field(gt=0, lt=1)] = _setting(
        0.3, "In process: vLLM's share of the GPU."
    )
    vllm_enable_sleep_mode: bool = _setting(
        False, "Free vLLM's memory during the update.", _IN_PROCESS, _VLLM, GPU
    )
    vllm_engine_kwargs: dict | str | None = _setting(
        None,
        "More arguments for `vllm.LLM`, as JSON.",
        _IN_PROCESS,
        _VLLM,
        rule=Json[dict] | dict | None,
    )
    vllm_server_base_url: OneOrMore = _setting(None, "One or more `vllm serve` processes.", _VLLM)
    vllm_server_timeout: NonNegativeFloat = _setting(240.0, "Seconds to wait for each to start.")
    vllm_sync: Literal["nccl", "folder", "adapter"] | None = _setting(
        None, "Default: `nccl` with CUDA, else `folder`.", _SERVER
    )
    vllm_sync_dir: str | None = _setting(
        None, "A folder that the server sees. Default: in `output_dir`.", _SERVER
    )
    vllm_group_port: Annotated[int, Field(ge=0, le=65535)] = _setting(
        51216, "For `nccl`. Further servers take the next ports."
    )
    max_staleness: Annotated[int, Field(ge=0, le=100)] = option(
        0,
        "Sample up to this many steps ahead. Weights may change within an answer.",
        *_AHEAD,
    )
    vllm_sample_ahead: bool = option(
        False, "Without `max_staleness`: sample one step ahead, with fixed weights.", *_AHEAD
    )
    vllm_importance_sampling_correction: bool = option(
        True, "Weight each token by trainer over sampler probability."
    )
    vllm_importance_sampling_clip_max: PositiveFloat = option(3.0, "Caps those weights.")
    max_logprob_gap: PositiveFloat = _setting(
        0.5, "Stop if sampler and trainer differ by more than this, on average over fresh samples."
    )

    @property
    def steps_ahead(self) -> int:
        """How far sampling may run ahead of training, by either of the two options."""
        return self.max_staleness or int(self.vllm_sample_ahead)
