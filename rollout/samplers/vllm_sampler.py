"""Samples with vLLM in this process, one engine a rank."""

import contextlib
import functools
import inspect
import logging
import os
import stat
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from transformers import AutoConfig

from .base import Completion, Request, SamplerError, SteppedSampler, Weights
from .checksum import ChecksummedTensors, held_checksum, repack_experts
from .vllm_server import sampling_settings

_RELOAD_LOGGER = "vllm.model_executor.model_loader.reload.layerwise"
_FOLDER_VARIABLES = (
    "VLLM_CACHE_ROOT",
    "VLLM_CONFIG_ROOT",
    "TRITON_CACHE_DIR",
    "FLASHINFER_WORKSPACE_BASE",
)


class VllmSampler(SteppedSampler):
    """A vLLM engine that shares its device with training. If it `sleeps`, they take turns."""

    def __init__(
        self,
        model: str,
        max_length: int,
        dtype: torch.dtype,
        *,
        memory_share: float = 0.3,
        sleeps: bool = False,
        **options: Any,
    ) -> None:
        """Start the engine. `options` go to vLLM."""
        super().__init__()
        _set_environment()
        import vllm

        self._shares_group = torch.distributed.is_initialized()  # else vLLM starts its own
        settings = _engine_settings(model, max_length, memory_share) | options
        with _own_state_kept():
            try:
                self._llm = vllm.LLM(
                    model,
                    dtype=dtype,  # pyright: ignore[reportArgumentType]
                    max_model_len=max_length,
                    logprobs_mode="processed_logprobs",
                    generation_config="vllm",
                    enable_sleep_mode=sleeps,
                    **settings,
                )
            except (ValueError, RuntimeError, TypeError) as error:
                raise SamplerError(
                    f"vLLM did not start: {error}. `--use_vllm false` samples with transformers."
                ) from error
        # It would warn at each step that buffers were not sent. The checksum covers the weights.
        logging.getLogger(_RELOAD_LOGGER).setLevel(logging.ERROR)
        self._engine: Any = self._llm.llm_engine
        self._dtype, self._sleeps, self._asleep = dtype, sleeps, False
        self.max_length = max_length

    def load(self, weights: Weights, version: int) -> None:
        """Copy the weights into the engine, waking it if need be, and compare checksums."""
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up(tags=["weights"])
        worker = self._engine.model_executor.driver_worker
        sent = ChecksummedTensors(weights.tensors(self._dtype))
        with torch.no_grad():  # the model's own `load_weights` would skip the kernels' layouts
            worker.reload_weights(weights_iterator=iter(sent))
            repack_experts(worker.get_model())
        if held_checksum(worker.get_model(), self._dtype) != sent.checksum:
            raise SamplerError(
                f"vLLM does not hold the weights of step {version}: the checksums differ"
            )
        if self._asleep:
            self._llm.wake_up(tags=["kv_cache"])
        if not self._llm.reset_prefix_cache():
            raise SamplerError(
                "vLLM did not reset its prefix cache, which was computed with older weights"
            )
        self.version, self._asleep = version, False

    def sleep(self) -> None:
        """Give up the weights and the cache until the next `load`."""
        if self._sleeps and not self._asleep:
            self._llm.sleep(level=2)  # discards the weights
            self.version, self._asleep = None, True

    def close(self) -> None:
        """Shut the engine down. The process group that training's ranks share stays."""
        if asleep := self._engine.model_executor.sleeping_tags:
            # On CUDA, vLLM would release that memory a second time (vllm-project/vllm#36651).
            torch.cuda.empty_cache()
            self._llm.wake_up(tags=sorted(asleep))
        with _default_group_kept() if self._shares_group else contextlib.nullcontext():
            self._engine.engine_core.shutdown()

    def _add(self, key: int, request: Request) -> None:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        if self._asleep:
            raise SamplerError("vLLM is asleep and holds no weights")
        settings = SamplingParams(
            **sampling_settings(request),
            detokenize=request.stop_text is not None,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        prompt = {"type": "token", "prompt_token_ids": request.prompt_ids}
        self._engine.add_request(str(key), prompt, settings)

    def _step(self) -> Iterator[tuple[int, Completion]]:
        for result in self._engine.step():
            if result.finished:
                output = result.outputs[0]
                if output.finish_reason not in ("stop", "length"):
                    raise SamplerError(f"vLLM ended a request with {output.finish_reason!r}")
                logprobs = [
                    step[token].logprob
                    for token, step in zip(output.token_ids, output.logprobs, strict=True)
                ]
                yield int(result.request_id), Completion(list(output.token_ids), logprobs)

    def _abort(self, keys: list[int]) -> None:
        self._engine.abort_request([str(key) for key in keys])


def _set_environment() -> None:
    """Set the variables that vLLM reads when it is imported."""
    # Weights are copied straight into the engine's model, so that must be in this process.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ.setdefault("VLLM_NO_USAGE_STATS", "1")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    if not os.access(Path.home(), os.W_OK):  # as on many compute nodes
        folder = _private_folder()
        for name in _FOLDER_VARIABLES:
            os.environ.setdefault(name, str(folder / name.lower()))


def _private_folder() -> Path:
    """For vLLM's caches, which hold code. It is used again, unless others could write there."""
    folder = Path(tempfile.gettempdir(), f"murphy-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        folder.mkdir(mode=0o700)
    found = folder.lstat()
    is_private = found.st_uid == os.getuid() and found.st_mode == stat.S_IFDIR | 0o700
    return folder if is_private else Path(tempfile.mkdtemp(prefix="murphy-"))


def _engine_settings(model: str, max_length: int, memory_share: float) -> dict[str, Any]:
    """Our defaults for this device and launcher."""
    backend = "external_launcher" if torch.distributed.is_initialized() else "uni"
    settings: dict[str, Any] = {
        "distributed_executor_backend": backend,
        "language_model_only": True,
    }
    if torch.cuda.is_available():
        return settings | {"gpu_memory_utilization": memory_share, "max_num_batched_tokens": 4096}
    config = AutoConfig.from_pretrained(model).get_text_config()
    if "linear_attention" in (getattr(config, "layer_types", None) or ()):
        settings["enable_prefix_caching"] = False  # it would need prompts to be read in pieces
    # On a CPU, vLLM fails on a seeded request whose prompt it reads in pieces.
    return settings | {
        "enforce_eager": True,
        "enable_chunked_prefill": False,
        "max_num_batched_tokens": max(4096, max_length),
    }


@contextlib.contextmanager
def _own_state_kept() -> Iterator[None]:
    """Undo what starting vLLM does to the rest of the process."""
    threads = torch.get_num_threads()
    devices = [torch.cuda.current_device()] if torch.cuda.is_available() else []
    # vLLM would turn `tf32` off. torch has two sets of switches for it, which cannot both be read.
    tf32_kept = patch("torch.set_float32_matmul_precision", lambda _: None)
    with torch.random.fork_rng(devices=devices), tf32_kept:
        yield
    torch.set_num_threads(threads)
    for name, module in list(sys.modules.items()):
        if name.startswith("transformers.models.") and ".modeling_" in name:
            for value in vars(module).values():
                bases = value.__bases__ if isinstance(value, type) else ()
                if any(base.__module__.startswith("vllm.") for base in bases):
                    _restore_class(value)


def _default_group_kept() -> contextlib.AbstractContextManager[Any]:
    """vLLM destroys the groups that it made, and then the default one. Within this, not that."""
    destroy = torch.distributed.destroy_process_group

    def destroy_named(group: Any = None) -> None:
        if group is not None:
            destroy(group)

    return patch("torch.distributed.destroy_process_group", destroy_named)


@functools.cache
def _restore_class(kind: Any) -> None:
    """Give our instances of a transformers class their plain `__init__` and `__call__` back.

    vLLM runs some architectures, such as OLMo's, through that class, and replaces both. Its
    `__init__` works only while an engine starts. Its `__call__` needs an attribute that only vLLM's
    instances have, and skips hooks.
    """
    from vllm.config.vllm import get_current_vllm_config_or_none

    their_init, their_call = kind.__init__, kind.__call__
    plain_init = inspect.getclosurevars(their_init).nonlocals.get("old_init", their_init)

    def init(self: torch.nn.Module, *args: Any, **kwargs: Any) -> None:
        (their_init if get_current_vllm_config_or_none() else plain_init)(self, *args, **kwargs)

    def call(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        is_vllms = "do_not_compile" in vars(self)
        return (their_call if is_vllms else torch.nn.Module.__call__)(self, *args, **kwargs)

    kind.__init__, kind.__call__ = init, call
