"""Runs the reward server: in this process for `murphy serve`, or as a child that training owns."""

import contextlib
import ipaddress
import json
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from typing import Any

import uvicorn

from ...common.errors import InputError, MurphyError, SandboxError
from ...sandbox.job import Limits
from ..scorer import Scorer
from .app import DEFAULT_QUEUE, create_app
from .wire import TOKEN_VARIABLE

_DRAIN_SECONDS = 20


def listen(host: str, port: int, token: str | None) -> socket.socket:
    """Whoever reaches the server can run code on it, so only loopback may go without a token."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be between 0 and 65535, not {port}")
    try:
        loopback = host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        loopback = False
    if not loopback and not token:
        raise InputError(
            f"--host {host} is not loopback, so it needs a token: set {TOKEN_VARIABLE} here and for clients"
        )
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise InputError(
            f"cannot listen on {host}:{port} ({error.strerror}); choose another --host or --port"
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(
    scorer: Scorer, listener: socket.socket, token: str | None, max_queue: int = DEFAULT_QUEUE
) -> None:
    """Until SIGTERM or SIGINT; then the requests in progress get some seconds to finish."""
    app = create_app(scorer, token, max_queue)
    config = uvicorn.Config(
        app, log_level="warning", timeout_graceful_shutdown=_DRAIN_SECONDS, timeout_keep_alive=60
    )
    server = uvicorn.Server(config)
    for number in (
        signal.SIGTERM,
        signal.SIGINT,
    ):  # uvicorn raises the signal again when it has stopped
        signal.signal(number, server.handle_exit)
    server.run([listener])


@contextlib.contextmanager
def own_server(**options: Any) -> Iterator[tuple[str, str]]:
    """Start a private server with these `Scorer` options. Yields its URL and token. It ends when this process does."""
    token = secrets.token_urlsafe()
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve_parent; _serve_parent()"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        assert child.stdin and child.stdout
        print(json.dumps({**options, "token": token}), file=child.stdin, flush=True)
        answer = json.loads(child.stdout.readline() or '{"error": "it ended at once"}')
        if "error" in answer:
            raise SandboxError(f"the reward server did not start: {answer['error']}")
        try:
            yield answer["url"], token
        finally:
            with contextlib.suppress(
                OSError
            ):  # said outright, because a fork of ours may hold the pipe open
                print("stop", file=child.stdin, flush=True)


def _serve_parent() -> None:
    options = json.loads(sys.stdin.readline())
    token = options.pop("token")
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # schedulers send it to every process of a job
    try:
        scorer = Scorer(limits=Limits(**options.pop("limits", {})), **options)
    except MurphyError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return

    def end_with_parent() -> None:
        os.read(0, 1)
        scorer.close()
        os._exit(0)

    with scorer, listen("127.0.0.1", 0, token) as listener:
        threading.Thread(target=end_with_parent, daemon=True).start()
        print(json.dumps({"url": url_of(listener)}), flush=True)
        serve(scorer, listener, token)
