"""Samples from `vllm serve` processes, and sends them weights over NCCL or through a folder."""

import contextlib
import logging
import secrets
import shutil
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Literal

import torch
from safetensors.torch import load_file, save_file

from ...common.files import writing
from .base import Completion, Request, Sampler, SamplerError, Weights
from .checksum import ChecksummedTensors, checksum
from .vllm_server import VllmServer

logger = logging.getLogger(__name__)

Sync = Literal["nccl", "folder", "adapter"]
_SHARD_BYTES = 2 << 30


class ServerSampler(Sampler):
    """The client of vLLM servers that serve one run and take its weights after each step."""

    def __init__(
        self,
        url: str | Sequence[str],
        sync: Sync,
        folder: Path,
        *,
        run_id: str,
        sends: bool = True,
        wait: float = 0.0,
        group_port: int = 51216,
        patience: float = 30.0,
        max_staleness: int = 0,
    ) -> None:
        """The servers must see `folder` at the same path. Of all ranks, one `sends` the weights.

        A request may stay open for `max_staleness` loads.
        """
        urls = [url] if isinstance(url, str) else url
        self._servers = [VllmServer(one, wait=wait, patience=patience) for one in urls]
        if sync == "adapter" and self._servers[0].dtype != torch.float32:
            sync = "folder"
            if sends:
                logger.info(
                    "The adapter is sent merged, through the same folder: in 16 bits, vLLM loses "
                    "most of a small adapter that it holds apart."
                )
        self._sync, self._folder, self._sends = sync, folder.absolute(), sends
        self._max_staleness = max_staleness
        self._prefix = f"murphy-{run_id}-"
        # A server may have cached prefixes for an earlier process of this run, under later weights.
        self._process_id = secrets.token_hex(4)
        self._versions: deque[int] = deque(maxlen=max_staleness + 1)  # that requests may still use
        self.loads_while_sampling = max_staleness > 0
        self.capacity *= len(urls)
        self.max_length = min(filter(None, (one.max_length for one in self._servers)), default=None)
        self._check_servers()
        for number, server in enumerate(self._servers if sends else []):
            server.resume()  # a run that was killed during a load has left it paused
            if sync == "nccl":
                server.join_nccl_group(group_port + number, wait)

    async def sample(self, request: Request) -> Completion:
        """One request, to the server with the fewest of this rank's."""
        server, version = min(self._servers, key=lambda one: one.open_requests), self.version
        has_adapter = self._sync == "adapter" and version is not None
        adapter = self._adapter_name(version) if has_adapter else None
        return await server.sample(request, adapter, self._salt(version))

    def load(self, weights: Weights, version: int) -> None:
        """Send the weights or the adapter.

        A rank that does not send cannot tell when they have arrived. So if its requests go on
        meanwhile, the caller sets its `version`, once the sender has returned.
        """
        if self._sends:
            shutil.rmtree(self._step_folder(version), ignore_errors=True)
        self._versions.append(version)
        if self._sync == "adapter":
            self._send_adapter(weights, version)
        else:
            self._send_tensors(weights, version)
        if self._sends:
            self._drop_old(version)
        if self._sends or not self.loads_while_sampling:
            self.version = version

    def _drop_old(self, version: int) -> None:
        """Remove the prefixes and the folders of earlier weights."""
        # The salt keeps our own requests from those prefixes. This is for other clients.
        if self.version is None or not self.loads_while_sampling:
            self._on_all(VllmServer.reset_prefix_cache)
        in_use = self._versions if self._sync == "adapter" else [version]  # vLLM may reread them
        for old in set(self._folder.glob("step-*")) - set(map(self._step_folder, in_use)):
            shutil.rmtree(old, ignore_errors=True)

    def _check_servers(self) -> None:
        first = self._servers[0]
        for server in self._servers:
            if server.dtype != first.dtype:
                raise SamplerError(
                    f"{first} has {first.dtype} weights and {server} {server.dtype}; "
                    "start them with the same --dtype"
                )
            slots = server.adapter_slots() if self._sync == "adapter" else None
            if slots and slots <= self._max_staleness and self._sends:
                logger.warning(
                    "Start %s with `--max-loras %d`, or answers wait for those of older adapters.",
                    server,
                    self._max_staleness + 1,
                )

    def _send_adapter(self, weights: Weights, version: int) -> None:
        """Each version has its own name, so that a request fails rather than get other weights."""
        folder, name = self._step_folder(version), self._adapter_name(version)
        weights.save_adapter(folder)
        if not self._sends:
            return
        keep = set(map(self._adapter_name, self._versions)) - {name}
        self._on_all(lambda server: server.load_adapter(name, folder, self._prefix, keep))
        if not self.loads_while_sampling:  # or the probe would wait for a slot among the adapters
            sent = checksum(load_file(folder / "adapter_model.safetensors").values())
            salt = self._salt(version)
            self._on_all(lambda server: server.verify_adapter(name, sent, version, salt))

    def _send_tensors(self, weights: Weights, version: int) -> None:
        if not self._sends:  # gathering them needs every rank
            for _ in range(len(self._servers) if self._sync == "nccl" else 1):
                deque(weights.tensors(), maxlen=0)
        elif self._sync == "nccl":
            for server in self._servers:
                sent = ChecksummedTensors(weights.tensors(server.dtype))
                with self._changing(server, sent, version):
                    server.broadcast(weights.shapes(), iter(sent))
        else:
            self._send_folder(weights, version)

    def _send_folder(self, weights: Weights, version: int) -> None:
        folder = self._step_folder(version)
        sent = ChecksummedTensors(weights.tensors(self._servers[0].dtype))
        has_experts = any(".experts." in name for name in weights.shapes())
        with writing(folder):
            _write_shards(iter(sent), folder)

        def reload(server: VllmServer) -> None:
            with self._changing(server, sent, version):
                server.load_folder(folder, has_experts)

        self._on_all(reload)

    @contextlib.contextmanager
    def _changing(
        self, server: VllmServer, sent: ChecksummedTensors, version: int
    ) -> Iterator[None]:
        """Open requests go on only once the new weights are whole and verified."""
        pauses = self.loads_while_sampling
        with server.paused() if pauses else contextlib.nullcontext():
            yield
            server.verify(sent.checksum, version, self._salt(version), is_paused=pauses)

    def _on_all(self, work: Callable[[VllmServer], None]) -> None:
        with ThreadPoolExecutor(len(self._servers)) as threads:
            list(threads.map(work, self._servers))

    def _step_folder(self, version: int) -> Path:
        return self._folder / f"step-{version}"

    def _adapter_name(self, version: int | None) -> str:
        return f"{self._prefix}{version}"

    def _salt(self, version: int | None) -> str:
        return f"{self._process_id}-{version}"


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
