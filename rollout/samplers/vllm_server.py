"""One `vllm serve` process: checks how it was started, changes its weights, and verifies them."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

from ...common.errors import MurphyError
from .base import Completion, Request, SamplerError
from .endpoint import Endpoint, Refused

_PROBE = Request(list(range(10, 42)), max_tokens=4, stop_ids=(), seed=0)  # any prompt will do
_MAX_UNCHANGED = 3  # updates in a row that a 16-bit server's rounding may hide
_NEUTRAL_SAMPLING = {
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


def sampling_settings(request: Request) -> dict[str, Any]:
    """A request in vLLM's words, which are the same for its server and for its `SamplingParams`."""
    return {
        "max_tokens": request.max_tokens,
        "temperature": request.temperature,
        "top_p": request.top_p,
        "seed": request.seed,
        "stop_token_ids": list(request.stop_ids),
        "ignore_eos": True,  # the request alone decides
        "stop": [request.stop_text.text] if request.stop_text else [],
        "skip_special_tokens": False,  # so that it looks for the stop in the text that we read
        "logprobs": 0,
    }


class VllmServer:
    """The client of one server, which may have several data-parallel engines."""

    def __init__(self, url: str, *, wait: float, patience: float) -> None:
        """It may take `wait` seconds to start, and later fail for `patience` seconds."""
        self._endpoint = Endpoint(url, patience=patience)
        self.url, self.open_requests = self._endpoint.url, 0
        base = next(model for model in self._endpoint.models(wait) if not model.get("parent"))
        self._base, self.max_length = base["id"], base.get("max_model_len")
        self._settings = self._read_settings()
        self.dtype = getattr(torch, self._settings["model_config"]["dtype"].removeprefix("torch."))
        workers = self._settings["parallel_config"]
        self._engines = workers.get("data_parallel_size", 1)
        self._is_extended = workers["worker_extension_cls"].startswith("murphy.")
        self._is_on_cpu = workers["worker_cls"].endswith("CPUWorker")
        self._nccl: Any = None
        self._nccl_url = url.rstrip("/").removesuffix("/v1")  # with any credentials
        # Our checksum at the last update, and each engine's fingerprint then.
        self._last: tuple[int, list[object]] | None = None
        self._unchanged = [0] * self._engines

    async def sample(self, request: Request, adapter: str | None, salt: str) -> Completion:
        """One completion. It shares cached prefixes only with requests of the same `salt`."""
        body = self._body(request, adapter, salt)
        self.open_requests += 1
        try:
            choice = (await self._endpoint.generate("/v1/completions", body))["choices"][0]
        finally:
            self.open_requests -= 1
        if choice["finish_reason"] not in ("stop", "length"):
            raise SamplerError(f"{self} ended a request with {choice['finish_reason']!r}")
        return Completion(choice["token_ids"], choice["logprobs"]["token_logprobs"])

    def __str__(self) -> str:
        return f"the vLLM server at {self.url}"

    def adapter_slots(self) -> int:
        """How many adapters it runs in one batch. A server that cannot take ours is refused."""
        if not self._settings["lora_config"]:
            raise SamplerError(
                f"to take adapters, start {self} with --enable-lora "
                "and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
            )
        if Path(self._settings["model_config"]["model"]).name.startswith("step-"):
            raise SamplerError(
                f"{self} holds another run's trained weights, not the adapter's base; restart it"
            )
        return self._settings["lora_config"].get("max_loras", 1)

    def load_adapter(self, name: str, folder: Path, prefix: str, keep: Collection[str]) -> None:
        """Add an adapter, and drop those whose name has that prefix, but for `keep`."""
        for model in self._endpoint.models():
            if model["id"].startswith(prefix) and model["id"] not in keep:
                self._endpoint.call("POST", "/v1/unload_lora_adapter", {"lora_name": model["id"]})
        adapter = {"lora_name": name, "lora_path": str(folder)}
        self._endpoint.call("POST", "/v1/load_lora_adapter", adapter)

    def load_folder(self, folder: Path, has_experts: bool = False) -> None:
        """Replace the weights by those in a folder."""
        # A CPU engine computes with a packed form of its experts, made at its first load alone.
        repacks = has_experts and self._is_on_cpu
        if repacks and not self._is_extended:
            raise SamplerError(
                f"on a CPU, {self} takes new experts only with "
                "--worker-extension-cls murphy.rollout.checksum.WorkerExtension"
            )
        try:
            self._rpc("reload_weights", weights_path=str(folder))
        except Refused as error:
            raise SamplerError(
                f"{self} could not load {folder}; does it see that folder? {error}"
            ) from None
        if repacks:
            self._rpc("murphy_repack_experts")

    def join_nccl_group(self, port: int, wait: float) -> None:
        """Connect TRL's client to the server's workers."""
        from trl.generation.vllm_client import VLLMClient

        try:
            with patch.dict(os.environ, self._nccl_variables()):
                self._nccl = VLLMClient(self._nccl_url, group_port=port, connection_timeout=wait)
                self._nccl.session.trust_env = self._endpoint.uses_proxy
                self._nccl.init_communicator(device=torch.cuda.current_device())
        except Exception as error:  # TRL raises plain exceptions
            cause = str(error).replace(self._nccl_url, self.url)
            raise SamplerError(f"cannot set up NCCL with {self}: {cause}") from None

    def broadcast(
        self, shapes: dict[str, list[int]], tensors: Iterator[tuple[str, torch.Tensor]]
    ) -> None:
        """Replace the weights over NCCL."""
        dtype = str(self.dtype).removeprefix("torch.")
        layout = [(name, dtype, shape) for name, shape in shapes.items()]
        try:
            self._nccl.update_named_params(layout, tensors)
        except (MurphyError, torch.OutOfMemoryError):  # from reading our own weights
            raise
        except Exception as error:  # TRL raises plain exceptions
            raise SamplerError(
                f"sending the weights to {self} over NCCL failed: {error}. Restart that server."
            ) from error

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Requests stand still, and keep their tokens and their cache."""
        self._endpoint.call("POST", "/pause?mode=keep&clear_cache=false")
        try:
            yield
        except BaseException:
            with contextlib.suppress(SamplerError):  # the first error is the cause
                self.resume()
            raise
        self.resume()

    def resume(self) -> None:
        """End a pause, if there is one."""
        self._endpoint.call("POST", "/resume")

    def reset_prefix_cache(self) -> None:
        """It fails while requests run."""
        answer = self._endpoint.call("POST", "/reset_prefix_cache").text
        if answer.replace(" ", "") == '{"success":false}':
            raise SamplerError(
                f"{self} did not reset its prefix cache; is something else using it?"
            )

    def verify(self, sent: int, version: int, salt: str, is_paused: bool) -> None:
        """Every engine must have our checksum or, if it can give none, change with our weights."""
        if self._has_checksum():
            problem = self._checksum_problem(sent)
        elif is_paused:  # it would not answer a probe, whose log-probs also vary with the batch
            problem = self._standstill(sent, self._digests(), "weights")
        else:
            problem = self._standstill(sent, self._probe_answers(salt), "log-probs")
        if problem:
            raise SamplerError(f"{self} does not hold the weights of step {version}: {problem}")

    def verify_adapter(self, name: str, sent: int, version: int, salt: str) -> None:
        """vLLM skips, without a word, an adapter's layers that it knows under other names."""
        if problem := self._standstill(sent, self._probe_answers(salt, name), "log-probs"):
            raise SamplerError(f"{self} does not apply the adapter of step {version}: {problem}")

    def _nccl_variables(self) -> dict[str, str]:
        """The environment in which TRL's client reaches the server as our own requests do.

        The client tells the server to connect to this node's address on the way to the internet,
        which is 0.0.0.0 on an offline node. It would also send its requests to `http_proxy`.
        """
        variables = {"VLLM_HOST_IP": os.environ.get("VLLM_HOST_IP") or self._endpoint.own_address()}
        return variables if self._endpoint.uses_proxy else variables | {"no_proxy": "*"}

    def _has_checksum(self) -> bool:
        """Whether each engine has one worker, which holds our tensors and can add them up."""
        settings, workers = self._settings, self._settings["parallel_config"]
        whole = workers["tensor_parallel_size"] == workers["pipeline_parallel_size"] == 1
        shares_experts = self._engines > 1 and workers.get("is_moe_model")
        plain = not settings["lora_config"] and not settings["model_config"]["quantization"]
        return whole and plain and self._is_extended and not shares_experts

    def _checksum_problem(self, sent: int) -> str:
        if self._engines == 1:
            same = all(held["checksum"] == sent for held in self._rpc("murphy_checksum"))
            return "" if same else "the checksums differ"
        try:  # vLLM returns the first engine's result alone, but any engine's error
            self._rpc("murphy_require_checksum", checksum=str(sent))
        except Refused as error:
            return f"one of its {self._engines} engines failed the checksum ({error})"
        return ""

    def _standstill(self, sent: int, fingerprints: list[object], subject: str) -> str:
        """Names an engine whose fingerprint has stayed the same while our weights changed."""
        last_sent, last = self._last or (sent, fingerprints)
        self._last = sent, fingerprints
        limit = 1 if self.dtype == torch.float32 else _MAX_UNCHANGED
        for engine, (now, before) in enumerate(zip(fingerprints, last, strict=True)):
            if sent != last_sent:
                self._unchanged[engine] = self._unchanged[engine] + 1 if now == before else 0
            if self._unchanged[engine] >= limit:
                return f"the {subject} of engine {engine} have not moved"
        return ""

    def _probe_answers(self, salt: str, adapter: str | None = None) -> list[object]:
        """Each engine's log-probs for one fixed request."""
        body, answers = self._body(_PROBE, adapter, salt), []
        for engine in range(self._engines):
            route = {"X-data-parallel-rank": str(engine)}
            response = self._endpoint.call("POST", "/v1/completions", body, headers=route)
            answers.append(response.json()["choices"][0]["logprobs"]["token_logprobs"])
        return answers

    def _digests(self) -> list[object]:
        """Each engine's hashes of its tensors. vLLM takes seconds for them, on a CPU."""
        response = self._endpoint.call("POST", "/weight_checker", {"action": "checksum"})
        by_engine = defaultdict(dict)
        for name, digest in response.json()["checksums"].items():  # such as dp0:pp0:...:NAME
            by_engine[int(name.partition(":")[0].removeprefix("dp"))][name] = digest
        return [by_engine[engine] for engine in sorted(by_engine)]

    def _body(self, request: Request, adapter: str | None, salt: str) -> dict[str, Any]:
        """Every setting is given, so that the model's generation config cannot fill one in."""
        return {
            "model": adapter or self._base,
            **_NEUTRAL_SAMPLING,
            **sampling_settings(request),
            "prompt": request.prompt_ids,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
            "cache_salt": salt,
        }

    def _read_settings(self) -> dict[str, Any]:
        """A server that was started with the wrong options is refused."""
        try:
            info = self._endpoint.call("GET", "/server_info?config_format=json").json()
        except Refused:
            raise SamplerError(
                f"start {self} with VLLM_SERVER_DEV_MODE=1, or it cannot take new weights"
            ) from None
        model = info["vllm_config"]["model_config"]
        if model["logprobs_mode"] != "processed_logprobs" or model["generation_config"] != "vllm":
            raise SamplerError(
                f"start {self} with `--logprobs-mode processed_logprobs --generation-config vllm`"
            )
        return info["vllm_config"]

    def _rpc(self, method: str, **arguments: str) -> list[Any]:
        """Call a method on each of the server's workers."""
        response = self._endpoint.call(
            "POST", "/collective_rpc", {"method": method, "kwargs": arguments}
        )
        return response.json()["results"] if response.content else []
