"""Samples from a `vllm serve` process, and sends it weights over NCCL or through a folder."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import torch
from safetensors.torch import save_file

from .base import Completion, Request, Sampler, SamplerError, Weights
from .checksum import ChecksummedTensors
from .endpoint import Endpoint, Refused

Sync = Literal["nccl", "folder", "adapter"]
_SHARD_BYTES = 2 << 30
_PROBE = list(range(10, 42))  # any prompt will do, as long as it is the same each time
_MAX_UNCHANGED = 3  # updates in a row that a 16-bit server's rounding may hide
_NEUTRAL_SAMPLING = {
    "top_k": 0,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "presence_penalty": 0.0,
    "frequency_penalty": 0.0,
}


class ServerSampler(Sampler):
    """The client of a vLLM server that serves one run and takes its weights after each step."""

    def __init__(
        self,
        url: str,
        sync: Sync,
        folder: Path,
        *,
        run_id: str,
        sends: bool = True,
        wait: float = 0.0,
        group_port: int = 51216,
        patience: float = 30.0,
    ) -> None:
        """The server must see `folder` at the same path. Of all ranks, one `sends` the weights."""
        self._endpoint = Endpoint(url, patience=patience)
        self._sync, self._folder, self._run_id, self._sends = sync, folder.absolute(), run_id, sends
        base = next(model for model in self._endpoint.models(wait) if not model.get("parent"))
        self._model, self.max_length = base["id"], base.get("max_model_len")
        self._dtype = self._check_settings()
        # Our checksum at the last update, and the server's answer to the probe then.
        self._last: tuple[int, object] | None = None
        self._unchanged = 0
        if sync == "nccl" and sends:
            self._nccl = _join_nccl_group(self._endpoint.url, group_port, wait)

    async def sample(self, request: Request) -> Completion:
        """One request to the completions route, in token ids."""
        response = await self._endpoint.generate("/v1/completions", self._body(request))
        choice = response["choices"][0]
        if choice["finish_reason"] not in ("stop", "length"):
            raise SamplerError(f"the vLLM server ended a request with {choice['finish_reason']!r}")
        return Completion(choice["token_ids"], choice["logprobs"]["token_logprobs"])

    def load(self, weights: Weights, version: int) -> None:
        """Send the weights or the adapter, and remove the folders of earlier steps."""
        folder = self._folder / f"step-{version}"
        if self._sends:
            shutil.rmtree(folder, ignore_errors=True)
        if self._sync == "adapter":
            self._load_adapter(weights, folder, f"murphy-{self._run_id}-{version}")
        elif self._sends:
            self._verify(self._send_tensors(weights, folder), version)
        else:
            for _ in weights.tensors():  # gathering them needs every rank
                pass
        if self._sends:
            self._reset_prefix_cache()
            for old in set(self._folder.glob("step-*")) - {folder}:
                shutil.rmtree(old, ignore_errors=True)
        self.version = version

    def _reset_prefix_cache(self) -> None:
        answer = self._endpoint.call("POST", "/reset_prefix_cache").text
        if answer.replace(" ", "") == '{"success":false}':
            raise SamplerError(
                "the vLLM server did not reset its prefix cache; is something else using it?"
            )

    def _body(self, request: Request) -> dict[str, Any]:
        """Every setting is given, so that the model's generation config cannot fill one in."""
        return {
            "model": self._model,
            **_NEUTRAL_SAMPLING,
            "max_tokens": request.max_tokens,
            "temperature": request.temperature,
            "top_p": request.top_p,
            "seed": request.seed,
            "prompt": request.prompt_ids,
            "stop_token_ids": request.stop_ids,
            "ignore_eos": True,  # the request alone decides
            "stop": [request.stop_text.text] if request.stop_text else [],
            "skip_special_tokens": False,
            "logprobs": 0,
            "return_token_ids": True,
            "return_tokens_as_token_ids": True,
        }

    def _check_settings(self) -> torch.dtype:
        """Refuse a server that was started with the wrong options. Returns its weights' dtype."""
        try:
            info = self._endpoint.call("GET", "/server_info?config_format=json").json()
        except Refused:
            raise SamplerError(
                "start the vLLM server with VLLM_SERVER_DEV_MODE=1, or it cannot take new weights"
            ) from None
        settings = info["vllm_config"]
        model = settings["model_config"]
        if model["logprobs_mode"] != "processed_logprobs" or model["generation_config"] != "vllm":
            raise SamplerError(
                "start the vLLM server with "
                "`--logprobs-mode processed_logprobs --generation-config vllm`"
            )
        if self._sync == "adapter" and not settings["lora_config"]:
            raise SamplerError(
                "to take adapters, start the vLLM server with --enable-lora "
                "and VLLM_ALLOW_RUNTIME_LORA_UPDATING=1"
            )
        if self._sync == "adapter" and Path(model["model"]).name.startswith("step-"):
            raise SamplerError(
                "the vLLM server holds another run's trained weights, "
                "not the adapter's base; restart it"
            )
        workers = settings["parallel_config"]
        whole = workers["tensor_parallel_size"] == workers["pipeline_parallel_size"] == 1
        plain = not settings["lora_config"] and not model["quantization"]
        extended = workers["worker_extension_cls"].startswith("murphy.")
        self._has_checksum = whole and plain and extended
        return getattr(torch, model["dtype"].removeprefix("torch."))

    def _load_adapter(self, weights: Weights, folder: Path, name: str) -> None:
        """Each version has its own name, so that a request fails rather than get older weights."""
        weights.save_adapter(folder)
        if self._sends:
            for model in self._endpoint.models():
                if model["id"].startswith(f"murphy-{self._run_id}-"):
                    self._endpoint.call(
                        "POST", "/v1/unload_lora_adapter", {"lora_name": model["id"]}
                    )
            self._endpoint.call(
                "POST", "/v1/load_lora_adapter", {"lora_name": name, "lora_path": str(folder)}
            )
        self._model = name

    def _send_tensors(self, weights: Weights, folder: Path) -> int:
        """Send the whole weights, and return their checksum."""
        sent = ChecksummedTensors(weights.tensors(), self._dtype)
        if self._sync == "nccl":
            dtype = str(self._dtype).removeprefix("torch.")
            layout = [(name, dtype, shape) for name, shape in weights.shapes().items()]
            self._nccl.update_named_params(layout, iter(sent))
        else:
            _write_shards(iter(sent), folder)
            try:
                self._rpc("reload_weights", weights_path=str(folder))
            except Refused as error:
                raise SamplerError(
                    f"the vLLM server could not load {folder}; does it see that folder? {error}"
                ) from None
        return sent.checksum

    def _verify(self, sent: int, version: int) -> None:
        """Compare checksums if the server has one. Else its answers must move with our weights."""
        if self._has_checksum:
            stale = any(held["checksum"] != sent for held in self._rpc("murphy_checksum"))
            evidence = "the checksums differ"
        else:
            stale, evidence = self._has_stood_still(sent, version), "its log-probs have not moved"
        if stale:
            raise SamplerError(
                f"the vLLM server does not hold the weights of step {version}: {evidence}"
            )

    def _has_stood_still(self, sent: int, version: int) -> bool:
        """Whether the answer to the probe has stayed the same while our weights changed."""
        probe = self._body(Request(_PROBE, max_tokens=4, stop_ids=(), seed=0))
        probe["cache_salt"] = f"{self._run_id}-{version}"
        choice = self._endpoint.call("POST", "/v1/completions", probe).json()["choices"][0]
        answer = choice["logprobs"]["token_logprobs"]
        if self._last and sent != self._last[0]:
            self._unchanged = self._unchanged + 1 if answer == self._last[1] else 0
        if self._unchanged >= (1 if self._dtype == torch.float32 else _MAX_UNCHANGED):
            return True
        self._last = sent, answer
        return False

    def _rpc(self, method: str, **arguments: str) -> list[Any]:
        """Call a method on each of the server's workers."""
        response = self._endpoint.call(
            "POST", "/collective_rpc", {"method": method, "kwargs": arguments}
        )
        return response.json()["results"] if response.content else []


def _join_nccl_group(url: str, group_port: int, wait: float) -> Any:
    """TRL's client, connected to the server's workers."""
    from trl.generation.vllm_client import VLLMClient

    try:
        client = VLLMClient(base_url=url, group_port=group_port, connection_timeout=wait)
        client.init_communicator(device=torch.cuda.current_device())
    except Exception as error:  # TRL raises plain exceptions
        raise SamplerError(f"cannot set up NCCL with the vLLM server: {error}") from error
    return client


def _write_shards(tensors: Iterator[tuple[str, torch.Tensor]], folder: Path) -> None:
    """Save tensors as they come, so that only one shard is in memory."""
    folder.mkdir(parents=True)
    shard: dict[str, torch.Tensor] = {}
    for index, (name, tensor) in enumerate(tensors):
        if sum(item.nbytes for item in shard.values()) > _SHARD_BYTES:
            save_file(shard, folder / f"model-{index:05d}.safetensors")
            shard = {}
        shard[name] = tensor.cpu().contiguous()
    save_file(shard, folder / "model-last.safetensors")
