"""Sends a request to one of several equal reward servers, with retries and failover."""

import threading
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import httpx

from ...common.errors import InputError, SandboxError
from ...common.urls import checked_url
from ...sandbox.job import JobError
from .credentials import authorization, without_credentials

_REST_SECONDS = 2.0  # before a replica that failed is preferred again
_PIECE = 1 << 18
_ABOUT_THE_JOB = (413, 422)


@dataclass
class _Replica:
    """One server, and how it has done lately."""

    url: str  # without credentials, so that it may be shown
    headers: dict[str, str] = field(repr=False)
    busy: int = 0
    failed_at: float = -_REST_SECONDS


class Replicas:
    """Reward servers, of which each request goes to the least busy that works. Thread-safe."""

    def __init__(self, urls: Sequence[str], token: str | None) -> None:
        if not urls:
            raise InputError("no reward server URL was given")
        self.urls = [checked_url(without_credentials(url)) for url in urls]
        self._replicas = [
            _Replica(shown, {"Content-Type": "application/json"} | authorization(url, token))
            for shown, url in zip(self.urls, urls, strict=True)
        ]
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._given_up = False  # then later requests fail after one round, and do not wait again
        # A client for each request in progress: httpx's shared pool slows down with many.
        self._idle_clients: list[httpx.Client] = []
        self._tls = httpx.create_ssl_context()

    def post(self, body: bytes, seconds: float, patience: float) -> tuple[str, bytes]:
        """Post to /score until a server answers. Returns its URL and its answer.

        One try may take `seconds`. After all servers have failed for `patience` seconds, this
        raises SandboxError. A refusal is JobError if it is about this body, else InputError.
        """
        failing_since, failures = None, 0
        while not self._closed.is_set():
            replica, response, problem = self._try_once(body, seconds)
            if response is not None and response.status_code == httpx.codes.OK:
                self._given_up = False
                return replica.url, response.content
            if response is not None and response.status_code == httpx.codes.TOO_MANY_REQUESTS:
                failing_since = None  # it is alive, and only pushing back
            elif response is not None and _is_final(response):
                kind = JobError if response.status_code in _ABOUT_THE_JOB else InputError
                raise kind(f"the reward server at {replica.url} refused the request: {problem}")
            else:
                failing_since = failing_since or time.monotonic()
                tried_all = failures >= len(self._replicas) - 1
                if tried_all and (self._given_up or time.monotonic() - failing_since >= patience):
                    self._given_up = True
                    raise SandboxError(
                        f"no reward server gave a verdict; last tried {replica.url}: {problem}. "
                        "Is `murphy serve` running there?"
                    )
            replica.failed_at, failures = time.monotonic(), failures + 1
            rounds = failures // len(self._replicas)
            self._closed.wait(min(1.0, 0.05 * rounds))
        raise SandboxError("the scorer was closed")

    def close(self) -> None:
        """Stop retrying. A request in progress closes its own connection when it ends."""
        with self._lock:
            self._closed.set()
            while self._idle_clients:
                self._idle_clients.pop().close()

    def _try_once(self, body: bytes, seconds: float) -> tuple[_Replica, httpx.Response | None, str]:
        with self._lock:
            rested = time.monotonic() - _REST_SECONDS
            replica = min(self._replicas, key=lambda item: (max(item.failed_at, rested), item.busy))
            replica.busy += 1
            client = self._idle_clients.pop() if self._idle_clients else self._new_client()
        try:
            response = client.post(
                f"{replica.url}/score",
                content=_in_pieces(body),
                headers=replica.headers | {"Content-Length": str(len(body))},
                timeout=httpx.Timeout(seconds, connect=5),
            )
            return replica, response, f"{response.status_code} {response.text[:500]}"
        except httpx.HTTPError as error:
            return replica, None, str(error) or type(error).__name__
        finally:
            with self._lock:
                replica.busy -= 1
                if self._closed.is_set():
                    client.close()
                else:
                    self._idle_clients.append(client)

    def _new_client(self) -> httpx.Client:
        return httpx.Client(verify=self._tls, trust_env=False)


def _is_final(response: httpx.Response) -> bool:
    """Whether a refusal would be the same on another try."""
    return response.is_client_error and response.status_code != httpx.codes.REQUEST_TIMEOUT


def _in_pieces(body: bytes) -> Iterator[bytes]:
    """Given the whole, httpx would copy it as it sends, and keep it until a garbage collection."""
    for start in range(0, len(body), _PIECE):
        yield body[start : start + _PIECE]
