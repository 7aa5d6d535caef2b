"""One connection to a reward server. httpx's shared pool slows down with many requests at once."""

import contextlib
import socket
import ssl
from collections.abc import Iterator
from typing import Any

import httpx

from .credentials import Destination

_PIECE = 1 << 18
_CONNECTED = ("connection.connect_tcp.complete", "connection.start_tls.complete")


class Connection:
    """Carries one request at a time, and connects anew whenever it has to."""

    def __init__(self, destination: Destination, tls: ssl.SSLContext) -> None:
        self.destination = destination
        self._client = httpx.Client(verify=tls, trust_env=False)
        self._socket: socket.socket | None = None
        self._hung_up = False

    def post(self, body: bytes, seconds: float) -> httpx.Response:
        """Post to /score. Raises httpx.HTTPError if no answer comes."""
        headers = {"Content-Type": "application/json", "Content-Length": str(len(body))}
        if self.destination.authorization:
            headers["Authorization"] = self.destination.authorization
        return self._client.post(
            f"{self.destination.url}/score",
            content=_in_pieces(body),
            headers=headers,
            timeout=httpx.Timeout(seconds, connect=5),
            extensions={"trace": self._check_new_socket},
        )

    def hang_up(self) -> None:
        """End the request that another thread is making. The server then cancels its run."""
        self._hung_up = True
        if self._socket:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        """Free the socket. No request may be in progress."""
        self._client.close()

    def _check_new_socket(self, event: str, details: dict[str, Any]) -> None:
        """httpx calls this at each stage of a request, and so before it sends any header."""
        if event not in _CONNECTED:
            return
        stream = details["return_value"]
        self._socket = stream.get_extra_info("socket")
        # If the token's owner still listens after we have connected, it is the one that we reached.
        owner = self.destination.owner
        if self._hung_up or (owner and not owner.is_listening()):
            stream.close()
            raise httpx.ConnectError("the server that was there has ended")


def _in_pieces(body: bytes) -> Iterator[bytes]:
    """Given the whole, httpx would copy it as it sends, and keep it until a garbage collection."""
    for start in range(0, len(body), _PIECE):
        yield body[start : start + _PIECE]
