"""Sends a request to one of several equal reward servers, with retries and failover."""

import io
import time
from collections.abc import Sequence
from http import HTTPStatus
from typing import Any
from weakref import WeakSet

import aiohttp
import httpx
from aiohttp.connector import Connection
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_attempt, wait_incrementing

from ...common.errors import InputError, SandboxError
from ...common.retrying import Patience
from ...common.token_files import LocalServer
from ...common.urls import without_credentials
from ...sandbox.job import JobError
from .credentials import Destination, destination_of

_REST_SECONDS = 2.0  # before a replica that failed is preferred again
_ABOUT_THE_JOB = (413, 422)
_ABOUT_THE_MOMENT = (408, 429)


class _NoVerdict(SandboxError):
    """One try has failed, and another may succeed."""

    def __init__(self, url: str, problem: str, is_busy: bool = False) -> None:
        super().__init__(f"{url}: {problem}")
        self.is_busy = is_busy


class _Replica:
    """One server, the connections to it, and how it has done lately."""

    def __init__(self, url: str, token: str | None) -> None:
        self._given = (url, token)
        self._destination = destination_of(url, token)
        self.url = without_credentials(url).rstrip("/")  # so that it may be shown
        # A connection that was made for one token must never carry another.
        self.sessions: dict[Destination, aiohttp.ClientSession] = {}
        self.open_requests = 0
        self.failed_at = -_REST_SECONDS

    async def post(self, body: bytes, seconds: float) -> bytes:
        """One try. Cancelling it hangs up, which makes the server cancel its run."""
        destination = self._destination
        if destination not in self.sessions:
            self.sessions[destination] = _open_session(destination)
        try:
            async with self.sessions[destination].post(
                f"{destination.url}/score",
                data=io.BytesIO(body),  # which is sent in pieces, and not copied
                timeout=aiohttp.ClientTimeout(seconds, sock_connect=5),
                allow_redirects=False,
            ) as response:
                status, content = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            self._look_again()
            raise _NoVerdict(self.url, str(error) or type(error).__name__) from None
        if status == HTTPStatus.OK:
            return content
        problem = f"{status} {content[:500].decode(errors='replace')}"
        has_restarted = status == HTTPStatus.UNAUTHORIZED and self._look_again() != destination
        if has_restarted or status in _ABOUT_THE_MOMENT or not 400 <= status < 500:
            raise _NoVerdict(self.url, problem, is_busy=status == HTTPStatus.TOO_MANY_REQUESTS)
        kind = JobError if status in _ABOUT_THE_JOB else InputError
        raise kind(f"the reward server at {self.url} refused the request: {problem}")

    def _look_again(self) -> Destination:
        """A server on this machine has a new token each time that it starts."""
        self._destination = destination_of(*self._given)
        return self._destination


class Replicas:
    """Reward servers, of which each request goes to the least busy that works."""

    def __init__(self, urls: Sequence[str], token: str | None) -> None:
        if not urls:
            raise InputError("no reward server URL was given")
        self._replicas = [_Replica(url, token) for url in urls]
        self.urls = [replica.url for replica in self._replicas]
        self._given_up = False  # then later requests fail after one round, and do not wait again

    async def post(self, body: bytes, seconds: float, patience: float) -> tuple[str, bytes]:
        """Post to /score until a server answers. Returns its URL and its answer.

        One try may take `seconds`. After all servers have failed for `patience` seconds, this
        raises SandboxError. A refusal is JobError if it is about this body, else InputError.
        """
        count = len(self._replicas)
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(_NoVerdict),
            stop=Patience(0 if self._given_up else patience) & stop_after_attempt(count),
            wait=wait_incrementing(start=0, increment=0.05 / count, max=1),
            reraise=True,
        )
        try:
            return await retrying(self._try_least_busy, body, seconds)
        except _NoVerdict as failure:
            self._given_up = True
            raise SandboxError(
                f"no reward server gave a verdict; last tried {failure}. "
                "Is `murphy serve` running there?"
            ) from None

    async def close(self) -> None:
        """Close all connections."""
        for replica in self._replicas:
            for session in replica.sessions.values():
                await session.close()

    async def _try_least_busy(self, body: bytes, seconds: float) -> tuple[str, bytes]:
        rested = time.monotonic() - _REST_SECONDS
        replica = min(
            self._replicas, key=lambda one: (max(one.failed_at, rested), one.open_requests)
        )
        replica.open_requests += 1
        try:
            content = await replica.post(body, seconds)
        except _NoVerdict:
            replica.failed_at = time.monotonic()
            raise
        finally:
            replica.open_requests -= 1
        self._given_up = False
        return replica.url, content


class _Connector(aiohttp.TCPConnector):
    """Sends a token that was found on this machine to its owner alone."""

    def __init__(self, owner: LocalServer | None) -> None:
        super().__init__(limit=0, ssl=httpx.create_ssl_context())
        self._owner = owner
        self._trusted: WeakSet[Any] = WeakSet()

    async def connect(self, *args: Any, **kwargs: Any) -> Connection:
        """If the owner still listens after we have connected, it is the one that we reached."""
        connection = await super().connect(*args, **kwargs)
        if self._owner and connection.protocol not in self._trusted:
            if not self._owner.is_listening():
                connection.close()
                raise aiohttp.ClientConnectionError("the server that was there has ended")
            self._trusted.add(connection.protocol)
        return connection


def _open_session(destination: Destination) -> aiohttp.ClientSession:
    """A pool of connections that sign in. httpx's pool slows down with many requests at once."""
    headers = {"Content-Type": "application/json"}
    if destination.authorization:
        headers["Authorization"] = destination.authorization
    return aiohttp.ClientSession(
        connector=_Connector(destination.owner),
        headers=headers,
        cookie_jar=aiohttp.DummyCookieJar(),  # a load balancer's cookie would tie us to one replica
    )
