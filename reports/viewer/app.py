"""A read-only web server on loopback for browsing one run's trees."""

import errno
import json
import socket
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI, HTTPException, Query, Response
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from ...common.errors import InputError
from ...evaluation.runs import RunFolder
from .tree_index import TreeIndex

HOST = "127.0.0.1"
PAGE_SIZE = 50
_ASSETS = {"viewer.html": "text/html", "viewer.css": "text/css", "viewer.js": "text/javascript"}
_DEPTHS = ("*", "*/*", "*/*/*")  # at which to look for a run to suggest
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def open_run(path: Path) -> RunFolder:
    """The run in this folder. If there is none, the error suggests one that lies below it."""
    run = RunFolder(path)
    if not path.is_dir():
        raise InputError(f"{path}: no such folder; name a training run's output_dir")
    if run.manifest.exists():
        run.read_manifest()  # refuses another format
    elif not run.tree_steps():
        manifests = (found for depth in _DEPTHS for found in path.glob(f"{depth}/run.json"))
        inside = sorted(manifest.parent for manifest in manifests)
        hint = f"try {inside[0]}" if inside else "name the output_dir of one"
        raise InputError(f"{path}: not a training run (no run.json or trees); {hint}")
    return run


def create_app(run: RunFolder) -> FastAPI:
    """The page, and the two routes that it reads the run's trees from."""
    app = FastAPI(openapi_url=None)
    # Any other Host is a web page that pointed its own name at loopback.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=[HOST, "localhost"], www_redirect=False)
    index = TreeIndex(run)

    @app.get("/api/trees")
    def trees(
        step: int | None = None,
        task: str = "",
        outcome: str = "",
        page: Annotated[int, Query(ge=0)] = 0,
    ) -> Response:
        """A page of the trees that match the filters."""
        found = index.search(
            step=step, task=task.strip(), outcome=outcome, offset=page * PAGE_SIZE, limit=PAGE_SIZE
        )
        return _json({**found, "run": run.path.resolve().name, "page_size": PAGE_SIZE})

    @app.get("/api/trees/{step}/{number}")
    def tree(step: int, number: int) -> Response:
        """One tree, by its step and its place in that step."""
        if (found := index.tree(step, number)) is None:
            raise HTTPException(
                404, "This tree is not in the run. A resumed run may have dropped its step."
            )
        return _json(found)

    @app.get("/")
    @app.get("/{name}")
    def asset(name: str = "viewer.html") -> Response:
        """One of the page's own files."""
        if name not in _ASSETS:
            raise HTTPException(404)
        content = files(str(__package__)).joinpath(name).read_bytes()
        return Response(content, media_type=_ASSETS[name], headers=_HEADERS)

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


def create_server(run: RunFolder) -> uvicorn.Server:
    """A server for this run; start it with `run([listen(port)])`."""
    return uvicorn.Server(uvicorn.Config(create_app(run), log_level="warning"))


def _json(value: object) -> Response:
    """ASCII only, because model output may hold lone surrogates."""
    return Response(json.dumps(value), media_type="application/json", headers=_HEADERS)
