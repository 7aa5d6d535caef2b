"""Samples with vLLM in this process, one engine a rank."""

import contextlib
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from .base import Completion, Request, SamplerError, SteppedSampler, Weights
from .checksum import ChecksummedTensors, checksum


class VllmSampler(SteppedSampler):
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
        """`options` go to vLLM. Load every transformers model first: vLLM patches the classes that it borrows."""
        super().__init__()
        os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = (
            "0"  # weights are copied straight into the engine's model
        )
        for name, value in (("VLLM_NO_USAGE_STATS", "1"), ("VLLM_LOGGING_LEVEL", "WARNING")):
            os.environ.setdefault(name, value)
        if not os.access(Path.home(), os.W_OK):  # as on many compute nodes
            for name in (
                "VLLM_CACHE_ROOT",
                "VLLM_CONFIG_ROOT",
                "TRITON_CACHE_DIR",
                "FLASHINFER_WORKSPACE_BASE",
            ):
                os.environ.setdefault(
                    name, f"{tempfile.gettempdir()}/murphy-{os.getuid()}-{name.lower()}"
                )
        import vllm

        settings: dict[str, Any]
        if torch.cuda.is_available():
            settings = {"gpu_memory_utilization": memory_share, "max_num_batched_tokens": 4096}
        else:  # on a CPU, vLLM fails on a seeded request whose prompt it reads in pieces
            settings = {
                "enforce_eager": True,
                "enable_chunked_prefill": False,
                "max_num_batched_tokens": max(4096, max_length),
            }
        if torch.distributed.is_initialized():
            settings["distributed_executor_backend"] = "external_launcher"
        else:
            settings["distributed_executor_backend"] = "uni"
        settings |= options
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
        self._engine: Any = self._llm.llm_engine
        self._dtype, self._sleeps, self._asleep = dtype, sleeps, False
        self.max_length = max_length

    def load(self, weights: Weights, version: int) -> None:
        if self._asleep:
            torch.cuda.empty_cache()
            self._llm.wake_up(tags=["weights"])
        model = self._engine.model_executor.driver_worker.get_model()
        sent = ChecksummedTensors(weights.tensors(), self._dtype)
        with torch.no_grad():
            model.load_weights(iter(sent))
        if checksum(model.parameters()) != sent.checksum:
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
        if self._sleeps and not self._asleep:
            self._llm.sleep(level=2)  # discards the weights
            self.version, self._asleep = None, True

    def close(self) -> None:
        self._engine.engine_core.shutdown()

    def _add(self, key: int, request: Request) -> None:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        if self._asleep:
            raise SamplerError("vLLM is asleep and holds no weights")
        settings = SamplingParams(
            max_tokens=request.max_tokens,
            temperature=request.temperature,
            top_p=request.top_p,
            seed=request.seed,
            stop_token_ids=list(request.stop_ids),
            ignore_eos=True,  # `stop_ids` alone decide
            logprobs=0,
            detokenize=False,
            output_kind=RequestOutputKind.FINAL_ONLY,
        )
        self._engine.add_request(
            str(key), {"type": "token", "prompt_token_ids": request.prompt_ids}, settings
        )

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


@contextlib.contextmanager
def _own_state_kept() -> Iterator[None]:
    """Undo what starting vLLM does to the rest of the process."""
    threads = torch.get_num_threads()
    with torch.random.fork_rng(
        devices=[torch.cuda.current_device()] if torch.cuda.is_available() else []
    ):
        yield
    torch.set_num_threads(threads)
    for name, module in list(sys.modules.items()):
        if name.startswith("transformers.models.") and ".modeling_" in name:
            for value in vars(module).values():
                if isinstance(value, type) and any(
                    base.__module__.startswith("vllm.") for base in value.__bases__
                ):
                    _restore_call(value)


def _restore_call(kind: Any) -> None:
    """vLLM runs some architectures, such as OLMo-2, through their transformers class, and replaces its `__call__`.

    The replacement needs an attribute that only vLLM's instances have, and skips hooks. Ours get the plain one back.
    """
    replacement = kind.__call__

    def call(self: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        return (replacement if "do_not_compile" in vars(self) else torch.nn.Module.__call__)(
            self, *args, **kwargs
        )

    kind.__call__ = call
