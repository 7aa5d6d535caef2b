"""Who may use a server of ours: whoever has its token, under a name that is the server's own."""

import base64
import secrets
import socket
from collections.abc import Collection
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from starlette.requests import HTTPConnection
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from .listening import is_loopback


@dataclass(frozen=True)
class Access:
    """What a request must bring. By default that is a new token, and a name of this machine."""

    token: str = field(default_factory=lambda: secrets.token_hex(24), repr=False)
    other_hosts: Collection[str] | None = ()  # further names that it answers to; None is any


@dataclass(frozen=True)
class Guard:
    """ASGI middleware that refuses a foreign `Host` or `Origin`, and a request without the token.

    Starlette's `TrustedHostMiddleware` would also refuse health checks that send no `Host`.
    """

    app: ASGIApp
    access: Access
    open_paths: Collection[str]  # which need no token
    how_to_sign_in: str
    challenge: str = "Bearer"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Pass a request on, or answer it with the reason why not."""
        refusal = None if scope["type"] == "lifespan" else self._refusal(HTTPConnection(scope))
        await (refusal or self.app)(scope, receive, send)

    def _refusal(self, request: HTTPConnection) -> Response | None:
        if not self._is_own_host(request):
            return JSONResponse({"detail": "this server does not answer to that Host"}, 400)
        if not _is_own_origin(request):
            return JSONResponse({"detail": "this server does not answer other sites' pages"}, 403)
        # A wrong token in an address is refused even there, so that no page starts with it.
        is_open = request.scope["path"] in self.open_paths and "token" not in request.query_params
        token = self.access.token.encode()
        if is_open or any(secrets.compare_digest(given, token) for given in _tokens_of(request)):
            return None
        challenge = {"WWW-Authenticate": self.challenge}
        return JSONResponse({"detail": self.how_to_sign_in}, 401, challenge)

    def _is_own_host(self, request: HTTPConnection) -> bool:
        """Another name may be that of a web page, which pointed it at this machine.

        The port is not compared, because a tunnel changes it.
        """
        header, other_hosts = request.headers.get("host"), self.access.other_hosts
        if header is None or other_hosts is None:
            return True
        try:
            host = urlsplit(f"//{header}").hostname or ""
        except ValueError:
            return False
        own_address, _ = request.scope["server"]
        names = (own_address, socket.gethostname(), *other_hosts)
        return is_loopback(host) or host in map(str.lower, names)


def _is_own_origin(request: HTTPConnection) -> bool:
    """Whether it comes from the server's own page, or from no page at all."""
    origin = request.headers.get("origin")
    # The browser's own word also holds behind a proxy that rewrites `Host`. No page can forge it.
    if origin is None or request.headers.get("sec-fetch-site") == "same-origin":
        return True
    host = request.headers.get("host")
    return origin in (f"http://{host}", f"https://{host}")


def _tokens_of(request: HTTPConnection) -> list[bytes]:
    """What a request offers: `?token=`, a Bearer token, or HTTP Basic's password or lone user."""
    offered = [request.query_params.get("token", "").encode()]
    scheme, _, value = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        offered.append(value.encode())
    elif scheme.lower() == "basic":
        try:
            pair = base64.b64decode(value, validate=True)
        except ValueError:
            pair = b""
        offered += [pair.partition(b":")[2], pair.removesuffix(b":")]
    return [token for token in offered if token]
