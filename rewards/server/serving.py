"""Runs the reward server: in this process for `murphy serve`, or as a child that training owns."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

import uvicorn

from ...common.access import Access
from ...common.errors import MurphyError, SandboxError
from ...common.listening import listen, url_of
from ...sandbox.job import Limits
from ..scorer import Scorer
from .app import DEFAULT_QUEUE, create_app

_DRAIN_SECONDS = 20


class _Server(uvicorn.Server):
    """On SIGTERM it lets the requests in progress finish. On Ctrl-C it ends their runs at once."""

    def __init__(self, config: uvicorn.Config, scorer: Scorer) -> None:
        super().__init__(config)
        self._scorer = scorer

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The handler of both signals."""
        if sig == signal.SIGINT:
            # The requests then get 503, on which a client tries another server.
            self.config.timeout_graceful_shutdown = 1
            threading.Thread(target=self._scorer.close, daemon=True).start()
        self.should_exit = True


def serve(
    scorer: Scorer, listener: socket.socket, access: Access, max_queue: int = DEFAULT_QUEUE
) -> None:
    """Serve until SIGTERM, which gives requests some seconds to finish, or until SIGINT."""
    config = uvicorn.Config(
        create_app(scorer, access, max_queue),
        log_level="warning",
        timeout_graceful_shutdown=_DRAIN_SECONDS,
        timeout_keep_alive=60,
    )
    server = _Server(config, scorer)
    for number in (signal.SIGTERM, signal.SIGINT):  # also before uvicorn has begun to listen
        signal.signal(number, server.handle_exit)
    server.run([listener])


@contextlib.contextmanager
def own_server(**options: Any) -> Iterator[tuple[str, str]]:
    """Start a private server with these `Scorer` options, and yield its URL and token.

    It ends when this process does, even if this process is killed.
    """
    token = Access().token
    command = [sys.executable, "-P", "-c", f"from {__name__} import _serve_parent; _serve_parent()"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0, start_new_session=True
    ) as child:
        assert child.stdin and child.stdout
        try:
            child.stdin.write(json.dumps({**options, "token": token}).encode() + b"\n")
            answer = json.loads(child.stdout.readline() or '{"error": "it ended at once"}')
        except BaseException:
            child.kill()  # it has no runs yet, and a worker ends with its socket
            raise
        if "error" in answer:
            raise SandboxError(f"the reward server did not start: {answer['error']}")
        try:
            yield answer["url"], token
        finally:
            with contextlib.suppress(OSError):
                child.stdin.write(b"stop\n")  # closing is not enough: a fork may hold the pipe open


def _serve_parent() -> None:
    """The child's side of `own_server`: options come on stdin, and the URL goes to stdout."""
    options = json.loads(sys.stdin.readline())
    access = Access(options.pop("token"))
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)  # schedulers send it to every process of a job
    try:
        scorer = Scorer(limits=Limits(**options.pop("limits", {})), **options)
    except MurphyError as error:
        _tell_parent(error=str(error))
        return

    def end_with_parent() -> None:
        os.read(0, 1)
        scorer.close()
        os._exit(0)

    with scorer, listen("127.0.0.1", 0) as listener:
        threading.Thread(target=end_with_parent, daemon=True).start()
        _tell_parent(url=url_of(listener))
        serve(scorer, listener, access)


def _tell_parent(**message: str) -> None:
    os.write(1, json.dumps(message).encode() + b"\n")
