"""Starts `vllm serve` on loopback, set up for training a small model in float32."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import httpx

CHECKSUM = ("--worker-extension-cls", "murphy.rollout.checksum.WorkerExtension")
_FLAGS = (
    "--host 127.0.0.1 --dtype float32 --enforce-eager --distributed-executor-backend uni "
    "--logprobs-mode processed_logprobs --generation-config vllm --disable-uvicorn-access-log "
    "--no-enable-chunked-prefill"  # on a CPU, vLLM fails on a seeded prompt read in pieces
)
_VARIABLES = {
    "VLLM_SERVER_DEV_MODE": "1",
    "VLLM_LOGGING_LEVEL": "WARNING",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
}
_START_SECONDS = 600


@contextlib.contextmanager
def vllm_server(
    model: Path, *flags: str, **variables: str
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """Gives the URL and the process once the server answers, and kills it afterwards."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    if "--enable-lora" in flags:  # vLLM refuses it with several engines
        variables["VLLM_ALLOW_RUNTIME_LORA_UPDATING"] = "1"
    serve = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", model]
    with subprocess.Popen(
        [*serve, "--port", str(port), *_FLAGS.split(), *flags],
        env=os.environ | _VARIABLES | variables,
        stdout=sys.__stderr__,
        start_new_session=True,
    ) as process:
        try:
            _wait_until_healthy(url, process)
            yield url, process
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _wait_until_healthy(url: str, process: subprocess.Popen[bytes]) -> None:
    deadline = time.monotonic() + _START_SECONDS
    with httpx.Client(trust_env=False) as client:
        while process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(httpx.HTTPError):
                if client.get(f"{url}/health").is_success:
                    return
            time.sleep(0.2)
    raise RuntimeError("vLLM did not start; its own messages say why")
