"""Options of the two services that training works with: the scorer and the sampler."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from ...rewards.checks import DEFAULT_REPEATS, TIME_FACTOR, TIME_FLOOR
from ...rewards.scorer import MAX_TIMEOUT, OFFICIAL_TIMEOUT
from ...sandbox.job import Limits
from .declaration import NOT_NEGATIVE, POSITIVE, Bounds, Condition, option

if TYPE_CHECKING:
    Urls = Any
else:  # what the command line gives. One URL becomes plain text, as it is stored.
    Urls = list[str] | None
GPU = Condition("a GPU", lambda args: not args.use_cpu or args.dry_run)
_OWN_SERVER = Condition("training's own reward server", lambda args: not args.reward_urls)
_VLLM = Condition("`use_vllm`", lambda args: args.use_vllm is not False)
_SERVER = Condition("`vllm_server_base_url`", lambda args: args.vllm_server_base_url)
_IN_PROCESS = Condition("vLLM in process", lambda args: not args.vllm_server_base_url)


@dataclass
class ScorerOptions:
    """Where and how tests are run."""

    judge: Literal["auto", "sealed", "shared"] = option(
        "auto", "Whether an answer runs apart from its tests. `auto` decides for each task."
    )
    reward_urls: list[str] = option(
        [], "Reward servers. Without any, training starts its own.", may_change=True
    )
    python: str | None = option(
        None,
        "The runtime. Default: the built one, else this Python.",
        _OWN_SERVER,
        may_change=True,
    )
    workers: int | None = option(
        None,
        "Runs that compute at once, on each rank. Default: its share of the cores.",
        _OWN_SERVER,
        bounds=POSITIVE,
        may_change=True,
    )
    isolation: Literal["auto", "namespaces", "landlock", "none"] = option(
        "auto", "`auto` never chooses `none`.", _OWN_SERVER, may_change=True
    )
    memory_mb: int = option(Limits.memory_mb, "A run's memory.", _OWN_SERVER, bounds=POSITIVE)
    timeout: float = option(
        OFFICIAL_TIMEOUT,
        "Seconds a suite in evaluation, and the most in training.",
        bounds=Bounds(above=0, at_most=MAX_TIMEOUT),
    )
    timeout_factor: float = option(
        TIME_FACTOR, "In training, a suite gets this times its reference's time.", bounds=POSITIVE
    )
    timeout_floor: float = option(TIME_FLOOR, "But at least this many seconds.", bounds=POSITIVE)
    check_repeats: int = option(
        DEFAULT_REPEATS,
        "Runs of each reference, to find unstable tasks.",
        bounds=POSITIVE,
        may_change=True,
    )


@dataclass
class SamplerOptions:
    """What samples the answers, and how it gets new weights."""

    use_vllm: bool | None = option(
        None, "Default: where there is a GPU and vLLM, or a server is named.", may_change=True
    )
    vllm_mode: Literal["colocate", "server"] | None = option(
        None,
        "Default: `server` if one is named.",
        _VLLM,
        same_as_default=("colocate",),
        may_change=True,
    )
    vllm_gpu_memory_utilization: float = option(
        0.3,
        "In process: vLLM's share of the GPU.",
        bounds=Bounds(above=0, below=1),
        may_change=True,
    )
    vllm_enable_sleep_mode: bool = option(
        False, "Free vLLM's memory during the update.", _IN_PROCESS, _VLLM, GPU, may_change=True
    )
    vllm_engine_kwargs: dict | str | None = option(
        None, "More arguments for `vllm.LLM`, as JSON.", _IN_PROCESS, _VLLM, may_change=True
    )
    vllm_server_base_url: Urls = option(
        None, "One or more `vllm serve` processes.", _VLLM, may_change=True
    )
    vllm_server_timeout: float = option(
        240.0, "Seconds to wait for each to start.", bounds=NOT_NEGATIVE, may_change=True
    )
    vllm_sync: Literal["nccl", "folder", "adapter"] | None = option(
        None, "Default: `nccl` with CUDA, else `folder`.", _SERVER, may_change=True
    )
    vllm_sync_dir: str | None = option(
        None, "A folder that the server sees. Default: in `output_dir`.", _SERVER, may_change=True
    )
    vllm_group_port: int = option(
        51216,
        "For `nccl`. Further servers take the next ports.",
        bounds=Bounds(at_least=0, at_most=65535),
        may_change=True,
    )
    max_staleness: int = option(
        0,
        "Sampling runs up to this many steps ahead, and weights may change within an answer.",
        _SERVER,
        bounds=Bounds(at_least=0, at_most=100),
    )
    vllm_sample_ahead: bool = option(
        False,
        "Without `max_staleness`: sample the next step during this update, with fixed weights.",
        _SERVER,
    )
    vllm_importance_sampling_correction: bool = option(
        True, "Weight each token by trainer over sampler probability."
    )
    vllm_importance_sampling_clip_max: float = option(
        3.0, "Where those weights are truncated.", bounds=POSITIVE
    )
    max_logprob_gap: float = option(
        0.5,
        "Stop if sampler and trainer differ by more than this, on average over fresh samples.",
        bounds=POSITIVE,
        may_change=True,
    )
