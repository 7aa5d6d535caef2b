"""What surrounds a route: the limits on a request's size, and its end when its client leaves."""

import asyncio
import json
from collections.abc import Callable, Coroutine
from typing import Any

from fastapi import HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ...sandbox.job import JobError
from .limits import MAX_BYTES_IN_FLIGHT, MAX_REQUEST_BYTES, TOO_MANY_BYTES, ByteBudget, read_json

_STALL_SECONDS = 60  # or uploads from a host that has vanished would keep others waiting
_CLIENT_LEFT = 499  # nginx's status for an answer that nobody will read


class Gate:
    """Refuses a request past the size limit, before its body is read.

    While the server holds too many bytes of other requests, a body waits unread.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._bytes = ByteBudget(MAX_BYTES_IN_FLIGHT)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Handle one request, as ASGI middleware."""
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        is_chunked = "transfer-encoding" in headers
        size = MAX_REQUEST_BYTES if is_chunked else int(headers.get("content-length", 0))
        if size > MAX_REQUEST_BYTES:
            return await JSONResponse({"detail": TOO_MANY_BYTES}, 413)(scope, receive, send)
        reserved = size if scope["method"] == "POST" else 0  # no other route reads a body
        await self._admit(reserved, scope, receive, send)

    async def _admit(self, reserved: int, scope: Scope, receive: Receive, send: Send) -> None:
        """Wait for room for a body of this size, and hold it until the answer has been sent."""
        await self._bytes.take(reserved)
        size, is_read = 0, False

        async def counted() -> Message:
            nonlocal size, reserved, is_read
            if is_read:  # all that can still come is the client's leaving, at any time
                return await receive()
            try:
                async with asyncio.timeout(_STALL_SECONDS):
                    message = await receive()
            except TimeoutError:
                raise HTTPException(408, "the request's body stopped coming") from None
            size += len(message.get("body", b""))
            if size > MAX_REQUEST_BYTES:
                raise HTTPException(413, TOO_MANY_BYTES)
            is_read = not message.get("more_body")
            if is_read and size < reserved:  # a chunked body's size is known
                self._bytes.give_back(reserved - size)
                reserved = size
            return message

        try:
            await self._app(scope, counted, send)
        finally:
            self._bytes.give_back(reserved)


class LimitedRoute(APIRoute):
    """A route whose JSON body is parsed within the limits, and which ends if its client leaves."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """FastAPI's own handler, given a request that parses with care."""
        handler = super().get_route_handler()

        async def limited(request: Request) -> Response:
            if request.method != "POST":  # it has no body, and no runs of its own
                return await handler(request)
            request = _LimitedRequest(request.scope, request.receive)
            try:
                await request.body()
            except ClientDisconnect:
                return Response(status_code=_CLIENT_LEFT)
            return await _while_connected(request, handler(request))

        return limited


async def _while_connected(request: Request, work: Coroutine[Any, Any, Response]) -> Response:
    """The answer to a request whose body has been read. The work is cancelled if nobody waits."""
    answering = asyncio.create_task(work)
    leaving = asyncio.ensure_future(request.receive())
    try:
        done, _ = await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
    finally:
        answering.cancel()
        leaving.cancel()
    return answering.result() if answering in done else Response(status_code=_CLIENT_LEFT)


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
