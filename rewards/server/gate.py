"""What a request passes before a route sees it: the token, and the limits on its size."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...sandbox.job import JobError
from .credentials import holds_token
from .limits import MAX_BYTES_IN_FLIGHT, MAX_REQUEST_BYTES, TOO_MANY_BYTES, read_json

_STALL_SECONDS = 60  # or uploads from a host that has vanished would keep others waiting
_HOW_TO_SIGN_IN = (
    "send the server's token as `Authorization: Bearer TOKEN`, or as the password in the URL"
)


class Gate:
    """Refuses a request without the token, or past the size limit, before its body is read.

    While the server holds too many bytes of other requests, a body waits unread.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        self._held = 0
        self._freed = asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request, as ASGI middleware."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        needs_token = self._token and scope["path"] != "/health"
        if needs_token and not holds_token(headers.get("authorization", ""), self._token or ""):
            challenge = {"WWW-Authenticate": 'Bearer, Basic realm="murphy"'}
            refusal = JSONResponse({"detail": _HOW_TO_SIGN_IN}, 401, challenge)
            return await refusal(scope, receive, send)
        is_chunked = "transfer-encoding" in headers
        size = MAX_REQUEST_BYTES if is_chunked else int(headers.get("content-length", 0))
        if size > MAX_REQUEST_BYTES:
            return await JSONResponse({"detail": TOO_MANY_BYTES}, 413)(scope, receive, send)
        reserved = size if scope["method"] == "POST" else 0  # no other route reads a body
        await self._admit(reserved, scope, receive, send)

    async def _admit(self, reserved: int, scope: Scope, receive: Receive, send: Send) -> None:
        """Wait for room for a body of this size, and hold it until the answer has been sent."""
        while self._held + reserved > MAX_BYTES_IN_FLIGHT:
            self._freed.clear()
            await self._freed.wait()
        self._held += reserved
        size = 0

        async def counted() -> Message:
            nonlocal size, reserved
            try:
                async with asyncio.timeout(_STALL_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the request's body stopped coming") from None
            size += len(message.get("body", b""))
            if size > MAX_REQUEST_BYTES:
                raise HTTPException(413, TOO_MANY_BYTES)
            if not message.get("more_body") and size < reserved:  # a chunked body's size is known
                self._release(reserved - size)
                reserved = size
            return message

        try:
            await self._app(scope, counted, send)
        finally:
            self._release(reserved)

    def _release(self, size: int) -> None:
        self._held -= size
        self._freed.set()


class LimitedRoute(APIRoute):
    """A route whose JSON body is parsed within the limits."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """FastAPI's own handler, given a request that parses with care."""
        handler = super().get_route_handler()

        async def limited(request: Request) -> Response:
            return await handler(_LimitedRequest(request.scope, request.receive))

        return limited


class _LimitedRequest(Request):
    """A request whose `json` refuses a body that would be too large once parsed."""

    async def json(self) -> Any:
        """The parsed body."""
        try:
            return read_json(await self.body())
        except JobError as error:
            raise HTTPException(413, str(error)) from None
        except json.JSONDecodeError:
            raise  # FastAPI explains these
        except ValueError as error:
            raise HTTPException(422, f"the request is not readable JSON: {error}") from None
