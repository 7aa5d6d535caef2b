"""A read-only web server on loopback for browsing runs and evaluations."""

import json
from collections.abc import Awaitable, Callable
from importlib.resources import files
from pathlib import Path, PurePath

import uvicorn
from fastapi import FastAPI, HTTPException, Request, Response

from ...common.access import Access, Guard
from ...common.errors import InputError
from .routes import Routes

HOST = "127.0.0.1"
_HOW_TO_SIGN_IN = "Open the address that `murphy view` printed. Its token is new at each start."
_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def create_server(*folders: Path, access: Access) -> uvicorn.Server:
    """The page and its routes, for runs, evaluations, or folders of them."""
    app = FastAPI(openapi_url=None)
    app.include_router(Routes(folders).router())
    assets = {one.name: one for one in files(f"{__package__}.page").iterdir()}
    # The page's own files hold nothing of a run. It sends the token when it asks for that.
    open_paths = ["/", *(f"/{name}" for name in assets)]
    app.add_middleware(Guard, access=access, open_paths=open_paths, how_to_sign_in=_HOW_TO_SIGN_IN)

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

    return uvicorn.Server(uvicorn.Config(app, log_level="warning"))
