"""Starts `vllm serve` for a check, with the flags that the manual gives."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator

import httpx

from ...common.errors import MurphyError
from ...sandbox.guest import kernel
from .setting import Setting


@contextlib.contextmanager
def vllm_server(setting: Setting) -> Iterator[str]:
    """Gives its URL once it answers. It listens on the loopback address only."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    variables = {"VLLM_SERVER_DEV_MODE": "1", "CUDA_VISIBLE_DEVICES": setting.second_gpu}
    with subprocess.Popen(
        _command(setting, port),
        env=os.environ | variables,
        preexec_fn=lambda: kernel.prctl(kernel.PR_SET_PDEATHSIG, signal.SIGTERM),
    ) as server:
        try:
            while not _answers(url):
                if server.poll() is not None:
                    raise MurphyError(f"`vllm serve` ended with status {server.returncode}")
                time.sleep(0.5)
            yield url
        finally:
            server.terminate()


def _command(setting: Setting, port: int) -> list[str]:
    values = {
        "host": "127.0.0.1",
        "port": port,
        "dtype": "bfloat16" if setting.bf16 else "float32",
        "max-model-len": setting.shape.row_tokens,
        "gpu-memory-utilization": 0.6,
        "distributed-executor-backend": "uni",
        "logprobs-mode": "processed_logprobs",
        "generation-config": "vllm",
        "worker-extension-cls": "murphy.rollout.checksum.WorkerExtension",
    }
    command = [sys.executable, "-P", "-m", "vllm.entrypoints.cli.main", "serve"]
    command += [str(setting.model_path()), "--enforce-eager"]
    command += [f"--{name}={value}" for name, value in values.items()]
    if setting.device.type == "cuda":
        return [*command, '--weight-transfer-config={"backend": "nccl"}']
    return [*command, "--no-enable-chunked-prefill"]


def _answers(url: str) -> bool:
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.HTTPError:
        return False
