"""A read-only web server on loopback for browsing runs and evaluations."""

import errno
import json
import socket
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path, PurePath

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from ...common.errors import InputError
from ...evaluation.runs import RunFolder
from .routes import PAGE_SIZE, Routes

__all__ = ["HOST", "PAGE_SIZE", "create_app", "create_server", "listen", "open_run"]

HOST = "127.0.0.1"
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}

open_run = RunFolder.open


def create_app(run: RunFolder | Path, *others: Path) -> FastAPI:
    """The page and its routes, for runs, evaluations, or folders of them."""
    app = FastAPI(openapi_url=None)
    # Any other Host is a web page that pointed its own name at loopback.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"], www_redirect=False)
    app.include_router(Routes([run.path if isinstance(run, RunFolder) else run, *others]).router())
    assets = {one.name: one for one in files(f"{__package__}.page").iterdir()}

    @app.middleware("http")
    async def add_headers(
        request: Request, respond: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        response = await respond(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(InputError)
    def unreadable(_request: Request, error: InputError) -> Response:
        """A file that cannot be read is named on the page."""
        return Response(json.dumps({"detail": str(error)}), 422, media_type="application/json")

    @app.get("/")
    @app.get("/{name}")
    def asset(name: str = "viewer.html") -> Response:
        """One of the page's own files."""
        media_type = _MEDIA_TYPES.get(PurePath(name).suffix)
        if name not in assets or media_type is None:
            raise HTTPException(404)
        return Response(assets[name].read_bytes(), media_type=media_type)

    return app


def listen(port: int) -> socket.socket:
    """A socket on loopback. Port 0 takes any free one."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {port}")
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        in_use = error.errno == errno.EADDRINUSE
        cause = "is in use" if in_use else f"cannot be opened ({error.strerror})"
        raise InputError(
            f"port {port} {cause}; choose another with --port, or any free one with --port 0"
        ) from None
    # Without this, each small reply waits 40 ms for an ACK.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def create_server(run: RunFolder | Path, *others: Path) -> uvicorn.Server:
    """A server for these folders; start it with `run([listen(port)])`."""
    return uvicorn.Server(uvicorn.Config(create_app(run, *others), log_level="warning"))
