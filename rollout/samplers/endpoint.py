"""HTTP calls to an OpenAI-compatible server, with retries and short errors.

An error is never passed on as an answer, also when it comes with the status 200, as it does from
gateways that send their headers before the model has begun.
"""

import asyncio
import logging
import re
import socket
import time
from collections.abc import Callable, Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Any
from weakref import WeakKeyDictionary

import httpx
import tenacity

from ...common.retrying import Patience, error_of
from ...common.urls import checked_url, credentials_of, without_credentials
from .base import SamplerError

logger = logging.getLogger(__name__)

_RETRY_STATUS = (408, 429, 500, 502, 503, 504, 529)
_BAD_GATEWAY = 502  # stands for an error that came with the status 200, and names no other
_BROKEN_OFF = ("error", "abort")  # finish reasons
_ANSWER_SECONDS = 3600.0
_MAX_TOLD_SECONDS = 900.0  # that one request waits in all, where `Retry-After` tells it to
_SILENT_SECONDS = 5.0  # a longer wait is logged


class Refused(SamplerError):
    """The server answered, and said no."""

    def __init__(self, url: str, response: httpx.Response, status: int | None = None) -> None:
        """`status` is the one that the error stands for, where that is not the response's."""
        outcome = f"{response.status_code}{' with an error' if response.is_success else ''}"
        super().__init__(f"{url} answered {outcome}: {response.text.strip()[:500]}")
        self.status = status or response.status_code
        self.may_pass = self.status in _RETRY_STATUS
        self.retry_after = _retry_after(response.headers) if self.may_pass else 0.0
        self.is_busy = self.retry_after > 0


class Endpoint:
    """One OpenAI-compatible server, with a limit on the requests that are open at once."""

    def __init__(
        self, url: str, api_key: str | None = None, patience: float = 30.0, concurrency: int = 256
    ) -> None:
        """`patience` is how many seconds the server may keep failing, besides those it asks for."""
        self.url = checked_url(without_credentials(url)).removesuffix("/v1")
        self.concurrency, self._patience = concurrency, patience
        # A proxy is for the internet, not for the next node.
        self.uses_proxy = self.url.startswith("https:")
        self._settings: dict[str, Any] = {
            "headers": {"Authorization": f"Bearer {api_key}"} if api_key else {},
            "auth": credentials_of(url),
            "timeout": httpx.Timeout(_ANSWER_SECONDS, connect=10),
            "verify": httpx.create_ssl_context(),
            "trust_env": self.uses_proxy,
        }
        # A semaphore works in one event loop only, so each loop gets its own.
        self._slots: WeakKeyDictionary[Any, asyncio.Semaphore] = WeakKeyDictionary()
        self._quiet_until = 0.0  # by `Retry-After`, which holds for all requests

    def call(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        wait: float = 0.0,
        headers: Mapping[str, str] | None = None,
    ) -> httpx.Response:
        """One request. It is repeated as the server says, and for `wait` s if nothing listens."""

        def send() -> httpx.Response:
            with httpx.Client(**self._settings) as client:
                response = client.request(method, self.url + path, json=body, headers=headers)
            return self._checked(path, response)

        rules = self._retry_rules(wait, longest_pause=1, repeats=lambda refusal: refusal.is_busy)
        try:
            return tenacity.Retrying(**rules)(send)
        except httpx.HTTPError as error:
            raise self._unreachable(repr(error)) from None

    async def generate(self, path: str, body: dict[str, Any]) -> dict[str, Any]:
        """Post a request and return its JSON, retrying while the server is busy or away.

        Cancelling closes the connection, which makes the server drop the request.
        """
        loop = asyncio.get_running_loop()
        slots = self._slots.setdefault(loop, asyncio.Semaphore(self.concurrency))

        async def send(client: httpx.AsyncClient) -> dict[str, Any]:
            while (quiet := self._quiet_until - time.monotonic()) > 0:
                await asyncio.sleep(quiet)
            return self._checked(path, await client.post(self.url + path, json=body)).json()

        patience = self._patience
        rules = self._retry_rules(patience, patience / 4, repeats=lambda refusal: refusal.may_pass)
        try:
            async with slots, httpx.AsyncClient(**self._settings) as client:
                return await tenacity.AsyncRetrying(**rules)(send, client)
        except httpx.HTTPError as error:
            raise self._unreachable(repr(error)) from None
        except Refused as refusal:
            if not refusal.may_pass:
                raise
            raise self._unreachable(str(refusal).removeprefix(self.url)) from None

    def models(self, wait: float = 0.0) -> list[dict[str, Any]]:
        """The models and adapters that the server offers. It may take `wait` seconds to start."""
        try:
            return list(self.call("GET", "/v1/models", wait=wait).json()["data"])
        except (ValueError, KeyError, TypeError):
            raise SamplerError(f"{self.url} is not an OpenAI-compatible server") from None

    def own_address(self) -> str:
        """This machine's IPv4 address on the network that leads to the server."""
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
            route.connect((httpx.URL(self.url).host, 1))  # it chooses a route, and sends nothing
            return route.getsockname()[0]

    def _checked(self, path: str, response: httpx.Response) -> httpx.Response:
        if not response.is_success:
            raise Refused(self.url + path, response)
        if status := _hidden_status(response, is_completion=path.endswith("/completions")):
            raise Refused(self.url + path, response, status)
        return response

    def _retry_rules(
        self, patience: float, longest_pause: float, repeats: Callable[[Refused], bool]
    ) -> dict[str, Any]:
        """tenacity's arguments. No answer is always retried, and a refusal if `repeats` says so."""
        back_off = tenacity.wait_exponential(multiplier=0.5, max=longest_pause)

        def is_worth_retrying(error: BaseException) -> bool:
            if isinstance(error, Refused):
                return repeats(error)
            return isinstance(error, httpx.HTTPError)

        def pause(state: tenacity.RetryCallState) -> float:
            error = error_of(state)
            if isinstance(error, Refused) and error.is_busy:
                return self._obey(error, state.idle_for)
            return back_off(state)

        retry = tenacity.retry_if_exception(is_worth_retrying)
        return {"retry": retry, "stop": Patience(patience), "wait": pause, "reraise": True}

    def _obey(self, refusal: Refused, told_before: float) -> float:
        """Hold all requests back for as long as the server asks. Returns those seconds."""
        seconds, now = refusal.retry_after, time.monotonic()
        if told_before + seconds > _MAX_TOLD_SECONDS:
            raise SamplerError(
                f"{refusal}. Its Retry-After adds up to {told_before + seconds:.0f} seconds, and "
                f"the limit is {_MAX_TOLD_SECONDS:.0f}; run the same command again later."
            ) from None
        if seconds > _SILENT_SECONDS and self._quiet_until < now:
            logger.warning("Waiting %.0f seconds, as %s asks", seconds, self.url)
        self._quiet_until = max(self._quiet_until, now + seconds)
        return seconds

    def _unreachable(self, problem: str) -> SamplerError:
        return SamplerError(
            f"the sampler at {self.url} does not answer ({problem}). Is the server running there?"
        )


def _retry_after(headers: httpx.Headers) -> float:
    """The seconds that `Retry-After` asks for, as a number or a date; 0 if it asks for none."""
    value = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", value):
        return float(value)
    try:
        date = parsedate_tz(value)
        return max(0.0, mktime_tz(date) - time.time()) if date else 0.0
    except (ValueError, OverflowError):
        return 0.0


def _hidden_status(response: httpx.Response, is_completion: bool) -> int | None:
    """The status of the error that a successful response holds; None if it holds none."""
    try:
        answer = response.json()
    except ValueError:
        answer = None
    if not isinstance(answer, dict):
        return _BAD_GATEWAY if is_completion else None
    choices = answer.get("choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    choice = choice if isinstance(choice, dict) else {}
    error = (
        answer if answer.get("object") == "error" else answer.get("error") or choice.get("error")
    )
    if error:
        code = str(error.get("code")) if isinstance(error, dict) else ""
        return int(code) if re.fullmatch(r"[45][0-9][0-9]", code) else _BAD_GATEWAY
    return _BAD_GATEWAY if is_completion and not _is_answer(choice) else None


def _is_answer(choice: dict[str, Any]) -> bool:
    """An empty text counts only where the server says how it ended."""
    message, reason = choice.get("message"), choice.get("finish_reason")
    if reason in _BROKEN_OFF or not (isinstance(message, dict) or "text" in choice):
        return False
    return bool(reason or (message.get("content") if message else choice.get("text")))
