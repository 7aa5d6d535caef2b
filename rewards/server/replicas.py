"""Sends a request to one of several equal reward servers, with retries and failover."""

import contextlib
import threading
import time
from collections.abc import Iterator, Sequence

import httpx

from ...common.errors import InputError, SandboxError
from ...common.urls import without_credentials
from ...sandbox.job import JobError
from .connection import Connection
from .credentials import destination_of

_REST_SECONDS = 2.0  # before a replica that failed is preferred again
_ABOUT_THE_JOB = (413, 422)


class _Replica:
    """One server, the connections to it, and how it has done lately."""

    def __init__(self, url: str, token: str | None) -> None:
        self._given = (url, token)
        self.url = without_credentials(url).rstrip("/")  # so that it may be shown
        self.destination = destination_of(url, token)
        self.idle: list[Connection] = []
        self.busy: set[Connection] = set()
        self.failed_at = -_REST_SECONDS

    def look_again(self) -> None:
        """A server on this machine has a new token each time that it starts."""
        self.destination = destination_of(*self._given)


class Replicas:
    """Reward servers, of which each request goes to the least busy that works. Thread-safe."""

    def __init__(self, urls: Sequence[str], token: str | None) -> None:
        if not urls:
            raise InputError("no reward server URL was given")
        self._replicas = [_Replica(url, token) for url in urls]
        self.urls = [replica.url for replica in self._replicas]
        self._lock = threading.Lock()
        self._closed = threading.Event()
        self._given_up = False  # then later requests fail after one round, and do not wait again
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
        """Stop retrying, and hang up, which makes the servers cancel our runs."""
        with self._lock:
            self._closed.set()
            for replica in self._replicas:
                for connection in replica.busy:
                    connection.hang_up()
                while replica.idle:
                    replica.idle.pop().close()

    def _try_once(self, body: bytes, seconds: float) -> tuple[_Replica, httpx.Response | None, str]:
        """The server that was tried, its answer unless none counts, and what went wrong."""
        with self._least_busy() as (replica, connection):
            try:
                response = connection.post(body, seconds)
            except httpx.HTTPError as error:
                replica.look_again()
                return replica, None, str(error) or type(error).__name__
        problem = f"{response.status_code} {response.text[:500]}"
        if response.status_code == httpx.codes.UNAUTHORIZED:
            replica.look_again()
            if replica.destination != connection.destination:  # it has started meanwhile
                return replica, None, problem
        return replica, response, problem

    @contextlib.contextmanager
    def _least_busy(self) -> Iterator[tuple[_Replica, Connection]]:
        with self._lock:
            if self._closed.is_set():
                raise SandboxError("the scorer was closed")
            rested = time.monotonic() - _REST_SECONDS
            replica = min(
                self._replicas, key=lambda item: (max(item.failed_at, rested), len(item.busy))
            )
            destination = replica.destination
            while replica.idle and replica.idle[-1].destination != destination:
                replica.idle.pop().close()
            connection = replica.idle.pop() if replica.idle else Connection(destination, self._tls)
            replica.busy.add(connection)
        try:
            yield replica, connection
        finally:
            with self._lock:
                replica.busy.remove(connection)
                if self._closed.is_set():
                    connection.close()
                else:
                    replica.idle.append(connection)


def _is_final(response: httpx.Response) -> bool:
    """Whether a refusal would be the same on another try."""
    return response.is_client_error and response.status_code != httpx.codes.REQUEST_TIMEOUT
