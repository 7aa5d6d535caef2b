"""HTTP calls to an OpenAI-compatible server, with retries and short errors."""

import asyncio
import time
from typing import Any
from weakref import WeakKeyDictionary

import httpx

from ...common.urls import checked_url
from .base import SamplerError

_RETRY_STATUS = (408, 429, 500, 502, 503, 504)
_ANSWER_SECONDS = 3600.0


class Refused(SamplerError):
    """The server answered, and said no."""

    def __init__(self, url: str, response: httpx.Response) -> None:
        super().__init__(f"{url} answered {response.status_code}: {response.text[:500]}")
        self.status = response.status_code


class Endpoint:
    """One OpenAI-compatible server, with a limit on the requests that are open at once."""

    def __init__(
        self, url: str, api_key: str | None = None, patience: float = 30.0, concurrency: int = 256
    ) -> None:
        """`patience` is how many seconds the server may keep failing."""
        self.url = checked_url(url).removesuffix("/v1")
        self.concurrency, self._patience = concurrency, patience
        self._settings: dict[str, Any] = {
            "headers": {"Authorization": f"Bearer {api_key}"} if api_key else {},
            "timeout": httpx.Timeout(_ANSWER_SECONDS, connect=10),
            "verify": httpx.create_ssl_context(),
            # A proxy is for the internet, not for the next node.
            "trust_env": self.url.startswith("https:"),
        }
        # A semaphore works in one event loop only, so each loop gets its own.
        self._slots: WeakKeyDictionary[Any, asyncio.Semaphore] = WeakKeyDictionary()

    def call(
        self, method: str, path: str, body: object = None, *, wait: float = 0.0
    ) -> httpx.Response:
        """One request. While nothing listens, it is repeated for `wait` seconds."""
        deadline = time.monotonic() + wait
        while True:
            try:
                with httpx.Client(**self._settings) as client:
                    response = client.request(method, self.url + path, json=body)
            except httpx.HTTPError as error:
                if time.monotonic() >= deadline:
                    raise self._unreachable(repr(error)) from None
                time.sleep(1)
                continue
            if not response.is_success:
                raise Refused(self.url + path, response)
            return response

    async def generate(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Post a request and return its JSON, retrying while the server is busy or away.

        Cancelling closes the connection, which makes the server drop the request.
        """
        loop = asyncio.get_running_loop()
        slots = self._slots.setdefault(loop, asyncio.Semaphore(self.concurrency))
        failing_since, pause = None, 0.25
        async with slots, httpx.AsyncClient(**self._settings) as client:
            while True:
                try:
                    response = await client.post(self.url + path, json=body)
                    if response.is_success:
                        return response.json()
                    if response.status_code not in _RETRY_STATUS:
                        raise Refused(self.url + path, response)
                    problem = f"{response.status_code} {response.text[:300]}"
                except (httpx.HTTPError, ValueError) as error:
                    problem = repr(error)
                failing_since = failing_since or time.monotonic()
                if time.monotonic() - failing_since >= self._patience:
                    raise self._unreachable(problem)
                pause = min(2 * pause, self._patience / 4)
                await asyncio.sleep(pause)

    def models(self, wait: float = 0.0) -> list[dict[str, Any]]:
        """The models and adapters that the server offers. It may take `wait` seconds to start."""
        try:
            return list(self.call("GET", "/v1/models", wait=wait).json()["data"])
        except (ValueError, KeyError, TypeError):
            raise SamplerError(f"{self.url} is not an OpenAI-compatible server") from None

    def _unreachable(self, problem: str) -> SamplerError:
        return SamplerError(
            f"the sampler at {self.url} does not answer ({problem}). Is the server running there?"
        )
